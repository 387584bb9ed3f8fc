//! What an approval covers, and what its answer makes of a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::abridge::Abridger;
use super::{Ask, Call, Gate, Round};
use crate::audit::{ApprovalNote, Event};
use crate::effect::Decision;
use crate::error::{Code, Error, Result};
use crate::path;
use crate::policy::{SHOWN_ASKS, Verdict};
use crate::text::{excerpt, one_line, random_hex, sha256_hex, sha256_of_all};

/// Of what an ask says. All pending ones are read at once.
const MAX_TEXT_BYTES: usize = 192 * 1024;

/// One ask for all the servers of a call, and the digests of their own asks that it stands for.
pub struct JointAsk {
    ask: Ask,
    digests: BTreeSet<String>,
}

impl Gate {
    /// Asks once for all these rounds. Says whether that is approved; admitting each then uses the answer.
    pub async fn ask_jointly(&self, call: &mut Call, rounds: &mut [Round<'_>]) -> Result<bool> {
        let mut asks = Vec::new();
        for round in rounds {
            let verdict = self.judge(call, round);
            asks.push(self.ask(call, round, &verdict));
        }
        let Some(first) = asks.first() else { return Ok(true) };
        let digests: BTreeSet<String> = asks.iter().map(|ask| ask.digest.clone()).collect();
        let joint = Ask {
            digest: sha256_hex(json!(digests).to_string()),
            server: asks.iter().map(|ask| ask.server.as_str()).collect::<Vec<_>>().join(", "),
            servers: asks.iter().flat_map(|ask| ask.servers.iter().chain([&ask.server])).cloned().collect(),
            what: by_server(&asks, |ask| &ask.what),
            why: by_server(&asks, |ask| &ask.why),
            inputs: asks.iter().flat_map(|ask| ask.inputs.clone()).collect(),
            ..first.clone()
        };
        let ask = self.settle(joint, call).await?;
        let is_approved = ask.is_approved();
        call.joint = Some(Arc::new(JointAsk { ask, digests }));
        Ok(is_approved)
    }

    async fn settle(&self, ask: Ask, call: &Call) -> Result<Ask> {
        if let Some(joint) = call.joint.as_ref().filter(|joint| joint.digests.contains(&ask.digest)) {
            return Ok(joint.ask.clone());
        }
        let record = |event: &Event| self.log.append(event).map(drop);
        let (token, problem) = (ask.token.clone(), "it needs approval, but the ask could not be stored");
        let _alone = self.asking.lock().await;
        match self.approvals.settle(ask, call.answer.as_ref(), record).await {
            Ok(ask) if ask.token == token => {
                self.announce(&ask, &self.policy().config);
                Ok(ask)
            }
            Ok(ask) => Ok(ask),
            Err(error) if error.kind() == std::io::ErrorKind::QuotaExceeded => {
                Err(Code::Busy.error(format!("{problem}: {error}")))
            }
            Err(error) => Err(self.store.failure(problem, error)),
        }
    }

    /// Turns an ask into an allow, a person's denial, or a pending approval.
    pub(super) async fn seek_approval(
        &self,
        call: &mut Call,
        round: &Round<'_>,
        verdict: &mut Verdict,
    ) -> Option<ApprovalNote> {
        let refusal = verdict.refusal.take()?;
        let ask = match self.settle(self.ask(call, round, verdict), call).await {
            Ok(ask) => ask,
            Err(error) => {
                verdict.refusal = Some(error);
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
            let mut hint = format!(
                "Nothing ran. A person can run `sshgate approvals approve {id}` in a terminal; then repeat this exact call."
            );
            if !round.plan.inputs.paths.is_empty() {
                let inputs = round.plan.inputs.paths.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
                hint += &format!(" Any change in {} until then voids the approval.", excerpt(&inputs));
            }
            verdict.refusal = Some(refusal.with("approval", id).hint(hint));
            call.pending = Some(ask);
        }
        Some(note)
    }

    /// Voids the asks, answered or not, whose inputs this round is about to change.
    pub(super) async fn void_outdated_asks(&self, round: &Round<'_>, is_asked: bool) -> Result<()> {
        if round.plan.changed_paths(is_asked).next().is_none() {
            return Ok(());
        }
        let host = round.server.login.address().to_string();
        let is_changed = |(on, input): &(String, String)| {
            *on == host && round.plan.changed_paths(is_asked).any(|changed| path::overlap(changed, input))
        };
        let voided = self.approvals.void(|ask| ask.inputs.iter().any(is_changed)).await;
        voided.map_err(|error| self.store.failure("the approvals that it would outdate cannot be voided", error))
    }

    fn ask(&self, call: &Call, round: &Round, verdict: &Verdict) -> Ask {
        let is_covered = |(name, _): &(&String, &Value)| !matches!(name.as_str(), "reason" | "connectionName");
        let mut args =
            Value::Object(call.args.iter().filter(is_covered).map(|(k, v)| (k.clone(), v.clone())).collect());
        args.sort_all_objects();
        let (plan, server) = (&round.plan, round.server);
        let caller = json!([round.agent.name, server.name, server.added, call.tool, round.policy.hash]);
        let covered = [caller, args, json!(plan.particulars(&round.facts))].map(|part| part.to_string());
        let effects = plan.effects.iter().map(|effect| json!(effect).to_string());
        let mut reasons: Vec<String> = verdict.asks.iter().take(SHOWN_ASKS).map(|ask| one_line(&ask.reason)).collect();
        reasons.extend((verdict.asks.len() > SHOWN_ASKS).then(|| "NOT SHOWN: further reasons".to_owned()));
        let lifetime = round.policy.config.approval_lifetime;
        Ask {
            note: ApprovalNote { id: random_hex(4), answer: None, by: None, via: None },
            token: random_hex(16),
            digest: sha256_of_all(covered.into_iter().chain(effects)),
            policy: round.policy.hash.clone(),
            call: call.id.clone(),
            agent: round.agent.name.clone(),
            server: round.server.name.clone(),
            servers: vec![round.server.rules_name().to_owned()],
            tool: call.tool.clone(),
            // Otherwise an agent could hide a command from the approver by dressing it as a password.
            what: self.redactor.configured_secrets_only(&bounded(plan.describe(&round.facts, verdict))),
            why: self.redactor.narrowly(&bounded(reasons.join("\n"))).into_owned(),
            inputs: plan.inputs.paths.iter().map(|input| (server.login.address().to_string(), input.clone())).collect(),
            reason: call
                .args
                .get("reason")
                .and_then(Value::as_str)
                .map(|reason| Abridger::new(&self.redactor).text(reason, 500)),
            lifetime,
            expires: Timestamp::now() + lifetime,
        }
    }
}

/// Each different text once, under its servers.
fn by_server(asks: &[Ask], text: fn(&Ask) -> &str) -> String {
    let mut alike: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for ask in asks.iter().filter(|ask| !text(ask).is_empty()) {
        alike.entry(text(ask)).or_default().push(&ask.server);
    }
    let parts: Vec<_> = alike.iter().map(|(text, servers)| format!("on {}:\n{text}", servers.join(", "))).collect();
    bounded(parts.join("\n"))
}

fn bounded(text: String) -> String {
    match text.floor_char_boundary(MAX_TEXT_BYTES) {
        end if end < text.len() => format!("{}\nNOT SHOWN: {} more bytes of this ask", &text[..end], text.len() - end),
        _ => text,
    }
}
