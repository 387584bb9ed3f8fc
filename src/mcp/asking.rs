//! Asks the person at the client. Older revisions take a request from us; the stateless one repeats
//! the call with the answer.

use std::time::Duration;

use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, InputRequest, InputRequiredResult,
    InputResponses, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::json;

use crate::gate::{Answer, Ask, Call};
use crate::text::excerpt;

/// Clients commonly give a call 60 s. The ask stays open in the terminal after that.
const PATIENCE: Duration = Duration::from_secs(55);

const KEY: &str = "approval";

pub fn is_stateless(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
}

/// An empty capability means forms, from before there were other modes.
pub fn can_ask(context: &RequestContext<RoleServer>) -> bool {
    let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

pub async fn elicit(ask: &Ask, call: &Call, context: &RequestContext<RoleServer>) -> Option<Answer> {
    let asked = context.peer.create_elicitation_with_timeout(form(ask).ok()?, Some(PATIENCE));
    answer(context.ct.run_until_cancelled(asked).await?.ok()?, call)
}

pub fn input_required(ask: &Ask) -> Result<InputRequiredResult, ErrorData> {
    let request = InputRequest::Elicitation(ElicitRequest::new(form(ask)?));
    Ok(InputRequiredResult::new(Some([(KEY.to_owned(), request)].into()), Some(ask.token.clone())))
}

pub fn echoed_answer(mut responses: InputResponses, call: &Call) -> Option<Answer> {
    answer(serde_json::from_value(responses.remove(KEY)?).ok()?, call)
}

/// The choice is required and has no default, because some clients accept an empty form by themselves.
fn form(ask: &Ask) -> Result<ElicitRequestParams, ErrorData> {
    let choice = json!({"type": "string", "title": "Run it?", "enum": ["deny", "approve"]});
    let schema = json!({"type": "object", "properties": {"answer": choice}, "required": ["answer"]});
    let requested_schema =
        serde_json::from_value(schema).map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    Ok(ElicitRequestParams::FormElicitationParams { meta: None, message: ask.question(), requested_schema })
}

/// A declined or dismissed form is no answer: a client may do that without showing anything.
fn answer(result: ElicitResult, call: &Call) -> Option<Answer> {
    let content = result.content.filter(|_| result.action == ElicitationAction::Accept)?;
    let approve = match content.get("answer")?.as_str()? {
        "approve" => true,
        "deny" => false,
        _ => return None,
    };
    Some(Answer {
        approve,
        by: format!("the user of {} (agent {})", excerpt(&call.caller.client), call.caller.agent),
        via: "client",
    })
}
