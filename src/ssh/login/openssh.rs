//! `backend = "openssh"`: the system's ssh logs in once, as a master, and each channel is an ssh that uses it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::route::{Hop, Route, destination};
use super::{desktop, failed};
use crate::config::{AgentSocket, Jump, Login, SshConfig};
use crate::endpoint::Endpoint;
use crate::error::{Code, Error, Result};
use crate::platform;
use crate::ssh::connection::{Account, Carrier, Connection, Listeners};
use crate::text::{excerpt, random_hex};

/// These go before the user's config, so they win, and they also hold for jump hosts.
const FORCED: &str = "StrictHostKeyChecking yes\n\
    NoHostAuthenticationForLocalhost no\nUpdateHostKeys no\nForwardAgent no\nForwardX11 no\nTunnel no\n\
    ClearAllForwardings yes\nPermitLocalCommand no\nRemoteCommand none\nRequestTTY no\nControlPersist no\n\
    ControlPath none\nForkAfterAuthentication no\nStdinNull no\nNumberOfPasswordPrompts 1\n";

const LEGACY: [&str; 5] = [
    "KexAlgorithms=+diffie-hellman-group14-sha1,diffie-hellman-group-exchange-sha1,diffie-hellman-group1-sha1",
    "HostKeyAlgorithms=+ssh-rsa",
    "PubkeyAcceptedKeyTypes=+ssh-rsa",
    "Ciphers=+aes128-cbc,aes192-cbc,aes256-cbc",
    "MACs=+hmac-sha1",
];

/// Ends the master, and removes its folder, when our end of its input closes: also if the gateway is killed.
const KEEPER: &str =
    r#"exec 3<&0; { read -r _ <&3; rm -rf "$0"; kill 0; } 2>/dev/null & exec ssh "$@" </dev/null 3<&-"#;

pub struct Master {
    folder: tempfile::TempDir,
    _process: Child,
    pub has_ended: CancellationToken,
    /// The socket that leads to each target.
    doors: tokio::sync::Mutex<HashMap<Endpoint, PathBuf>>,
}

impl Master {
    pub(super) async fn connect(server: &str, login: &Login, route: &Route) -> Result<Connection> {
        let hop = route.hops.last().ok_or_else(|| Code::SshConnectionFailed.error("the route is empty"))?;
        let unstarted = |error| failed(hop, format!("ssh cannot be started: {error}"));
        let folder = platform::socket_folder().map_err(unstarted)?;
        let options = options(login, route, hop, folder.path()).await.map_err(unstarted)?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", KEEPER])
            .arg(folder.path())
            .args(["-v", "-M", "-N", "-S"])
            .arg(folder.path().join("control"));
        command.args(options).args(destination(login).arguments());
        command.envs(desktop::recovered().await.iter().cloned()).env("SSH_ASKPASS_REQUIRE", "force");
        let command =
            platform::in_own_group(&mut command).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(unstarted)?;

        let (said, has_ended) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
        if let Some(stderr) = process.stderr.take() {
            let (said, ended) = (said.clone(), has_ended.clone().drop_guard());
            tokio::spawn(async move {
                let mut lines = BufReader::new(stderr).split(b'\n');
                while let Ok(Some(line)) = lines.next_segment().await {
                    let mut said = said.lock();
                    if said.len() < 2000 {
                        said.push(excerpt(String::from_utf8_lossy(&line).trim()).into_owned());
                    }
                }
                drop(ended);
            });
        }
        let master = Self { folder, _process: process, has_ended, doors: Default::default() };
        while !master.socket().exists() {
            if tokio::time::timeout(Duration::from_millis(2), master.has_ended.cancelled()).await.is_ok() {
                return Err(explain(server, hop, &said.lock()));
            }
        }
        let said = said.lock();
        let method =
            told(&said, "Authenticated to ").and_then(|rest| rest.split('"').nth(1)).unwrap_or("the system's ssh");
        let host_key =
            told(&said, "debug1: Server host ").and_then(|rest| Some(rest.split_once(": ")?.1)).unwrap_or_default();
        let account = Account { user: hop.user.clone(), host_key: host_key.to_owned(), method: method.to_owned() };
        Ok(Connection::new(Carrier::OpenSsh(master.into()), Listeners::default(), account, false))
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("control")
    }

    /// An ssh that can only use the master. If that refuses or has gone, it must not log in by itself.
    pub fn client(&self) -> Command {
        let mut command = Command::new("ssh");
        command.args(["-F", "none", "-oProxyCommand=false", "-oLogLevel=ERROR", "-e", "none", "-S"]).arg(self.socket());
        command
    }

    pub fn new_file(&self) -> std::io::Result<tempfile::TempPath> {
        Ok(tempfile::NamedTempFile::new_in(self.folder.path())?.into_temp_path())
    }

    pub fn new_socket(&self) -> PathBuf {
        self.folder.path().join(random_hex(4))
    }

    /// Sends the master `-O operation` for one forward, and returns what it printed.
    pub async fn forward(&self, operation: &str, side: &str, forward: &str) -> Result<String, String> {
        let output = self
            .client()
            .args(["-O", operation, side, forward, "host"])
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        match output.map_err(|error| error.to_string())? {
            output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
            output => Err(excerpt(String::from_utf8_lossy(&output.stderr).trim()).into_owned()),
        }
    }

    /// A socket in our private folder, connections to which come out at `target`.
    pub async fn door_to(&self, target: &Endpoint) -> Result<PathBuf, String> {
        let mut doors = self.doors.lock().await;
        if !doors.contains_key(target) {
            let socket = self.new_socket();
            self.forward("forward", "-L", &format!("{}:{target}", socket.display())).await?;
            doors.insert(target.clone(), socket);
        }
        Ok(doors[target].clone())
    }
}

async fn options(login: &Login, route: &Route, hop: &Hop, folder: &Path) -> std::io::Result<Vec<String>> {
    let quoted = |path: &Path| format!("\"{}\"", path.display());
    let list = |paths: &[PathBuf]| paths.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ");
    // Only the first IgnoreUnknown counts.
    let ignored = login.ssh_config.lines().into_iter().filter(|(keyword, _)| keyword == "ignoreunknown");
    let ignored: String = ignored.flat_map(|(_, words)| words).map(|word| word + ",").collect();
    let mut config = format!("IgnoreUnknown {ignored}ForkAfterAuthentication,StdinNull,UseKeychain\n{FORCED}");
    // A jump host's ssh gets this file, and none of the options.
    let of_jumps: Vec<PathBuf> = route.hops.iter().rev().skip(1).flat_map(|hop| hop.known_hosts.clone()).collect();
    config.extend((!of_jumps.is_empty()).then(|| format!("UserKnownHostsFile {}\n", list(&of_jumps))));
    config.extend(login.private_key.iter().map(|path| format!("IdentityFile {}\n", quoted(path))));
    config.extend(login.certificate.iter().map(|path| format!("CertificateFile {}\n", quoted(path))));
    config.extend(login.agent.iter().map(|agent| match agent {
        AgentSocket::Path(path) => format!("IdentityAgent {}\n", quoted(path)),
        AgentSocket::Env => "IdentityAgent SSH_AUTH_SOCK\n".to_owned(),
    }));
    let can_ask = desktop::variable("SSH_ASKPASS").await.or(desktop::variable("DISPLAY").await).is_some();
    config += if can_ask { "" } else { "BatchMode yes\n" };
    let system = matches!(login.ssh_config, SshConfig::Usual).then(|| PathBuf::from("/etc/ssh/ssh_config"));
    config.extend(login.ssh_config.path().into_iter().chain(system).map(|path| format!("Include {}\n", quoted(&path))));
    std::fs::write(folder.join("config"), config)?;

    // ssh takes an alias for a certificate's principal, so none is made up without need.
    let mut key_name = hop.key_alias.clone().or_else(|| hop.overrides_alias.then(|| hop.key_name()));
    let mut known_hosts = hop.known_hosts.clone();
    if let Some((algorithm, key)) = login.host_key.as_ref().and_then(|pin| pin.algorithm.as_ref().zip(pin.key.as_ref()))
    {
        (known_hosts, key_name) = (vec![folder.join("pinned")], Some("pinned".to_owned()));
        std::fs::write(&known_hosts[0], format!("pinned {algorithm} {key}\n"))?;
    }
    let hops = |hops: &Vec<Jump>| {
        let addresses =
            hops.iter().filter_map(|hop| if let Jump::Address(text) = hop { Some(text.as_str()) } else { None });
        Some(addresses.collect::<Vec<_>>().join(","))
            .filter(|hops| !hops.is_empty())
            .unwrap_or_else(|| "none".to_owned())
    };
    let settings = [
        Some(format!("ServerAliveInterval={}", login.keepalive_interval.as_secs().max(1))),
        Some(format!("ServerAliveCountMax={}", login.keepalive_count_max)),
        Some(format!("UserKnownHostsFile={}", list(&known_hosts))),
        Some("GlobalKnownHostsFile=/dev/null".to_owned()),
        key_name.map(|name| format!("HostKeyAlias={name}")),
        login.jump.as_ref().map(|jump| format!("ProxyJump={}", hops(jump))),
        (login.private_key.is_some() && login.agent.is_none()).then(|| "IdentitiesOnly=yes".to_owned()),
    ];
    let legacy = LEGACY.iter().filter(|_| login.legacy_algorithms).map(|setting| (*setting).to_owned());
    let settings = settings.into_iter().flatten().chain(legacy).map(|setting| format!("-o{setting}"));
    Ok([format!("-F{}", folder.join("config").display())].into_iter().chain(settings).collect())
}

/// The rest of the last line that starts so.
fn told<'a>(said: &'a [String], start: &str) -> Option<&'a str> {
    said.iter().rev().find_map(|line| line.strip_prefix(start))
}

fn explain(server: &str, hop: &Hop, said: &[String]) -> Error {
    let is_news = |line: &&String| {
        ![
            "debug1:",
            "OpenSSH_",
            "@@",
            "Authenticated",
            "Transferred",
            "Bytes per",
            "Killed by",
            "Connection closed by UNKNOWN",
        ]
        .iter()
        .any(|start| line.starts_with(start))
    };
    let news: Vec<&str> = said.iter().filter(is_news).map(String::as_str).collect();
    let (all, last) = (news.join(" "), news[news.len().saturating_sub(3)..].join(" "));
    let key = told(said, "debug1: Server host key: ").unwrap_or_default();
    let with_key = |error: Error| error.with("fingerprint", key.rsplit(' ').next().unwrap_or_default());
    if all.contains("IDENTIFICATION HAS CHANGED") || all.contains("REVOKED") {
        with_key(
            Code::HostKeyChanged
                .error(format!("a host offers the key {key}, which is not the one on record. ssh said: {last}")),
        )
        .hint("No credential was sent. Someone may be intercepting the connection.")
    } else if all.contains("Host key verification failed") {
        with_key(Code::HostKeyUnknown.error(format!("a host offers the key {key}, which is not trusted yet. ssh said: {last}")))
            .hint(format!("No credential was sent. The operator compares that fingerprint with the host's own and runs `sshgate trust {server}`."))
    } else if all.contains("Permission denied") || all.contains("Too many authentication failures") {
        Code::SshAuthenticationMissing
            .error(format!("cannot log in as {} on {}. ssh said: {last}", hop.user, hop.host))
            .hint("A PIN or a password needs an askpass program in SSH_ASKPASS.")
    } else {
        failed(hop, format!("ssh said: {last}"))
    }
}
