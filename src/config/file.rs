//! The config as it is written. Values check themselves as they are read, so errors have a line.
//!
//! What is serialized goes into the policy's hash. Secrets stay out of it, and so does whatever differs
//! between replicas, or an approval from one would not count on another.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use toml::Spanned;
use url::Url;

use super::login::{AgentSocket, HostKeyPin};
use super::pattern::{AddressPattern, AllowPattern, DeniedGlob, HostGlob, Root, Selector, TextPattern, WatchPattern};
use super::server::Profile;
use super::{Secret, Template};

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// Holds the signing key, approvals, locks and notes on jobs and transfers. Default: `~/.local/state/sshgate`, or
    /// under `$XDG_STATE_HOME`
    #[serde(skip_serializing)]
    pub state_dir: Option<PathBuf>,
    /// Cedar files, or folders of them
    #[serde(skip_serializing)]
    pub policies: Vec<PathBuf>,
    /// Catalogue files, or folders of them
    #[serde(skip_serializing)]
    pub catalogue: Vec<PathBuf>,
    /// The ssh config that hosts are looked up in, or `"none"`. Default: yours and the system's
    #[serde(skip_serializing)]
    pub ssh_config: Option<PathBuf>,
    /// The audit log
    #[serde(skip_serializing)]
    pub audit: Audit,
    /// PostgreSQL, which replicas share
    #[serde(skip_serializing)]
    pub store: Option<Store>,
    /// For `serve --http`
    #[serde(skip_serializing)]
    pub http: Http,
    /// The provider whose JWTs `serve --http` takes
    #[serde(skip_serializing)]
    pub oidc: Option<Oidc>,
    /// Redaction
    pub redact: Redact,
    /// Asks
    pub approval: Approval,
    /// Any key of `[[server]]` but `name`, for every server
    #[schemars(with = "Option<Server>")]
    pub defaults: Option<Spanned<Server>>,
    /// A host and its rules
    #[schemars(with = "Vec<Server>")]
    pub server: Vec<Spanned<Server>>,
    /// A prepared command
    #[schemars(with = "Vec<Template>")]
    pub template: Vec<Spanned<Template>>,
    /// A caller
    #[schemars(with = "Vec<Agent>")]
    pub agent: Vec<Spanned<Agent>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// Default: `audit` in `state_dir`
    pub dir: Option<PathBuf>,
    /// A file this large is closed and the next one started. Default: 64 MiB
    pub max_file_bytes: Option<u64>,
    /// A program and its arguments. It gets each checkpoint on standard input
    pub anchor: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    /// `postgres://USER:PASSWORD@HOST/DATABASE`. Beyond loopback it takes TLS with a trusted certificate, unless
    /// `sslmode=disable`
    pub url: Secret,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Where clients reach the gateway, such as `https://gate.example.com`
    #[schemars(with = "Option<String>")]
    pub url: Option<Url>,
    /// Further names for the Host header, besides loopback, its own address and `url`
    pub allowed_hosts: Vec<String>,
    /// Further values for the Origin header, besides its own
    pub allowed_origins: Vec<String>,
    /// The certificate chain, in PEM form
    pub tls_cert: Option<PathBuf>,
    /// Its key, in PEM form
    pub tls_key: Option<PathBuf>,
    /// How long a shutdown waits for calls. Default: `"30s"`
    pub drain: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// Exactly as its tokens have it in `iss`
    pub issuer: String,
    /// What `aud` has to hold
    pub audience: String,
    /// The claim that names a person. Default: `sub`
    pub user_claim: Option<String>,
    /// The claim that lists groups; dots lead into objects. Default: `groups`
    pub groups_claim: Option<String>,
    /// What clients are told to ask for, and a token has to hold
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Redact {
    /// What to hide besides configured secrets, private keys, known token shapes and passwords
    pub patterns: Vec<TextPattern>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// Whether an ask may be answered in the MCP client. Default: `true` on stdio, `false` over HTTP
    pub client: Option<bool>,
    /// How long an ask stays open. Default: `"10m"`
    pub expires: Option<Span>,
    /// A URL that gets each new ask as JSON
    #[serde(skip_serializing)]
    pub webhook: Option<Secret>,
    /// The same, in the form of Slack's incoming webhooks
    #[serde(skip_serializing)]
    pub slack_webhook: Option<Secret>,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// Required. What `--as`, Cedar, locks and the log call it
    pub name: String,
    /// The hash of its bearer token, which `token new` writes
    #[serde(serialize_with = "only_whether_set")]
    pub token_sha256: Option<String>,
    /// People in one of these groups act under this entry
    pub oidc_groups: Vec<String>,
    /// So do these people
    pub oidc_users: Vec<String>,
    /// For Cedar
    pub groups: Vec<String>,
    /// The servers that it may use. Default: none
    pub servers: Vec<Selector>,
    /// Default: 12,000 with a token or OIDC, else no limit
    pub calls_per_minute: Option<u32>,
    /// Whether one with a token or OIDC may listen on the gateway's machine. Default: `false`
    pub local_forwards: bool,
}

/// A new token changes no decision, so it must not void the approvals of all agents.
fn only_whether_set<S: serde::Serializer>(value: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(value.is_some())
}

/// A `[[server]]`, or `[defaults]`.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Required. What the agent passes as `connectionName`
    pub name: Option<String>,
    /// Shown by `list-servers`
    pub description: Option<String>,
    /// For selectors and Cedar
    pub tags: Option<Vec<String>>,

    /// Required. A name, an address, or an alias from the ssh config
    pub host: Option<String>,
    /// Default: as the ssh config says, else 22
    pub port: Option<u16>,
    /// Default: as the ssh config says, else yours
    pub username: Option<String>,
    /// With none of this, `agent` and `password`, the keys are those that ssh would try
    #[serde(skip_serializing)]
    pub private_key: Option<PathBuf>,
    /// For an encrypted key
    #[serde(skip_serializing)]
    pub passphrase: Option<Secret>,
    /// For a password login, or a prompt that asks for one
    #[serde(skip_serializing)]
    pub password: Option<Secret>,
    /// A user certificate. Default: `KEY-cert.pub` beside the key
    #[serde(skip_serializing)]
    pub certificate: Option<PathBuf>,
    /// Answers a prompt for a second factor. Default: `$SSH_MCP_2FA_CODE`
    #[serde(skip_serializing)]
    pub one_time_code: Option<Secret>,
    /// Try keyboard-interactive even with no password or code. Default: `false`
    pub try_keyboard: Option<bool>,
    /// `"env"` for `$SSH_AUTH_SOCK`, or the path of an SSH agent's socket
    #[serde(skip_serializing)]
    pub agent: Option<AgentSocket>,
    /// A `socks5://`, `http://` or `https://` URL
    #[serde(skip_serializing)]
    pub proxy: Option<Secret>,
    /// Bastions, separated by commas: a server's name or `[USER@]HOST[:PORT]`; or `"none"`
    pub jump: Option<String>,
    /// Also offer SHA-1 and CBC. Default: `false`
    pub legacy_algorithms: Option<bool>,
    /// One file in place of those that ssh would read
    #[serde(skip_serializing)]
    pub known_hosts: Option<PathBuf>,
    /// Pins the key: `"ssh-ed25519 AAAA…"` or `"SHA256:…"`. No known_hosts is read then
    pub host_key: Option<HostKeyPin>,

    /// Which commands need no listing. Default: `locked` if `whitelist` is set, else `observer`
    pub profile: Option<Profile>,
    /// Where commands and relative paths start; begins with `/` or `~`. Default: the login home
    pub cwd: Option<String>,
    /// Wraps every command, in place of `<command>` or `<quotedCommand>`
    pub command_template: Option<String>,
    /// Stages that may run. An entry matches from the start
    pub whitelist: Option<Vec<AllowPattern>>,
    /// Stages that run once a person approves
    pub ask: Option<Vec<WatchPattern>>,
    /// Stages, lines and input that never run
    pub blacklist: Option<Vec<WatchPattern>>,
    /// May be read and listed. Default: `["/var/log"]`; `["/"]` under `unrestricted`
    pub allowed_remote_paths: Option<Vec<Root>>,
    /// May be listed. Default: `["/"]` while `allowed_remote_paths` is unset
    pub listable_remote_paths: Option<Vec<Root>>,
    /// May be written, deleted and read. Default: none; `allowed_remote_paths` under `unrestricted`
    pub writable_remote_paths: Option<Vec<Root>>,
    /// The same, but each change needs approval
    pub ask_remote_paths: Option<Vec<Root>>,
    /// Never touched, besides the built-in secrets
    pub denied_remote_paths: Option<Vec<DeniedGlob>>,
    /// Folders on the gateway's machine for transfers
    pub allowed_local_paths: Option<Vec<PathBuf>>,
    /// Stages that may run under sudo
    pub sudo_whitelist: Option<Vec<AllowPattern>>,
    /// Whom sudo may become. Default: `["root"]`
    pub sudo_users: Option<Vec<String>>,
    /// Where sudo may touch files, inside the other roots. Default: none; `["/"]` under `unrestricted`
    pub sudo_remote_paths: Option<Vec<Root>>,
    /// Sent only in answer to sudo's prompt
    #[serde(skip_serializing)]
    pub sudo_password: Option<Secret>,
    /// Targets of local forwards
    pub allowed_forwards: Option<Vec<AddressPattern>>,
    /// Targets of remote forwards
    pub allowed_reverse_forwards: Option<Vec<AddressPattern>>,
    /// Where a forward may listen, besides loopback
    pub allowed_binds: Option<Vec<AddressPattern>>,
    /// Whether a command may outlive the gateway. Default: `true` under `operator` and `unrestricted`
    pub allow_background: Option<bool>,
    /// Hosts that `manage-servers` may add with this server's rules
    pub manageable_hosts: Option<Vec<HostGlob>>,

    /// `auto` keeps warm shells, `exec` opens a channel for each command, and `shell` types into a terminal. Default:
    /// `auto`
    pub transport: Option<Transport>,
    /// For a whole call with no `timeout` of its own, waiting included. Default: `"30s"`
    pub command_timeout: Option<Span>,
    /// A ceiling on the timeout of `execute-command`, and on how long a job lasts. Default: `"1h"` for a line that only reads, else
    /// a day
    pub max_timeout: Option<Span>,
    /// For each stage that only reads. Default: a quarter of the host's memory
    pub memory_limit: Option<Size>,
    /// To connect and log in. Default: `"30s"`
    pub connection_timeout: Option<Span>,
    /// For a file tool; it starts again whenever the call makes progress. Default: `"5m"`
    pub sftp_timeout: Option<Span>,
    /// For the host to start a shell or SFTP. Default: `"10s"`
    pub shell_ready_timeout: Option<Span>,
    /// Default: `"10s"`
    pub keepalive_interval: Option<Span>,
    /// Unanswered keepalives before the connection is dropped. Default: 3
    pub keepalive_count_max: Option<usize>,
    /// How much of each stream or file a result holds, at most 8 MiB. Default: 16 KiB
    pub result_bytes: Option<usize>,
    /// How much of each stream a job keeps to be paged. Default: 10 MiB
    pub max_output_bytes: Option<u64>,
    /// With `explicit` only the `connection` tool logs in, and a lost link stays lost. Default: `auto`
    pub connect: Option<Connect>,
    /// Log in when the gateway starts, and stay. Default: `false`
    pub pre_connect: Option<bool>,
    /// An unused connection closes after this, unless a login needs a person. Default: `"10m"`
    pub idle_timeout: Option<Span>,
    /// `openssh` logs in through the system's ssh. Default: `builtin`
    pub backend: Option<Backend>,
    /// `raw` is for Windows and devices: templates and whole whitelisted lines only. Default: `posix`
    pub dialect: Option<Dialect>,
    /// Give commands a terminal. Default: `false`
    pub pty: Option<bool>,
    /// A raw terminal's prompt. Default: a line that ends in `>`, `#`, `$`, `%` or `]`
    pub prompt: Option<TextPattern>,
}

/// A server's own keys, then those of `[defaults]`.
#[derive(Clone, Copy)]
pub struct Layers<'a>(pub [&'a Server; 2]);

impl Layers<'_> {
    pub fn pick<T: Clone>(self, key: impl Fn(&Server) -> &Option<T>) -> Option<T> {
        self.0.into_iter().find_map(|layer| key(layer).clone())
    }

    pub fn add_up<T: Clone>(self, key: impl Fn(&Server) -> &Option<Vec<T>>) -> Vec<T> {
        self.0.into_iter().rev().flat_map(|layer| key(layer).clone()).flatten().collect()
    }

    /// Zero means "inherit", never "unlimited".
    pub fn count<T: Default + PartialEq>(self, key: impl Fn(&Server) -> Option<T>) -> Option<T> {
        self.0.into_iter().filter_map(key).find(|count| *count != T::default())
    }

    pub fn time(self, key: impl Fn(&Server) -> Option<Span>, seconds: u64) -> Duration {
        self.count(|layer| key(layer).map(|span| span.0)).unwrap_or(Duration::from_secs(seconds))
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Builtin,
    Openssh,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Posix,
    Raw,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[serde(alias = "")]
    Auto,
    Exec,
    Shell,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Connect {
    Auto,
    Explicit,
}

/// A length of time: `"1h30m"`, or a number of seconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        let span = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(seconds) => u64::try_from(seconds).ok().map(Duration::from_secs),
            toml::Value::String(text) if text.is_empty() => Some(Duration::ZERO),
            toml::Value::String(text) => crate::text::duration(&text),
            _ => None,
        };
        let span = span.filter(|span| *span <= LONGEST).map(Self);
        span.ok_or_else(|| de::Error::custom(r#"expected a time of up to a year, such as "30s" or "1h30m""#))
    }
}

/// An amount of memory: `"512MiB"`, or a number of bytes.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // With less, hardly a program starts, so the unit was most likely left out.
        const SMALLEST: u64 = 1024 * 1024;
        let bytes = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(bytes) => u64::try_from(bytes).ok(),
            toml::Value::String(text) => text.parse::<bytesize::ByteSize>().ok().map(|size| size.0),
            _ => None,
        };
        let size = bytes.filter(|bytes| (SMALLEST..1 << 60).contains(bytes)).map(Self);
        size.ok_or_else(|| de::Error::custom(r#"expected a size of at least 1 MiB, such as "512MiB" or "2GB""#))
    }
}

/// What the reference calls the values that have a form of their own.
macro_rules! described_as {
    ($($name:literal: $($type:ty),+;)*) => {$($(
        impl JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"title": $name})
            }
        }
    )+)*};
}
described_as! {
    "regex": AllowPattern, WatchPattern, TextPattern;
    "glob": DeniedGlob, HostGlob;
    "remote path": Root;
    "address": AddressPattern;
    "selector": Selector;
    "secret": Secret;
    "time": Span;
    "size": Size;
    "string": AgentSocket, HostKeyPin;
}
