//! A real PostgreSQL on loopback.

use std::path::PathBuf;
use std::process::Command;

use super::{Daemon, Exit, Gateway, free_port};

pub const STORE_PASSWORD: &str = "st0re-pw-91x";

pub struct Postgres {
    folder: tempfile::TempDir,
    pub port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let init = "initdb -N -D data --auth-host=scram-sha-256 --pwfile=password";
        Self::made_by(&format!("echo {STORE_PASSWORD} >password && {init}"))
    }

    /// One that follows this one by streaming replication.
    pub fn standby(&self) -> Self {
        Self::made_by(&format!(
            "pg_basebackup -N -R -c fast -D data -h {} -p {}",
            self.folder.path().display(),
            self.port
        ))
    }

    fn made_by(line: &str) -> Self {
        let database = Self { folder: tempfile::tempdir_in("/tmp").unwrap(), port: free_port() };
        Exit::of(Command::new("chown").arg("postgres").arg(database.folder.path())).exits(0);
        database.sh(&format!(
            "{line} && printf '%s\\n' port={} \"listen_addresses='127.0.0.1'\" \"unix_socket_directories='$PWD'\" >>data/postgresql.conf",
            database.port
        ))
        .exits(0);
        database.control("start");
        database
    }

    /// PgBouncer in transaction mode, and its port.
    pub fn pooler(&self) -> (Daemon, u16) {
        let (folder, port) = (self.folder.path(), free_port());
        let settings = format!(
            "[databases]\npostgres = host={} port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            folder.display(),
            self.port
        );
        std::fs::write(folder.join("pooler.ini"), settings).unwrap();
        let mut command = Command::new("/usr/sbin/pgbouncer");
        (Daemon::on_port(command.args(["-u", "postgres", "pooler.ini"]).current_dir(folder), port), port)
    }

    /// Runs a line as the database's user, in its folder.
    pub fn sh(&self, line: &str) -> Exit {
        let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
        let programs: PathBuf = versions.max().unwrap().join("bin");
        let mut command = Command::new("setpriv");
        command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups", "sh", "-c", line]);
        Exit::of(command.env("PATH", format!("{}:/usr/bin", programs.display())).current_dir(self.folder.path()))
    }

    /// `start`, `stop`, `restart` or `promote`. It stops as if it had crashed.
    pub fn control(&self, action: &str) {
        self.sh(&format!("pg_ctl -D data -l log -w -m immediate {action}")).exits(0);
    }

    pub fn sql(&self, query: &str) -> String {
        self.sh(&format!("psql -h $PWD -p {} -Atc \"{query}\"", self.port)).exits(0).output.trim().to_owned()
    }

    pub fn url(&self, port: u16) -> String {
        format!("postgres://postgres:{STORE_PASSWORD}@127.0.0.1:{port}/postgres")
    }

    /// Gives the gateway this store, and returns a second one with the same config and a state folder of its own.
    pub fn share(&self, gateway: &Gateway) -> Gateway {
        gateway.edit_config(|config| format!("{config}\n[store]\nurl = '{}'\n", self.url(self.port)));
        let twin = Gateway::with_server("");
        twin.write(
            "config.toml",
            &gateway.read("config.toml").replace("'state'", &format!("{:?}", twin.path("state"))),
        );
        twin
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.sh("pg_ctl -D data -w -m immediate stop");
    }
}
