//! `port-forward`

use std::sync::Arc;

use serde_json::{Value, json};

use super::Gateway;
use crate::error::{Code, Result};
use crate::gate::{Call, Permit};
use crate::jobs::Forward;
use crate::plan::{Action, ForwardAction, Which};

const MAX_FORWARDS: usize = 64;

pub async fn run(gateway: &Arc<Gateway>, mut permit: Permit, call: &Call) -> Result<Value> {
    let mut open = gateway.forwards.of(&call.caller.agent);
    open.retain(|forward| forward.server == permit.server().name);
    match &permit.plan().action {
        Action::Forward(ForwardAction::Open(_)) => {
            let place = gateway.forward_places.take(&call.caller.agent, MAX_FORWARDS).ok_or_else(|| {
                Code::LimitExceeded.error(format!("{MAX_FORWARDS} forwards are open already")).hint("Close one.")
            })?;
            let (forwarder, stop) = (gateway.executor.forward(&permit).await?, gateway.closing.child_token());
            permit.outlive_call(stop.clone());
            let forward = gateway.forwards.add(call, &permit, forwarder.tunnel.clone(), stop);
            let (described, own, hung_up) = (forward.describe(), gateway.clone(), call.caller.hung_up.clone());
            gateway.calls.spawn(async move {
                forward.serve(forwarder, permit, &own.gate, hung_up).await;
                drop(place);
            });
            Ok(described)
        }
        Action::Forward(ForwardAction::Close(which)) => {
            let forward = pick(open, which)?;
            forward.close().await;
            let mut described = forward.describe();
            described["closed"] = true.into();
            Ok(described)
        }
        _ => Ok(json!({"forwards": open.iter().map(|forward| forward.describe()).collect::<Vec<_>>()})),
    }
}

pub fn pick(mut open: Vec<Arc<Forward>>, which: &Which) -> Result<Arc<Forward>> {
    open.retain(|forward| forward.is(which));
    match open.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(Code::NotFound.error("no such forward is open").hint("The action `list` shows them.")),
        _ => Err(Code::InvalidArgument.error("that fits several forwards").hint("Give its `id`.")),
    }
}
