//! `sshgate lock` and `sshgate unlock`

use std::path::Path;

use clap::Args;

use super::{Status, record, say};
use crate::audit::Event;
use crate::config::{Config, LOCAL_AGENT, Storage};
use crate::error::SetupError;
use crate::gate::{Approvals, Lock, Locks};
use crate::platform;

#[derive(Args)]
pub struct Scope {
    /// Only this server
    #[arg(long)]
    server: Option<String>,
    /// Only this agent
    #[arg(long)]
    agent: Option<String>,
}

/// The lock comes before its record: stopping must work even when the log does not.
pub fn lock(config: &Path, Scope { server, agent }: Scope, kill: bool) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    // A misspelt name would lock nothing. A broken config cannot tell, and must not stand in the way.
    if let Ok(config) = Config::load(config) {
        config.server(server.as_deref(), config.agent(agent.as_deref().unwrap_or(LOCAL_AGENT))?)?;
    }
    let lock = Lock { server, agent, kill };
    Locks::new(&storage.state_dir).add(&lock)?;
    say!("locked {}", describe(&lock));
    Approvals::new(&storage.state_dir).void(|ask| lock.covers(&ask.server, &ask.agent))?;
    let event = Event::Lock { server: lock.server, agent: lock.agent, kill, by: platform::operator() };
    let recorded =
        record(&storage, &event).inspect_err(|error| say!("the lock holds, but could not be recorded: {error}"));
    Ok(Status::of(recorded.is_ok()))
}

pub fn unlock(config: &Path, Scope { server, agent }: Scope) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    let (scope, locks) = (Lock { server, agent, kill: false }, Locks::new(&storage.state_dir));
    record(
        &storage,
        &Event::Unlock { server: scope.server.clone(), agent: scope.agent.clone(), by: platform::operator() },
    )?;
    locks.remove(&scope)?;
    match locks.current().as_slice() {
        [] => say!("nothing is locked now"),
        left => left.iter().for_each(|lock| say!("still locked: {}", describe(lock))),
    }
    Ok(Status::Fine)
}

fn describe(lock: &Lock) -> String {
    let part = |noun: &str, name: &Option<String>| {
        name.as_ref().map_or_else(|| format!("every {noun}"), |name| format!("{noun} {name}"))
    };
    format!("{} for {}", part("server", &lock.server), part("agent", &lock.agent))
}
