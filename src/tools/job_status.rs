//! `job-status`

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Gateway;
use super::reply::within_budget;
use crate::error::{Code, Result};
use crate::gate::{Permit, Terms};
use crate::jobs::{End, HISTORY, Job, Label, Note, Paging, State, no_such_job, show};
use crate::plan::JobStatus;
use crate::redact::Redactor;
use crate::ssh::{HostJob, Span};

/// Of each stream of each job in the history.
const GLIMPSE_BYTES: usize = 1024;

/// Of each stream, in the record of a job's end.
pub const RECORDED_BYTES: usize = 8 * 1024;

/// A wait for a background job gives up its channel this often, so that other calls get their turn.
const WAIT_SLICE: Duration = Duration::from_secs(2);

/// One of the caller's jobs.
pub enum Found {
    Own(Arc<Job>),
    Background(Box<Note>),
}

impl Found {
    pub fn label(&self) -> &Label {
        match self {
            Self::Own(job) => &job.label,
            Self::Background(note) => &note.label,
        }
    }
}

impl Gateway {
    /// Oldest first.
    pub(super) async fn jobs_of(&self, agent: &str) -> Result<Vec<Found>> {
        let notes = self.notes.all().await?.into_iter().filter(|note| note.label.agent == agent);
        let own = self.jobs.of(agent).into_iter().map(Found::Own);
        let mut all: Vec<_> = own.chain(notes.map(|note| Found::Background(note.into()))).collect();
        all.sort_by_key(|found| found.label().started);
        Ok(all)
    }

    pub(super) async fn find_job(&self, agent: &str, id: &str) -> Result<Found> {
        match self.jobs.of(agent).into_iter().find(|job| job.label.id == id) {
            Some(job) => Ok(Found::Own(job)),
            None => self.jobs_of(agent).await?.into_iter().find(|found| found.label().id == id).ok_or(no_such_job(id)),
        }
    }

    /// The background jobs that `is_wanted` picks, without those that turn out to have ended on this server.
    pub(super) async fn still_running(&self, terms: &Terms, is_wanted: impl Fn(&Note) -> bool) -> Result<Vec<Note>> {
        let mut notes = self.notes.all().await?;
        notes.retain(|note| note.may_run() && is_wanted(note));
        let here: Vec<&Note> = notes.iter().filter(|note| note.label.server == terms.server().name).collect();
        if here.is_empty() {
            return Ok(notes);
        }
        let jobs: Vec<_> = here.iter().map(|note| (note.label.id.as_str(), note.cap)).collect();
        let seen = self.executor.look_at_jobs(terms, &jobs, Duration::ZERO, &[]).await.unwrap_or_default();
        // One that the host does not know may be about to start.
        let has_ended = |seen| !matches!(standing(seen).0.state, State::Running | State::Unknown);
        let ended: Vec<&Note> =
            here.into_iter().zip(seen).filter_map(|(note, seen)| has_ended(seen).then_some(note)).collect();
        if !ended.is_empty() {
            self.look_at(terms, &ended, Duration::ZERO, None).await?;
        }
        Ok(notes.iter().filter(|note| !ended.iter().any(|it| it.label.id == note.label.id)).cloned().collect())
    }

    /// Asks the host how these background jobs stand, and notes those that have ended.
    pub(super) async fn look_at(
        &self,
        terms: &Terms,
        notes: &[&Note],
        wait: Duration,
        paging: Option<Paging>,
    ) -> Result<Vec<Value>> {
        let jobs: Vec<_> = notes.iter().map(|note| (note.label.id.as_str(), note.cap)).collect();
        let parts = paging.map(|paging| paging.wanted()).unwrap_or_default();
        let mut described = Vec::new();
        for (note, seen) in notes.iter().zip(self.executor.look_at_jobs(terms, &jobs, wait, &parts).await?) {
            let (end, spans) = standing(seen);
            let output = paging.map(|paging| show(paging, &spans, end.state == State::Running, &self.gate.redactor));
            let fields = describe(&note.label, &end, output);
            if end.state != State::Running && note.end.as_ref().is_none_or(|known| known.state != end.state) {
                let (tail, job) = (Paging::end(RECORDED_BYTES), [(note.label.id.as_str(), note.cap)]);
                let seen = self.executor.look_at_jobs(terms, &job, Duration::ZERO, &tail.wanted()).await?.pop();
                let output = seen.map(|seen| show(tail, &standing(seen).1, false, &self.gate.redactor));
                self.record_end(&note.label, &describe(&note.label, &end, output));
                self.notes.save(&Note { end: Some(end), ..(*note).clone() }).await?;
            }
            described.push(fields);
        }
        Ok(described)
    }
}

pub async fn run(gateway: &Gateway, permit: &Permit, agent: &str, query: &JobStatus, wait: Duration) -> Result<Value> {
    let Some(id) = &query.job else { return history(gateway, permit, agent, query).await };
    let JobStatus { stream, offset, lines, .. } = *query;
    let paging = Paging { stream, offset, lines, limit: permit.server().result_bytes };
    match gateway.find_job(agent, id).await? {
        Found::Own(job) => {
            permit.unless_stopped("waiting for the job", job.wait(wait).map(Ok)).await?;
            Ok(of_own(&job, paging, &gateway.gate.redactor))
        }
        Found::Background(note) => {
            let deadline = std::time::Instant::now() + wait;
            loop {
                let left = deadline.saturating_duration_since(std::time::Instant::now());
                let seen = gateway.look_at(permit, &[&note], left.min(WAIT_SLICE), Some(paging)).await?.pop();
                if left <= WAIT_SLICE || seen.as_ref().is_none_or(|seen| seen["state"] != json!(State::Running)) {
                    return seen.ok_or(no_such_job(id));
                }
            }
        }
    }
}

pub fn of_own(job: &Job, paging: Paging, redactor: &Redactor) -> Value {
    let end = job.standing();
    let Some(live) = &job.live else {
        let progress = *job.progress.borrow();
        return describe(&job.label, &end.with("bytesDone", progress.done).with("bytesTotal", progress.total), None);
    };
    let spans: Vec<Span> = paging.wanted().iter().map(|part| live.spool(part.stream).span(*part)).collect();
    describe(&job.label, &end, Some(show(paging, &spans, end.state == State::Running, redactor)))
}

pub fn describe(label: &Label, end: &End, output: Option<serde_json::Map<String, Value>>) -> Value {
    let mut fields =
        serde_json::Map::from_iter([("job".to_owned(), json!(label.id)), ("state".to_owned(), json!(end.state))]);
    if end.state == State::Running {
        fields
            .insert("durationMs".to_owned(), json!(Timestamp::now().duration_since(label.started).as_millis() as i64));
    }
    fields.extend(end.fields.clone().into_iter().chain(output.unwrap_or_default()));
    fields.into()
}

fn standing(seen: HostJob) -> (End, Vec<Span>) {
    let unknown = |message: &str| End::new(State::Unknown).with("message", message);
    match seen {
        HostJob::Missing => (unknown("the host no longer has this job's folder"), Vec::new()),
        HostJob::Running(spans) => (End::new(State::Running), spans),
        HostJob::Ended { code, killed, spans } => {
            let mut end = match (killed.as_str(), code) {
                ("left", _) => End::unconfirmed(),
                ("timeout", _) => End::new(State::Killed).with("code", json!(Code::CommandTimeout)),
                ("", Some(_)) => End::new(State::Done),
                ("", None) => unknown("it is gone and left no exit code; the host may have restarted"),
                _ => End::new(State::Killed),
            };
            end.fields.extend(code.map(|code| ("exitCode".to_owned(), code.into())));
            (end, spans)
        }
    }
}

async fn history(gateway: &Gateway, permit: &Permit, agent: &str, query: &JobStatus) -> Result<Value> {
    gateway.jobs.sweep();
    let mut jobs = gateway.jobs_of(agent).await?;
    jobs.retain(|found| {
        let label = found.label();
        label.server == permit.server().name && query.pattern.as_ref().is_none_or(|text| label.command.contains(text))
    });
    jobs.drain(..jobs.len().saturating_sub(query.limit.unwrap_or(HISTORY)));
    let paging = query.lines.map(|_| Paging { stream: query.stream, lines: query.lines, ..Paging::end(GLIMPSE_BYTES) });
    let to_ask = jobs.iter().filter_map(|found| match found {
        Found::Background(note) if note.end.is_none() || paging.is_some() => Some(&**note),
        _ => None,
    });
    let to_ask: Vec<&Note> = to_ask.collect();
    // A host that is down still has a history.
    let answers = match to_ask.as_slice() {
        [] => Ok(Vec::new()),
        notes => gateway.look_at(permit, notes, Duration::ZERO, paging).await,
    };
    let row = |found: &Found| {
        let label = found.label();
        let mut row = match (found, paging, &answers) {
            (Found::Own(job), Some(paging), _) => of_own(job, paging, &gateway.gate.redactor),
            (Found::Own(job), None, _) => describe(label, &job.standing(), None),
            (Found::Background(note), ..) => {
                let asked = answers.iter().flatten().find(|answer| answer["job"] == label.id).cloned();
                let why = answers.as_ref().err().map_or("", |error| &error.message);
                let known = || note.end.clone().unwrap_or_else(|| End::new(State::Unknown).with("message", why));
                asked.unwrap_or_else(|| describe(label, &known(), None))
            }
        };
        (row["command"], row["server"]) = (json!(crate::text::excerpt(&label.command)), json!(label.server));
        row["started"] = format!("{:.3}", label.started).into();
        row
    };
    Ok(json!({"jobs": jobs.iter().map(row).collect::<Vec<_>>()}))
}

/// The newest of several servers' histories that fit a result, oldest first.
pub fn newest(mut rows: Vec<Value>, limit: Option<usize>, budget: usize) -> Value {
    rows.reverse();
    rows.sort_by(|a, b| b["started"].as_str().cmp(&a["started"].as_str()));
    rows.truncate(limit.unwrap_or(HISTORY));
    let fitting = within_budget(&rows, budget, |row| row.to_string().len());
    json!({"jobs": fitting.iter().rev().collect::<Vec<_>>(), "truncated": fitting.len() < rows.len()})
}
