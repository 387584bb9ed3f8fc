//! A plan in the making, and the one place where a path becomes effects.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inputs::Findings;
use super::{Action, Handover, Place, Plan, Probe};
use crate::config::Server;
use crate::effect::{Access, Detour, Effect, File, Origin};
use crate::error::{Code, Result};
use crate::facts::{Entry, Facts, Listing, MAX_PATH_BYTES, Question, Resolved, Route};
use crate::policy::Policy;
use crate::{path, windows};

/// What a plan may cost in bytes, which also bounds its time: this much for what the call names, several times
/// what the host has listed, and with those listings never more than the last.
const NAMED_BUDGET: usize = 6 * 1024 * 1024;
const BUDGET_PER_LISTED_BYTE: usize = 8;
const WHOLE_BUDGET: usize = 150 * 1024 * 1024;

/// What an effect costs besides its path, with its part of the action.
const EFFECT_BYTES: usize = 160;

pub struct Draft<'a> {
    pub policy: &'a Policy,
    pub server: &'a Server,
    pub facts: &'a Facts,
    pub effects: Vec<Effect>,
    pub relinks: bool,
    pub for_approver: BTreeSet<Question>,
    pub(super) findings: Findings,
    pub handover: Handover,
    pub probes: Vec<Probe>,
    sudo: Option<Arc<str>>,
    questions: BTreeSet<Question>,
    pub(super) routes: BTreeSet<Route>,
    spent: usize,
    budget: usize,
}

/// How a path is used.
#[derive(Debug, Clone, Default)]
pub struct Touch {
    pub access: Access,
    /// A link in the last place is meant itself, not its target.
    pub link_itself: bool,
    pub origin: Origin,
    pub sudo: Option<Arc<str>>,
    pub stage: Option<Arc<str>>,
    pub preview: bool,
}

impl Touch {
    pub fn with(&self, access: Access) -> Self {
        Self { access, link_itself: access == Access::Delete, ..self.clone() }
    }

    pub fn from(&self, origin: Origin) -> Self {
        Self { origin, ..self.clone() }
    }

    pub fn itself(&self) -> Self {
        Self { link_itself: true, ..self.clone() }
    }
}

impl<'a> Draft<'a> {
    pub fn new(policy: &'a Policy, server: &'a Server, facts: &'a Facts) -> Self {
        let listed: usize = facts.listings.values().map(|listing| listing.weight()).sum();
        Self {
            policy,
            server,
            facts,
            effects: Vec::new(),
            relinks: false,
            for_approver: BTreeSet::new(),
            findings: Findings::default(),
            handover: Handover::default(),
            probes: Vec::new(),
            sudo: None,
            questions: BTreeSet::new(),
            routes: BTreeSet::new(),
            spent: 0,
            budget: (NAMED_BUDGET + listed * BUDGET_PER_LISTED_BYTE).min(WHOLE_BUDGET.saturating_sub(listed)),
        }
    }

    pub fn finish(mut self, action: Action) -> Result<Plan> {
        let needs_drive = self.server.has_drives() || self.facts.home.as_deref().is_some_and(windows::has_drive);
        for effect in self.effects.iter_mut().filter(|_| self.server.is_raw) {
            if let Effect::File(file) = effect
                && !file.access.is_local()
            {
                file.unresolved =
                    windows::ambiguity(&file.path, needs_drive).map(Into::into).or(file.unresolved.take());
            }
        }
        self.check_budget()?;
        let inputs = self.collect_inputs(&action);
        Ok(Plan {
            effects: self.effects,
            questions: self.questions,
            routes: self.routes,
            relinks: self.relinks,
            for_approver: self.for_approver,
            inputs,
            handover: self.handover,
            probes: self.probes,
            weight: self.spent + action.command().map_or(0, |command| command.weight()),
            sudo: self.sudo,
            action,
        })
    }

    /// Past the budget nothing more is added, and the plan is refused at the next check.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.spent = self.spent.saturating_add(bytes);
        self.spent <= self.budget
    }

    pub fn check_budget(&self) -> Result<()> {
        if self.spent <= self.budget {
            return Ok(());
        }
        Err(Code::LimitExceeded
            .error("it names too many, too long or too deep words and paths to judge")
            .hint("Split it into smaller calls."))
    }

    fn add(&mut self, file: File) {
        let links = file.detour.iter().flat_map(|detour| detour.links.iter().chain([&detour.written]));
        if self.spend(EFFECT_BYTES + file.path.len() + links.map(String::len).sum::<usize>()) {
            self.effects.push(Effect::File(file));
        }
    }

    pub fn home(&mut self) -> String {
        self.facts.home.clone().unwrap_or_else(|| {
            self.questions.insert(Question::Home);
            self.server.assumed_home()
        })
    }

    /// The host's answer, or nothing while it is still to be asked.
    pub fn ask(&mut self, question: Question) -> Option<&'a Listing> {
        let answer = self.facts.listings.get(&question).map(Arc::as_ref);
        if answer.is_none() {
            self.questions.insert(question);
        }
        answer
    }

    /// A path argument made absolute: `~` is the login home, and a relative path starts at the server's `cwd`.
    pub fn absolute(&mut self, given: &str) -> Result<String> {
        check_path(given)?;
        if !self.server.is_raw {
            return self.anchored(given);
        }
        let given = windows::normal(given);
        if given.starts_with("//") {
            return Err(Code::RemotePathNotAllowed
                .error("a network or device path cannot be judged")
                .hint("Use a drive letter."));
        }
        // Windows takes out `..` before it follows any link.
        self.anchored(&given).map(|path| path::clean(&path))
    }

    fn anchored(&mut self, given: &str) -> Result<String> {
        Ok(match given.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => self.home() + rest,
            _ if given.starts_with('/') => given.to_owned(),
            _ => path::join(&self.absolute(self.server.cwd.as_deref().unwrap_or("~"))?, given),
        })
    }

    /// Adds the effects of using an absolute path, has the host check it, and returns where it leads.
    pub fn touch(&mut self, path: &str, how: &Touch) -> String {
        if !self.spend(path.len()) {
            return path.to_owned();
        }
        let real = self.facts.resolve(path, !how.link_itself);
        let sudo = how.sudo.as_deref().map(str::to_owned);
        let is_new = self.routes.insert(Route { path: path.to_owned(), follow: !how.link_itself, sudo });
        self.spend(if is_new { real.cost } else { real.cost / 8 });
        self.add_resolved(path, real, how)
    }

    /// As [`Self::touch`], for an entry that the host has just listed, so there is nothing to check.
    pub fn touch_seen(&mut self, path: &str, how: &Touch) -> String {
        let real = self.facts.resolve(path, !how.link_itself);
        self.spend(real.cost / 64);
        self.add_resolved(path, real, how)
    }

    fn add_resolved(&mut self, path: &str, real: Resolved, how: &Touch) -> String {
        let written = path::clean(path);
        let mut file = File { unresolved: real.problem.map(Into::into), ..file(&written, how) };
        if !real.links.is_empty() {
            self.add(File { unresolved: None, ..file.clone() });
            file.path = real.path.clone();
            file.detour = Some(Box::new(Detour { written, links: real.links }));
        }
        self.add(file);
        real.path
    }

    /// A file tool's way of reading, with or without sudo.
    pub fn acting(&mut self, sudo: bool) -> Touch {
        self.sudo = sudo.then(|| "root".into());
        Touch { sudo: self.sudo.clone(), ..Touch::default() }
    }

    /// Touches a path argument.
    pub fn place(&mut self, given: &str, how: &Touch) -> Result<Place> {
        let named = self.absolute(given)?;
        Ok(Place { real: self.touch(&named, how), named: path::clean(&named), is_local: false })
    }

    /// The same on the gateway's machine, where a relative path starts at the first local root. Once that
    /// has been looked at, also gives what is there.
    pub fn local_place(&mut self, given: &str, how: &Touch) -> Result<(Place, Option<&'a Entry>)> {
        check_path(given)?;
        let first_root = self.server.allowed_local_paths.first().map_or("/", |root| &root.written);
        let given = &crate::platform::path_text(given.as_ref());
        let absolute = match (given.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => path::join(&crate::platform::path_text(&home), rest),
            _ => path::join(first_root, given),
        };
        let (named, how) = (path::clean(&absolute), Touch { sudo: None, ..how.clone() });
        let found = self.ask(Question::LocalPath(absolute));
        let entry = found.and_then(|listing| listing.entries.first());
        let place = Place { real: entry.map_or(&named, |entry| &entry.path).clone(), named, is_local: true };
        self.touch_below(&place, "", &how);
        if found.is_some_and(|listing| listing.partial) {
            self.unresolved(&place.named, &how, "its links cannot be followed");
        }
        Ok((place, entry))
    }

    /// Touches an entry of a tree that has just been listed, on either machine.
    pub fn touch_below(&mut self, place: &Place, relative: &str, how: &Touch) {
        let (named, real) = (place.named_at(relative), place.at(relative));
        let access = match (place.is_local, how.access.changes()) {
            (false, _) => how.access,
            (true, false) => Access::ReadLocal,
            (true, true) => Access::WriteLocal,
        };
        let mut effect = File { access, sudo: how.sudo.clone().filter(|_| !place.is_local), ..file(&named, how) };
        if named != real {
            self.add(effect.clone());
            (effect.path, effect.detour) = (real, Some(Box::new(Detour { written: named, links: Vec::new() })));
        }
        self.add(effect);
    }

    /// The highest folder that may be made on the way to a resolved path: its own root.
    pub fn highest_folder(&self, real: &str) -> String {
        let roots = self.server.changeable_roots().map(|root| self.facts.resolve(root, true).path);
        roots
            .filter(|root| self.server.is_within(real, root))
            .map(|root| root.len())
            .min()
            .and_then(|length| real.get(..length))
            .unwrap_or(real)
            .to_owned()
    }

    pub fn unresolved(&mut self, path: &str, how: &Touch, why: &str) {
        self.add(File { unresolved: Some(why.into()), ..file(&path::clean(path), how) });
    }
}

pub fn check_path(given: &str) -> Result<()> {
    if given.is_empty() || given.contains('\0') || given.len() > MAX_PATH_BYTES {
        return Err(
            Code::InvalidArgument.error(format!("a path has 1 to {MAX_PATH_BYTES} bytes, and no NUL character"))
        );
    }
    Ok(())
}

fn file(path: &str, how: &Touch) -> File {
    File {
        access: how.access,
        path: path.to_owned(),
        sudo: how.sudo.clone(),
        origin: how.origin,
        stage: how.stage.clone(),
        preview: how.preview,
        ..File::default()
    }
}
