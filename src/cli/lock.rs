//! `sshgate lock` and `sshgate unlock`

use std::sync::Arc;

use clap::Args;
use serde_json::Map;

use super::{Status, record, say};
use crate::audit::Event;
use crate::config::{Config, LOCAL_AGENT, Origin, Storage};
use crate::error::SetupError;
use crate::gate::{Approvals, Call, Caller, Lock, Locks};
use crate::jobs::{Note, Notes};
use crate::plan::load_policy;
use crate::platform;
use crate::store::Store;
use crate::tools::Gateway;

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
pub async fn lock(config: &Origin, Scope { server, agent }: Scope, kill: bool) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    let (lock, mut store) = (Lock { server, agent, kill }, Store::new(&storage, Default::default()));
    // A misspelt name would lock nothing. A broken config cannot tell, and must not stand in the way.
    if let Ok(config) = Config::load(config)
        && let Err(unknown) = check_names(&config, &lock)
        && jobs_under(&lock, &store).await?.is_empty()
    {
        return Err(unknown.into());
    }
    let mut is_complete = true;
    if let Err(error) = Locks::new(store.clone()).add(&lock).await {
        store = store.local();
        Locks::new(store.clone()).add(&lock).await?;
        say!("the lock holds only on this machine until a gateway here can pass it on: {error}");
        is_complete = false;
    }
    say!("locked {}", describe(&lock));
    let voided = Approvals(store.clone()).void(|ask| ask.is_under(&lock)).await;
    is_complete &= voided.inspect_err(|error| say!("the lock holds, but its asks were not voided: {error}")).is_ok();
    let event = Event::Lock { server: lock.server.clone(), agent: lock.agent.clone(), kill, by: platform::operator() };
    let recorded =
        record(&storage, &event).inspect_err(|error| say!("the lock holds, but could not be recorded: {error}"));
    is_complete &= recorded.is_ok();
    store.ship(&storage).await;
    if kill {
        let killed = kill_background_jobs(config, store, &lock).await;
        let killed = killed.inspect_err(|error| say!("the lock holds, but background jobs were not killed: {error}"));
        is_complete &= matches!(killed, Ok(Status::Fine));
    }
    Ok(Status::of(is_complete))
}

fn check_names(config: &Config, lock: &Lock) -> crate::error::Result<()> {
    config.agent(lock.agent.as_deref().unwrap_or(LOCAL_AGENT))?;
    config.server(lock.server.as_deref(), config.agents.stand_in(LOCAL_AGENT)).map(drop)
}

async fn jobs_under(lock: &Lock, store: &Store) -> crate::error::Result<Vec<Note>> {
    let is_under = |Note { label, added, .. }: &Note| {
        added.iter().map(|added| &added.like).chain([&label.server]).any(|server| lock.covers(server, &label.agent))
    };
    Ok(Notes(store.clone()).all().await?.into_iter().filter(|note| !note.is_surely_over() && is_under(note)).collect())
}

/// No gateway carries them, so they are killed from here, in the names of their agents.
async fn kill_background_jobs(config: &Origin, store: Store, lock: &Lock) -> Result<Status, SetupError> {
    let notes = jobs_under(lock, &store).await?;
    if notes.is_empty() {
        return Ok(Status::Fine);
    }
    let mut policy = load_policy(config)?;
    notes.iter().flat_map(|note| note.added.clone()).for_each(|added| policy.config.admit(added));
    let gateway = &Arc::new(Gateway::open(policy)?);
    let kill = async |note: Note| {
        let label = &note.label;
        let caller = Caller::new(&label.agent, format!("sshgate lock, by {}", platform::operator()));
        let args = Map::from_iter([("action".to_owned(), "kill".into()), ("job".to_owned(), label.id.as_str().into())]);
        let mut call = Call::new(caller, "job-control".to_owned(), args, Default::default());
        call.passes_locks = true;
        let reply = gateway.call(&mut call).await;
        say!("{} on {}: {}", label.id, label.server, reply.fields["message"].as_str().unwrap_or_default());
        let (confirmed, state) = (&reply.fields["killConfirmed"], &reply.fields["state"]);
        // Without its folder, a process under sudo cannot be found.
        let is_lost = state == "unknown" && confirmed != true && note.may_run();
        reply.error.is_none() && confirmed != false && state != "running" && !is_lost
    };
    // With no reload meanwhile, which would drop the servers that were added on other replicas.
    let killed = futures::future::join_all(notes.into_iter().map(kill)).await;
    gateway.run_until(async {}).await;
    Ok(Status::of(!killed.contains(&false)))
}

pub async fn unlock(config: &Origin, Scope { server, agent }: Scope) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    let store = Store::new(&storage, Default::default());
    let (scope, locks) = (Lock { server, agent, kill: false }, Locks::new(store.clone()));
    record(
        &storage,
        &Event::Unlock { server: scope.server.clone(), agent: scope.agent.clone(), by: platform::operator() },
    )?;
    locks.remove(&scope).await?;
    store.ship(&storage).await;
    locks.fetch(tokio::time::Instant::now()).await?;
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
