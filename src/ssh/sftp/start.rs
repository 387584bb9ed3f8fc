//! Starting an SFTP server on a channel: the login's own, or one under sudo.

use secrecy::{ExposeSecret, SecretString};

use super::Session;
use super::by_shell::{PRELUDE, ShellFiles};
use crate::error::{Code, Error, Result};
use crate::ssh::capture::Capture;
use crate::ssh::frames::Frames;
use crate::ssh::links::Slot;
use crate::ssh::pipe::{Message, Pipe, Start};
use crate::ssh::script;
use crate::ssh::sh::{self, Terminal};
use crate::ssh::worker::Worker;
use crate::text::random_hex;

/// The ways to get one, each tried if the one before fails.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Way {
    #[default]
    Subsystem,
    /// Started by a shell, so it also gets past an rc file that prints.
    Program,
    Shell,
}

pub enum Started {
    Session(Session),
    NoRoom,
    Unavailable,
    WrongPassword,
}

impl Way {
    pub fn next(self) -> Option<Self> {
        match self {
            Self::Subsystem => Some(Self::Program),
            Self::Program => Some(Self::Shell),
            Self::Shell => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Subsystem => "the host's SFTP subsystem",
            Self::Program => "sftp-server through a shell, since the subsystem is off or an rc file prints",
            Self::Shell => "shell commands, which are slow, since the host has no SFTP",
        }
    }
}

impl Session {
    pub async fn start(mut slot: Slot, way: Way) -> Result<Started> {
        let pipe = match way {
            Way::Program => return Self::start_program(slot, None).await,
            Way::Shell => return Self::emulate(slot).await,
            Way::Subsystem => slot.open(Start::Sftp).await?,
        };
        let Some(mut pipe) = pipe else { return Ok(Started::NoRoom) };
        loop {
            match pipe.next().await {
                Message::Accepted => return Self::over(pipe.into_stream(), slot, true).await,
                Message::Closed => return unavailable(slot, Some(pipe)),
                _ => {}
            }
        }
    }

    /// `sudo` is the user to become, and the password for that.
    pub async fn start_program(mut slot: Slot, sudo: Option<(&str, Option<&SecretString>)>) -> Result<Started> {
        let Some(sh::Sh { mut pipe, .. }) = sh::open(&mut slot, Terminal::None).await? else {
            return Ok(Started::NoRoom);
        };
        let (marker, (user, password)) = (random_hex(16), sudo.unwrap_or_default());
        pipe.send(script::sftp_server(&marker, user, password.is_some())).await;
        match await_server(&mut pipe, &marker, password).await {
            Some(true) => Self::over(pipe.into_stream(), slot, true).await,
            Some(false) => {
                slot.close(pipe);
                Ok(Started::WrongPassword)
            }
            None => unavailable(slot, Some(pipe)),
        }
    }

    async fn emulate(slot: Slot) -> Result<Started> {
        let shadow = slot.shadow();
        let Some(mut worker) = Worker::start(slot, Terminal::None).await? else { return Ok(Started::NoRoom) };
        worker.send(format!("{PRELUDE}\n")).await;
        let (ours, theirs) = tokio::io::duplex(1024 * 1024);
        russh_sftp::server::run(theirs, ShellFiles::new(worker)).await;
        Self::over(Box::new(ours), shadow, false).await
    }
}

/// Tells a host that lacks this way from one that had no room, or has gone.
pub(super) fn unavailable(mut slot: Slot, pipe: Option<Pipe>) -> Result<Started> {
    let started = match slot.was_refused() {
        true => Ok(Started::NoRoom),
        false if slot.is_usable() => Ok(Started::Unavailable),
        false => Err(Code::SshConnectionFailed.error("the connection was lost while SFTP started")),
    };
    pipe.into_iter().zip([slot]).for_each(|(pipe, slot)| slot.close(pipe));
    started
}

pub fn no_sftp(cause: Option<Error>) -> Error {
    let cause = cause.map(|cause| format!(" ({})", cause.message)).unwrap_or_default();
    Code::SftpError
        .error(format!("SFTP did not start, and there is no shell to stand in for it{cause}"))
        .hint("If the host has SFTP, the login's rc file (such as ~/.bashrc) may print something; the owner should silence it.")
}

pub fn sudo_refusal() -> Error {
    Code::SudoRefused.error("sudo did not start sftp-server, which file tools need under sudo").hint(
        "The host has to have sftp-server, and its sudoers has to allow it, with NOPASSWD or a correct sudo_password. That equals root.",
    )
}

/// Waits until all that is sent next goes to the server: past any rc file's output and sudo's two prompts.
/// False if sudo refused the password.
async fn await_server(pipe: &mut Pipe, marker: &str, password: Option<&SecretString>) -> Option<bool> {
    let (mut stdout, mut stderr, mut noise) = (Frames::new(marker), Frames::new(marker), Capture::new(0));
    let (mut expected, mut answered) = (None, 0);
    while expected.is_none_or(|prompts| answered < prompts) {
        match pipe.next().await {
            Message::Stdout(bytes) => stdout.feed(&bytes),
            Message::Stderr(bytes) => stderr.feed(&bytes),
            Message::Closed => return None,
            _ => {}
        }
        while let Some(report) = stdout.next_report(&mut noise).or_else(|| stderr.next_report(&mut noise)) {
            match report.as_str() {
                "prompt" => {
                    pipe.send(format!("{}\n", password?.expose_secret())).await;
                    answered += 1;
                }
                "wrong-password" => return Some(false),
                "will-prompt" => expected = Some(2),
                _ => expected = Some(0),
            }
        }
    }
    Some(true)
}
