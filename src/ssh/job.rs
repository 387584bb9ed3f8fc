//! Signals a job, and reads a background job's folder on the host. `job.sh` does the work there.

use std::fmt::Write;
use std::time::Duration;

use super::capture::{Capture, Whole};
use super::command::Ending;
use super::script::{Role, Script, job_functions};
use super::spool::{Live, Span, Wanted};
use super::worker::Output;
use super::{Executor, Host};
use crate::error::{Code, Error, Result};
use crate::gate::{Permit, Terms};
use crate::plan::{Action, JobAction, Kill};
use crate::shell::quote;

/// How long a background job's output is kept.
pub const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A background job as its host has it.
pub enum HostJob {
    /// Its folder is gone.
    Missing,
    Running(Vec<Span>),
    /// `killed` is `signal`, `timeout`, `left` if the kill is unconfirmed, or empty.
    Ended {
        code: Option<i32>,
        killed: String,
        spans: Vec<Span>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Killed {
    /// It had ended by itself.
    Already,
    BySignal,
    ByKill,
    /// It took the signal and goes on.
    Alive,
    /// Some process survived KILL.
    Left,
}

pub(super) fn settings(job: &str, cap: u64, lifetime: Duration) -> String {
    let days = (RETENTION + lifetime).as_secs() / (24 * 3600);
    format!("job={} blocks={} limit={} days={days}", quote(job), cap.div_ceil(512), lifetime.as_secs_f64())
}

impl Executor {
    /// `live` is that of a command that was handed over; without it, the job is a background one.
    pub async fn kill_job(&self, permit: &Permit, job: &str, live: Option<&Live>, kill: Kill) -> Result<Killed> {
        let terms =
            format!("{} {} {}", kill.signal, kill.grace.as_millis() / 10, if kill.force { "yes" } else { "''" });
        let line = match live.map(|live| live.process.get().map(|process| process.split(' ').collect::<Vec<_>>())) {
            Some(Some(process)) if process.len() == 3 => {
                let [pid, session, born] = [0, 1, 2].map(|place| quote(process[place]));
                format!("pid={pid} job_session={session} born={born} keeper= keeper_born=; end_job {terms}")
            }
            Some(_) => return Err(Code::Busy.error("the host did not tell the job's process")),
            None => {
                format!("if find_folder; then stop_job signal {terms}; else born= keeper_born=; end_job {terms}; fi")
            }
        };
        let body = format!("job={}; {line}\necho $outcome", quote(job));
        match self.host(permit).run_job_script(permit, &body, Role::Kill).await?.trim_ascii() {
            b"already" => Ok(Killed::Already),
            b"by-signal" => Ok(Killed::BySignal),
            b"by-kill" => Ok(Killed::ByKill),
            b"alive" => Ok(Killed::Alive),
            _ => Ok(Killed::Left),
        }
    }

    /// Each job comes with its cap.
    pub async fn look_at_jobs(
        &self,
        terms: &Terms,
        jobs: &[(&str, u64)],
        wait: Duration,
        parts: &[Wanted],
    ) -> Result<Vec<HostJob>> {
        let mut body = String::new();
        for (job, cap) in jobs {
            let _ =
                write!(body, "{}; if tell_job {}; then :", settings(job, *cap, wait), wait.as_millis().div_ceil(100));
            for Wanted { stream, start, length } in parts {
                let start = start.map_or_else(|| "''".to_owned(), |start| start.min(1 << 60).to_string());
                let _ = write!(body, "; send_part {} {start} {length}", stream.name());
            }
            body += "; fi\n";
        }
        let is_after_kill = matches!(terms.plan().action, Action::Job(JobAction::Kill { .. }));
        let answer =
            self.host(terms).run_job_script(terms, &body, if is_after_kill { Role::Kill } else { Role::Plain }).await?;
        let mut rest = answer.as_slice();
        jobs.iter().map(|_| read_job(&mut rest, parts.len()).ok_or_else(garbled)).collect()
    }

    pub async fn remove_job(&self, permit: &Permit, job: &str) -> Result<()> {
        let body = format!("job={}; ! find_folder || rm -rf \"$dir\"", quote(job));
        self.host(permit).run_job_script(permit, &body, Role::Plain).await.map(drop)
    }
}

impl Host {
    async fn run_job_script(&self, terms: &Terms, body: &str, role: Role) -> Result<Vec<u8>> {
        // On a terminal, a complaint would land in the answer.
        let body = format!("exec 2>/dev/null\n{}{body}", job_functions());
        // A kill gives its channel back, so that it is free for the next one.
        let script =
            Script { body, is_tame: !matches!(role, Role::Kill), is_unwrapped: true, role, ..Script::default() };
        let (mut answer, mut complaint) = (Whole::default(), Capture::new(0));
        match self.execute(terms, &script, &mut Output { stdout: &mut answer, stderr: &mut complaint }).await? {
            Ending::Exited { .. } => Ok(answer.0),
            Ending::Stopped { why, .. } => Err(why.error(terms, "while the host was asked about the job")),
            Ending::Lost { .. } | Ending::Prompted => {
                Err(Code::SshConnectionFailed.error("the connection was lost; look at the job again"))
            }
        }
    }
}

fn read_line<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let line = rest.split_off(..=memchr::memchr(b'\n', rest)?)?;
    Some(std::str::from_utf8(line).ok()?.trim_end())
}

fn read_job(rest: &mut &[u8], parts: usize) -> Option<HostJob> {
    let heading = read_line(rest)?;
    if heading == "missing" {
        return Some(HostJob::Missing);
    }
    let spans = (0..parts).map(|_| read_span(rest)).collect::<Option<_>>()?;
    if heading == "running" {
        return Some(HostJob::Running(spans));
    }
    let (code, killed) = heading.strip_prefix("ended code=")?.split_once(" killed=")?;
    Some(HostJob::Ended { code: code.parse().ok(), killed: killed.to_owned(), spans })
}

fn read_span(rest: &mut &[u8]) -> Option<Span> {
    let numbers = read_line(rest)?.split(' ').map(|number| number.parse::<u64>().ok().filter(|n| *n < 1 << 60));
    let [kept, start, length, is_capped, is_tail] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let bytes = rest.split_off(..usize::try_from(length).ok()?)?.to_vec();
    Some(Span {
        bytes,
        start: (is_tail == 0).then_some(start),
        kept,
        total: (is_capped == 0).then_some(kept),
        is_capped: is_capped == 1,
    })
}

fn garbled() -> Error {
    Code::CommandExecutionError.error("the host's answer about the job could not be read")
}
