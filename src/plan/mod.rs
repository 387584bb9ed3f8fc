//! Turns a tool's arguments into a plan: its effects, and what the executor is to do.
//!
//! Planning touches no host. What it would have to ask the host, it assumes and notes.

mod archive;
mod changes;
mod check_policy;
mod command;
mod connection;
mod describe;
mod diff;
mod dir_sync;
mod draft;
mod edit_file;
mod execute_command;
mod inputs;
mod job;
mod list_remote;
mod list_servers;
mod manage_files;
mod manage_servers;
pub mod marks;
mod offline;
mod port_forward;
mod read_file;
mod request;
mod run_template;
mod schema;
mod search_remote;
mod server_status;
mod transfer;
mod write_file;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use archive::{Format, Pack};
pub use changes::{
    Batch, Change, Deed, PARTIAL_LIFETIME_SECONDS, Place, Summary, already_exists, link_target, parent_of, with_folders,
};
pub use check_policy::Subject;
pub use command::Command;
pub use connection::ConnectionAction;
pub use diff::diff;
pub use inputs::Inputs;
pub use job::{Handover, JobAction, JobStatus, Kill, Stream};
pub use list_remote::Listed;
pub use manage_servers::Management;
pub use offline::{Assessment, StandIns, assess};
pub use port_forward::{ForwardAction, Which};
pub use read_file::{Encoding, Part, Read};
pub use request::{MAX_TARGETS, Request, TOOLS, Tool};
pub use search_remote::Search;
pub use server_status::{Probe, Section, Topic};
pub use transfer::Transfer;
pub use write_file::{Edit, Write, changed};

use crate::config::{Origin, Server};
use crate::effect::{Decision, Effect};
use crate::error::{Result, SetupError};
use crate::facts::{Facts, Question, Route};
use crate::policy::{Policy, Scene};
use draft::Draft;

#[derive(Debug)]
pub struct Plan {
    pub effects: Vec<Effect>,
    /// What the host must answer before the plan is complete.
    pub questions: BTreeSet<Question>,
    /// The paths that must resolve on the host as they did here.
    pub routes: BTreeSet<Route>,
    /// It can make or move links, which would change where other calls' paths lead.
    pub relinks: bool,
    /// Asked as well if a person is to approve the plan.
    pub for_approver: BTreeSet<Question>,
    pub inputs: Inputs,
    /// The user that a file tool acts as, through sudo.
    pub sudo: Option<Arc<str>>,
    pub handover: Handover,
    pub probes: Vec<Probe>,
    /// About how much memory it takes.
    pub weight: usize,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    ListServers,
    Check(Subject),
    Command(Command),
    Read(Read),
    List(Listed),
    Search(Search),
    Write(Write),
    Batch(Batch),
    Pack(Pack),
    Transfer(Transfer),
    Job(JobAction),
    Status,
    Forward(ForwardAction),
    Connection(ConnectionAction),
    Manage(Box<Management>),
    /// The plan still has questions.
    Undecided,
}

impl Action {
    fn command(&self) -> Option<&Command> {
        if let Self::Command(command) = self { Some(command) } else { None }
    }
}

/// A tool's arguments.
trait Planner: Send + Sync {
    fn plan(&self, draft: &mut Draft) -> Result<Action>;

    fn scope(&self) -> Scope<'_> {
        Scope::Server
    }
}

/// What tells the server of a call.
pub enum Scope<'a> {
    /// Only `connectionName`.
    Server,
    Named(&'a str),
    Job(&'a str),
    Forward(Which),
    /// Without `connectionName`, every server on which the caller has some.
    Jobs {
        limit: Option<usize>,
    },
    Forwards,
}

impl Plan {
    /// While the login home is only a guess, so is every path made from it. Such a plan may log in and ask.
    pub fn without_guessed_paths(mut self) -> Self {
        if self.questions.contains(&Question::Home) {
            self.effects.retain(|effect| effect.file().is_none());
            self.for_approver.clear();
            self.inputs = Inputs::default();
            if self.effects.is_empty() {
                self.effects.push(Effect::Connect { operation: "login" });
            }
            self.questions = [Question::Home].into();
            self.routes.clear();
        }
        self
    }

    /// Takes out each probe that the policy does not simply allow, so that the rest can run.
    pub fn drop_refused_probes(&mut self, policy: &Policy, scene: &Scene) {
        for probe in self.probes.iter_mut().rev() {
            let effects = std::mem::take(&mut probe.effects);
            let verdict = policy.judge(&self.effects[effects.clone()], scene);
            if verdict.decision != Decision::Allow {
                self.effects.drain(effects);
                probe.refused_by = Some(verdict.rules);
            }
        }
    }

    pub fn command(&self) -> Option<&Command> {
        self.action.command()
    }

    /// For the whole call: queueing, connecting and every round.
    pub fn timeout(&self, server: &Server) -> Duration {
        match &self.action {
            Action::Command(command) => command.timeout,
            Action::Job(action) => server.command_timeout + action.patience(),
            Action::Status | Action::Forward(_) => server.command_timeout,
            Action::Connection(_) => server.command_timeout + server.login.connection_timeout,
            _ => server.sftp_timeout,
        }
    }

    /// Adds what has to be known before a person is asked.
    pub fn prepare_approval(&mut self, facts: &Facts) {
        let wanted = std::mem::take(&mut self.for_approver).into_iter();
        self.questions.extend(wanted.filter(|question| !facts.listings.contains_key(question)));
        self.routes.append(&mut self.inputs.routes);
    }

    /// The paths on the host that it changes. What a person has approved is taken at its word.
    pub fn changed_paths(&self, is_asked: bool) -> impl Iterator<Item = &str> {
        let files = self.effects.iter().filter_map(Effect::file);
        let changed = files.filter(|file| file.access.changes() && !file.access.is_local() && !file.preview);
        let handed = self.inputs.handed.iter().filter(move |_| !is_asked);
        changed.map(|file| &file.path).chain(handed).map(String::as_str)
    }
}

/// Loads a policy, and checks the parts of it that only a planner can.
pub fn load_policy(origin: &Origin) -> Result<Policy, SetupError> {
    let policy = Policy::load(origin)?;
    for template in &policy.config.templates {
        let mistake = |problem| {
            SetupError::at_line(&origin.path, template.line, format!("template `{}`: {problem}", template.name))
        };
        run_template::check(template, &policy).map_err(mistake)?;
    }
    Ok(policy)
}
