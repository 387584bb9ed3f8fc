//! What a call or a job needs of the roots in which the agent can change things.

use serde::{Deserialize, Serialize};

use crate::config::Server;
use crate::path;
use crate::plan::Plan;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    /// Its address, since several servers may be one host.
    pub host: String,
    pub roots: Vec<String>,
    /// It can make or move links.
    pub is_exclusive: bool,
    pub changes: bool,
    /// An approval depends on what the roots hold.
    pub holds_inputs: bool,
}

impl Claim {
    pub fn of(plan: &Plan, server: &Server, is_asked: bool) -> Self {
        let files = || plan.effects.iter().filter_map(|effect| effect.file()).filter(|file| !file.access.is_local());
        let held = || plan.inputs.roots.iter().filter(|_| is_asked).map(String::as_str);
        let is_used = |root: &&str| {
            let overlaps = |path: &String| server.is_within(path, root) || server.is_within(root, path);
            let mut links = files().flat_map(|file| &file.detour).flat_map(|detour| &detour.links);
            files().map(|file| &file.path).any(overlaps) || links.any(|link| path::is_within(link, root))
        };
        Self {
            host: server.login.address().to_string(),
            roots: server.changeable_roots().filter(is_used).chain(held()).map(str::to_owned).collect(),
            is_exclusive: plan.relinks,
            changes: plan.changed_paths(is_asked).next().is_some(),
            holds_inputs: held().next().is_some(),
        }
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.host == other.host && self.excludes(other)
    }

    /// The same, whatever their hosts.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        let disturbs = |one: &Self, another: &Self| one.is_exclusive || (one.changes && another.holds_inputs);
        (disturbs(self, other) || disturbs(other, self))
            && self.roots.iter().any(|root| other.roots.iter().any(|theirs| path::overlap(root, theirs)))
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.is_exclusive >= other.is_exclusive
            && self.changes >= other.changes
            && self.holds_inputs >= other.holds_inputs
            && other.roots.iter().all(|root| self.roots.contains(root))
    }

    pub fn widen(&mut self, other: &Self) {
        self.roots.extend(other.roots.iter().cloned());
        self.is_exclusive |= other.is_exclusive;
        self.changes |= other.changes;
        self.holds_inputs |= other.holds_inputs;
    }
}
