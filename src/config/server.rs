//! One server's settings, with `[defaults]` and the profile's defaults filled in.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::file::{Dialect, Layers, Transport};
use super::pattern::TextPattern;
use super::{
    Added, AddressPattern, AllowPattern, DeniedGlob, Folder, HostGlob, LocalPlace, Login, Root, Secret, SshConfig,
    WatchPattern,
};
use crate::{path, windows};

#[derive(Debug, Clone)]
pub struct Server {
    pub name: String,
    pub description: Option<String>,
    pub tags: Vec<String>,
    pub login: Login,
    /// Set for one that an agent added.
    pub added: Option<Added>,

    pub profile: Profile,
    pub names_profile: bool,
    pub cwd: Option<String>,
    pub command_template: Option<String>,
    pub whitelist: Vec<AllowPattern>,
    pub ask: Vec<WatchPattern>,
    pub blacklist: Vec<WatchPattern>,
    pub allowed_remote_paths: Vec<Root>,
    pub listable_remote_paths: Vec<Root>,
    pub writable_remote_paths: Vec<Root>,
    pub ask_remote_paths: Vec<Root>,
    pub denied_remote_paths: Vec<DeniedGlob>,
    pub allowed_local_paths: Vec<LocalPlace>,
    /// Those are one remote agent's folders, which are made on first use.
    pub has_agent_folders: bool,
    pub sudo_whitelist: Vec<AllowPattern>,
    pub sudo_users: Vec<String>,
    pub sudo_remote_paths: Vec<Root>,
    pub sudo_password: Option<Secret>,
    /// The keys above whose roots the owner did not write.
    pub defaulted_roots: Vec<&'static str>,
    pub allowed_forwards: Vec<AddressPattern>,
    pub allowed_reverse_forwards: Vec<AddressPattern>,
    pub allowed_binds: Vec<AddressPattern>,
    pub allow_background: bool,
    pub manageable_hosts: Vec<HostGlob>,

    /// Its shell is not known to be POSIX, and its paths may be Windows'.
    pub is_raw: bool,
    pub pty: bool,
    pub prompt: Option<TextPattern>,
    pub pre_connect: bool,
    pub reuse_shells: bool,
    pub command_timeout: Duration,
    pub max_timeout: Option<Duration>,
    pub memory_limit: Option<u64>,
    pub sftp_timeout: Duration,
    pub result_bytes: usize,
    pub max_output_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Locked,
    Observer,
    Operator,
    Unrestricted,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Server {
    pub(super) fn new(name: String, layers: Layers, ssh_config: &SshConfig, folder: &Folder) -> Result<Self, String> {
        macro_rules! pick {
            ($key:ident) => {
                layers.pick(|layer| &layer.$key)
            };
        }
        let is_raw = pick!(dialect) == Some(Dialect::Raw);
        let denied = layers.add_up(|it| &it.denied_remote_paths).into_iter();
        let whitelist = pick!(whitelist);
        let profile = pick!(profile).unwrap_or(if whitelist.is_some() { Profile::Locked } else { Profile::Observer });
        let roots = |paths: &[&str]| paths.iter().map(|path| Root((*path).to_owned())).collect::<Vec<_>>();
        let unset = |usual: &[&str]| roots(if profile == Profile::Unrestricted { &["/"] } else { usual });
        let allowed = pick!(allowed_remote_paths);
        let written_roots = [
            ("allowed_remote_paths", pick!(allowed_remote_paths)),
            ("listable_remote_paths", pick!(listable_remote_paths)),
            ("writable_remote_paths", pick!(writable_remote_paths)),
            ("sudo_remote_paths", pick!(sudo_remote_paths)),
        ];
        let server = Self {
            defaulted_roots: written_roots
                .into_iter()
                .filter_map(|(key, roots)| roots.is_none().then_some(key))
                .collect(),
            description: pick!(description),
            tags: pick!(tags).unwrap_or_default(),
            login: Login::new(layers, ssh_config, folder)?,
            profile,
            names_profile: pick!(profile).is_some(),
            cwd: pick!(cwd).map(|cwd| if is_raw { windows::normal(&cwd) } else { cwd }),
            command_template: pick!(command_template).filter(|template| !template.is_empty()),
            whitelist: whitelist.unwrap_or_default(),
            ask: layers.add_up(|it| &it.ask),
            blacklist: layers.add_up(|it| &it.blacklist),
            listable_remote_paths: pick!(listable_remote_paths)
                .unwrap_or_else(|| roots(if allowed.is_some() { &[] } else { &["/"] })),
            // A writable root is readable too, so it must not default to more than the owner allowed.
            writable_remote_paths: pick!(writable_remote_paths).unwrap_or_else(|| {
                allowed.clone().filter(|_| profile == Profile::Unrestricted).unwrap_or_else(|| unset(&[]))
            }),
            allowed_remote_paths: allowed.unwrap_or_else(|| unset(&["/var/log"])),
            ask_remote_paths: pick!(ask_remote_paths).unwrap_or_default(),
            denied_remote_paths: denied
                .map(|glob| if is_raw { glob.folded() } else { Ok(glob) })
                .collect::<Result<_, _>>()?,
            allowed_local_paths: pick!(allowed_local_paths)
                .iter()
                .flatten()
                .map(|path| LocalPlace::new(&folder.resolve(path)))
                .collect(),
            sudo_whitelist: pick!(sudo_whitelist).unwrap_or_default(),
            sudo_users: pick!(sudo_users).unwrap_or_else(|| vec!["root".to_owned()]),
            sudo_remote_paths: pick!(sudo_remote_paths).unwrap_or_else(|| unset(&[])),
            sudo_password: pick!(sudo_password).map(|secret| secret.anchored(folder)),
            is_raw,
            pty: pick!(pty).unwrap_or(false),
            prompt: pick!(prompt),
            pre_connect: pick!(pre_connect).unwrap_or(false),
            allowed_forwards: pick!(allowed_forwards).unwrap_or_default(),
            allowed_reverse_forwards: pick!(allowed_reverse_forwards).unwrap_or_default(),
            allowed_binds: pick!(allowed_binds).unwrap_or_default(),
            allow_background: pick!(allow_background)
                .unwrap_or(matches!(profile, Profile::Operator | Profile::Unrestricted)),
            manageable_hosts: pick!(manageable_hosts).unwrap_or_default(),
            max_output_bytes: layers.count(|it| it.max_output_bytes).unwrap_or(10 * 1024 * 1024),
            added: None,
            has_agent_folders: false,
            reuse_shells: pick!(transport) != Some(Transport::Exec),
            command_timeout: layers.time(|it| it.command_timeout, 30),
            max_timeout: layers.count(|it| it.max_timeout.map(|span| span.0)),
            memory_limit: pick!(memory_limit).map(|size| size.0),
            sftp_timeout: layers.time(|it| it.sftp_timeout, 300),
            result_bytes: layers.count(|it| it.result_bytes).unwrap_or(16 * 1024).min(8 * 1024 * 1024),
            name,
        };
        server.check()?;
        Ok(server)
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.cwd.as_ref().is_some_and(|cwd| !(cwd.starts_with('/') || cwd == "~" || cwd.starts_with("~/"))) {
            return Err("`cwd` must start with `/` or `~/`");
        }
        match &self.command_template {
            Some(template) if !template.contains("<command>") && !template.contains("<quotedCommand>") => {
                Err("`command_template` must hold <command> or <quotedCommand>")
            }
            Some(_) if self.is_raw => {
                Err("a `command_template` needs a POSIX shell, so it cannot go with dialect = \"raw\"")
            }
            Some(_) if self.sudo_password.is_some() => {
                Err("a `sudo_password` cannot be passed through a `command_template`")
            }
            _ => Ok(()),
        }
    }

    /// A config line that adds `more` to a list of grants, and keeps what it holds now. Nothing for another key.
    pub fn line_with(&self, key: &str, more: &[&str]) -> Option<String> {
        let entries = self.entries(key)?.into_iter().chain(more.iter().copied());
        Some(format!("{key} = {}", toml::Value::from(entries.collect::<Vec<_>>())))
    }

    pub fn entries(&self, key: &str) -> Option<Vec<&str>> {
        fn texts<T>(list: &[T], text: fn(&T) -> &str) -> Option<Vec<&str>> {
            Some(list.iter().map(text).collect())
        }
        match key {
            "whitelist" => texts(&self.whitelist, |pattern| &pattern.text),
            "sudo_whitelist" => texts(&self.sudo_whitelist, |pattern| &pattern.text),
            "sudo_users" => texts(&self.sudo_users, |user| user),
            "allowed_remote_paths" => texts(&self.allowed_remote_paths, |root| &root.0),
            "listable_remote_paths" => texts(&self.listable_remote_paths, |root| &root.0),
            "writable_remote_paths" => texts(&self.writable_remote_paths, |root| &root.0),
            "sudo_remote_paths" => texts(&self.sudo_remote_paths, |root| &root.0),
            "allowed_local_paths" => texts(&self.allowed_local_paths, |root| &root.written),
            "allowed_forwards" => texts(&self.allowed_forwards, |pattern| &pattern.text),
            "allowed_reverse_forwards" => texts(&self.allowed_reverse_forwards, |pattern| &pattern.text),
            "allowed_binds" => texts(&self.allowed_binds, |pattern| &pattern.text),
            "manageable_hosts" => texts(&self.manageable_hosts, |glob| &glob.text),
            _ => None,
        }
    }

    /// Setting two keys changes the default of another. This line keeps that one as it is.
    pub fn line_beside(&self, key: &str) -> Option<String> {
        let is_default = |key| self.defaulted_roots.contains(&key);
        match key {
            "whitelist" if !self.names_profile && self.profile != Profile::Locked => {
                Some(format!("profile = \"{}\"", self.profile))
            }
            "allowed_remote_paths" if is_default("allowed_remote_paths") && is_default("listable_remote_paths") => {
                self.line_with("listable_remote_paths", &[])
            }
            _ => None,
        }
    }

    /// The name that Cedar policies, locks and the config's lists know it by.
    pub fn rules_name(&self) -> &str {
        self.added.as_ref().map_or(&self.name, |added| &added.like)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let is_bare = |proxy: &&Secret| matches!(proxy, Secret::Literal(url) if !secrecy::ExposeSecret::expose_secret(url).contains('@'));
        [&self.login.passphrase, &self.login.password, &self.login.one_time_code, &self.sudo_password]
            .into_iter()
            .flatten()
            .chain(self.login.proxy.iter().filter(move |proxy| !is_bare(proxy)))
    }

    /// Whether a clean path lies in a root, by the host's idea of case.
    pub fn is_within(&self, path: &str, root: &str) -> bool {
        path::is_within(path, root)
            || (self.is_raw && path::is_within(&path.to_ascii_lowercase(), &root.to_ascii_lowercase()))
    }

    /// Whether the config shows it to be Windows, where a path without a drive lies on some drive all the same.
    pub fn has_drives(&self) -> bool {
        let roots = self.allowed_remote_paths.iter().map(|root| root.0.as_str()).chain(self.changeable_roots());
        let mut paths =
            roots.chain(self.denied_remote_paths.iter().map(|glob| glob.text.as_str())).chain(self.cwd.as_deref());
        self.is_raw && paths.any(windows::has_drive)
    }

    /// The roots in which the agent can change things, with or without approval.
    pub fn changeable_roots(&self) -> impl Iterator<Item = &str> {
        self.writable_remote_paths.iter().chain(&self.ask_remote_paths).map(|root| root.0.as_str())
    }

    /// The login home that is assumed while the host has not been asked.
    pub fn assumed_home(&self) -> String {
        format!("/home/{}", self.login.username.as_deref().unwrap_or("user"))
    }
}
