//! The call loop, and one file for each tool that turns a permit into a result.

mod batch;
mod check_policy;
mod command;
mod list_remote;
mod list_servers;
mod pack;
mod read_file;
mod reply;
mod search_remote;
mod side;
mod transfer;
mod turns;
mod write_file;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use reply::Reply;

use crate::config::{Agent, Server};
use crate::error::{Code, Result, SetupError};
use crate::facts::{Facts, Question};
use crate::gate::{Admission, Call, Gate, LookPermit, Permit, Round};
use crate::local;
use crate::plan::{Action, Request};
use crate::policy::Policy;
use crate::ssh::{Acted, Executor, Files};
use turns::Turns;

const MAX_CALLS_PER_AGENT: usize = 1024;

/// A round for the home, then two for each level of links inside trees.
const MAX_ROUNDS: usize = 16;

const WRITER_LOCKS: usize = 256;

pub struct Gateway {
    pub gate: Gate,
    executor: Executor,
    turns: Turns,
    /// Each stands for the paths that hash to it.
    writers: [tokio::sync::Mutex<()>; WRITER_LOCKS],
    hasher: RandomState,
    in_flight: Mutex<HashMap<String, Arc<Semaphore>>>,
    calls: TaskTracker,
    closing: CancellationToken,
}

impl Gateway {
    pub fn open(policy: Policy) -> Result<Self, SetupError> {
        let gate = Gate::open(policy)?;
        let executor = Executor::new(gate.redactor.clone());
        Ok(Self {
            gate,
            executor,
            turns: Turns::default(),
            writers: std::array::from_fn(|_| Default::default()),
            hasher: RandomState::new(),
            in_flight: Mutex::default(),
            calls: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    pub async fn call(&self, call: &mut Call) -> Reply {
        let _tracked = self.calls.token();
        let (cancelled, mut server) = (call.cancelled.clone(), None);
        let result = {
            let work = async {
                loop {
                    match self.rounds(call, &self.gate.policy(), &mut server).await {
                        Err(error) if error.code == Code::PolicyChanged => {}
                        result => break result,
                    }
                }
            };
            tokio::pin!(work);
            tokio::select! {
                result = &mut work => result,
                () = self.closing.cancelled() => {
                    cancelled.cancel();
                    work.await
                }
            }
        };
        let mut reply = Reply::new(result, &self.gate.redactor);
        let is_recorded = self.gate.conclude(call, reply.status(), &reply.fields);
        reply.finish(&call.id, server.as_deref(), is_recorded);
        reply
    }

    /// Plan, admit, act; and again whenever the host has facts that the plan did not know.
    async fn rounds(&self, call: &mut Call, policy: &Policy, named: &mut Option<String>) -> Result<Value> {
        let (request, agent, server, _in_flight) =
            self.receive(call, policy).map_err(|error| self.gate.refuse(call, policy, None, error))?;
        *named = Some(server.name.clone());
        let mut facts =
            Facts { home: self.executor.known_home(server, request.tool.runs_commands), ..Facts::default() };
        let mut turn = self.turns.none();
        for _ in 0..MAX_ROUNDS {
            let plan = request
                .plan(policy, server, &facts)
                .map_err(|error| self.gate.refuse(call, policy, Some(server), error))?;
            let plan = plan.without_guessed_paths();
            let is_provisional = turn.outdates(&facts, &plan, server);
            let admission = self.gate.admit(call, Round { policy, agent, server, plan, facts, is_provisional }).await?;
            if let Some(fresh) = turn.cover(&admission).await? {
                facts = fresh;
                continue;
            }
            facts = match admission {
                Admission::Look(permit) => self.look(permit, policy).await?,
                Admission::Act(permit) => match self.act(permit, policy, agent).await? {
                    Acted::Done(result) => return Ok(result),
                    Acted::Stale(facts) => facts,
                },
            };
        }
        Err(Code::Busy.error("its paths kept changing while they were being judged, so nothing ran"))
    }

    async fn act(&self, permit: Permit, policy: &Policy, agent: &Agent) -> Result<Acted<Value>> {
        match &permit.plan().action {
            Action::ListServers => Ok(Acted::Done(list_servers::run(self, policy, agent))),
            Action::Check(subject) => check_policy::run(self, policy, agent, permit.server(), subject).map(Acted::Done),
            Action::Command(planned) => command::run(self, &permit, planned).await,
            Action::List(listed) => list_remote::run(&permit, listed).map(Acted::Done),
            _ => match self.executor.files(&permit).await? {
                Acted::Done(files) => Box::pin(self.act_on_files(files, &permit, policy)).await.map(Acted::Done),
                Acted::Stale(facts) => Ok(Acted::Stale(facts)),
            },
        }
    }

    async fn act_on_files(&self, files: Files<'_>, permit: &Permit, policy: &Policy) -> Result<Value> {
        let (redactor, state_dir, result_bytes) =
            (&self.gate.redactor, &policy.config.storage.state_dir, permit.server().result_bytes);
        match &permit.plan().action {
            Action::Read(read) => read_file::run(&files, read, redactor, result_bytes).await,
            Action::Search(search) => search_remote::run(&files, permit, search, redactor).await,
            Action::Write(write) => {
                // Otherwise two edits could both find the file unchanged, and the second undo the first.
                let lock = &self.writers[self.hasher.hash_one(&write.path) as usize % WRITER_LOCKS];
                let _alone =
                    permit.unless_stopped("waiting for another write", async { Ok(lock.lock().await) }).await?;
                write_file::run(&files, write, redactor, result_bytes).await
            }
            Action::Batch(changes) => batch::run(files, permit, changes, state_dir).await,
            Action::Pack(members) => pack::run(files, permit, members, state_dir).await,
            Action::Transfer(paths) => transfer::run(files, permit, paths, state_dir).await,
            _ => Err(Code::UnknownError.error("the plan was not complete")),
        }
    }

    /// The gateway's own machine is asked first, since its folders tell which to expect on the host.
    async fn look(&self, permit: LookPermit, policy: &Policy) -> Result<Facts> {
        let (mut facts, state_dir) = (permit.facts().clone(), &policy.config.storage.state_dir);
        local::look(&permit, state_dir, &mut facts).await?;
        let questions = &permit.plan().questions;
        if questions.is_empty() || !questions.iter().all(Question::is_local) {
            facts = Box::pin(self.executor.look(&permit, facts, state_dir)).await?;
        }
        for question in questions.iter().filter(|question| matches!(question, Question::Members(_))) {
            let Some(archive) = facts.listings.get(question).and_then(|fetched| fetched.spool.clone()) else {
                continue;
            };
            let spool = local::spool(state_dir)?;
            let members = permit
                .unless_stopped("unpacking", local::blocking(move || local::archive::unpack(&archive, spool)))
                .await?;
            facts.listings.insert(question.clone(), members.into());
        }
        Ok(facts)
    }

    fn receive<'p>(
        &self,
        call: &Call,
        policy: &'p Policy,
    ) -> Result<(Request, &'p Agent, &'p Arc<Server>, impl Drop + use<>)> {
        let agent = policy.config.agent(&call.caller.agent)?;
        let room = self
            .in_flight
            .lock()
            .entry(agent.name.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_CALLS_PER_AGENT)))
            .clone();
        let in_flight = room
            .try_acquire_owned()
            .map_err(|_| Code::Busy.error(format!("{MAX_CALLS_PER_AGENT} calls are in flight already")))?;
        let request = Request::parse(&call.tool, call.args.clone())?;
        let server = policy.config.server(request.server.as_deref(), agent)?;
        Ok((request, agent, server, in_flight))
    }

    /// Does `work` while signing the log and following the config and the locks. Then it ends the calls
    /// that still run, and seals the log.
    pub async fn run_until<T>(&self, work: impl Future<Output = T>) -> T {
        let drop_old_hosts = async {
            let mut reloads = self.gate.reloads();
            while reloads.changed().await.is_ok() {
                self.executor.keep_only(&self.gate.policy().config);
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = async { tokio::join!(self.gate.log.keep_sealing(), self.gate.watch_files(), drop_old_hosts); std::future::pending().await } => never,
        };
        self.closing.cancel();
        self.calls.close();
        self.calls.wait().await;
        if let Err(error) = self.gate.log.seal() {
            tracing::error!("the audit log could not be signed: {error}");
        }
        result
    }
}
