//! The way to a server: how the first host is reached, and each host's address, keys and credentials.

use std::fmt;
use std::path::PathBuf;

use super::ssh_config::{Destination, Settings};
use crate::config::{AgentSocket, HostKeyPin, Jump, Login, Secret};
use crate::endpoint::{self, Endpoint};
use crate::error::{Code, Result};

const MAX_HOPS: usize = 8;
const LOOKUP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// They change the route or which keys count, and only the system's ssh obeys them.
const UNSUPPORTED: [&str; 3] = ["BindAddress", "BindInterface", "RevokedHostKeys"];

/// They only add ways in, so they are told if the others fail.
const UNUSED: [&str; 2] = ["PKCS11Provider", "KnownHostsCommand"];

pub struct Route {
    pub(super) entry: Entry,
    /// The server itself is the last.
    pub(super) hops: Vec<Hop>,
}

pub enum Entry {
    Direct,
    Proxy(Secret),
    Command(String),
}

#[derive(Default)]
pub struct Hop {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// `inet`, `inet6` or `any`.
    pub family: String,
    pub key_alias: Option<String>,
    /// The ssh config has one that is meant for another address.
    pub overrides_alias: bool,
    /// New keys go into the first.
    pub known_hosts: Vec<PathBuf>,
    pub pin: Option<HostKeyPin>,
    pub allows_legacy: bool,

    /// Each with whether the owner named it in our config, so that its absence is worth telling.
    pub identities: Vec<(PathBuf, bool)>,
    pub certificates: Vec<PathBuf>,
    pub agent: Option<AgentSocket>,
    /// The agent's other keys are not offered.
    pub identities_only: bool,
    pub passphrase: Option<Secret>,
    pub password: Option<Secret>,
    pub one_time_code: Option<Secret>,
    pub try_keyboard: bool,
    pub unused: Vec<&'static str>,
}

impl Route {
    pub async fn resolve(login: &Login) -> Result<Self> {
        let mut route = Self { entry: Entry::Direct, hops: Vec::new() };
        // From the server backwards, since only the first hop's own way in counts.
        let (mut pending, mut proxy) = (vec![Jump::Server(login.clone().into())], None);
        while let Some(next) = pending.pop() {
            if route.hops.len() == MAX_HOPS {
                let message = format!("the route has more than {MAX_HOPS} hops; a ProxyJump may lead in a circle");
                return Err(Code::SshConnectionFailed.error(message).retriable(false));
            }
            let (own, destination) = match &next {
                Jump::Server(own) => (Some(&**own), destination(own)),
                Jump::Address(text) => (None, parse_jump(text)?),
            };
            let settings = Settings::of(&destination, &login.ssh_config).await?;
            route.hops.insert(0, Hop::new(&settings, own, login)?);
            proxy = own.and_then(|own| own.proxy.clone()).or(proxy);
            if !pending.is_empty() {
                continue;
            }
            let listed = || {
                settings
                    .get("proxyjump")
                    .map(|hops| hops.split(',').map(|hop| Jump::Address(settings.expand(hop))).collect())
            };
            let jump = own.and_then(|own| own.jump.clone());
            let command = settings.get("proxycommand").filter(|_| jump.is_none());
            pending = jump.or_else(listed).unwrap_or_default();
            route.entry = match (&proxy, command) {
                (Some(proxy), _) => Entry::Proxy(proxy.clone()),
                (None, Some(_)) if settings.is_on("proxyusefdpass") && !login.uses_openssh => {
                    return Err(unsupported("ProxyUseFdpass"));
                }
                (None, Some(command)) => Entry::Command(settings.expand(command)),
                (None, None) => Entry::Direct,
            };
        }
        Ok(route)
    }

    /// The server's port, with its name and each address that the name has here.
    pub async fn ends(login: &Login) -> Vec<Endpoint> {
        let Some(Hop { host, port, .. }) = Self::resolve(login).await.ok().and_then(|mut route| route.hops.pop())
        else {
            return Vec::new();
        };
        let found = tokio::time::timeout(LOOKUP_PATIENCE, tokio::net::lookup_host((host.clone(), port))).await;
        let addresses = found.into_iter().flatten().flatten().map(|address| address.ip().to_canonical().to_string());
        addresses.chain([host]).map(|host| Endpoint { host, port }).collect()
    }
}

pub fn destination(login: &Login) -> Destination {
    Destination {
        alias: login.host.clone(),
        hostname: login.hostname.clone(),
        user: login.username.clone(),
        port: login.port,
    }
}

fn parse_jump(text: &str) -> Result<Destination> {
    let rest = text.strip_prefix("ssh://").unwrap_or(text);
    let (user, address) =
        rest.rsplit_once('@').map_or((None, rest), |(user, address)| (Some(user.to_owned()), address));
    let (alias, port) = endpoint::split(address);
    let invalid =
        |_| Code::SshConnectionFailed.error(format!("the jump host `{text}` has no valid port")).retriable(false);
    Ok(Destination {
        alias: alias.to_owned(),
        hostname: None,
        user,
        port: port.map(str::parse).transpose().map_err(invalid)?,
    })
}

fn unsupported(directive: &str) -> crate::error::Error {
    Code::SshConnectionFailed
        .error(format!("the ssh config sets {directive} for this host, which the built-in client does not support"))
        .hint("The owner can set backend = \"openssh\".")
        .retriable(false)
}

impl Hop {
    /// `own` is unset for a jump host that is no configured server. It borrows the server's keys, but no password.
    fn new(settings: &Settings, own: Option<&Login>, server: &Login) -> Result<Self> {
        let is_set = |directive: &&str| settings.get(&directive.to_lowercase()).is_some();
        if let Some(directive) = UNSUPPORTED.into_iter().find(is_set).filter(|_| !server.uses_openssh) {
            return Err(unsupported(directive));
        }
        let login = own.unwrap_or(server);
        // Whoever names credentials in our config gets no others.
        let is_spelt_out =
            own.is_some_and(|own| own.private_key.is_some() || own.agent.is_some() || own.password.is_some());
        let listed = settings.paths("identityfile").into_iter().filter(|_| !is_spelt_out).map(|path| (path, false));
        let listed_agent = match settings.is_none("identityagent") {
            true => None,
            false => Some(match settings.get("identityagent") {
                None | Some("SSH_AUTH_SOCK") => AgentSocket::Env,
                Some(path) => {
                    let variable = path.strip_prefix('$').and_then(std::env::var_os);
                    AgentSocket::Path(variable.map_or_else(|| settings.path(path), PathBuf::from))
                }
            }),
        };
        let mut known_hosts = login.known_hosts.clone().into_iter().collect::<Vec<_>>();
        if known_hosts.is_empty() || own.is_none() {
            known_hosts.extend(
                Some(settings.path_list("userknownhostsfile"))
                    .filter(|files| !files.is_empty())
                    .unwrap_or_else(|| vec![settings.path("~/.ssh/known_hosts")]),
            );
            known_hosts.extend(settings.path_list("globalknownhostsfile"));
        }
        let text = |key| settings.get(key).unwrap_or_default().to_owned();
        let has_own_address = own.is_some_and(|own| own.hostname.is_some());
        Ok(Self {
            host: text("hostname"),
            port: text("port").parse().unwrap_or(22),
            user: text("user"),
            family: text("addressfamily"),
            key_alias: settings.get("hostkeyalias").filter(|_| !has_own_address).map(str::to_owned),
            overrides_alias: has_own_address && settings.get("hostkeyalias").is_some(),
            known_hosts,
            pin: own.and_then(|own| own.host_key.clone()),
            allows_legacy: own.is_some_and(|own| own.legacy_algorithms),
            identities: login.private_key.iter().map(|path| (path.clone(), true)).chain(listed).collect(),
            certificates: login.certificate.iter().cloned().chain(settings.paths("certificatefile")).collect(),
            identities_only: login.agent.is_none() && (is_spelt_out || settings.is_on("identitiesonly")),
            agent: login.agent.clone().or(listed_agent),
            passphrase: login.passphrase.clone(),
            password: own.and_then(|own| own.password.clone()),
            one_time_code: own.and_then(|own| own.one_time_code.clone()),
            try_keyboard: own.is_some_and(|own| own.try_keyboard),
            unused: UNUSED.into_iter().filter(is_set).collect(),
        })
    }

    pub fn address(&self) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.port }
    }

    /// What known_hosts calls it.
    pub fn key_name(&self) -> String {
        match (&self.key_alias, self.port) {
            (Some(alias), _) => alias.to_lowercase(),
            (None, 22) => self.host.to_lowercase(),
            (None, port) => format!("[{}]:{port}", self.host.to_lowercase()),
        }
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.address())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = match self.entry {
            Entry::Direct => None,
            Entry::Proxy(_) => Some("the proxy".to_owned()),
            Entry::Command(_) => Some("ProxyCommand".to_owned()),
        };
        f.write_str(&entry.into_iter().chain(self.hops.iter().map(Hop::to_string)).collect::<Vec<_>>().join(" → "))
    }
}
