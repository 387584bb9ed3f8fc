//! The real binary, a real sshd, and the means to watch both.

mod client;
mod host;
mod http;
pub mod labelled;
pub mod link;
mod postgres;
mod relay;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use client::{Client, Reply};
pub use host::{Host, Options, PASSWORD, keygen};
pub use http::{HttpClient, Served, Website};
pub use postgres::{Postgres, STORE_PASSWORD};
pub use relay::Relay;

pub const BINARY: &str = env!("CARGO_BIN_EXE_sshgate");

pub const OBSERVER: &str = "profile = 'observer'\ncwd = '/srv/app'\nallowed_remote_paths = ['/var/log', '/srv/app']\n";
pub const OPERATOR: &str = "profile = 'operator'\ncwd = '/srv/app'\nallowed_remote_paths = ['/var/log', '/srv/app']\n";
pub const WRITER: &str = "cwd = '/srv/app'\nallowed_remote_paths = ['/var/log']\nwritable_remote_paths = ['/srv/app']\nallowed_local_paths = ['data']\n";
pub const UNRESTRICTED: &str = "profile = 'unrestricted'\ncwd = '/srv/app'\n";

/// A gateway's config and state, in a folder that is also its home.
pub struct Gateway {
    folder: tempfile::TempDir,
}

/// How a subcommand ended, with both of its streams.
#[derive(Debug)]
pub struct Exit {
    pub code: i32,
    pub output: String,
}

impl Gateway {
    /// One server, `web`. `rules` may go on with further tables.
    pub fn on(host: &Host, rules: &str) -> Self {
        Self::with_server(&(host.login(host.port) + rules))
    }

    /// The same, for a host that is never reached.
    pub fn offline(rules: &str) -> Self {
        Self::with_server(&format!("host = 'web.invalid'\nusername = 'deploy'\n{rules}"))
    }

    pub fn with_server(settings: &str) -> Self {
        let gateway = Self { folder: tempfile::tempdir().unwrap() };
        ["rules", "data"].into_iter().for_each(|folder| fs::create_dir(gateway.path(folder)).unwrap());
        gateway.write(
            "config.toml",
            &format!("state_dir = 'state'\npolicies = ['rules']\n[[server]]\nname = 'web'\n{settings}"),
        );
        gateway
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs a line in the gateway's folder, past the gateway.
    pub fn sh(&self, line: &str) -> String {
        Exit::of(Command::new("sh").args(["-ec", line]).current_dir(self.folder.path())).exits(0).output
    }

    /// Adds a server that logs in as `login` says.
    pub fn add_server(&self, name: &str, login: &str, rules: &str) {
        self.edit_config(|config| format!("{config}\n[[server]]\nname = '{name}'\n{login}{rules}"));
    }

    /// Approves the ask that this reply reports.
    pub fn approve(&self, reply: Reply) {
        self.cli(&["approvals", "approve", reply.fails("APPROVAL_PENDING").get("approval")]).exits(0);
    }

    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        self.write("config.toml", &edit(self.read("config.toml")));
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .current_dir(self.folder.path())
            .env_clear()
            .env("HOME", self.folder.path())
            .env("USER", "tester");
        command.env("PATH", "/usr/bin:/bin").env("SSHGATE_CONFIG", self.path("config.toml"));
        command
    }

    pub fn cli(&self, args: &[&str]) -> Exit {
        self.cli_with_input(args, "")
    }

    pub fn cli_with_input(&self, args: &[&str], input: &str) -> Exit {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        Exit::of(self.command(args).stdin(file.reopen().unwrap()))
    }

    /// Diagnostics go to `stderr.log`, at their most verbose.
    pub fn spawn(&self, args: &[&str]) -> Client {
        let mut command = self.command(&[&["serve", "--log-level", "debug"], args].concat());
        command
            .stderr(Stdio::from(fs::File::options().append(true).create(true).open(self.path("stderr.log")).unwrap()));
        Client::spawn(command)
    }

    pub fn serve(&self) -> Client {
        self.spawn(&[]).initialize(None)
    }

    /// A certificate for 127.0.0.1 in `cert.pem` and `key.pem`, and its authority in `ca.pem`.
    pub fn make_certificate(&self) {
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        self.sh(&format!(
            "{new} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign && {new} -subj /CN=lab -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
    }

    pub fn log_path(&self) -> PathBuf {
        self.path("state/audit/000000000001.jsonl")
    }

    pub fn log_text(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap()
    }

    pub fn records(&self, event: &str) -> Vec<Value> {
        self.log_text()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|record| record["event"] == event)
            .collect()
    }

    /// `policy eval`'s answer to each case.
    pub fn eval(&self, cases: &[Value]) -> Vec<Value> {
        let input: String = cases.iter().map(|case| format!("{case}\n")).collect();
        let answers = self.cli_with_input(&["policy", "eval"], &input).exits(0).json_lines();
        assert_eq!(answers.len(), cases.len());
        answers
    }

    #[track_caller]
    pub fn decides(&self, decision: &str, commands: &[&str]) {
        let cases: Vec<Value> = commands.iter().map(|command| serde_json::json!({"command": command})).collect();
        let wrong = commands.iter().zip(self.eval(&cases)).filter(|(_, answer)| answer["decision"] != decision);
        let wrong: Vec<String> = wrong.map(|(command, answer)| format!("{command}: {answer}")).collect();
        assert!(wrong.is_empty(), "expected {decision}:\n{}", wrong.join("\n"));
    }
}

impl Exit {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            output: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", sshgate::text::shorten(&self.output, 4000));
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.output.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"))).collect()
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.output.contains(part), "expected {part:?} in {}", self.output);
        self
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(20), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A line of a process's status, such as `VmRSS`.
pub fn megabytes(process: &std::process::Child, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status.split_once(name).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

/// The back end that this run of the tests uses in place of the default one.
pub fn backend() -> Option<String> {
    std::env::var("LAB_BACKEND").ok()
}

/// A loopback port that nothing listens on. No other test gets it: each is given once, from below the range that the
/// system hands out for port 0.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..28_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
pub fn assert_generated(path: &str, text: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(project(path), text).unwrap();
    }
    assert!(
        fs::read_to_string(project(path)).unwrap() == text,
        "{path} is stale; run the tests with UPDATE_GENERATED=1"
    );
}

/// Runs a script of `tests/` with the Python that `tests/run` set up.
pub fn python(script: &str) -> Command {
    let mut command = Command::new(tools("python/bin/python"));
    command.arg("-B").arg(project("tests").join(script));
    command
}

/// What the official MCP SDK saw of these calls.
pub fn sdk(mode: &str, calls: &Value, server: &[&str]) -> Value {
    let output = python("sdk_client.py").args([mode, &calls.to_string()]).args(server).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// What a real browser shows of a report, with its first calls opened.
pub fn browse(report: &Path, args: &[&str]) -> Value {
    serde_json::from_str(&Exit::of(python("report_browser.py").arg(report).args(args)).exits(0).output).unwrap()
}

/// Where `tests/run` installs what Debian lacks.
pub fn tools(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("..").join(path)
}

/// A server of a test's own, which ends with it.
pub struct Daemon(std::process::Child);

impl Daemon {
    pub fn start(command: &mut Command, is_ready: impl FnMut() -> bool) -> Self {
        let daemon = Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("a server to start", is_ready);
        daemon
    }

    pub fn on_port(command: &mut Command, port: u16) -> Self {
        Self::start(command, || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
