//! A `sh` waiting on an open channel. It runs one script at a time; dropping it ends what it runs.

use futures::FutureExt;

use super::capture::{Capture, Whole};
use super::frames::{Frames, Sink};
use super::links::Slot;
use super::pipe::Message;
use super::script;
use super::sh::{self, Sh, Terminal};
use crate::error::Result;
use crate::redact::Redactor;
use crate::text::random_hex;

pub struct Worker {
    /// Unset once it is closed.
    open: Option<(Sh, Slot)>,
    pub marker: String,
    stdout: Frames,
    stderr: Frames,
}

/// Where a script's two streams go. On a terminal both arrive as the first.
pub struct Output<'a> {
    pub stdout: &'a mut dyn Sink,
    pub stderr: &'a mut dyn Sink,
}

pub enum Heard {
    Report(String),
    TooMuch,
    Closed,
}

impl Worker {
    /// Nothing if the host has no room for another channel.
    pub async fn start(mut slot: Slot, terminal: Terminal) -> Result<Option<Self>> {
        let Some(sh) = sh::open(&mut slot, terminal).await? else { return Ok(None) };
        let marker = random_hex(16);
        let mut worker =
            Self { open: Some((sh, slot)), stdout: Frames::new(&marker), stderr: Frames::new(&marker), marker };
        worker.send(script::start(&worker.marker)).await;
        // Whatever an rc file prints comes before the first reports, and goes no further.
        let (mut greeting, mut complaint) = (Capture::new(0), Capture::new(400));
        for _ in ["stdout", "stderr"] {
            let heard = worker.listen(&mut Output { stdout: &mut greeting, stderr: &mut complaint }).await;
            if let (Heard::Closed | Heard::TooMuch, Some((_, slot))) = (heard, &mut worker.open) {
                return sh::unstarted(slot, &complaint).map_or(Ok(None), Err);
            }
        }
        if let Some((_, slot)) = &mut worker.open {
            slot.answered();
            slot.found_sh();
        }
        Ok(Some(worker))
    }

    /// A failure shows as a closed channel at the next listen.
    pub async fn send(&mut self, text: String) {
        if let Some((sh, _)) = &mut self.open {
            sh.pipe.send(text).await;
        }
    }

    /// Makes the host's watchdog end all that this worker started, and report on it.
    pub async fn end_input(&mut self) {
        match &mut self.open {
            Some((Sh { pipe, last_line: Some(line) }, _)) => pipe.send(format!("\n{line}\n")).await,
            Some((sh, _)) => sh.pipe.end_input().await,
            None => {}
        }
    }

    /// Passes output on until the next report. Safe to cancel.
    pub async fn listen(&mut self, output: &mut Output<'_>) -> Heard {
        loop {
            if let Some(report) =
                self.stderr.next_report(output.stderr).or_else(|| self.stdout.next_report(output.stdout))
            {
                return Heard::Report(report);
            }
            if output.stdout.is_full() {
                return Heard::TooMuch;
            }
            let Some((sh, _)) = &mut self.open else { return Heard::Closed };
            match sh.pipe.next().await {
                Message::Stdout(bytes) => self.stdout.feed(&bytes),
                Message::Stderr(bytes) => self.stderr.feed(&bytes),
                Message::Closed => return Heard::Closed,
                Message::Accepted | Message::Exited(_) => {}
            }
        }
    }

    /// Runs one line of our own: what it printed, or if it failed, its complaint. Nothing if the worker is lost.
    pub async fn ask(&mut self, line: &str) -> Option<Result<Vec<u8>, String>> {
        self.send(format!("({line}) </dev/null; s=$?; echo ${{mark}}end >&2; echo ${{mark}}exit $s\n")).await;
        let (mut answer, mut complaint, mut has_failed) = (Whole::default(), Capture::new(400), false);
        for _ in ["stdout", "stderr"] {
            match self.listen(&mut Output { stdout: &mut answer, stderr: &mut complaint }).await {
                Heard::Report(report) => has_failed |= !matches!(report.as_str(), "end" | "exit 0"),
                Heard::TooMuch | Heard::Closed => {
                    self.close();
                    return None;
                }
            }
        }
        Some(if has_failed { Err(complaint.finish(&Redactor::default()).text) } else { Ok(answer.0) })
    }

    pub fn flush(&mut self, output: &mut Output<'_>) {
        self.stdout.flush(output.stdout);
        self.stderr.flush(output.stderr);
    }

    pub fn shares_link(&self, other: &Slot) -> bool {
        self.open.as_ref().is_some_and(|(_, slot)| slot.shares_link(other))
    }

    pub fn is_connected(&self) -> bool {
        self.open.as_ref().is_some_and(|(_, slot)| slot.is_usable())
    }

    /// Whether it is alive and has said nothing since its last script ended.
    pub fn is_ready(&mut self) -> bool {
        let Some((sh, slot)) = &mut self.open else { return false };
        let is_silent = tokio::task::unconstrained(sh.pipe.next()).now_or_never().is_none();
        is_silent && slot.is_usable() && self.stdout.is_empty() && self.stderr.is_empty()
    }

    fn close(&mut self) {
        self.open.take().into_iter().for_each(|(sh, slot)| slot.close(sh.pipe));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.close();
    }
}
