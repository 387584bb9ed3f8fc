//! A plan in the making, and the one place where a path becomes effects.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Action, Plan};
use crate::config::Server;
use crate::effect::{Access, Detour, Effect, File, Origin};
use crate::error::{Code, Result};
use crate::facts::{Facts, Listing, Question, Route};
use crate::path;
use crate::policy::Policy;

/// `PATH_MAX` on Linux.
const MAX_PATH_BYTES: usize = 4096;

/// Every folder of every path is checked on the host, which costs a path's length times its depth.
const MAX_ROUTE_COST: usize = 64 * 1024 * 1024;

pub struct Draft<'a> {
    pub policy: &'a Policy,
    pub server: &'a Server,
    pub facts: &'a Facts,
    pub effects: Vec<Effect>,
    pub relinks: bool,
    questions: BTreeSet<Question>,
    routes: BTreeSet<Route>,
    route_cost: usize,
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
        Self {
            policy,
            server,
            facts,
            effects: Vec::new(),
            relinks: false,
            questions: BTreeSet::new(),
            routes: BTreeSet::new(),
            route_cost: 0,
        }
    }

    pub fn finish(self, action: Action) -> Result<Plan> {
        if self.route_cost > MAX_ROUTE_COST {
            return Err(Code::LimitExceeded
                .error("it names too many or too deep paths to check")
                .hint("Split it into smaller calls."));
        }
        Ok(Plan {
            effects: self.effects,
            questions: self.questions,
            routes: self.routes,
            relinks: self.relinks,
            action,
        })
    }

    pub fn home(&mut self) -> String {
        self.facts.home.clone().unwrap_or_else(|| {
            self.questions.insert(Question::Home);
            self.server.assumed_home()
        })
    }

    /// The host's answer, or nothing while it is still to be asked.
    pub fn ask(&mut self, question: Question) -> Option<&'a Listing> {
        let answer = self.facts.listings.get(&question);
        if answer.is_none() {
            self.questions.insert(question);
        }
        answer
    }

    /// A path argument made absolute: `~` is the login home, and a relative path starts at the server's `cwd`.
    pub fn absolute(&mut self, given: &str) -> Result<String> {
        if given.is_empty() || given.contains('\0') || given.len() > MAX_PATH_BYTES {
            return Err(
                Code::InvalidArgument.error(format!("a path has 1 to {MAX_PATH_BYTES} bytes, and no NUL character"))
            );
        }
        Ok(match given.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => self.home() + rest,
            _ if given.starts_with('/') => given.to_owned(),
            _ => path::join(&self.absolute(self.server.cwd.as_deref().unwrap_or("~"))?, given),
        })
    }

    /// Adds the effects of using an absolute path, has the host check it, and returns where it leads.
    pub fn touch(&mut self, path: &str, how: &Touch) -> String {
        self.route_cost += path.len() * path::names(path).count();
        if self.route_cost > MAX_ROUTE_COST {
            return path.to_owned();
        }
        let sudo = how.sudo.as_deref().map(str::to_owned);
        self.routes.insert(Route { path: path.to_owned(), follow: !how.link_itself, sudo });
        self.touch_seen(path, how)
    }

    /// As [`Self::touch`], for an entry that the host has just listed, so there is nothing to check.
    pub fn touch_seen(&mut self, path: &str, how: &Touch) -> String {
        let written = path::clean(path);
        let real = self.facts.resolve(path, !how.link_itself);
        let mut file = File { unresolved: real.problem.map(Into::into), ..file(&written, how) };
        if !real.links.is_empty() {
            self.effects.push(Effect::File(File { unresolved: None, ..file.clone() }));
            file.path = real.path.clone();
            file.detour = Some(Box::new(Detour { written, links: real.links }));
        }
        self.effects.push(Effect::File(file));
        real.path
    }

    pub fn unresolved(&mut self, path: &str, how: &Touch, why: &str) {
        self.effects.push(Effect::File(File { unresolved: Some(why.into()), ..file(&path::clean(path), how) }));
    }
}

fn file(path: &str, how: &Touch) -> File {
    File {
        access: how.access,
        path: path.to_owned(),
        sudo: how.sudo.clone(),
        origin: how.origin,
        stage: how.stage.clone(),
        ..File::default()
    }
}
