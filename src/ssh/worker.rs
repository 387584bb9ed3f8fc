//! A `sh` waiting on an open channel. It runs one script at a time; dropping it ends what it runs.

use std::time::Duration;

use futures::FutureExt;
use russh::client::Msg;
use russh::{Channel, ChannelMsg};

use super::capture::Capture;
use super::frames::{Frames, Sink};
use super::links::Slot;
use super::script;
use crate::error::{Code, Result};
use crate::redact::Redactor;
use crate::text::{excerpt, random_hex};

/// How long a closed channel is counted against the host's limit, at most.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

pub struct Worker {
    /// Only unset while it is being dropped.
    open: Option<(Channel<Msg>, Slot)>,
    pub marker: String,
    stdout: Frames,
    stderr: Frames,
}

/// Where a script's two streams go.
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
    pub async fn start(mut slot: Slot) -> Result<Option<Self>> {
        let Some(channel) = slot.open().await? else { return Ok(None) };
        let _ = channel.exec(true, script::START_SH).await;
        let marker = random_hex(16);
        let mut worker =
            Self { open: Some((channel, slot)), stdout: Frames::new(&marker), stderr: Frames::new(&marker), marker };
        worker.send(script::start(&worker.marker)).await;
        // Whatever an rc file prints comes before the first reports, and goes no further.
        let (mut greeting, mut complaint) = (Capture::new(400), Capture::new(400));
        for _ in ["stdout", "stderr"] {
            if !matches!(
                worker.listen(&mut Output { stdout: &mut greeting, stderr: &mut complaint }).await,
                Heard::Report(_)
            ) {
                let said = [complaint, greeting].map(|stream| stream.finish(&Redactor::default()).text).concat();
                let code = if worker.is_connected() { Code::CommandExecutionError } else { Code::SshConnectionFailed };
                return Err(
                    code.error(format!("the host did not start /bin/sh, so nothing ran: {}", excerpt(said.trim())))
                );
            }
        }
        worker.open.iter_mut().for_each(|(_, slot)| slot.answered());
        Ok(Some(worker))
    }

    /// A failure shows as a closed channel at the next listen.
    pub async fn send(&self, text: String) {
        if let Some((channel, _)) = &self.open {
            let _ = channel.data_bytes(text).await;
        }
    }

    /// Makes the host's watchdog end all that this worker started, and report on it.
    pub async fn end_input(&self) {
        if let Some((channel, _)) = &self.open {
            let _ = channel.eof().await;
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
            let Some((channel, _)) = &mut self.open else { return Heard::Closed };
            match channel.wait().await {
                Some(ChannelMsg::Data { data }) => self.stdout.feed(&data),
                Some(ChannelMsg::ExtendedData { data, .. }) => self.stderr.feed(&data),
                None | Some(ChannelMsg::Close | ChannelMsg::Failure) => return Heard::Closed,
                Some(_) => {}
            }
        }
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
        let Some((channel, slot)) = &mut self.open else { return false };
        loop {
            match tokio::task::unconstrained(channel.wait()).now_or_never() {
                Some(Some(ChannelMsg::WindowAdjusted { .. })) => {}
                Some(_) => return false,
                None => return slot.is_usable() && self.stdout.is_empty() && self.stderr.is_empty(),
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (Some((mut channel, slot)), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        runtime.spawn(tokio::time::timeout(CLOSE_WAIT, async move {
            let _ = channel.eof().await;
            let _ = channel.close().await;
            while !matches!(channel.wait().await, None | Some(ChannelMsg::Close)) {}
            drop(slot);
        }));
    }
}
