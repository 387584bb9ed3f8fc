use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::command::{self, Line};
use super::{Action, Draft, Planner};
use crate::error::{Code, Result};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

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
}

impl Planner for ExecuteCommand {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let timeout = match self.timeout.map(Duration::try_from_secs_f64) {
            None | Some(Ok(Duration::ZERO)) => draft.server.command_timeout,
            Some(Ok(timeout)) if timeout <= LONGEST_TIMEOUT => timeout,
            Some(_) => return Err(Code::InvalidArgument.error("`timeout` is a number of seconds, up to a day")),
        };
        let line = Line {
            text: &self.command,
            cwd: self.cwd.as_deref().filter(|cwd| !cwd.is_empty()),
            stdin: self.stdin.as_deref().filter(|stdin| !stdin.is_empty()),
            sudo: self.sudo,
            timeout,
            template: None,
        };
        Ok(Action::Command(command::plan(draft, &line)?.command))
    }
}
