//! Decide, approve, record: the only way to a permit.

mod abridge;
mod approvals;
mod locks;
mod permit;
mod reload;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use approvals::{Answer, Approvals, Ask};
pub use locks::{Lock, Locks};
pub use permit::{Admission, LookPermit, Permit, Progress, Stop, Terms};

use crate::audit::{ApprovalNote, Decided, Event, Grant, Log};
use crate::config::{Agent, Server};
use crate::effect::{Decision, Effect};
use crate::error::{Code, Error, Result, SetupError};
use crate::facts::Facts;
use crate::plan::Plan;
use crate::policy::{Policy, Scene, Verdict};
use crate::redact::Redactor;
use crate::text::{random_hex, sha256_hex, shorten};
use abridge::{Abridger, MAX_ITEMS};

/// About how many bytes each part of a record may take. A refusal costs its caller nothing, so it gets little.
const PERMITTED_BUDGET: usize = 128 * 1024;
const REFUSED_BUDGET: usize = 2 * 1024;
const OUTCOME_BUDGET: usize = 48 * 1024;

pub struct Gate {
    policy: watch::Sender<Arc<Policy>>,
    pub log: Arc<Log>,
    pub redactor: Arc<Redactor>,
    approvals: Approvals,
    locks: Arc<Locks>,
}

/// Who is calling.
#[derive(Debug, Clone)]
pub struct Caller {
    pub agent: String,
    pub client: String,
    pub conversation: String,
}

pub struct Call {
    pub id: String,
    pub caller: Caller,
    pub tool: String,
    pub args: Map<String, Value>,
    pub cancelled: CancellationToken,
    /// The client's answer to an earlier ask, with that ask's token.
    pub answer: Option<(String, Answer)>,
    /// Set by the gate when the call ends as a pending ask.
    pub pending: Option<Ask>,
    pub progress: watch::Sender<Progress>,
    /// When its time limit starts.
    pub began: Instant,
    /// Its last decision gave a permit, so it is owed an outcome.
    has_permit: bool,
}

impl Call {
    pub fn new(caller: Caller, tool: String, args: Map<String, Value>, cancelled: CancellationToken) -> Self {
        Self {
            id: random_hex(8),
            caller,
            tool,
            args,
            cancelled,
            answer: None,
            pending: None,
            progress: watch::Sender::default(),
            began: Instant::now(),
            has_permit: false,
        }
    }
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
}

impl Gate {
    pub fn open(policy: Policy) -> Result<Self, SetupError> {
        let storage = policy.config.storage.clone();
        let start =
            Event::Start { version: env!("CARGO_PKG_VERSION"), pid: std::process::id(), policy: policy.hash.clone() };
        let gate = Self {
            policy: watch::Sender::new(Arc::new(policy)),
            log: Arc::new(Log::open(&storage)?),
            redactor: Arc::default(),
            approvals: Approvals::new(&storage.state_dir),
            locks: Arc::new(Locks::new(&storage.state_dir)),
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

    pub fn is_locked(&self, server: &str, agent: &str) -> bool {
        self.locks.cover(server, agent)
    }

    pub async fn admit(&self, call: &mut Call, mut round: Round<'_>) -> Result<Admission> {
        let Round { policy, agent, server, ref plan, ref facts, is_provisional } = round;
        let locked = self.is_locked(&server.name, &agent.name);
        let scene = Scene { agent, server, tool: &call.tool, facts, now: Timestamp::now(), locked };
        let mut verdict = policy.judge(&plan.effects, &scene);

        if verdict.decision == Decision::Ask {
            round.plan.questions.extend(round.plan.for_approver.take());
        }
        let plan = &round.plan;
        // A person approves resolved effects, so an ask first waits for the host's facts.
        let lacks_facts = is_provisional
            || !plan.questions.is_empty()
            || (verdict.decision == Decision::Ask && !facts.unexamined(&plan.routes).is_empty());
        let mut approval = None;
        if verdict.decision == Decision::Ask && !lacks_facts {
            approval = self.seek_approval(call, &round, &mut verdict);
        }
        let grant = match verdict.decision {
            Decision::Allow | Decision::Ask if lacks_facts => Some(Grant::Look),
            Decision::Allow => Some(Grant::Act),
            Decision::Ask | Decision::Deny => None,
        };

        let event = self.decision(call, policy, Some(&round), &verdict, grant, approval);
        call.has_permit = false;
        let Some(grant) = grant else { return Err(self.record_refusal(&event, verdict)) };
        self.log.append_durably(&event).await.map_err(|error| {
            tracing::error!("the audit log cannot be written: {error}");
            Code::AuditUnavailable.error(format!("the audit log cannot be written, so nothing ran: {error}"))
        })?;
        call.has_permit = true;
        let terms = Terms {
            deadline: call.began + round.plan.timeout(server),
            plan: round.plan,
            server: server.clone(),
            facts: round.facts,
            skipped: verdict.skipped,
            agent: agent.name.clone(),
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
    pub fn refuse(&self, call: &mut Call, policy: &Policy, server: Option<&Server>, error: Error) -> Error {
        call.has_permit = false;
        let is_denial = matches!(error.code, Code::CommandValidationFailed | Code::PolicyDenied);
        let verdict = Verdict::refused(if is_denial { error.with("decision", "deny") } else { error });
        let mut event = self.decision(call, policy, None, &verdict, None, None);
        if let Event::Decision(decided) = &mut event {
            decided.server = server.map(|server| server.name.clone());
        }
        self.record_refusal(&event, verdict)
    }

    /// Records how the call ended, if it got a permit. Says whether the log is now complete.
    pub fn conclude(&self, call: &Call, status: String, result: &Value) -> bool {
        if !call.has_permit {
            return true;
        }
        let result = Abridger::new(&self.redactor).value(result, OUTCOME_BUDGET);
        let outcome = Event::Outcome {
            call: call.id.clone(),
            status,
            duration_ms: call.began.elapsed().as_millis() as u64,
            result,
        };
        self.log
            .append(&outcome)
            .inspect_err(|error| tracing::error!("an outcome could not be recorded: {error}"))
            .is_ok()
    }

    fn record_refusal(&self, event: &Event, verdict: Verdict) -> Error {
        let refusal = verdict.refusal.unwrap_or_else(|| Code::PolicyDenied.error("denied"));
        match self.log.append(event) {
            Ok(_) => refusal,
            Err(_) => refusal.with("unrecorded", true),
        }
    }

    /// Turns an ask into an allow, a person's denial, or a pending approval.
    fn seek_approval(&self, call: &mut Call, round: &Round, verdict: &mut Verdict) -> Option<ApprovalNote> {
        let refusal = verdict.refusal.take()?;
        let record = |event: &Event| self.log.append(event).map(drop);
        let ask = match self.approvals.settle(self.ask(call, round, &refusal.message), call.answer.as_ref(), record) {
            Ok(ask) => ask,
            Err(error) => {
                let code =
                    if error.kind() == std::io::ErrorKind::QuotaExceeded { Code::Busy } else { Code::AuditUnavailable };
                verdict.refusal =
                    Some(code.error(format!("it needs approval, but the ask could not be stored: {error}")));
                return None;
            }
        };
        let (note, id) = (ask.note.clone(), ask.note.id.as_str());
        if ask.is_approved() {
            verdict.decision = Decision::Allow;
        } else if note.answer.is_some() {
            let denial = Code::ApprovalDenied.error(format!("a person denied this: {}", refusal.message));
            verdict.decision = Decision::Deny;
            verdict.refusal = Some(
                Error { details: refusal.details, ..denial }
                    .with("decision", "deny")
                    .with("approval", id)
                    .hint("Do not try it another way."),
            );
        } else {
            let hint = format!(
                "Nothing ran. A person can run `sshgate approvals approve {id}` in a terminal; then repeat this exact call."
            );
            verdict.refusal = Some(refusal.with("approval", id).hint(hint));
            call.pending = Some(ask);
        }
        Some(note)
    }

    fn ask(&self, call: &Call, round: &Round, why: &str) -> Ask {
        let mut args = call.args.clone();
        let reason = args.remove("reason");
        args.remove("connectionName");
        let what = round.plan.describe();
        let mut covered = json!([
            round.agent.name,
            round.server.name,
            call.tool,
            args,
            round.plan.effects,
            round.plan.particulars(),
            round.policy.hash
        ]);
        covered.sort_all_objects();
        let lifetime = round.policy.config.approval_lifetime;
        Ask {
            note: ApprovalNote { id: random_hex(4), answer: None, by: None, via: None },
            token: random_hex(16),
            digest: sha256_hex(covered.to_string()),
            policy: round.policy.hash.clone(),
            call: call.id.clone(),
            agent: round.agent.name.clone(),
            server: round.server.name.clone(),
            tool: call.tool.clone(),
            // Otherwise an agent could hide a command from the approver by dressing it as a password.
            what: self.redactor.configured_secrets_only(&what),
            why: self.redactor.text(why).into_owned(),
            reason: reason
                .as_ref()
                .and_then(Value::as_str)
                .map(|reason| Abridger::new(&self.redactor).text(reason, 500)),
            lifetime,
            expires: Timestamp::now() + lifetime,
        }
    }

    fn decision(
        &self,
        call: &Call,
        policy: &Policy,
        round: Option<&Round>,
        verdict: &Verdict,
        permit: Option<Grant>,
        approval: Option<ApprovalNote>,
    ) -> Event {
        let budget = if permit.is_some() { PERMITTED_BUDGET } else { REFUSED_BUDGET };
        let mut fit = Abridger::new(&self.redactor);
        let effects = round.map_or(&[][..], |round| &round.plan.effects);
        fit.lost = effects.len() > MAX_ITEMS;
        let sent = round.filter(|_| permit == Some(Grant::Act)).and_then(|round| {
            let command = round.plan.command()?;
            let mut sent = json!({"line": command.sent, "cwd": command.cwd, "template": round.server.command_template});
            sent.as_object_mut()?.retain(|_, field| !field.is_null());
            Some(sent)
        });
        let refusal = verdict.refusal.as_ref().filter(|_| permit.is_none());
        Event::Decision(Box::new(Decided {
            call: call.id.clone(),
            agent: call.caller.agent.clone(),
            client: fit.text(&call.caller.client, 200),
            conversation: call.caller.conversation.clone(),
            server: round.map(|round| round.server.name.clone()),
            tool: fit.text(&call.tool, 100),
            args: fit.fields(&call.args, budget),
            effects: fit.value(&json!(effects[..effects.len().min(MAX_ITEMS)]), budget),
            incomplete: effects.iter().any(Effect::is_opaque),
            facts: round.map_or(Value::Null, |round| fit.facts(&round.facts, budget)),
            sent: sent.map_or(Value::Null, |sent| fit.value(&sent, budget)),
            decision: verdict.decision,
            rules: verdict
                .rules
                .iter()
                .take(50)
                .map(|rule| shorten(&self.redactor.text(rule), 500).into_owned())
                .collect(),
            policy: policy.hash.clone(),
            permit,
            approval,
            error: refusal.map_or(
                Value::Null,
                |error| json!({"code": error.code, "message": fit.text(&error.message, REFUSED_BUDGET)}),
            ),
            abridged: fit.lost,
        }))
    }

    /// Secrets that a program supplies are added when they are first fetched.
    fn learn_secrets(&self, policy: &Policy) {
        self.redactor.set_patterns(policy.config.redact.clone());
        for secret in
            policy.config.servers.iter().flat_map(|server| server.secrets()).filter_map(|secret| secret.at_hand().ok())
        {
            self.redactor.add_secret(&secret);
        }
    }
}
