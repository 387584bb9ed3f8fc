//! Proof that a plan was judged and its decision is on disk. Only the gate can make one, and none can
//! be cloned, so code that reaches a host without the gate does not compile.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::locks::{Lock, Locks};
use crate::config::Server;
use crate::error::{Code, Error};
use crate::facts::Facts;
use crate::plan::Plan;
use crate::policy::Policy;

pub enum Admission {
    Look(LookPermit),
    Act(Permit),
}

/// Allows asking the host for the facts that a plan lacks, and nothing else.
pub struct LookPermit(pub(super) Terms);

/// Allows carrying out a plan, once.
pub struct Permit(pub(super) Terms);

/// What both permits carry.
pub struct Terms {
    pub(super) plan: Plan,
    pub(super) server: Arc<Server>,
    pub(super) facts: Facts,
    pub(super) skipped: HashSet<String>,
    pub(super) agent: String,
    pub(super) is_remote: bool,
    pub(super) began: Instant,
    /// An operator's own call, which no lock stops.
    pub(super) passes_locks: bool,
    pub(super) is_asked: bool,
    pub(super) cancelled: CancellationToken,
    pub(super) locks: Arc<Locks>,
    pub(super) progress: watch::Sender<Progress>,
    /// The hash of the policy that it was judged by, and the policy in force.
    pub(super) policy: (String, watch::Receiver<Arc<Policy>>),
}

/// How far a transfer is, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    moved_at: Option<Instant>,
}

/// Why work under a permit has to end early.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    Timeout,
    Cancelled,
    Locked,
}

impl Terms {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.server
    }

    /// Its name, if it is one of several who share this gateway.
    pub fn remote_agent(&self) -> Option<&str> {
        self.is_remote.then_some(&self.agent)
    }

    /// Whether the plan takes a person's approval.
    pub fn is_asked(&self) -> bool {
        self.is_asked
    }

    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The facts that the plan was judged by.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The tree entries that are denied, and must be left out.
    pub fn skipped(&self) -> &HashSet<String> {
        &self.skipped
    }

    /// The last check before something is sent, since a call may have queued since its decision.
    pub fn confirm(&self) -> Result<(), Error> {
        if self.policy.1.borrow().hash != self.policy.0 {
            return Err(Code::PolicyChanged.error("the policy changed while the call waited"));
        }
        match !self.passes_locks && self.locks.cover(&self.server, &self.agent) {
            true => Err(Stop::Locked.error(self, "before it started; nothing ran")),
            false => Ok(()),
        }
    }

    /// Resolves when the work must end.
    pub async fn stopped(&self) -> Stop {
        self.stopped_by(|_| true, self.plan.timeout(&self.server)).await
    }

    /// The same for a command that has started, which only `lock --kill` ends.
    pub async fn killed(&self) -> Stop {
        self.stopped_by(|lock| lock.kill, self.lifetime()).await
    }

    /// The same for a forward that is open.
    pub async fn closed(&self) -> Stop {
        self.stopped_by(|_| true, self.lifetime()).await
    }

    pub fn lifetime(&self) -> Duration {
        self.plan.handover.lifetime.unwrap_or_else(|| self.plan.timeout(&self.server))
    }

    async fn stopped_by(&self, counts: fn(&Lock) -> bool, limit: Duration) -> Stop {
        let mut locks = self.locks.known.subscribe();
        let applies =
            |locks: &Vec<Lock>| locks.iter().any(|lock| counts(lock) && lock.stops(&self.server, &self.agent));
        tokio::select! {
            biased;
            true = async { locks.wait_for(applies).await.is_ok() }, if !self.passes_locks => Stop::Locked,
            () = self.cancelled.cancelled() => Stop::Cancelled,
            () = self.out_of_time(limit) => Stop::Timeout,
        }
    }

    /// A transfer's limit starts again whenever it moves.
    async fn out_of_time(&self, limit: Duration) {
        loop {
            let deadline = self.progress.borrow().moved_at.unwrap_or(self.began) + limit;
            if deadline <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Adds to the bytes that are to be moved.
    pub fn expect_bytes(&self, bytes: u64) {
        self.progress.send_modify(|progress| progress.total = progress.total.saturating_add(bytes));
    }

    pub fn advance(&self, bytes: u64) {
        self.progress.send_modify(|progress| {
            (progress.done, progress.moved_at) = (progress.done.saturating_add(bytes), Some(Instant::now()))
        });
    }

    /// Does `work` unless it is stopped first. `doing` completes "stopped while …".
    pub async fn unless_stopped<T>(
        &self,
        doing: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            stop = self.stopped() => Err(stop.error(self, &format!("while {doing}"))),
            done = work => done,
        }
    }
}

impl Permit {
    /// From now on this token cancels the work, and the end of its call does not.
    pub fn outlive_call(&mut self, cancelled: CancellationToken) {
        self.0.cancelled = cancelled;
    }
}

impl Stop {
    pub fn error(self, terms: &Terms, detail: &str) -> Error {
        let has_lived = terms.began.elapsed() >= terms.lifetime();
        let limit = if has_lived { terms.lifetime() } else { terms.plan.timeout(&terms.server) }.as_secs_f64();
        match self {
            Self::Timeout if terms.plan.command().is_some() => {
                let is_at_ceiling = terms.plan.command().is_some_and(|command| command.is_at_ceiling);
                let ceiling = if is_at_ceiling { ", the server's max_timeout," } else { "" };
                Code::CommandTimeout.error(format!("timed out after {limit} s{ceiling} {detail}"))
            }
            Self::Timeout => Code::OperationTimeout.error(format!("timed out after {limit} s {detail}")),
            Self::Cancelled => Code::Cancelled.error(format!("cancelled {detail}")),
            Self::Locked => Code::Locked.error(format!("stopped by an operator's lock {detail}")),
        }
    }
}

impl Deref for LookPermit {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.0
    }
}

impl Deref for Permit {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.0
    }
}

impl Deref for Admission {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        match self {
            Self::Look(permit) => permit,
            Self::Act(permit) => permit,
        }
    }
}
