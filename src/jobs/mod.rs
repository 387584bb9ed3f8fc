//! What outlives its call: jobs and forwards. Each belongs to the agent that made it.

mod claim;
mod forwards;
mod notes;
mod page;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use claim::Claim;
pub use forwards::{Forward, Forwards};
pub use notes::{Note, Notes};
pub use page::{Paging, show};

use crate::error::{Code, Error, Result};
use crate::gate::{Call, Permit, Progress};
use crate::ssh::{Killed, Live};
use crate::text::{excerpt, random_hex, shorten};

/// For each agent: how many commands the history holds, and how many ended jobs that it was told of.
pub const HISTORY: usize = 50;
const ENDED_JOBS: usize = 200;

/// For each agent and server.
pub const RUNNING_JOBS: usize = 32;

const KEPT_FOR: Duration = Duration::from_secs(3600);
/// For all agents' histories together, and again for their ended jobs; and what one costs besides its output.
const BYTES_IN_MEMORY: usize = 32 * 1024 * 1024;
const JOB_BYTES: usize = 4 * 1024;
const BYTES_ON_DISK: u64 = 1024 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    /// It ran to its end, with whatever exit code.
    Done,
    Failed,
    Killed,
    Unknown,
}

/// What any job is known by.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Label {
    pub id: String,
    pub call: String,
    pub agent: String,
    pub server: String,
    pub command: String,
    pub started: Timestamp,
    pub uses_sudo: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub state: State,
    /// Its exit code, its result or its error.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// A command or a transfer that this process carries.
pub struct Job {
    pub label: Label,
    /// Unset for a transfer.
    pub live: Option<Live>,
    pub progress: watch::Receiver<Progress>,
    pub stop: CancellationToken,
    /// What `job-control` did to it. Held meanwhile, since that decides what the job's end means.
    pub killed: tokio::sync::Mutex<Option<Killed>>,
    pub end: watch::Sender<Option<(End, Timestamp)>>,
}

#[derive(Default)]
pub struct Jobs {
    /// Oldest first, each with whether its caller was told of it.
    all: Mutex<Vec<(Arc<Job>, bool)>>,
    /// How many the last sweep left.
    swept: AtomicUsize,
}

impl End {
    pub fn new(state: State) -> Self {
        Self { state, fields: Map::new() }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.to_owned(), value.into());
        self
    }

    pub fn unconfirmed() -> Self {
        let message = "the kill is unconfirmed: a process of the job survived it, most likely one under sudo";
        Self::new(State::Unknown).with("killConfirmed", false).with("message", message)
    }

    pub fn after(self, killed: Option<Killed>) -> Self {
        match killed {
            Some(Killed::BySignal | Killed::ByKill) => Self { state: State::Killed, ..self },
            Some(Killed::Left) => Self::unconfirmed(),
            _ => self,
        }
    }

    /// The output is left out, since the job has all of it.
    pub fn of(result: Result<&Value, &Error>) -> Self {
        let (state, fields) = match result {
            Ok(fields) => (State::Done, fields.as_object().cloned().unwrap_or_default()),
            Err(error) => {
                let is_confirmed = error.details.get("killConfirmed").and_then(Value::as_bool);
                let state = match (error.code, is_confirmed) {
                    (Code::OutcomeUnknown, _) | (_, Some(false)) => State::Unknown,
                    (Code::Cancelled | Code::Locked, _) | (_, Some(true)) => State::Killed,
                    _ => State::Failed,
                };
                (state, serde_json::json!(error).as_object().cloned().unwrap_or_default())
            }
        };
        let is_output = |name: &str| name.starts_with("std") || matches!(name, "truncated" | "retriable" | "job");
        Self { state, fields: fields.into_iter().filter(|(name, _)| !is_output(name)).collect() }
    }
}

impl Job {
    /// From here on the job's own token stops the permit's work.
    pub fn new(call: &Call, permit: &mut Permit, command: &str, live: Option<Live>, stop: CancellationToken) -> Self {
        permit.outlive_call(stop.clone());
        let label = Label {
            id: format!("job-{}", random_hex(6)),
            call: call.id.clone(),
            agent: call.caller.agent.clone(),
            server: permit.server().name.clone(),
            command: shorten(command, 1000).into_owned(),
            started: Timestamp::now(),
            uses_sudo: permit.plan().command().is_some_and(|command| command.sudo_stages > 0),
        };
        let (killed, end) = Default::default();
        Self { label, live, progress: permit.progress(), stop, killed, end }
    }

    pub fn finish(&self, end: End) {
        self.end.send_replace(Some((end, Timestamp::now())));
    }

    pub fn standing(&self) -> End {
        self.end.borrow().as_ref().map_or(End::new(State::Running), |(end, _)| end.clone())
    }

    pub fn is_running(&self) -> bool {
        self.end.borrow().is_none()
    }

    pub async fn wait(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.end.subscribe().wait_for(Option::is_some)).await;
    }
}

impl Jobs {
    pub fn add(&self, job: Arc<Job>, is_told: bool) {
        let count = {
            let mut all = self.all.lock();
            all.push((job, is_told));
            all.len()
        };
        // A sweep looks at every agent's jobs, which would be too much for each plain command.
        if is_told || count > self.swept.load(Ordering::Relaxed) * 9 / 8 {
            self.sweep();
        }
    }

    /// Past a limit, drops the jobs that ended first.
    pub fn sweep(&self) {
        let (mut all, expired_before) = (self.all.lock(), Timestamp::now() - KEPT_FOR);
        let mut counts = std::collections::HashMap::<(&str, bool), usize>::new();
        let (mut on_disk, mut in_memory) = (0, [0; 2]);
        let ended_at = |(index, (job, _)): (usize, &(Arc<Job>, bool))| Some((job.end.borrow().as_ref()?.1, index));
        let mut ended: Vec<_> = all.iter().enumerate().filter_map(ended_at).collect();
        ended.sort();
        let mut verdicts = vec![true; all.len()];
        for (at, index) in ended.into_iter().rev() {
            let (job, is_told) = &all[index];
            let disk = job.live.as_ref().filter(|_| *is_told).map_or(0, Live::bytes_on_disk);
            let memory = JOB_BYTES + job.live.as_ref().map_or(0, Live::bytes_in_memory);
            let (count, in_memory) =
                (counts.entry((&job.label.agent, *is_told)).or_default(), &mut in_memory[usize::from(*is_told)]);
            verdicts[index] = at > expired_before
                && (disk == 0 || on_disk == 0 || on_disk + disk <= BYTES_ON_DISK)
                && *in_memory + memory <= BYTES_IN_MEMORY
                && *count < if *is_told { ENDED_JOBS } else { HISTORY };
            if verdicts[index] {
                (*count, *in_memory, on_disk) = (*count + 1, *in_memory + memory, on_disk + disk);
            }
        }
        let mut verdicts = verdicts.into_iter();
        all.retain(|_| verdicts.next().unwrap_or(true));
        self.swept.store(all.len(), Ordering::Relaxed);
    }

    pub fn of(&self, agent: &str) -> Vec<Arc<Job>> {
        self.all.lock().iter().filter(|(job, _)| job.label.agent == agent).map(|(job, _)| job.clone()).collect()
    }

    pub fn forget(&self, id: &str) {
        self.all.lock().retain(|(job, _)| job.label.id != id);
    }
}

/// Another agent's job gets the same answer.
pub fn no_such_job(id: &str) -> Error {
    Code::NotFound
        .error(format!("there is no job `{}`; it may have expired", excerpt(id)))
        .hint("job-status with no `job` lists them.")
}
