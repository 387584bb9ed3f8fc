//! Plans and judges a call with no host, for `check-policy` and the `policy` commands.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Request, Subject};
use crate::config::{Agent, Server, compile_globs};
use crate::effect::{Decision, Effect};
use crate::error::{Code, Result};
use crate::facts::{Entry, Facts, Kind, Listing, Question};
use crate::path;
use crate::policy::{Policy, Scene, Verdict};

/// Each round can only find links among the stand-ins, so few are ever needed.
const MAX_ROUNDS: usize = 16;

/// What takes the place of the host and the clock.
#[derive(Debug, Clone)]
pub struct StandIns<'a> {
    pub agent: &'a str,
    pub server: Option<&'a str>,
    pub now: Timestamp,
    pub links: BTreeMap<String, String>,
    pub files: &'a [String],
    pub home: Option<String>,
    pub locked: bool,
}

impl<'a> StandIns<'a> {
    pub fn new(agent: &'a str, server: Option<&'a str>) -> Self {
        Self { agent, server, now: Timestamp::now(), links: BTreeMap::new(), files: &[], home: None, locked: false }
    }
}

pub struct Assessment {
    pub verdict: Verdict,
    pub effects: Vec<Effect>,
    pub facts: Facts,
    pub server: String,
    /// The tool or its arguments are wrong, so no rule was consulted.
    pub is_malformed: bool,
    /// The host's links, glob matches or tree entries could still deny it.
    pub depends_on_host: bool,
}

impl Assessment {
    pub fn reason(&self) -> String {
        let reason = self.verdict.refusal.as_ref().map_or("every effect is allowed", |refusal| &refusal.message);
        if self.depends_on_host && self.verdict.decision != Decision::Deny {
            format!("{reason}; the host's facts (links, glob matches, tree entries) could still deny it")
        } else {
            reason.to_owned()
        }
    }
}

/// Fails only if the agent or the server does not exist; a call that cannot be planned is denied.
pub fn assess(policy: &Policy, subject: &Subject, stand_ins: &StandIns) -> Result<Assessment> {
    let agent = policy.config.agent(stand_ins.agent)?;
    let request = Request::parse(&subject.tool, subject.args.clone());
    let servers = match &request {
        Ok(request) if !request.targets.is_empty() => policy.config.targets(&request.targets, agent)?,
        Ok(request) => vec![policy.config.server(request.server.as_deref().or(stand_ins.server), agent)?],
        Err(_) => vec![policy.config.server(stand_ins.server, agent)?],
    };
    let request = request.as_ref().map_err(Clone::clone);
    let each = servers.iter().rev().map(|server| assess_on(policy, agent, server, request.clone(), stand_ins));
    each.max_by_key(|found| found.verdict.decision).ok_or_else(|| Code::NotFound.error("there is no server"))
}

fn assess_on(
    policy: &Policy,
    agent: &Agent,
    server: &Server,
    request: Result<&Request>,
    stand_ins: &StandIns,
) -> Assessment {
    let (is_malformed, tool) = (request.is_err(), request.as_ref().map_or("", |request| request.tool.name));
    let home = stand_ins.home.clone().unwrap_or_else(|| server.assumed_home());
    let mut facts = Facts { home: Some(home), links: stand_ins.links.clone(), ..Facts::default() };
    let (verdict, effects, depends_on_host) = match agent
        .check_visible(&server.name, Some(server))
        .and(request)
        .and_then(|request| plan(request, policy, server, stand_ins, &mut facts))
    {
        Ok(mut plan) => {
            let scene = Scene { agent, server, tool, facts: &facts, now: stand_ins.now, locked: stand_ins.locked };
            plan.drop_refused_probes(policy, &scene);
            let is_described = !(stand_ins.links.is_empty() && stand_ins.files.is_empty());
            (
                policy.judge(&plan.effects, &scene),
                plan.effects,
                !plan.questions.is_empty() || !(plan.routes.is_empty() || is_described),
            )
        }
        Err(error) => (Verdict::refused(error), Vec::new(), false),
    };
    Assessment { verdict, effects, facts, server: server.name.clone(), is_malformed, depends_on_host }
}

fn plan(
    request: &Request,
    policy: &Policy,
    server: &Server,
    stand_ins: &StandIns,
    facts: &mut Facts,
) -> Result<super::Plan> {
    let mut plan = request.plan(policy, server, facts)?;
    let paths = all_paths(stand_ins);
    for _ in 0..MAX_ROUNDS {
        if plan.questions.is_empty() || paths.is_empty() {
            break;
        }
        for question in plan.questions.into_iter().filter(|question| has_stand_in(question, &paths)) {
            let entries = answer(&question, &paths, facts).into_iter().map(|path| {
                let is_folder =
                    paths.range(format!("{path}/")..).next().is_some_and(|next| path::is_within(next, &path));
                let kind = if facts.links.contains_key(&path) {
                    Kind::Link
                } else if is_folder {
                    Kind::Folder
                } else {
                    Kind::File
                };
                Entry { path, kind, ..Entry::default() }
            });
            facts
                .listings
                .insert(question.clone(), Listing { entries: entries.collect(), ..Listing::default() }.into());
        }
        plan = request.plan(policy, server, facts)?;
    }
    Ok(plan)
}

fn has_stand_in(question: &Question, paths: &BTreeSet<String>) -> bool {
    match question {
        Question::Tree { root, .. } | Question::Folders { root, .. } => paths.contains(root),
        other => matches!(other, Question::Glob(_) | Question::Find { .. }),
    }
}

/// The stand-in files and links, with their folders.
fn all_paths(stand_ins: &StandIns) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for named in stand_ins.files.iter().chain(stand_ins.links.keys()) {
        let cleaned = path::clean(named);
        let mut path = cleaned.as_str();
        while path != "/" && paths.insert(path.to_owned()) {
            path = path::parent(path);
        }
    }
    paths
}

fn answer(question: &Question, paths: &BTreeSet<String>, facts: &Facts) -> Vec<String> {
    let below = |folder: &str| {
        let real = facts.resolve(folder, true).path;
        paths.iter().filter_map(move |path| path::below(path, &real))
    };
    match question {
        Question::Tree { root, .. } => paths.iter().filter(|path| path::is_within(path, root)).cloned().collect(),
        Question::Folders { root, depth, .. } => {
            let is_reached = |rest: &str| depth.is_none_or(|depth| path::names(rest).count() <= depth as usize);
            let folders = paths.iter().map(|path| path::parent(path)).collect::<BTreeSet<_>>().into_iter();
            folders.filter(|folder| path::below(folder, root).is_some_and(is_reached)).map(str::to_owned).collect()
        }
        // Its tests cannot be run here, so everything below its roots counts as selected.
        Question::Find { cwd, roots, .. } => roots
            .iter()
            .flat_map(|root| below(&path::join(cwd, root)).map(move |rest| path::join(root, rest)))
            .collect(),
        Question::Glob(pattern) => path::names(pattern).fold(vec!["/".to_owned()], |folders, name| {
            let glob = compile_globs([name]).ok();
            let matches = |entry: &&str| {
                let is_visible =
                    !entry.is_empty() && !entry.contains('/') && (name.starts_with('.') || !entry.starts_with('.'));
                is_visible && glob.as_ref().is_some_and(|glob| glob.is_match(entry))
            };
            let step = |folder: &String| match name {
                ".." => vec![path::join(folder, name)],
                _ => below(folder).filter(matches).map(|entry| path::join(folder, entry)).collect(),
            };
            folders.iter().flat_map(step).collect()
        }),
        _ => Vec::new(),
    }
}
