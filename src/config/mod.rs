//! The config file, turned once into settings that cannot be wrong.

mod added;
mod agent;
mod file;
mod login;
mod origin;
mod pattern;
mod secret;
mod server;
mod ssh_config;
mod storage;
mod template;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use etcetera::BaseStrategy;

pub use added::Added;
pub use agent::{Agent, Agents, LOCAL_AGENT, is_of};
pub use file::{Http, Oidc};
pub use login::{AgentSocket, HostKeyPin, Jump, Login};
pub use origin::Origin;
pub use pattern::{AddressPattern, AllowPattern, DeniedGlob, HostGlob, Root, Selector, WatchPattern, compile_globs};
pub use secret::{Secret, proxy_url};
pub use server::{Profile, Server};
pub use ssh_config::SshConfig;
pub use storage::Storage;
pub use template::Template;

use crate::error::{Code, Result, SetupError};
use crate::source::{Source, find_files};
use crate::text::{excerpt, sha256_hex, suggestion};

const APPROVAL_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Config {
    pub origin: Origin,
    pub storage: Storage,
    pub policies: Vec<PathBuf>,
    pub catalogue: Vec<PathBuf>,
    pub redact: Vec<regex::bytes::Regex>,
    /// Unset for on with stdio, and off with HTTP.
    pub ask_through_client: Option<bool>,
    pub webhook: Option<Secret>,
    pub slack_webhook: Option<Secret>,
    pub http: Http,
    pub oidc: Option<Oidc>,
    pub approval_lifetime: Duration,
    pub servers: Vec<Arc<Server>>,
    pub templates: Vec<Template>,
    pub agents: Agents,
    /// What no tool may touch, even inside a local root. Empty if there is no such root.
    pub own_files: Vec<LocalPlace>,
    /// A hash of what the file means, without its secrets, comments or layout.
    pub digest: String,
    /// A hash of the file as it stands.
    pub revision: String,
    by_name: HashMap<String, usize>,
}

/// A path on the gateway's machine, as it was written and with its links resolved.
#[derive(Debug, Clone)]
pub struct LocalPlace {
    pub written: String,
    pub real: String,
}

impl LocalPlace {
    fn new(path: &Path) -> Self {
        let absolute = crate::platform::path_text(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        Self { real: crate::facts::resolve_here(&absolute).path, written: crate::path::clean(&absolute) }
    }

    pub fn holds(&self, path: &str) -> bool {
        crate::path::is_within(path, &self.written) || crate::path::is_within(path, &self.real)
    }
}

impl Config {
    pub fn load(origin: &Origin) -> Result<Self, SetupError> {
        let mut config = Self { origin: origin.clone(), ..Self::parse(&origin.read()?)? };
        let added = Added::read_all(&config.storage);
        for added in added.map_err(|error| SetupError::in_file(&Added::path(&config.storage), error))? {
            let lends = |like: &Arc<Server>| like.manageable_hosts.iter().any(|glob| glob.covers(&added.host));
            if config.named(&added.like).is_some_and(lends) && !config.is_claimed(&added) {
                config.admit(added);
            }
        }
        Ok(config)
    }

    /// Nothing happens if its name is taken, or the server that it is like has gone.
    pub fn admit(&mut self, added: Added) {
        if let Some(like) = self.named(&added.like).filter(|_| self.named(&added.name).is_none()).cloned() {
            self.by_name.insert(added.name.clone(), self.servers.len());
            self.servers.push(Arc::new(added.server(&like)));
        }
    }

    /// Whether it would be a configured server under another one's rules.
    pub fn is_claimed(&self, added: &Added) -> bool {
        let address = crate::endpoint::Endpoint { host: added.host.clone(), port: added.port };
        self.servers
            .iter()
            .filter(|server| server.added.is_none() && server.name != added.like)
            .map(|server| server.login.address())
            .any(|other| other.port == added.port && address.has_host(&other.host))
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Server>> {
        self.by_name.get(name).map(|&index| &self.servers[index])
    }

    /// The servers that `targets` picks, in the config's order. One that is named but not the agent's
    /// is among them, so that the policy refuses it.
    pub fn targets<'a>(&'a self, targets: &[String], agent: &'a Agent) -> Result<Vec<&'a Arc<Server>>> {
        let is_pattern = |target: &str| target.starts_with("tag:") || target.contains(['*', '?', '[', '{']);
        let mut picked = BTreeSet::new();
        // The first that fails is named, whether it is hidden or does not exist.
        if targets.iter().any(|target| self.named(target).is_none()) {
            let mut names = targets.iter().filter(|target| !is_pattern(target));
            names.try_for_each(|name| agent.check_visible(name, self.named(name).map(Arc::as_ref)))?;
        }
        for target in targets {
            if self.named(target).is_some() || !is_pattern(target) {
                picked.insert(self.by_name[&self.server(Some(target), agent)?.name]);
                continue;
            }
            let selector = Selector::try_from(excerpt(target).into_owned());
            let selector = selector.map_err(|problem| Code::InvalidArgument.error(problem))?;
            let mut found = self.servers_of(agent).filter(|server| selector.selects(server)).peekable();
            if found.peek().is_none() {
                let message = format!("the target `{}` picks no server", excerpt(target));
                return Err(Code::NotFound.error(message).hint("list-servers names them and their tags."));
            }
            picked.extend(found.map(|server| self.by_name[&server.name]));
        }
        Ok(picked.into_iter().map(|index| agent.view(&self.servers[index])).collect())
    }

    pub fn parse(source: &Source) -> Result<Self, SetupError> {
        let path = source.path.as_path();
        let file: file::File = source.toml_with_places(place_of_key)?;
        let folder = Folder::of(path)?;
        let digest = sha256_hex(serde_json::to_vec(&file).map_err(|error| SetupError::in_file(path, error))?);
        if file.server.is_empty() {
            return Err(SetupError::in_file(path, "no server is configured; add a [[server]] with a name and a host"));
        }
        let mut config = Self {
            origin: Origin::file(path),
            storage: Storage::new(&folder, file.state_dir.as_deref(), &file.audit, file.store)?,
            policies: file.policies.iter().map(|path| folder.resolve(path)).collect(),
            catalogue: file.catalogue.iter().map(|path| folder.resolve(path)).collect(),
            redact: file.redact.patterns.iter().map(|pattern| pattern.0.clone()).collect(),
            ask_through_client: file.approval.client,
            webhook: file.approval.webhook.map(|url| url.anchored(&folder)),
            slack_webhook: file.approval.slack_webhook.map(|url| url.anchored(&folder)),
            http: Http {
                tls_cert: file.http.tls_cert.map(|path| folder.resolve(&path)),
                tls_key: file.http.tls_key.map(|path| folder.resolve(&path)),
                ..file.http
            },
            oidc: file.oidc,
            approval_lifetime: file.approval.expires.map_or(APPROVAL_LIFETIME, |expires| expires.0),
            servers: Vec::new(),
            templates: Vec::new(),
            agents: Agents::default(),
            own_files: Vec::new(),
            digest,
            revision: sha256_hex(&source.text),
            by_name: HashMap::new(),
        };
        let defaults = file.defaults.map(toml::Spanned::into_inner).unwrap_or_default();
        let ssh_config = SshConfig::new(file.ssh_config.as_deref(), &folder);
        let mut servers = Vec::new();
        for written in &file.server {
            let mistake = |problem| source.error_at(written.span().start, problem);
            let name = written.get_ref().name.clone().filter(|name| !name.is_empty());
            let name = name.ok_or_else(|| mistake("this server has no `name`".to_owned()))?;
            if config.by_name.insert(name.clone(), servers.len()).is_some() {
                return Err(mistake(format!("two servers are named `{name}`")));
            }
            let server = Server::new(name.clone(), file::Layers([written.get_ref(), &defaults]), &ssh_config, &folder);
            servers.push(server.map_err(|problem| mistake(format!("server `{name}`: {problem}")))?);
        }
        let logins: Vec<Login> = servers.iter().map(|server| server.login.clone()).collect();
        for (mut server, written) in servers.into_iter().zip(&file.server) {
            let login =
                server.login.with_jumps(&[&server.name], &|name| Some(logins[*config.by_name.get(name)?].clone()));
            server.login = login.map_err(|problem| {
                source.error_at(written.span().start, format!("server `{}`: {problem}", server.name))
            })?;
            config.servers.push(Arc::new(server));
        }
        for written in file.template {
            let line = source.line_of(written.span().start);
            let template =
                written.into_inner().checked(line).map_err(|problem| SetupError::at_line(path, line, problem))?;
            if config.templates.iter().any(|other| other.name == template.name) {
                return Err(SetupError::at_line(path, line, format!("two templates are named `{}`", template.name)));
            }
            config.templates.push(template);
        }
        for written in file.agent {
            let start = written.span().start;
            config.agents.add(written.into_inner()).map_err(|problem| source.error_at(start, problem))?;
        }
        config.agents.add_local();
        config.check_http().map_err(|problem| SetupError::in_file(path, problem))?;
        if config.servers.iter().any(|server| !server.allowed_local_paths.is_empty()) {
            config.own_files =
                config.own_paths().iter().chain(&ssh_config.files()).map(|path| LocalPlace::new(path)).collect();
        }
        Ok(config)
    }

    fn check_http(&self) -> Result<(), &'static str> {
        match &self.oidc {
            Some(oidc) if !oidc.issuer.parse().is_ok_and(|url| crate::web::is_private(&url)) => {
                Err("`oidc.issuer` is an https:// URL")
            }
            None if self.agents.configured.iter().any(Agent::takes_people) => {
                Err("`oidc_groups` and `oidc_users` need an [oidc] table with the provider's `issuer`")
            }
            _ if self.http.tls_cert.is_some() != self.http.tls_key.is_some() => {
                Err("`http.tls_cert` and `http.tls_key` go together")
            }
            _ => Ok(()),
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let own = [&self.webhook, &self.slack_webhook, &self.storage.store_url].into_iter().flatten();
        self.servers.iter().flat_map(|server| server.secrets()).chain(own)
    }

    fn own_paths(&self) -> BTreeSet<PathBuf> {
        let mut paths =
            BTreeSet::from([self.origin.path.clone(), self.storage.state_dir.clone(), self.storage.audit_dir.clone()]);
        paths.extend(self.policies.iter().chain(&self.catalogue).cloned().chain(std::env::current_exe()));
        paths.extend(self.storage.anchor.iter().map(PathBuf::from).filter(|word| word.is_absolute()));
        // A file in a folder of policies may be a link to somewhere else.
        paths.extend(
            [(&self.policies, "cedar"), (&self.catalogue, "toml")]
                .into_iter()
                .flat_map(|(named, extension)| find_files(named, extension))
                .flatten(),
        );
        for server in &self.servers {
            paths.extend(
                [&server.login.private_key, &server.login.certificate, &server.login.known_hosts]
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
        paths.extend(self.secrets().filter_map(Secret::local_file));
        paths.extend([&self.http.tls_cert, &self.http.tls_key].into_iter().flatten().cloned());
        paths
    }

    pub fn agent(&self, name: &str) -> Result<&Agent> {
        self.agents.get(name)
    }

    pub fn servers_of<'a>(&'a self, agent: &'a Agent) -> impl Iterator<Item = &'a Arc<Server>> {
        self.servers.iter().filter(|server| agent.may_use(server))
    }

    /// The named server or the agent's first, as the agent sees it. Whether it may use it is the policy's question.
    pub fn server<'a>(&'a self, name: Option<&str>, agent: &'a Agent) -> Result<&'a Arc<Server>> {
        let found = name.map_or_else(|| self.servers_of(agent).chain(&self.servers).next(), |name| self.named(name));
        match (name, found) {
            (Some(name), None) => agent.check_visible(name, None)?,
            (None, Some(first)) if agent.is_remote() && !agent.may_use(first) => return Err(agent.has_no_servers()),
            _ => {}
        }
        found.map(|server| agent.view(server)).ok_or_else(|| {
            let name = name.unwrap_or_default();
            let likely = suggestion(name, self.servers_of(agent).map(|server| server.name.as_str()));
            let error = Code::NotFound.error(format!("there is no server `{}`{likely}", excerpt(name)));
            error.hint("list-servers names them all.")
        })
    }
}

fn user_folders() -> Result<impl BaseStrategy, SetupError> {
    etcetera::choose_base_strategy().map_err(|_| SetupError("the home folder is not known; set HOME".to_owned()))
}

/// The config's own folder, where its relative paths start.
struct Folder(PathBuf);

impl Folder {
    fn of(config: &Path) -> Result<Self, SetupError> {
        let mut folder = std::path::absolute(config).map_err(|error| SetupError::in_file(config, error))?;
        folder.pop();
        Ok(Self(folder))
    }

    /// A program with a `/` in its name is a path like any other.
    fn command(&self, mut words: Vec<String>) -> Vec<String> {
        if let Some(program) = words.first_mut().filter(|program| program.contains(std::path::is_separator)) {
            *program = self.resolve(program.as_ref()).to_string_lossy().into_owned();
        }
        words
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.0.join(path),
        }
    }
}

/// The file's keys, for the reference in the manual.
pub fn json_schema() -> serde_json::Value {
    schemars::schema_for!(file::File).into()
}

fn place_of_key(key: &str) -> Option<&'static str> {
    let schema = json_schema();
    let places = [
        (&schema["$defs"]["Server"], "under [defaults] or a [[server]]"),
        (&schema, "at the top of the file, before any table"),
    ];
    places.into_iter().find_map(|(table, place)| table["properties"].get(key).map(|_| place))
}
