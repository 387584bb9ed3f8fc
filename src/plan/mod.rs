//! Turns a tool's arguments into a plan: its effects, and what the executor is to do.
//!
//! Planning is pure. What it would have to ask the host, it assumes and notes.

mod check_policy;
mod command;
mod draft;
mod execute_command;
mod list_remote;
mod list_servers;
mod offline;
mod read_file;
mod request;
mod run_template;
mod schema;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

pub use check_policy::Subject;
pub use command::Command;
pub use list_remote::Listed;
pub use offline::{Assessment, StandIns, assess};
pub use read_file::{Encoding, Part, Read};
pub use request::{Request, TOOLS, Tool};

use crate::config::Server;
use crate::effect::Effect;
use crate::error::{Result, SetupError};
use crate::facts::{Question, Route};
use crate::policy::Policy;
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
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    ListServers,
    Check(Subject),
    Command(Command),
    Read(Read),
    List(Listed),
}

/// A tool's arguments.
trait Planner: Send + Sync {
    fn plan(&self, draft: &mut Draft) -> Result<Action>;
}

impl Plan {
    /// While the login home is only a guess, so is every path made from it. Such a plan may log in and ask.
    pub fn without_guessed_paths(mut self) -> Self {
        if self.questions.contains(&Question::Home) {
            self.effects.retain(|effect| effect.file().is_none());
            if self.effects.is_empty() {
                self.effects.push(Effect::Connect);
            }
            self.questions = [Question::Home].into();
            self.routes.clear();
        }
        self
    }

    pub fn command(&self) -> Option<&Command> {
        match &self.action {
            Action::Command(command) => Some(command),
            _ => None,
        }
    }

    /// For the whole call: queueing, connecting and every round.
    pub fn timeout(&self, server: &Server) -> Duration {
        self.command().map_or(server.sftp_timeout, |command| command.timeout)
    }

    /// What it will do, for the approver.
    pub fn describe(&self) -> String {
        match &self.action {
            Action::Command(command) => command.describe(),
            _ => self.effects.iter().take(20).map(Effect::to_string).collect::<Vec<_>>().join("\n"),
        }
    }
}

/// Loads a policy, and checks the parts of it that only a planner can.
pub fn load_policy(path: &Path) -> Result<Policy, SetupError> {
    let policy = Policy::load(path)?;
    for template in &policy.config.templates {
        let mistake =
            |problem| SetupError::at_line(path, template.line, format!("template `{}`: {problem}", template.name));
        run_template::check(template, &policy).map_err(mistake)?;
    }
    Ok(policy)
}
