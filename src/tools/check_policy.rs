use serde_json::{Value, json};

use super::Gateway;
use crate::config::{Agent, Server};
use crate::error::Result;
use crate::plan::{StandIns, Subject, assess};
use crate::policy::Policy;

pub fn run(gateway: &Gateway, policy: &Policy, agent: &Agent, server: &Server, subject: &Subject) -> Result<Value> {
    let named = subject.args.get("connectionName").and_then(Value::as_str).filter(|name| !name.is_empty());
    let server = policy.config.server(named.or(Some(&server.name)), agent)?;
    agent.check_visible(&server.name, Some(server))?;
    let stand_ins = StandIns {
        home: gateway.executor.known_home(server, true),
        locked: gateway.gate.is_locked(server, &agent.name),
        ..StandIns::new(&agent.name, Some(&server.name))
    };
    let found = assess(policy, subject, &stand_ins)?;
    let mut answer = json!({"decision": found.verdict.decision, "rules": found.verdict.rules, "reason": found.reason(), "connectionName": found.server});
    if let Some(hint) = found.verdict.refusal.as_ref().and_then(|refusal| refusal.detail("hint")) {
        answer["hint"] = hint.into();
    }
    Ok(answer)
}
