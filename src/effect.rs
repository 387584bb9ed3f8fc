//! What a call would do, in the terms that the policy judges and the log records.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::endpoint::Endpoint;
use crate::text::excerpt;

/// Ordered by strictness, so the answer for a whole call is the maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Effect {
    Run(Box<Run>),
    Template {
        name: String,
        ask: bool,
    },
    /// `login` for a tool that needs one before all else, or the `connection` tool's action.
    Connect {
        operation: &'static str,
    },
    /// `start` for a background command, `status`, `kill` or `forget`.
    Job {
        operation: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        job: Option<String>,
    },
    Forward {
        operation: &'static str,
        /// Set for `open`.
        #[serde(flatten)]
        tunnel: Option<Box<Tunnel>>,
    },
    Manage {
        operation: &'static str,
        name: String,
        address: Endpoint,
        username: String,
    },
    #[serde(untagged)]
    File(File),
}

#[derive(Debug, Clone, Serialize)]
pub struct Tunnel {
    #[serde(rename = "type")]
    pub side: Side,
    pub bind: Endpoint,
    pub target: Endpoint,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Local,
    Remote,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One program with its arguments.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Run {
    /// The stage as the regexes see it: unwrapped, quoted only where needed.
    pub command: String,
    pub program: String,
    #[serde(skip)]
    pub args: Vec<String>,
    pub class: Class,
    /// Why the class is not `Known`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The user that sudo runs it as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sudo: Option<String>,
    /// A whitelist entry has to match all of it.
    #[serde(skip)]
    pub is_whole_line: bool,
    #[serde(skip)]
    pub vouched: Vouched,
    /// Other spellings of the stage, which `blacklist` and `ask` see too.
    #[serde(skip)]
    pub spellings: Vec<String>,
    /// The raw line and its input, which only `blacklist` sees.
    #[serde(skip)]
    pub raw: Vec<String>,
    /// Folders whose own settings can make the program run other programs.
    #[serde(skip)]
    pub repositories: Vec<String>,
    /// The same for fixed places, such as a server's config folder.
    #[serde(skip)]
    pub obeys: Vec<String>,
}

/// How much the catalogue can say about a stage, from most to least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// It does nothing beyond its file effects.
    #[default]
    Known,
    /// It changes the system in a way that no path describes.
    Changes,
    Unknown,
    /// What it runs or touches is only settled while it runs.
    Opaque,
}

/// Which list a template stands in for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Vouched {
    #[default]
    No,
    Whitelist,
    SudoWhitelist,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Read,
    List,
    Write,
    Delete,
    /// On the gateway's own machine.
    #[serde(skip_deserializing)]
    ReadLocal,
    #[serde(skip_deserializing)]
    WriteLocal,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::List => "list",
            Self::Write => "write",
            Self::Delete => "delete",
            Self::ReadLocal => "read_local",
            Self::WriteLocal => "write_local",
        }
    }

    pub fn changes(self) -> bool {
        matches!(self, Self::Write | Self::Delete | Self::WriteLocal)
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::ReadLocal | Self::WriteLocal)
    }
}

/// One access to one path.
#[derive(Debug, Clone, Default, Serialize)]
pub struct File {
    #[serde(rename = "action")]
    pub access: Access,
    pub path: String,
    /// Set when `path` is where links lead from another path.
    #[serde(flatten)]
    pub detour: Option<Box<Detour>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sudo: Option<Arc<str>>,
    /// Why the host's own path could not be found out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Box<str>>,
    #[serde(skip_serializing_if = "Origin::is_named")]
    pub origin: Origin,
    /// Part of a dry run: judged like the real thing, but nobody is asked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    /// The stage that causes it, for the refusal.
    #[serde(skip)]
    pub stage: Option<Arc<str>>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Detour {
    pub written: String,
    pub links: Vec<String>,
}

/// How a path came into the plan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Named,
    /// A bare word given to an unknown program. It may be no path at all, so the roots do not apply.
    Guessed,
    /// The folder that a glob is expanded in.
    Glob,
    /// An entry of a tree that is taken whole or not at all.
    Tree,
    /// An entry of a tree that the tool leaves out if it is denied.
    Optional,
}

impl Origin {
    fn is_named(&self) -> bool {
        *self == Self::Named
    }
}

impl Effect {
    /// The name of its Cedar action.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Template { .. } => "template",
            Self::Connect { .. } => "connect",
            Self::Job { .. } => "job",
            Self::Forward { .. } => "forward",
            Self::Manage { .. } => "manage",
            Self::File(file) => file.access.name(),
        }
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self, Self::Run(run) if run.class == Class::Opaque)
    }

    /// Whether it changes a file or the system, or may.
    pub fn changes(&self) -> bool {
        match self {
            Self::Run(run) => run.class != Class::Known,
            Self::File(file) => file.access.changes(),
            _ => false,
        }
    }

    pub fn file(&self) -> Option<&File> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }

    pub fn sudo(&self) -> Option<&str> {
        match self {
            Self::Run(run) => run.sudo.as_deref(),
            Self::File(file) => file.sudo.as_deref(),
            _ => None,
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, excerpt)
    }
}

impl Effect {
    /// As it is displayed, but with no path cut.
    pub fn in_full(&self) -> String {
        fmt::from_fn(|f| self.write(f, |path| path.into())).to_string()
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, path: fn(&str) -> Cow<'_, str>) -> fmt::Result {
        f.write_str(self.action())?;
        match self {
            Self::Run(run) => write!(f, " `{}`", excerpt(&run.command))?,
            Self::Template { name, .. } => write!(f, " {name}")?,
            Self::Connect { operation } | Self::Forward { operation, tunnel: None } => write!(f, " ({operation})")?,
            Self::Job { operation, job: None } => write!(f, " {operation}")?,
            Self::Job { operation, job: Some(job) } => write!(f, " {operation} {}", excerpt(job))?,
            Self::Forward { tunnel: Some(tunnel), .. } => {
                write!(f, " from {} {} to {}", tunnel.side, tunnel.bind, tunnel.target)?
            }
            Self::Manage { operation, name, address, username } => {
                write!(f, " {operation} {name} ({username}@{address})")?
            }
            Self::File(file) => {
                write!(f, " {}", path(&file.path))?;
                if let Some(detour) = &file.detour {
                    write!(f, " (where {} leads)", path(&detour.written))?;
                }
            }
        }
        match self.sudo() {
            Some(user) => write!(f, " as {}", excerpt(user)),
            None => Ok(()),
        }
    }
}
