//! `sshgate call`

use std::path::Path;

use serde_json::Map;
use tokio_util::sync::CancellationToken;

use super::{Status, print, say_json};
use crate::error::SetupError;
use crate::gate::{Call, Caller};
use crate::plan::load_policy;
use crate::platform;
use crate::text::{printable, random_hex};
use crate::tools::Gateway;

pub async fn run(
    config: &Path,
    agent: String,
    tool: String,
    args: Option<String>,
    json: bool,
) -> Result<Status, SetupError> {
    let args = match args.as_deref() {
        None => Ok(Map::new()),
        Some("-") => serde_json::from_reader(std::io::stdin().lock()),
        Some(text) => serde_json::from_str(text),
    };
    let args = args.map_err(|error| SetupError(format!("the arguments are not a JSON object: {error}")))?;
    let policy = load_policy(config)?;
    policy.config.agent(&agent)?;
    let gateway = Gateway::open(policy)?;

    let (stop, cancelled) = (platform::stop_requested()?, CancellationToken::new());
    let caller =
        Caller { agent, client: format!("sshgate call, by {}", platform::operator()), conversation: random_hex(6) };
    let mut call = Call::new(caller, tool, args, cancelled.clone());
    tokio::spawn(async move {
        stop.await;
        cancelled.cancel();
    });
    let reply = gateway.run_until(gateway.call(&mut call)).await;
    if json {
        say_json(&reply.fields)
    } else {
        print(&printable(&reply.text()))
    }
    Ok(Status::of(reply.error.is_none()))
}
