use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::command::{self, Line};
use super::job::{DAY, Handover, seconds};
use super::{Action, Draft, Planner};
use crate::effect::Effect;
use crate::error::{Code, Result};

/// The default of `max_timeout` for a line that only reads, which no person and no rule has vouched for.
const LONGEST_READ: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecuteCommand {
    command: String,
    /// Working directory
    cwd: Option<String>,
    stdin: Option<String>,
    /// Run the first stage of each pipeline as root
    #[serde(default)]
    sudo: bool,
    /// Seconds until it is killed
    timeout: Option<f64>,
    /// Seconds until it goes on as a job
    wait: Option<f64>,
    /// The same, in seconds without output
    idle: Option<f64>,
    /// A job that outlives the connection
    #[serde(default)]
    background: bool,
}

impl Planner for ExecuteCommand {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let timeout = seconds("timeout", self.timeout)?.filter(|timeout| !timeout.is_zero());
        draft.handover = Handover {
            wait: seconds("wait", self.wait)?,
            idle: seconds("idle", self.idle)?,
            background: self.background,
            lifetime: None,
        };
        if self.background && self.wait.or(self.idle).is_some() {
            return Err(Code::InvalidArgument
                .error("`background` returns at once, so it takes no `wait` or `idle`")
                .hint("Wait for the job with job-status."));
        }
        if self.background {
            draft.effects.push(Effect::Job { operation: "start", job: None });
        }
        let line = Line {
            text: &self.command,
            cwd: self.cwd.as_deref().filter(|cwd| !cwd.is_empty()),
            stdin: self.stdin.as_deref().filter(|stdin| !stdin.is_empty()),
            sudo: self.sudo,
            timeout: draft.server.command_timeout,
            template: None,
            limits_reads: true,
        };
        let mut command = command::plan(draft, &line)?.command;
        let usual = if command.only_reads { LONGEST_READ.max(command.timeout) } else { DAY };
        let ceiling = draft.server.max_timeout.unwrap_or(usual);
        let wanted = timeout.unwrap_or(command.timeout);
        command.timeout = wanted.min(ceiling);
        command.is_at_ceiling = wanted > ceiling;
        if draft.handover.is_possible() {
            draft.handover.lifetime = Some(timeout.unwrap_or(DAY).min(ceiling));
        }
        Ok(Action::Command(command))
    }
}
