//! One session channel, on either back end.

use std::time::Duration;

use bytes::Bytes;
use russh::client::Msg;
use russh::{Channel, ChannelMsg};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::mpsc;

use super::connection::{Connection, Stream};
use super::login::Master;
use crate::platform;

/// What an ssh logs whose master was refused another session.
const REFUSAL: &str = "Session open refused by peer";

/// How long a program has to end by itself once its input has.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// Wide, so that a host does not wrap lines.
const TERMINAL: (&str, u32, u32) = ("dumb", 512, 10_000);

#[derive(Clone, Copy)]
pub enum Start<'a> {
    Exec(&'a str),
    ExecOnTerminal(&'a str),
    /// The login shell, on a terminal.
    Shell,
    Sftp,
}

pub enum Message {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The host has taken a request.
    Accepted,
    Exited(i32),
    Closed,
}

pub enum Pipe {
    Channel(Channel<Msg>),
    Process(Box<Process>),
}

pub struct Process {
    child: Child,
    socket: platform::Socket,
    stderr: mpsc::Receiver<Bytes>,
    /// What is still to be told, in this order.
    is_new: bool,
    has_output: bool,
    has_status: bool,
}

/// Whether the host turned out to have no room for a channel. The system's ssh tells so only as it ends, and
/// in a file of its own: on standard error, a command could say the same and be sent again.
pub struct Refusal(Option<tempfile::TempPath>);

impl Refusal {
    /// For a channel that has closed.
    pub fn has_come(&self) -> bool {
        self.0.as_ref().and_then(|log| std::fs::read_to_string(log).ok()).is_some_and(|log| log.contains(REFUSAL))
    }
}

impl Pipe {
    /// Nothing if the host has no room for another channel.
    pub async fn open(connection: &Connection, start: Start<'_>) -> Result<Option<(Self, Refusal)>, String> {
        let channel = match connection.handle() {
            Err(master) => return Process::spawn(master, start).map(Some).map_err(|error| error.to_string()),
            Ok(handle) => match handle.channel_open_session().await {
                Err(russh::Error::ChannelOpenFailure(_)) => return Ok(None),
                opened => opened.map_err(|error| error.to_string())?,
            },
        };
        // A failure of these shows as a closed channel.
        if matches!(start, Start::ExecOnTerminal(_) | Start::Shell) {
            let _ = channel.request_pty(true, TERMINAL.0, TERMINAL.1, TERMINAL.2, 0, 0, &[]).await;
        }
        let _ = match start {
            Start::Exec(line) | Start::ExecOnTerminal(line) => channel.exec(true, line).await,
            Start::Shell => channel.request_shell(true).await,
            Start::Sftp => channel.request_subsystem(true, "sftp").await,
        };
        Ok(Some((Self::Channel(channel), Refusal(None))))
    }

    /// A failure shows as a closed channel.
    pub async fn send(&mut self, text: String) {
        match self {
            Self::Channel(channel) => drop(channel.data_bytes(text).await),
            Self::Process(process) => drop(process.socket.write_all(text.as_bytes()).await),
        }
    }

    /// An ssh with no terminal of its own turns off the host's reading of CR as a line's end.
    pub fn enter_key(&self) -> char {
        if matches!(self, Self::Channel(_)) { '\r' } else { '\n' }
    }

    pub async fn end_input(&mut self) {
        match self {
            Self::Channel(channel) => drop(channel.eof().await),
            Self::Process(process) => drop(process.socket.shutdown().await),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Message {
        let channel = match self {
            Self::Channel(channel) => channel,
            Self::Process(process) => return process.next().await,
        };
        loop {
            return match channel.wait().await {
                Some(ChannelMsg::Data { data }) => Message::Stdout(data),
                Some(ChannelMsg::ExtendedData { data, .. }) => Message::Stderr(data),
                Some(ChannelMsg::Success) => Message::Accepted,
                Some(ChannelMsg::ExitStatus { exit_status }) => Message::Exited(exit_status as i32),
                None | Some(ChannelMsg::Close | ChannelMsg::Failure) => Message::Closed,
                Some(_) => continue,
            };
        }
    }

    /// Best effort, for a host with no watchdog of ours.
    pub async fn interrupt(&mut self) {
        if let Self::Channel(channel) = self {
            let _ = channel.signal(russh::Sig::KILL).await;
        }
    }

    /// Returns once the host has let go of it.
    pub async fn close(mut self) {
        self.end_input().await;
        match &mut self {
            Self::Channel(channel) => {
                // Once we have closed it ourselves, the library no longer tells when the host has.
                let hosts_close = async { while !matches!(channel.wait().await, None | Some(ChannelMsg::Close)) {} };
                let _ = tokio::time::timeout(CLOSE_WAIT, hosts_close).await;
                let _ = channel.close().await;
            }
            Self::Process(process) => drop(process.child.kill().await),
        }
    }

    pub fn into_stream(self) -> Stream {
        match self {
            Self::Channel(channel) => Box::new(channel.into_stream()),
            Self::Process(process) => Box::new(process.socket),
        }
    }
}

impl Process {
    fn spawn(master: &Master, start: Start) -> std::io::Result<(Pipe, Refusal)> {
        let (mut command, log) = (master.client(), master.new_file()?);
        command.arg("-E").arg(&log);
        command.env("TERM", TERMINAL.0).args(match start {
            Start::Exec(line) => vec!["-T", "--", "host", line],
            Start::ExecOnTerminal(line) => vec!["-tt", "--", "host", line],
            Start::Shell => vec!["-tt", "--", "host"],
            Start::Sftp => vec!["-s", "--", "host", "sftp"],
        });
        let (mut child, socket) = platform::spawn_on_socket(platform::in_own_group(&mut command))?;
        let (sender, stderr) = mpsc::channel(8);
        if let Some(mut source) = child.stderr.take() {
            tokio::spawn(async move {
                let mut buffer = vec![0; 32 * 1024];
                while let Ok(length @ 1..) = source.read(&mut buffer).await {
                    let _ = sender.send(Bytes::copy_from_slice(&buffer[..length])).await;
                }
            });
        }
        let process = Self { child, socket, stderr, is_new: true, has_output: true, has_status: true };
        Ok((Pipe::Process(process.into()), Refusal(Some(log))))
    }

    async fn next(&mut self) -> Message {
        if std::mem::take(&mut self.is_new) {
            return Message::Accepted;
        }
        loop {
            let mut buffer = Vec::with_capacity(if self.has_output { 64 * 1024 } else { 0 });
            tokio::select! {
                read = self.socket.read_buf(&mut buffer), if self.has_output => match read {
                    Ok(1..) => return Message::Stdout(buffer.into()),
                    _ => self.has_output = false,
                },
                Some(bytes) = self.stderr.recv() => return Message::Stderr(bytes),
                else => break,
            }
        }
        let code = self.child.wait().await.ok().and_then(|status| status.code());
        // 255 is ssh's own failure.
        code.filter(|code| std::mem::take(&mut self.has_status) && *code != 255)
            .map_or(Message::Closed, Message::Exited)
    }
}
