//! The tools, and a call's arguments read into one tool's type.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::archive::Archive;
use super::check_policy::CheckPolicy;
use super::connection::Connection;
use super::dir_sync::DirSync;
use super::edit_file::EditFile;
use super::execute_command::ExecuteCommand;
use super::job::{JobControl, JobStatus};
use super::list_remote::ListRemote;
use super::list_servers::ListServers;
use super::manage_files::ManageFiles;
use super::manage_servers::ManageServers;
use super::port_forward::PortForward;
use super::read_file::ReadFile;
use super::run_template::RunTemplate;
use super::search_remote::SearchRemote;
use super::server_status::ServerStatus;
use super::transfer::{Download, Upload};
use super::write_file::WriteFile;
use super::{Draft, Plan, Planner, Scope, schema};
use crate::config::{Profile, Server};
use crate::error::{Code, Result};
use crate::facts::Facts;
use crate::policy::Policy;
use crate::text::{excerpt, reword_unknown, suggestion};

pub const MAX_TARGETS: usize = 1000;

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// If not, no policy could let it change anything.
    pub can_change: bool,
    pub runs_commands: bool,
    takes_targets: bool,
    /// Whether a server's config gives it anything to do. Hiding a tool is never the control.
    pub is_enabled: fn(&Policy, &Server) -> bool,
    parse: fn(Value) -> serde_json::Result<Box<dyn Planner>>,
    generate_schema: fn(bool) -> Map<String, Value>,
    schema: OnceLock<Map<String, Value>>,
}

pub static TOOLS: [Tool; 20] = [
    Tool::reading::<ListServers>(
        "list-servers",
        "Lists the servers and what you may do on each. Start here.",
        |_, _| true,
    ),
    Tool::reading::<CheckPolicy>(
        "check-policy",
        "Says whether a command or tool call would be allowed, and why. Nothing runs.",
        |_, _| true,
    ),
    Tool::running::<ExecuteCommand>(
        "execute-command",
        "Runs a shell line on a server. Pipes, lists, redirects and globs are judged stage by stage; \
         avoid variables, $(…) and loops, which cannot be judged. There is no terminal.",
        takes_lines,
    ),
    Tool::running::<RunTemplate>("run-template", "Runs one of these prepared commands:", has_templates),
    Tool::reading::<ServerStatus>(
        "server-status",
        "OS, load, memory, disks, addresses, GPUs, top processes and services in one call, and what looks wrong.",
        |_, _| true,
    )
    .with_targets(),
    Tool::reading::<JobStatus>(
        "job-status",
        "A job's state, exit code and output, also of a cut result; or the history of commands.",
        has_jobs,
    ),
    Tool::changing::<JobControl>("job-control", "Signals and kills a job, or forgets one that has ended.", has_jobs),
    Tool::reading::<ReadFile>(
        "read-file",
        "Reads a file on a server: whole, by bytes, by lines or its tail.",
        |_, server| can_read(server),
    ),
    Tool::reading::<ListRemote>("list-remote", "Lists a folder on a server, or describes one file.", |_, server| {
        can_read(server) || !server.listable_remote_paths.is_empty()
    }),
    Tool::reading::<SearchRemote>(
        "search-remote",
        "Searches a file or folder on a server for lines, newest file first, .gz included.",
        |_, server| can_read(server),
    ),
    Tool::changing::<WriteFile>("write-file", "Writes a file on a server, atomically.", |_, server| can_write(server)),
    Tool::changing::<EditFile>(
        "edit-file",
        "Changes parts of a text file on a server, atomically, and returns the diff.",
        |_, server| can_write(server),
    ),
    Tool::changing::<ManageFiles>(
        "manage-files",
        "Makes a folder, or copies, moves, deletes or chmods files on a server.",
        |_, server| can_write(server),
    ),
    Tool::changing::<Archive>("archive", "Creates or extracts a .tar, .tar.gz or .zip on a server.", |_, server| {
        can_write(server)
    }),
    Tool::changing::<Upload>("upload", "Copies a local file to a server. A repeated call resumes.", |_, server| {
        can_write(server) && has_local_root(server)
    }),
    Tool::changing::<Download>(
        "download",
        "Copies a server's file to a local one. A repeated call resumes.",
        |_, server| can_read(server) && has_local_root(server),
    ),
    Tool::changing::<DirSync>(
        "dir-sync",
        "Copies what differs from one folder's contents into another, to or from a server.",
        |_, server| can_read(server) && has_local_root(server),
    ),
    Tool::changing::<PortForward>("port-forward", "Opens, closes or lists port forwards.", |_, server| {
        !(server.allowed_forwards.is_empty() && server.allowed_reverse_forwards.is_empty())
    }),
    Tool::changing::<Connection>(
        "connection",
        "Logs in or out, or tells the connection's state and whether sudo works. Other tools log in by themselves.",
        |_, _| true,
    ),
    Tool::changing::<ManageServers>("manage-servers", "Adds, updates or removes a server of your own.", |_, server| {
        !server.manageable_hosts.is_empty()
    }),
];

fn takes_lines(policy: &Policy, server: &Server) -> bool {
    server.profile != Profile::Locked
        || !(server.whitelist.is_empty() && server.sudo_whitelist.is_empty())
        || policy.cedar_ids().next().is_some()
}

fn has_templates(policy: &Policy, server: &Server) -> bool {
    policy.config.templates.iter().any(|template| template.is_on(server))
}

fn has_jobs(policy: &Policy, server: &Server) -> bool {
    takes_lines(policy, server) || has_templates(policy, server) || has_local_root(server)
}

fn has_local_root(server: &Server) -> bool {
    !server.allowed_local_paths.is_empty()
}

fn can_write(server: &Server) -> bool {
    server.changeable_roots().next().is_some()
}

fn can_read(server: &Server) -> bool {
    !server.allowed_remote_paths.is_empty() || can_write(server)
}

impl Tool {
    const fn reading<A: Planner + DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        description: &'static str,
        is_enabled: fn(&Policy, &Server) -> bool,
    ) -> Self {
        Self {
            name,
            description,
            can_change: false,
            runs_commands: false,
            takes_targets: false,
            is_enabled,
            parse: |args| Ok(Box::new(serde_json::from_value::<A>(args)?)),
            generate_schema: schema::flat::<A>,
            schema: OnceLock::new(),
        }
    }

    const fn running<A: Planner + DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        description: &'static str,
        is_enabled: fn(&Policy, &Server) -> bool,
    ) -> Self {
        let mut tool = Self::changing::<A>(name, description, is_enabled);
        tool.runs_commands = true;
        tool.with_targets()
    }

    const fn with_targets(mut self) -> Self {
        self.takes_targets = true;
        self
    }

    const fn changing<A: Planner + DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        description: &'static str,
        is_enabled: fn(&Policy, &Server) -> bool,
    ) -> Self {
        let mut tool = Self::reading::<A>(name, description, is_enabled);
        tool.can_change = true;
        tool
    }

    pub fn schema(&self) -> &Map<String, Value> {
        self.schema.get_or_init(|| (self.generate_schema)(self.takes_targets))
    }
}

pub struct Request {
    pub tool: &'static Tool,
    pub server: Option<String>,
    pub targets: Vec<String>,
    planner: Box<dyn Planner>,
}

impl Request {
    pub fn parse(tool: &str, mut args: Map<String, Value>) -> Result<Self> {
        let tool = TOOLS.iter().find(|known| known.name == tool).ok_or_else(|| {
            let likely = suggestion(tool, TOOLS.iter().map(|known| known.name));
            Code::InvalidArgument.error(format!("there is no tool `{}`{likely}", excerpt(tool)))
        })?;
        let invalid = |problem: String| Code::InvalidArgument.error(format!("{}: {problem}", tool.name));
        schema::conform(&mut args, tool.schema()).map_err(invalid)?;
        args.remove(schema::REASON);
        let server = args.remove(schema::SERVER).and_then(|name| name.as_str().map(str::to_owned));
        let server = server.filter(|name| !name.is_empty());
        let targets: Option<Vec<String>> =
            args.remove(schema::TARGETS).and_then(|all| serde_json::from_value(all).ok());
        if targets.as_ref().is_some_and(|all| server.is_some() || !(1..=MAX_TARGETS).contains(&all.len())) {
            return Err(invalid(format!("`targets` has 1 to {MAX_TARGETS} entries, and replaces `connectionName`")));
        }
        let planner = (tool.parse)(args.into()).map_err(|error| {
            let message = reword_unknown(&error.to_string(), "argument");
            invalid(crate::text::shorten(&message, 500).replace("missing field", "missing argument"))
        })?;
        let named = match planner.scope() {
            Scope::Named(name) => Some(name.to_owned()),
            _ => server,
        };
        Ok(Self { tool, server: named, targets: targets.unwrap_or_default(), planner })
    }

    pub fn scope(&self) -> Scope<'_> {
        self.planner.scope()
    }

    pub fn plan(&self, policy: &Policy, server: &Server, facts: &Facts) -> Result<Plan> {
        let mut draft = Draft::new(policy, server, facts);
        let action = self.planner.plan(&mut draft)?;
        draft.finish(action)
    }
}
