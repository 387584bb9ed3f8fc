//! Decide, approve, record: the only way to a permit.

mod abridge;
mod approvals;
mod asking;
mod call;
mod locks;
mod permit;
mod record;
mod reload;
mod upkeep;
mod webhook;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub use approvals::{Answer, Approvals, Ask};
pub use call::{Call, Caller};
pub use locks::{Lock, Locks};
pub use permit::{Admission, LookPermit, Permit, Progress, Stop, Terms};

use crate::audit::{Event, Grant, Log};
use crate::config::{Agent, Server};
use crate::effect::Decision;
use crate::error::{Code, Error, Result, SetupError};
use crate::facts::Facts;
use crate::plan::Plan;
use crate::policy::{Policy, Scene, Verdict};
use crate::redact::Redactor;
use crate::store::Store;
use abridge::Abridger;
use record::Judgement;

/// About how many bytes of a result are recorded.
const OUTCOME_BUDGET: usize = 48 * 1024;

pub struct Gate {
    policy: watch::Sender<Arc<Policy>>,
    pub log: Arc<Log>,
    pub redactor: Arc<Redactor>,
    pub store: Store,
    /// The last record that the store is known to have.
    shipped: parking_lot::Mutex<u64>,
    approvals: Approvals,
    /// Held while an ask is stored, so that those which come together are counted one by one.
    asking: tokio::sync::Mutex<()>,
    announcements: TaskTracker,
    locks: Arc<Locks>,
    reloading: tokio::sync::Mutex<()>,
}

/// One round of a call, as far as it is known.
pub struct Round<'a> {
    pub policy: &'a Policy,
    pub agent: &'a Agent,
    pub server: &'a Arc<Server>,
    pub plan: Plan,
    pub facts: Facts,
    /// The facts are about to be gathered again, so no approval should be spent on them.
    pub is_provisional: bool,
    /// No other call can change the plan's inputs any more.
    pub holds_inputs: bool,
}

impl Gate {
    pub fn open(policy: Policy) -> Result<Self, SetupError> {
        let storage = policy.config.storage.clone();
        let start =
            Event::Start { version: env!("CARGO_PKG_VERSION"), pid: std::process::id(), policy: policy.hash.clone() };
        let redactor = Arc::<Redactor>::default();
        let store = Store::new(&storage, redactor.clone());
        let gate = Self {
            policy: watch::Sender::new(Arc::new(policy)),
            log: Arc::new(Log::open(&storage)?),
            redactor,
            reloading: Default::default(),
            approvals: Approvals(store.clone()),
            asking: Default::default(),
            announcements: TaskTracker::new(),
            locks: Arc::new(Locks::new(store.clone())),
            store,
            shipped: Default::default(),
        };
        gate.learn_secrets(&gate.policy());
        // A gateway that starts on a full disk can at least tell each caller why nothing runs.
        if let Err(error) = gate.log.append(&start) {
            tracing::warn!("the start could not be recorded: {error}");
        }
        Ok(gate)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    pub fn reloads(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    pub fn is_locked(&self, server: &Server, agent: &str) -> bool {
        self.locks.cover(server, agent)
    }

    /// What the policy says of the round as it stands. Nothing is recorded, and nobody is asked.
    pub fn judge(&self, call: &Call, round: &mut Round) -> Verdict {
        let Round { policy, agent, server, ref mut plan, ref facts, .. } = *round;
        let locked = !call.passes_locks && self.is_locked(server, &agent.name);
        let scene = Scene { agent, server, tool: &call.tool, facts, now: Timestamp::now(), locked };
        plan.drop_refused_probes(policy, &scene);
        policy.judge(&plan.effects, &scene)
    }

    pub async fn admit(&self, call: &mut Call, mut round: Round<'_>) -> Result<Admission> {
        if let Err(error) = self.locks.fetch(call.began).await {
            return Err(self.refuse(call, round.policy, Some((round.server, &round.facts)), error));
        }
        let mut verdict = self.judge(call, &mut round);
        let Round { policy, agent, server, ref facts, is_provisional, holds_inputs, .. } = round;
        let is_asked = verdict.decision == Decision::Ask;
        if is_asked {
            round.plan.prepare_approval(facts);
        }
        let plan = &round.plan;
        // A person approves resolved effects, so an ask first waits for the host's facts.
        let lacks_facts = is_provisional
            || !plan.questions.is_empty()
            || (is_asked && !(holds_inputs && facts.unexamined(&plan.routes).is_empty()));
        let mut approval = None;
        if is_asked && !lacks_facts {
            approval = self.seek_approval(call, &round, &mut verdict).await;
        }
        if verdict.decision == Decision::Allow
            && !lacks_facts
            && let Err(error) = self.void_outdated_asks(&round, is_asked).await
        {
            return Err(self.refuse(call, policy, Some((server, facts)), error));
        }
        let grant = match verdict.decision {
            Decision::Allow | Decision::Ask if lacks_facts => Some(Grant::Look),
            Decision::Allow => Some(Grant::Act),
            Decision::Ask | Decision::Deny => None,
        };

        let (place, plan) = (Some((&**server, facts)), Some(plan));
        let event =
            Judgement { call, policy, place, plan, verdict: &verdict, permit: grant, approval }.event(&self.redactor);
        call.has_permit = false;
        let Some(grant) = grant else { return Err(self.record_refusal(call, Some(server), &event, verdict)) };
        self.log.append_durably(&event).await.map_err(|error| {
            tracing::error!("the audit log cannot be written: {error}");
            Code::AuditUnavailable.error(format!("the audit log cannot be written, so nothing ran: {error}"))
        })?;
        call.has_permit = true;
        let terms = Terms {
            began: call.began,
            passes_locks: call.passes_locks,
            is_asked,
            plan: round.plan,
            server: server.clone(),
            facts: round.facts,
            skipped: verdict.skipped,
            agent: agent.name.clone(),
            is_remote: agent.is_remote(),
            cancelled: call.cancelled.clone(),
            locks: self.locks.clone(),
            progress: call.progress.clone(),
            policy: (policy.hash.clone(), self.reloads()),
        };
        Ok(match grant {
            Grant::Look => Admission::Look(LookPermit(terms)),
            Grant::Act => Admission::Act(Permit(terms)),
        })
    }

    /// Records a call that could not be planned, and returns its error.
    pub fn refuse(&self, call: &mut Call, policy: &Policy, place: Option<(&Server, &Facts)>, error: Error) -> Error {
        call.has_permit = false;
        let is_denial = matches!(error.code, Code::CommandValidationFailed | Code::PolicyDenied);
        let verdict = Verdict::refused(if is_denial { error.with("decision", "deny") } else { error });
        let judgement = Judgement { call, policy, place, plan: None, verdict: &verdict, permit: None, approval: None };
        let event = judgement.event(&self.redactor);
        self.record_refusal(call, place.map(|(server, _)| server), &event, verdict)
    }

    /// Records how the call ended, if it got a permit. Says whether the log is now complete.
    pub fn conclude(&self, call: &Call, server: Option<&str>, status: String, result: &Value) -> bool {
        if !call.has_permit {
            return true;
        }
        let outcome = Event::Outcome {
            call: call.id.clone(),
            server: server.map(str::to_owned),
            status,
            duration_ms: call.began.elapsed().as_millis() as u64,
            result: self.abridged(result),
        };
        self.note(&outcome)
    }

    /// Records what has happened already. Says whether that worked.
    pub fn note(&self, event: &Event) -> bool {
        self.log.append(event).inspect_err(|error| tracing::error!("an outcome could not be recorded: {error}")).is_ok()
    }

    pub fn abridged(&self, result: &Value) -> Value {
        Abridger::new(&self.redactor).value(result, OUTCOME_BUDGET)
    }

    /// The same for each of these servers that has no refusal of the call yet.
    pub fn refuse_on_each(&self, call: &mut Call, policy: &Policy, servers: &[&Arc<Server>], error: &Error) {
        for server in servers {
            if !call.is_refused_on(&server.name) {
                self.refuse(call, policy, Some((server, &Facts::default())), error.clone());
            }
        }
    }

    fn record_refusal(&self, call: &Call, server: Option<&Server>, event: &Event, verdict: Verdict) -> Error {
        call.refused_on.lock().extend(server.map(|server| server.name.clone()));
        let refusal = verdict.refusal.unwrap_or_else(|| Code::PolicyDenied.error("denied"));
        match self.log.append(event) {
            Ok(_) => refusal,
            Err(_) => refusal.with("unrecorded", true),
        }
    }

    /// Secrets that a program supplies are added when they are first fetched.
    fn learn_secrets(&self, policy: &Policy) {
        self.redactor.set_patterns(policy.config.redact.clone());
        for secret in policy.config.secrets().filter_map(|secret| secret.at_hand().ok()) {
            self.redactor.add_secret(&secret);
        }
    }
}
