use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Action, Draft, Planner};
use crate::error::{Code, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckPolicy {
    /// A line for execute-command
    command: Option<String>,
    cwd: Option<String>,
    /// Or another tool, with its args
    tool: Option<String>,
    args: Option<Map<String, Value>>,
}

/// A call that is only asked about.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Subject {
    pub tool: String,
    pub args: Map<String, Value>,
}

impl Subject {
    pub fn command(line: &str) -> Self {
        Self::call("execute-command", serde_json::json!({ "command": line }))
    }

    pub fn call(tool: &str, args: Value) -> Self {
        Self { tool: tool.to_owned(), args: args.as_object().cloned().unwrap_or_default() }
    }

    pub fn new(
        command: Option<&str>,
        cwd: Option<&str>,
        tool: Option<&str>,
        args: Option<&Map<String, Value>>,
    ) -> Result<Self> {
        let mut args = args.cloned().unwrap_or_default();
        let tool = match (command, tool) {
            (Some(command), None | Some("execute-command")) => {
                args.insert("command".to_owned(), command.into());
                "execute-command"
            }
            (None, Some(tool)) => tool,
            _ => return Err(Code::InvalidArgument.error("give either `command`, or `tool` and `args`")),
        };
        if let Some(cwd) = cwd.filter(|_| tool == "execute-command") {
            args.entry("cwd").or_insert(cwd.into());
        }
        Ok(Self { tool: tool.to_owned(), args })
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.args.get("command").and_then(Value::as_str) {
            Some(line) if self.args.len() == 1 => f.write_str(line),
            _ => write!(f, "{} {}", self.tool, Value::Object(self.args.clone())),
        }
    }
}

impl Planner for CheckPolicy {
    fn plan(&self, _: &mut Draft) -> Result<Action> {
        Subject::new(self.command.as_deref(), self.cwd.as_deref(), self.tool.as_deref(), self.args.as_ref())
            .map(Action::Check)
    }
}
