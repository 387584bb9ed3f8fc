//! Gets a POSIX `sh` on a channel. Nothing else is sent until one has answered, so no other kind of
//! shell, and no device or menu, ever reads a line of ours.

use super::capture::Capture;
use super::frames::Frames;
use super::links::Slot;
use super::pipe::{Message, Pipe, Start};
use crate::error::{Code, Error, Result};
use crate::redact::Redactor;
use crate::text::{excerpt, random_hex};

/// Every login shell reads this one line alike.
const START: &str = "exec /bin/sh";

#[derive(Clone, Copy, PartialEq)]
pub enum Terminal {
    None,
    /// The command that starts `sh` gets one.
    Requested,
    /// The host offers nothing else, so that command is typed.
    Typed,
}

pub struct Sh {
    pub pipe: Pipe,
    /// On a terminal, the line that stands for the end of input.
    pub last_line: Option<String>,
}

/// A terminal neither ends its input nor keeps `sh` from prompting, so a loop relays to a second `sh`.
/// The first one then stays, or the terminal would hang up before the watchdog has reported.
fn relay(word: &str) -> String {
    format!(
        r#"{START} -c 'stty raw -echo; echo {word}$((6*7))sh; while IFS= read -r l; do case $l in {word}) break;; esac; printf "%s\n" "$l"; done | SSHGATE_LEADER=$$ /bin/sh; read l'"#
    )
}

/// Nothing if the host has no room for another channel.
pub async fn open(slot: &mut Slot, terminal: Terminal) -> Result<Option<Sh>> {
    let word = random_hex(8);
    let (line, probe) = (relay(&word), format!("echo {word}$((6*7))${{0##*/}}"));
    let probing = format!("{START} -c 'echo {word}$((6*7))sh; {START}'");
    let (start, typed) = match terminal {
        Terminal::None if slot.has_sh() => (Start::Exec(START), None),
        // The command answers a round trip sooner than its input can. That is for an account whose forced command is `sh`.
        Terminal::None => (Start::Exec(&probing), Some(probe + "\n")),
        Terminal::Requested => (Start::ExecOnTerminal(&line), None),
        Terminal::Typed => (Start::Shell, Some(format!("{line}\n"))),
    };
    let Some(mut pipe) = slot.open(start).await? else { return Ok(None) };
    if terminal == Terminal::None && typed.is_none() {
        return Ok(Some(Sh { pipe, last_line: None }));
    }
    if let Some(typed) = typed {
        pipe.send(typed).await;
    }
    let (mut frames, mut said) = (Frames::new(&format!("{word}42sh")), Capture::new(400));
    while frames.next_report(&mut said).is_none() {
        match pipe.next().await {
            Message::Stdout(bytes) | Message::Stderr(bytes) => frames.feed(&bytes),
            Message::Closed => return unstarted(slot, &said).map_or(Ok(None), Err),
            _ => {}
        }
    }
    slot.found_sh();
    Ok(Some(Sh { pipe, last_line: (terminal != Terminal::None).then_some(word) }))
}

/// Why a channel closed before its shell had answered. Nothing if the host merely had no room for it.
pub fn unstarted(slot: &mut Slot, said: &Capture) -> Option<Error> {
    if slot.was_refused() || (said.bytes == 0 && slot.is_usable() && slot.may_retry_shell()) {
        return None;
    }
    let said = said.finish(&Redactor::default()).text;
    let message = format!("the host did not start /bin/sh, so nothing ran: {}", excerpt(said.trim()));
    Some(match slot.is_usable() {
        true => Code::CommandExecutionError.error(message).hint(NO_SH),
        false => Code::SshConnectionFailed.error(message),
    })
}

pub const NO_SH: &str = "For Windows or a device the owner sets dialect = \"raw\", and for a host that offers only a \
    terminal, transport = \"shell\". An SFTP-only account still has the file tools.";
