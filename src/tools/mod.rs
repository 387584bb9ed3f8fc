//! The call loop, and one file for each tool that turns a permit into a result.

mod act;
mod allowance;
mod batch;
mod check_policy;
mod command;
mod connection;
mod fleet;
mod handover;
mod job_control;
mod job_status;
mod list_remote;
mod list_servers;
mod manage_servers;
mod own_logins;
mod pack;
mod places;
mod port_forward;
mod read_file;
mod reply;
mod route;
mod scanner;
mod search_remote;
mod side;
mod status;
mod transfer;
mod turns;
mod write_file;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use reply::{BLOCKS, Reply};

use crate::config::{Agent, Server};
use crate::error::{Code, Error, Result, SetupError};
use crate::facts::Facts;
use crate::gate::{Admission, Call, Gate, Round};
use crate::jobs::{Forwards, Jobs, Notes};
use crate::plan::{Plan, Request};
use crate::policy::Policy;
use crate::ssh::{Acted, Executor};
use allowance::Allowances;
use places::Places;
use turns::{Turn, Turns};

/// A round for the home, then two for each level of links inside trees.
const MAX_ROUNDS: usize = 16;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Gateway {
    pub gate: Gate,
    executor: Executor,
    jobs: Jobs,
    notes: Notes,
    forwards: Forwards,
    state_dir: PathBuf,
    turns: Arc<Turns>,
    writers: write_file::Writers,
    allowances: Allowances,
    job_places: Places,
    forward_places: Places,
    /// Held while a background job is counted and noted.
    noting: tokio::sync::Mutex<()>,
    /// And the jobs and forwards that they left.
    calls: TaskTracker,
    closing: CancellationToken,
}

/// A call on one server, as a tool sees it.
struct Step<'a> {
    call: &'a Call,
    policy: &'a Policy,
    agent: &'a Agent,
    server: &'a Server,
    turn: &'a mut Turn,
}

impl Gateway {
    pub fn open(policy: Policy) -> Result<Self, SetupError> {
        let state_dir = policy.config.storage.state_dir.clone();
        let gate = Gate::open(policy)?;
        Ok(Self {
            executor: Executor::new(gate.redactor.clone()),
            notes: Notes(gate.store.clone()),
            gate,
            jobs: Jobs::default(),
            forwards: Forwards::default(),
            state_dir,
            turns: Arc::default(),
            writers: Default::default(),
            allowances: Allowances::default(),
            job_places: Places::default(),
            forward_places: Places::default(),
            noting: Default::default(),
            calls: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    pub async fn call(self: &Arc<Self>, call: &mut Call) -> Reply {
        let _tracked = self.calls.token();
        let (cancelled, mut server) = (call.cancelled.clone(), None);
        let result = {
            let work = self.route(call, &mut server);
            tokio::pin!(work);
            tokio::select! {
                result = &mut work => result,
                () = self.closing.cancelled() => {
                    cancelled.cancel();
                    work.await
                }
            }
        };
        let mut reply = self.conclude(call, server.as_deref(), result);
        reply.finish(&call.id, server.as_deref());
        reply
    }

    /// Whether any call, job or forward is under way in this process.
    pub fn carries_work(&self) -> bool {
        !self.calls.is_empty()
    }

    /// A call that waited through a reload is judged again.
    async fn on_server(
        self: &Arc<Self>,
        call: &mut Call,
        request: &Request,
        server: &str,
        mut facts: Option<Facts>,
    ) -> Result<Value> {
        loop {
            match self.rounds(call, request, &self.gate.policy(), server, facts.take()).await {
                Err(error) if error.code == Code::PolicyChanged => {}
                result => return result,
            }
        }
    }

    /// Plan, admit, act; and again whenever the host has facts that the plan did not know.
    async fn rounds(
        self: &Arc<Self>,
        call: &mut Call,
        request: &Request,
        policy: &Policy,
        server: &str,
        facts: Option<Facts>,
    ) -> Result<Value> {
        let config = &policy.config;
        let parties = call.agent(config).and_then(|agent| Ok((agent, config.server(Some(server), agent)?)));
        let (agent, server) = parties.map_err(|error| self.gate.refuse(call, policy, None, error))?;
        let (mut facts, mut turn) =
            (facts.unwrap_or_else(|| self.known_facts(request, server)), Turn::new(&self.turns));
        for _ in 0..MAX_ROUNDS {
            let plan = self.plan(call, request, policy, server, &facts)?;
            let is_provisional = turn.outdates(&facts, &plan, server);
            let holds_inputs = turn.holds_inputs(&plan, server);
            let round = Round { policy, agent, server, plan, facts, is_provisional, holds_inputs };
            let admission = self.gate.admit(call, round).await?;
            if let Some(fresh) = turn.cover(&admission, self).await? {
                facts = fresh;
                continue;
            }
            facts = match admission {
                Admission::Look(permit) => self.look(permit).await?,
                Admission::Act(permit) => {
                    match self.act(permit, &mut Step { call, policy, agent, server, turn: &mut turn }).await? {
                        Acted::Done(result) => return Ok(result),
                        Acted::Stale(facts) => facts,
                    }
                }
            };
        }
        Err(restless())
    }

    fn known_facts(&self, request: &Request, server: &Server) -> Facts {
        Facts { home: self.executor.known_home(server, request.tool.runs_commands), ..Facts::default() }
    }

    fn plan(
        &self,
        call: &mut Call,
        request: &Request,
        policy: &Policy,
        server: &Server,
        facts: &Facts,
    ) -> Result<Plan> {
        let plan = request.plan(policy, server, facts).map(Plan::without_guessed_paths);
        plan.map_err(|error| self.gate.refuse(call, policy, Some((server, facts)), error))
    }

    /// Redacts the result, and records it.
    fn conclude(&self, call: &Call, server: Option<&str>, result: Result<Value>) -> Reply {
        let mut reply = Reply::new(result, &self.gate.redactor);
        if !self.gate.conclude(call, server, reply.status(), &reply.fields) {
            reply.fields["unrecorded"] = true.into();
        }
        reply
    }

    /// Does `work` while signing the log and following the config and the locks. Then it ends the calls
    /// that still run, and seals the log.
    pub async fn run_until<T>(&self, work: impl Future<Output = T>) -> T {
        let tidy = async {
            let mut reloads = self.gate.reloads();
            loop {
                if tokio::time::timeout(SWEEP_INTERVAL, reloads.changed()).await.is_ok() {
                    self.executor.keep_only(&self.gate.policy().config);
                }
                self.jobs.sweep();
                self.executor.close_idle();
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = self.gate.keep_up() => never,
            never = tidy => never,
        };
        self.closing.cancel();
        self.calls.close();
        self.calls.wait().await;
        self.gate.close().await;
        result
    }
}

fn restless() -> Error {
    Code::Busy.error("its paths kept changing while they were being judged, so nothing ran")
}
