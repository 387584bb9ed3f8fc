use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Draft, Planner, Scope};
use crate::config::Added;
use crate::effect::Effect;
use crate::endpoint;
use crate::error::{Code, Result};
use crate::text::{excerpt, shorten};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ManageServers {
    action: Operation,
    name: String,
    host: Option<String>,
    port: Option<u16>,
    username: Option<String>,
    description: Option<String>,
    /// The server that lends its rules and login
    like: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Add,
    Update,
    Remove,
}

/// A change to the added servers. The owner of `new` is left to the tool, which knows the caller.
#[derive(Debug)]
pub struct Management {
    pub old: Option<Added>,
    pub new: Option<Added>,
}

impl Planner for ManageServers {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let config = &draft.policy.config;
        let name = excerpt(&self.name);
        let old = match (config.named(&self.name).map(|server| &server.added), self.action) {
            (Some(None), _) => {
                return Err(
                    Code::PolicyDenied.error(format!("`{name}` is configured, so only its owner can change it"))
                );
            }
            (Some(_), Operation::Add) => return Err(Code::AlreadyExists.error(format!("the name `{name}` is taken"))),
            (None, Operation::Add) => None,
            (None, _) => return Err(Code::NotFound.error(format!("no server `{name}` has been added"))),
            (Some(added), _) => added.clone(),
        };
        if old.as_ref().zip(self.like.as_ref()).is_some_and(|(old, like)| old.like != *like) {
            return Err(Code::InvalidArgument
                .error("`like` cannot change")
                .hint("Remove the server and add it again."));
        }
        let new = (self.action != Operation::Remove).then(|| self.entry(old.as_ref(), draft)).transpose()?;
        let Some(Added { name, host, port, username, .. }) = new.clone().or(old.clone()) else {
            return Ok(Action::Undecided);
        };
        let operation = match self.action {
            Operation::Add => "add",
            Operation::Update => "update",
            Operation::Remove => "remove",
        };
        draft.effects.push(Effect::Manage {
            operation,
            name,
            address: endpoint::Endpoint { host, port },
            username: username.unwrap_or_default(),
        });
        Ok(Action::Manage(Box::new(Management { old, new })))
    }

    fn scope(&self) -> Scope<'_> {
        match self.action {
            Operation::Add => self.like.as_deref().map_or(Scope::Server, Scope::Named),
            _ => Scope::Named(&self.name),
        }
    }
}

impl ManageServers {
    fn entry(&self, old: Option<&Added>, draft: &Draft) -> Result<Added> {
        let invalid = |problem: &str| Code::InvalidArgument.error(problem);
        let like = draft.server;
        if old.is_none() && like.added.is_some() {
            return Err(invalid("`like` has to be a configured server"));
        }
        let host = self.host.as_ref().or(old.map(|old| &old.host)).ok_or_else(|| invalid("missing argument `host`"))?;
        let description = self.description.as_ref().or(old.and_then(|old| old.description.as_ref()));
        let entry = Added {
            name: self.name.clone(),
            like: like.rules_name().to_owned(),
            agent: String::new(),
            host: endpoint::host(host).ok_or_else(|| invalid("`host` is a host name or an IP address"))?,
            port: self.port.filter(|port| *port != 0).unwrap_or(like.login.address().port),
            username: self.username.clone().or_else(|| like.login.username.clone()),
            description: description.filter(|text| !text.is_empty()).map(|text| shorten(text, 500).into_owned()),
        };
        if !endpoint::is_plain_name(&entry.name) || !self.username.as_deref().is_none_or(endpoint::is_plain_name) {
            return Err(invalid("`name` and `username` are made of letters, digits, `-`, `_` and `.`"));
        }
        // Elsewhere the policy refuses it, and the answer must not tell which addresses are configured.
        let lender = draft.policy.config.named(&entry.like);
        let is_lent = lender.is_some_and(|lender| lender.manageable_hosts.iter().any(|glob| glob.covers(&entry.host)));
        if is_lent && draft.policy.config.is_claimed(&entry) {
            return Err(crate::config::Added::claimed());
        }
        Ok(entry)
    }
}
