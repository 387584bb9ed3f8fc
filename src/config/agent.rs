//! Who may call, and how each sees the servers.

use std::borrow::Cow;
use std::sync::Arc;

use elsa::sync::FrozenMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{LocalPlace, Selector, Server, file};
use crate::error::{Code, Error, Result};
use crate::path;
use crate::text::{excerpt, sha256_hex, suggestion};

/// The caller on stdio, unless `--as` names another.
pub const LOCAL_AGENT: &str = "local";
const REMOTE_CALLS_PER_MINUTE: u32 = 12_000;
const ESCAPED_IN_FOLDERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'@');

#[derive(Debug)]
pub struct Agent {
    /// That of its `[[agent]]`. Each person from the OIDC provider is an agent of their own, `ENTRY/PERSON`.
    pub name: String,
    pub rules: Arc<file::Agent>,
    /// The servers that it has used, where it sees them differently.
    #[expect(clippy::redundant_allocation, reason = "the map lends what is behind its box")]
    views: FrozenMap<String, Box<Arc<Server>>>,
}

#[derive(Debug, Default)]
pub struct Agents {
    pub configured: Vec<Agent>,
    people: FrozenMap<String, Box<Agent>>,
    stand_ins: FrozenMap<String, Box<Agent>>,
}

impl Agent {
    fn new(name: &str, rules: Arc<file::Agent>) -> Self {
        Self { name: name.to_owned(), rules, views: FrozenMap::new() }
    }

    fn with_every_server(name: &str) -> Self {
        Self::new(
            name,
            file::Agent { name: name.to_owned(), servers: vec![Selector::All], ..Default::default() }.into(),
        )
    }

    pub fn may_use(&self, server: &Server) -> bool {
        server.added.as_ref().is_none_or(|added| added.agent == self.name)
            && self.rules.servers.iter().any(|selector| selector.governs(server))
    }

    /// A remote agent gets the same answer for another's server as for one that does not exist. And no
    /// agent learns the address of one that another has added.
    pub fn check_visible(&self, name: &str, server: Option<&Server>) -> Result<()> {
        let is_added = server.is_some_and(|server| server.added.as_ref().is_some_and(|added| added.agent != self.name));
        if !(self.is_remote() || is_added) || server.is_some_and(|server| self.may_use(server)) {
            return Ok(());
        }
        let message = format!("`{}` is not among the servers of agent `{}`", excerpt(name), self.name);
        Err(refusal(message, "list-servers names them all."))
    }

    pub(super) fn has_no_servers(&self) -> Error {
        refusal(format!("agent `{}` has no servers", self.name), "The owner lists them in this agent's `servers`.")
    }

    /// It can log in over HTTP, so the gateway's machine is not its own.
    pub fn is_remote(&self) -> bool {
        self.rules.token_sha256.is_some() || self.takes_people()
    }

    pub fn takes_people(&self) -> bool {
        !(self.rules.oidc_groups.is_empty() && self.rules.oidc_users.is_empty())
    }

    /// Nothing if what is written cannot be a hash.
    pub fn token_hash(&self) -> Option<&String> {
        self.rules.token_sha256.as_ref().filter(|hash| hash.len() == 64 && hash.bytes().all(|c| c.is_ascii_hexdigit()))
    }

    /// Unset for no limit.
    pub fn calls_per_minute(&self) -> Option<u32> {
        let usual = self.is_remote().then_some(REMOTE_CALLS_PER_MINUTE);
        self.rules.calls_per_minute.filter(|calls| *calls > 0).or(usual)
    }

    /// A remote agent has a folder of its own in each local root, and local forwards only if they are granted.
    pub fn sees<'a>(&self, server: &'a Server) -> Cow<'a, Server> {
        if !self.sees_less_of(server) {
            return Cow::Borrowed(server);
        }
        let folder = utf8_percent_encode(&self.name, ESCAPED_IN_FOLDERS).to_string();
        let own = |root: &LocalPlace| LocalPlace {
            written: path::join(&root.written, &folder),
            real: path::join(&root.real, &folder),
        };
        Cow::Owned(Server {
            allowed_local_paths: server.allowed_local_paths.iter().map(own).collect(),
            allowed_forwards: if self.rules.local_forwards { server.allowed_forwards.clone() } else { Vec::new() },
            has_agent_folders: true,
            ..server.clone()
        })
    }

    /// The same, kept for as long as the config.
    pub fn view<'a>(&'a self, server: &'a Arc<Server>) -> &'a Arc<Server> {
        match self.sees_less_of(server) {
            true => self.views.insert_with(server.name.clone(), || Arc::new(self.sees(server).into_owned()).into()),
            false => server,
        }
    }

    fn sees_less_of(&self, server: &Server) -> bool {
        self.is_remote() && !(server.allowed_local_paths.is_empty() && server.allowed_forwards.is_empty())
    }
}

impl Agents {
    pub(super) fn add(&mut self, mut rules: file::Agent) -> Result<(), String> {
        rules.token_sha256.iter_mut().for_each(|hash| hash.make_ascii_lowercase());
        let new = Agent::new(&rules.name.clone(), rules.into());
        let is_person_of = |one: &Agent, entry: &Agent| entry.takes_people() && is_of(&one.name, &entry.name);
        for other in &self.configured {
            if other.name == new.name || is_person_of(&new, other) || is_person_of(other, &new) {
                return Err(format!("two agents are named `{}`", new.name.as_str().max(&other.name)));
            }
            if new.token_hash().is_some() && new.token_hash() == other.token_hash() {
                return Err(format!("agents `{}` and `{}` have the same token", other.name, new.name));
            }
        }
        if new.name.is_empty() {
            return Err("this agent has no `name`".to_owned());
        }
        self.configured.push(new);
        Ok(())
    }

    pub(super) fn add_local(&mut self) {
        if self.get(LOCAL_AGENT).is_err() {
            self.configured.push(Agent::with_every_server(LOCAL_AGENT));
        }
    }

    /// For an operator who ends an agent's jobs, whatever the config still grants that agent.
    pub fn stand_in(&self, name: &str) -> &Agent {
        self.stand_ins.insert_with(name.to_owned(), || Agent::with_every_server(name).into())
    }

    pub fn get(&self, name: &str) -> Result<&Agent> {
        let is_it = |agent: &&Agent| agent.name == name || (agent.takes_people() && is_of(name, &agent.name));
        match self.configured.iter().find(is_it) {
            Some(agent) if agent.name == name => Ok(agent),
            Some(entry) => {
                Ok(self.people.insert_with(name.to_owned(), || Agent::new(name, entry.rules.clone()).into()))
            }
            None => {
                let likely = suggestion(name, self.configured.iter().map(|agent| agent.name.as_str()));
                Err(Code::PolicyDenied.error(format!("the config has no agent `{}`{likely}", excerpt(name))))
            }
        }
    }

    /// Only hashes are compared, so the time that it takes tells nothing of a token.
    pub fn with_token(&self, token: &str) -> Option<&Agent> {
        let hash = sha256_hex(token);
        self.configured.iter().find(|agent| agent.token_hash() == Some(&hash))
    }

    /// The name of a person's agent, under the first entry that lists them or one of their groups.
    pub fn for_person(&self, person: &String, groups: &[String]) -> Option<String> {
        let admits = |entry: &&Agent| {
            entry.rules.oidc_users.contains(person)
                || groups.iter().any(|group| entry.rules.oidc_groups.contains(group))
        };
        self.configured.iter().find(admits).map(|entry| format!("{}/{person}", entry.name))
    }
}

fn refusal(message: String, hint: &str) -> Error {
    Code::PolicyDenied.error(message).with("decision", "deny").with("rules", vec!["agent"]).hint(hint)
}

/// Whether `name` is that of this entry, or of one of its people.
pub fn is_of(name: &str, entry: &str) -> bool {
    name.strip_prefix(entry).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
