//! An SSH host on loopback for the demo: this machine's `sh`, started in a temporary folder, behind
//! one key that only this process holds.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use russh::keys::{PrivateKey, PublicKey};
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId};
use tokio::io::copy;
use tokio::net::TcpListener;

use super::sftp::ReadOnlyFiles;
use crate::platform;

/// Serves until the runtime ends, and returns the port.
pub async fn start(host_key: PrivateKey, user_key: PublicKey, home: PathBuf) -> io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let mut config = server::Config::default();
    (config.keys, config.inactivity_timeout) = (vec![host_key], None);
    let config = Arc::new(config);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let login = Login { user_key: user_key.clone(), home: home.clone(), channels: HashMap::new() };
            tokio::spawn(server::run_stream(config.clone(), stream, login));
        }
    });
    Ok(port)
}

struct Login {
    user_key: PublicKey,
    home: PathBuf,
    channels: HashMap<ChannelId, Channel<Msg>>,
}

impl server::Handler for Login {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        Ok(if key.public_key.key_data() == self.user_key.key_data() { Auth::Accept } else { Auth::reject() })
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.channels.insert(channel.id(), channel);
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(&mut self, id: ChannelId, line: &[u8], session: &mut Session) -> Result<(), Self::Error> {
        let Some(channel) = self.channels.remove(&id) else { return session.channel_failure(id) };
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell
            .arg("-c")
            .arg(&*String::from_utf8_lossy(line))
            .current_dir(&self.home)
            .env_clear()
            .env("HOME", &self.home);
        let child = platform::in_own_group(&mut shell)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        tokio::spawn(relay(channel, child));
        session.channel_success(id)
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Result<(), Self::Error> {
        let Some(channel) = self.channels.remove(&id).filter(|_| name == "sftp") else {
            return session.channel_failure(id);
        };
        russh_sftp::server::run(channel.into_stream(), ReadOnlyFiles::new(self.home.clone())).await;
        session.channel_success(id)
    }
}

async fn relay(channel: Channel<Msg>, mut child: tokio::process::Child) -> Option<()> {
    let (mut incoming, outgoing) = channel.split();
    let (mut stdin, mut stdout, mut stderr) = (child.stdin.take()?, child.stdout.take()?, child.stderr.take()?);
    tokio::spawn(async move { copy(&mut incoming.make_reader(), &mut stdin).await });
    let (mut to_stdout, mut to_stderr) = (outgoing.make_writer(), outgoing.make_writer_ext(Some(1)));
    let _ = tokio::join!(copy(&mut stdout, &mut to_stdout), copy(&mut stderr, &mut to_stderr), child.wait());
    outgoing.close().await.ok()
}
