use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::command::{self, Line, Planned};
use super::{Action, Draft, Planner};
use crate::config::{Server, Template};
use crate::effect::Effect;
use crate::error::{Code, Result, SetupError};
use crate::facts::Facts;
use crate::policy::Policy;
use crate::text::{excerpt, suggestion};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunTemplate {
    template: String,
    params: Option<Map<String, Value>>,
}

impl Planner for RunTemplate {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let offered = || draft.policy.config.templates.iter().filter(|template| template.is_on(draft.server));
        let Some(template) = offered().find(|template| template.name == self.template) else {
            let likely = suggestion(&self.template, offered().map(|template| template.name.as_str()));
            let message =
                format!("server `{}` has no template `{}`{likely}", draft.server.name, excerpt(&self.template));
            return Err(Code::PolicyDenied.error(message).hint("list-servers names each server's templates."));
        };
        let values = template.values(self.params.as_ref().unwrap_or(&Map::new()))?;
        draft.effects.push(Effect::Template { name: template.name.clone(), ask: template.ask });
        Ok(Action::Command(plan(template, &values, draft)?.command))
    }
}

fn plan(template: &Template, values: &BTreeMap<String, String>, draft: &mut Draft) -> Result<Planned> {
    let timeout = draft.server.command_timeout;
    let line = Line {
        text: &template.command,
        cwd: None,
        stdin: None,
        sudo: template.sudo,
        timeout,
        template: Some((template, values)),
        limits_reads: true,
    };
    command::plan(draft, &line)
}

/// Plans the template with sample values, to find the mistakes that hold for any.
pub fn check(template: &Template, policy: &Policy) -> Result<(), String> {
    let servers = &policy.config.servers;
    let of_dialect = |is_raw| servers.iter().find(|server| server.is_raw == is_raw && template.is_on(server));
    let (posix, raw) = (of_dialect(false), of_dialect(true));
    posix.or(raw).or(servers.first()).into_iter().chain(raw).try_for_each(|server| check_on(template, policy, server))
}

fn check_on(template: &Template, policy: &Policy, server: &Server) -> Result<(), String> {
    let facts = Facts::default();
    let mut draft = Draft::new(policy, server, &facts);
    let planned = plan(template, &template.sample_values(server.is_raw), &mut draft)
        .map_err(|error| SetupError::from(error).0)?;
    if let Some(name) = template.params.keys().find(|name| !planned.parameters.contains(*name)) {
        return Err(format!("parameter `{name}` is not used as `{{{name}}}` in a word of its command"));
    }
    // A leftover `{word}` is nearly always a misspelt parameter, unless it is quoted program text.
    let is_name =
        |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let unquoted = template.command.split(['\'', '"']).step_by(2);
    let mut names = unquoted
        .flat_map(|part| part.split('{').skip(1))
        .filter_map(|rest| Some(rest.split_once('}')?.0))
        .filter(is_name);
    match names.find(|name| !template.params.contains_key(*name) && !template.command.contains(&format!("${{{name}}}")))
    {
        Some(name) => Err(format!(
            "`{{{name}}}` has no entry in `params`{}",
            suggestion(name, template.params.keys().map(String::as_str))
        )),
        None => Ok(()),
    }
}
