//! Words a refusal so that it teaches: the part, the rule, what would work, and the config line.

use super::cedar::{Decider, NO_PERMIT, Ruling};
use super::evidence::{Evidence, forward_list};
use super::{Scene, paths};
use crate::config::{Profile, Root, Server};
use crate::effect::{Access, Class, Decision, Effect, File, Origin, Run, Side};
use crate::error::{Code, Error};
use crate::path;
use crate::text::excerpt;

/// Of the config line in a hint.
const LONGEST_LINE: usize = 600;

/// The narrowest config entry that lifts one built-in denial.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub key: &'static str,
    pub entry: String,
}

pub fn opening(id: &str, effect: &Effect, server: &Server) -> Option<Opening> {
    let (key, entry) = match (id, effect) {
        ("sudo_users", _) => ("sudo_users", effect.sudo()?.to_owned()),
        ("sudo-not-listed", Effect::Run(run)) => ("sudo_whitelist", exactly(&run.command)),
        (NO_PERMIT, Effect::Run(run)) => ("whitelist", exactly(&run.command)),
        // A root cannot hold `*`.
        (_, Effect::File(file)) if file.path.contains('*') => return None,
        ("outside-roots", Effect::File(file)) => (roots_key(file.access), file.path.clone()),
        ("sudo_remote_paths", Effect::File(file)) => ("sudo_remote_paths", file.path.clone()),
        ("allowed_binds", Effect::Forward { tunnel: Some(tunnel), .. }) if tunnel.bind.port == 0 => {
            ("allowed_binds", tunnel.bind.host.clone())
        }
        ("allowed_binds", Effect::Forward { tunnel: Some(tunnel), .. }) => ("allowed_binds", tunnel.bind.to_string()),
        ("not-granted", Effect::Forward { tunnel: Some(tunnel), .. }) => {
            (granting_key(effect, server), tunnel.target.to_string())
        }
        ("not-granted", Effect::Manage { address, .. }) => ("manageable_hosts", address.host.clone()),
        ("not-granted", _) => ("allow_background", "true".to_owned()),
        _ => return None,
    };
    Some(Opening { key, entry })
}

fn exactly(command: &str) -> String {
    format!("^{}$", regex::escape(command).replace(r"\-", "-"))
}

pub fn explain(effect: &Effect, evidence: &Evidence, ruling: &Ruling, scene: &Scene, decider: &Decider) -> Error {
    let id = ruling.ids.first().map_or(NO_PERMIT, String::as_str);
    let (code, why, hint) = objection(id, effect, evidence, ruling, scene, decider);
    let stage = stage_of(effect);
    match ruling.decision {
        Decision::Ask => Code::ApprovalPending.error(format!("{effect}{stage} needs approval: {why}")),
        _ => code.error(format!("{effect}{stage} is denied: {why}")).hint(hint),
    }
}

/// For the approver, who needs every reason and the whole of each path.
pub fn explain_ask(effect: &Effect, evidence: &Evidence, ruling: &Ruling, scene: &Scene, decider: &Decider) -> String {
    let mut ids: Vec<&str> = ruling.ids[..ruling.objections].iter().map(String::as_str).collect();
    // Cedar does not name a missing permit beside a forbid.
    let is_unlisted = evidence.class != Class::Known && evidence.listed.or(evidence.sudo_listed).is_none();
    let needs_permit = matches!(effect, Effect::Run(_)) && is_unlisted && scene.server.profile != Profile::Unrestricted;
    if !ids.contains(&"opaque") && needs_permit {
        ids.push(NO_PERMIT);
    }
    if ids.is_empty() {
        ids.extend(ruling.ids.first().map(String::as_str));
    }
    let reasons: Vec<String> = ids.iter().map(|id| objection(id, effect, evidence, ruling, scene, decider).1).collect();
    format!("{}{} needs approval: {}", effect.in_full(), stage_of(effect), reasons.join("; "))
}

fn stage_of(effect: &Effect) -> String {
    let stage = effect.file().and_then(|file| file.stage.as_deref());
    stage.map_or_else(String::new, |stage| format!(" in `{}`", excerpt(stage)))
}

/// What one policy has against the effect, and what would work.
fn objection(
    id: &str,
    effect: &Effect,
    evidence: &Evidence,
    ruling: &Ruling,
    scene: &Scene,
    decider: &Decider,
) -> (Code, String, String) {
    let entry = |found: super::evidence::Match<'_>| found.map_or_else(String::new, |(_, entry)| entry.to_owned());
    let server = scene.server;
    match (id, effect) {
        _ if ruling.failure.is_some() => (
            Code::PolicyDenied,
            format!("the Cedar policy `{id}` failed to evaluate ({})", ruling.failure.as_deref().unwrap_or_default()),
            "The owner has to fix that policy.".to_owned(),
        ),
        ("lock", _) => (
            Code::Locked,
            "an operator has locked the gateway".to_owned(),
            "Only `sshgate unlock` lifts this.".to_owned(),
        ),
        ("agent", _) => (
            Code::PolicyDenied,
            format!("`{}` is not among the servers of agent `{}`", server.name, scene.agent.name),
            format!("Use one from list-servers. {}", add_to("servers", &server.name)),
        ),
        ("ask", Effect::Manage { .. }) => {
            (Code::ApprovalPending, "it logs in as another user than the server it is like".to_owned(), String::new())
        }
        ("not-granted", Effect::Forward { tunnel: Some(tunnel), .. })
            if tunnel.side == Side::Local && scene.agent.is_remote() && !scene.agent.rules.local_forwards =>
        {
            (
                Code::PolicyDenied,
                "it would listen on the gateway's machine, which is not this agent's".to_owned(),
                "The owner can allow it with local_forwards = true for this agent.".to_owned(),
            )
        }
        ("not-granted", _) => {
            let (why, hint) = about_grant(effect, server);
            (Code::PolicyDenied, why, hint)
        }
        ("allowed_binds", Effect::Forward { tunnel: Some(tunnel), .. }) => (
            Code::PolicyDenied,
            format!("{} is neither loopback nor in allowed_binds", tunnel.bind.host),
            format!("Listen on 127.0.0.1. {}", grant(server, "allowed_binds", &tunnel.bind.host)),
        ),
        ("ask", _) => (
            Code::ApprovalPending,
            format!("it matches {} '{}'", evidence.asks.map_or("ask", |ask| ask.0), entry(evidence.asks)),
            String::new(),
        ),
        ("sudo_users", _) => (
            Code::PolicyDenied,
            format!("that user is not in sudo_users ({})", server.sudo_users.join(", ")),
            grant(server, "sudo_users", effect.sudo().unwrap_or_default()),
        ),
        ("blacklist", _) => (
            Code::CommandValidationFailed,
            format!("the line or its input matches blacklist '{}'", entry(evidence.denied)),
            "The blacklist always wins, so leave this to a person, or have the owner narrow that entry.".to_owned(),
        ),
        ("opaque" | "sudo-not-listed" | NO_PERMIT, Effect::Run(run)) => {
            let (why, hint) = about_run(id, run, evidence, server);
            (Code::CommandValidationFailed, why, hint)
        }
        ("denied_remote_paths" | "outside-roots" | "unresolved-path" | "sudo_remote_paths", Effect::File(file)) => {
            let (why, hint) = about_file(id, file, &entry(evidence.denied), server);
            (if file.access.is_local() { Code::LocalPathNotAllowed } else { Code::RemotePathNotAllowed }, why, hint)
        }
        _ => (
            Code::PolicyDenied,
            format!("the Cedar policy `{id}` applies"),
            decider.hint(id).unwrap_or("Only the owner can change that policy.").to_owned(),
        ),
    }
}

pub fn granting_key(effect: &Effect, server: &Server) -> &'static str {
    match effect {
        Effect::Forward { tunnel: Some(tunnel), .. } => forward_list(tunnel.side, server).0,
        Effect::Manage { .. } => "manageable_hosts",
        _ => "allow_background",
    }
}

fn about_grant(effect: &Effect, server: &Server) -> (String, String) {
    let key = granting_key(effect, server);
    match effect {
        Effect::Forward { tunnel: Some(tunnel), .. } => {
            let listed: Vec<&str> = forward_list(tunnel.side, server).1.iter().map(|entry| &*entry.text).collect();
            let listed = if listed.is_empty() { "none".to_owned() } else { listed.join(", ") };
            (
                format!("{} is not in {key} ({})", tunnel.target, excerpt(&listed)),
                grant(server, key, &tunnel.target.to_string()),
            )
        }
        Effect::Manage { address, .. } => (
            format!("{} is not in the {key} of `{}`", address.host, server.rules_name()),
            grant(server, key, &address.host),
        ),
        _ => (
            format!("{key} is off"),
            format!("Use `wait` to follow it as a job. The owner can allow it with {key} = true."),
        ),
    }
}

fn about_run(id: &str, run: &Run, evidence: &Evidence, server: &Server) -> (String, String) {
    let profile = server.profile;
    let exactly = exactly(&excerpt(&run.command));
    let class = match &run.why {
        Some(why) => why.clone(),
        None if evidence.class != run.class => {
            format!("`{}` would obey settings that the agent can write", run.program)
        }
        None => String::new(),
    };
    match id {
        "opaque" => (
            format!("{class}, so the line is opaque (profile {profile})"),
            "Write it with literal words, one step per call: run the inner command first, then use its output. \
             With profile = \"operator\" a person can approve such a line."
                .to_owned(),
        ),
        "sudo-not-listed" => (
            "it is not in sudo_whitelist".to_owned(),
            format!("Try it without sudo. {}", grant(server, "sudo_whitelist", &exactly)),
        ),
        _ if profile == Profile::Locked => (
            format!("it matches no whitelist entry (profile {profile})"),
            format!("list-servers shows what is allowed. {}", grant(server, "whitelist", &exactly)),
        ),
        _ => (
            format!("{class} (profile {profile})"),
            format!(
                "Use a read-only form with common flags; check-policy tests one. {}",
                grant(server, "whitelist", &exactly)
            ),
        ),
    }
}

fn about_file(id: &str, file: &File, entry: &str, server: &Server) -> (String, String) {
    let narrower = match file.origin {
        Origin::Tree if file.stage.is_none() => "It is taken whole or not at all. ",
        Origin::Tree if file.access == Access::List => {
            "`find` leaves such a folder out, and `du -s` or a smaller depth names nothing in it. "
        }
        Origin::Tree => {
            "A tree is taken whole or not at all: name the files, or select them with \
                         `find FOLDER -type f -name '*.log' -exec PROGRAM {} +`. "
        }
        Origin::Glob => "If the word is no glob, quote it. ",
        _ => "",
    };
    match id {
        "denied_remote_paths" => {
            let rule = match entry {
                paths::BUILT_IN => "the built-in secrets of denied_remote_paths".to_owned(),
                paths::OWN_FILES => entry.to_owned(),
                _ => format!("denied_remote_paths '{entry}'"),
            };
            (
                format!("it matches {rule}"),
                format!("{narrower}No other rule opens a denied path, so leave this one out."),
            )
        }
        "unresolved-path" => (
            format!("it cannot be resolved, as {}", file.unresolved.as_deref().unwrap_or_default()),
            format!("{narrower}Name a path whose folders the login can enter."),
        ),
        "sudo_remote_paths" => (
            format!("it is outside sudo_remote_paths ({})", list(&server.sudo_remote_paths)),
            format!("Try it without sudo. {}", grant(server, "sudo_remote_paths", path::parent(&file.path))),
        ),
        _ if file.access.is_local() => {
            let roots: Vec<Root> = server.allowed_local_paths.iter().map(|root| Root(root.written.clone())).collect();
            let hint = match server.has_agent_folders {
                true => "An agent with a token has a folder of its own in each root; a relative path starts there."
                    .to_owned(),
                false => {
                    format!(
                        "Use a path inside those roots. {}",
                        grant(server, "allowed_local_paths", path::parent(&file.path))
                    )
                }
            };
            (format!("it is outside allowed_local_paths ({})", list(&roots)), hint)
        }
        _ => {
            let mut roots = [server.writable_remote_paths.as_slice(), &server.ask_remote_paths].concat();
            if !file.access.changes() {
                roots.splice(..0, server.allowed_remote_paths.iter().cloned());
            }
            if file.access == Access::List {
                roots.extend(server.listable_remote_paths.iter().cloned());
            }
            let key = roots_key(file.access);
            let instead = match roots.as_slice() {
                [] if file.access.changes() => "Nothing is writable here, so print the result instead.",
                _ => "Use a path inside those roots.",
            };
            let asking =
                if file.access.changes() && !server.ask_remote_paths.is_empty() { " and ask_remote_paths" } else { "" };
            (
                format!("it is outside {key}{asking} ({})", list(&roots)),
                format!("{narrower}{instead} {}", grant(server, key, &file.path)),
            )
        }
    }
}

pub fn roots_key(access: Access) -> &'static str {
    match access {
        Access::Read => "allowed_remote_paths",
        Access::List => "listable_remote_paths",
        Access::Write | Access::Delete => "writable_remote_paths",
        Access::ReadLocal | Access::WriteLocal => "allowed_local_paths",
    }
}

fn list(roots: &[Root]) -> String {
    let names = roots.iter().map(|root| root.0.as_str()).collect::<Vec<_>>().join(", ");
    if names.is_empty() { "none".to_owned() } else { excerpt(&names).into_owned() }
}

/// A line to paste, which takes nothing away: it repeats what the key holds now, also by default.
fn grant(server: &Server, key: &str, entry: &str) -> String {
    let beside = server.line_beside(key).map_or_else(String::new, |line| format!(" and {line}"));
    match server.line_with(key, &[&excerpt(entry)]) {
        Some(line) if line.len() <= LONGEST_LINE || !beside.is_empty() => {
            format!("The owner can allow it with {line}{beside}.")
        }
        _ => add_to(key, entry),
    }
}

fn add_to(key: &str, entry: &str) -> String {
    format!("The owner can allow it by adding {} to {key}.", toml::Value::from(excerpt(entry).as_ref()))
}
