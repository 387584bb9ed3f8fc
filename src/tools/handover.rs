//! How a call's work goes on as a job.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::places::Place;
use super::{Gateway, Step, job_status};
use crate::audit::Event;
use crate::config::Profile;
use crate::error::{Code, Error, Result};
use crate::gate::{Permit, Terms};
use crate::jobs::{End, Job, Label, Note, Paging, RUNNING_JOBS, State};
use crate::plan::Handover;
use crate::ssh::{Acted, Executor, Live};

/// A transfer's own checks of its two ends come back with the call, unless they take this long.
const CHECKS: Duration = Duration::from_millis(500);
const PLACE_POLL: Duration = Duration::from_millis(10);

impl Gateway {
    /// For a job that this process carries. Each holds a channel, and must leave the server room for other calls.
    pub(super) async fn take_job_place(&self, terms: &Terms, step: &Step<'_>) -> Result<Place> {
        let (most, channels) = (RUNNING_JOBS / sharers(step), Executor::most_channels(step.server) / sharers(step) - 1);
        self.note_ended_jobs(terms, step).await?;
        loop {
            let alone = self.noting.lock().await;
            let room = most.saturating_sub(self.background_jobs(step).await?);
            let places = room.min(channels);
            if let Some(place) = self.job_places.take(&owner(step), places) {
                return Ok(place);
            }
            drop(alone);
            let is_rival = |job: &Arc<Job>| job.label.server == step.server.name && job.is_running();
            let are_all_jobs = || self.jobs.of(&step.agent.name).into_iter().filter(is_rival).count() >= places;
            if are_all_jobs() {
                return Err(too_many_jobs(if room < channels { most } else { channels }));
            }
            // The others may end before they become jobs.
            let wait = async {
                while self.job_places.count(&owner(step)) >= places && !are_all_jobs() {
                    tokio::time::sleep(PLACE_POLL).await;
                }
                Ok(())
            };
            terms.unless_stopped("waiting for a place among the jobs; nothing ran", wait).await?;
        }
    }

    /// So that they no longer count, if the cap is near.
    async fn note_ended_jobs(&self, terms: &Terms, step: &Step<'_>) -> Result<()> {
        if 2 * self.background_jobs(step).await? >= RUNNING_JOBS / sharers(step) {
            self.still_running(terms, |note| is_own(note, step)).await?;
        }
        Ok(())
    }

    /// The same for a background job, whose place is its note.
    pub(super) async fn save_if_room(&self, note: &Note, terms: &Terms, step: &Step<'_>) -> Result<()> {
        let most = RUNNING_JOBS / sharers(step);
        self.note_ended_jobs(terms, step).await?;
        let _alone = self.noting.lock().await;
        let running =
            async || Result::<usize>::Ok(self.background_jobs(step).await? + self.job_places.count(&owner(step)));
        if running().await? < most {
            self.notes.save(note).await?;
            // Another gateway may have taken the last place meanwhile.
            if running().await? <= most {
                return Ok(());
            }
            self.notes.remove(note).await?;
        }
        Err(too_many_jobs(most))
    }

    async fn background_jobs(&self, step: &Step<'_>) -> Result<usize> {
        Ok(self.notes.all().await?.iter().filter(|note| note.may_run() && is_own(note, step)).count())
    }

    /// Does `work` within its call until `due`, and from then on by itself.
    pub(super) async fn work_until(
        self: &Arc<Self>,
        due: impl Future<Output = ()>,
        step: &mut Step<'_>,
        job: Arc<Job>,
        mut work: BoxFuture<'static, Result<Acted<Value>>>,
    ) -> Result<Acted<Value>> {
        let ended = tokio::select! {
            biased;
            () = step.call.cancelled.cancelled() => {
                job.stop.cancel();
                Some((&mut work).await)
            }
            result = &mut work => Some(result),
            () = due => None,
        };
        if let Some(result) = ended {
            return self.keep_in_history(job, result);
        }
        // Where anything may run unjudged, a moved link is no reason to make calls wait for a job.
        let turn = (step.server.profile != Profile::Unrestricted).then(|| step.turn.hand_over());
        let (gateway, own) = (self.clone(), job.clone());
        self.calls.spawn(async move {
            let end = match work.await {
                Ok(Acted::Done(fields)) => End::of(Ok(&fields)),
                Ok(Acted::Stale(_)) => End::new(State::Failed),
                Err(error) => End::of(Err(&error)),
            };
            let killed = *own.killed.lock().await;
            drop(turn);
            own.finish(end.after(killed));
            gateway.record_end(
                &own.label,
                &job_status::of_own(&own, Paging::end(job_status::RECORDED_BYTES), &gateway.gate.redactor),
            );
        });
        self.jobs.add(job.clone(), true);
        Ok(Acted::Done(job_status::of_own(&job, Paging::end(step.server.result_bytes), &self.gate.redactor)))
    }

    /// The caller is told of the job only if there is more to get from it.
    fn keep_in_history(&self, job: Arc<Job>, mut result: Result<Acted<Value>>) -> Result<Acted<Value>> {
        let (end, fields) = match &mut result {
            Ok(Acted::Done(fields)) => (End::of(Ok(fields)), fields.as_object_mut()),
            Err(error) if error.details.contains_key("stdout") => (End::of(Err(error)), Some(&mut *error.details)),
            _ => return result,
        };
        let told = fields.filter(|fields| job.live.is_none() || fields.get("truncated") == Some(&true.into()));
        let is_told = told.map(|fields| fields.insert("job".to_owned(), job.label.id.as_str().into())).is_some();
        job.finish(end);
        self.jobs.add(job, is_told);
        result
    }

    pub(super) fn record_end(&self, label: &Label, fields: &Value) {
        let mut fields = fields.clone();
        self.gate.redactor.value(&mut fields);
        let (call, server, job) = (label.call.clone(), label.server.clone(), label.id.clone());
        self.gate.note(&Event::Job { call, server, job, result: self.gate.abridged(&fields) });
    }

    /// `upload`, `download` and `dir-sync` with `background`.
    pub(super) async fn transfer_as_job(
        self: &Arc<Self>,
        mut permit: Permit,
        step: &mut Step<'_>,
    ) -> Result<Acted<Value>> {
        let place = self.take_job_place(&permit, step).await?;
        let args = &step.call.args;
        let title = format!("{} {}", step.call.tool, json!([args.get("localPath"), args.get("remotePath")]));
        let job = Arc::new(Job::new(step.call, &mut permit, &title, None, self.closing.child_token()));
        let (checked, has_checked) = tokio::sync::oneshot::channel();
        let (gateway, mut progress) = (self.clone(), permit.progress());
        let work = async move {
            let _place = place;
            match gateway.executor.files(&permit).await? {
                Acted::Stale(facts) => Ok(Acted::Stale(facts)),
                Acted::Done(files) => {
                    let _ = checked.send(());
                    gateway.act_on_files(files, &permit).await.map(Acted::Done)
                }
            }
        };
        let due = async {
            match has_checked.await {
                Ok(()) => drop(tokio::time::timeout(CHECKS, progress.changed()).await),
                Err(_) => std::future::pending().await,
            }
        };
        self.work_until(due, step, job, work.boxed()).await
    }
}

/// An agent with a token shares its servers with others.
fn sharers(step: &Step) -> usize {
    if step.agent.is_remote() { 2 } else { 1 }
}

fn is_own(note: &Note, step: &Step) -> bool {
    note.label.agent == step.agent.name && note.label.server == step.server.name
}

fn owner(step: &Step) -> String {
    format!("{:?}", (&step.agent.name, &step.server.name))
}

fn too_many_jobs(most: usize) -> Error {
    Code::Busy
        .error(format!("{most} of your jobs may be running on this server already; nothing ran"))
        .hint("job-status shows which have ended, and job-control kills one.")
}

/// Resolves when a command that still runs is to be handed over.
pub async fn due(handover: Handover, live: &Live) {
    live.started.cancelled().await;
    let latest = handover.wait.map(|wait| Instant::now() + wait);
    loop {
        let silent_by = handover.idle.map(|idle| *live.heard_at.lock() + idle);
        match latest.into_iter().chain(silent_by).min() {
            Some(moment) if moment <= Instant::now() => return,
            Some(moment) => sleep_until(moment).await,
            None => std::future::pending().await,
        }
    }
}
