//! What a plan reads that the agent could rewrite between an approval and its use.
//!
//! The files that the call names are hashed, and the approval covers their hashes. For trees, and for
//! whatever unknown code may open, the gate voids the approval when the agent changes anything there.

use std::collections::BTreeSet;

use super::{Action, Deed, Draft};
use crate::config::Profile;
use crate::effect::{Access, Effect, Origin};
use crate::facts::{Question, Route};
use crate::path;
use crate::policy::is_denied;

/// How many files on the host are hashed, and how many of all files the approver sees.
const HASHED_FILES: usize = 200;
const SHOWN_FILES: usize = 8;
const SHOWN_BYTES: usize = 64 * 1024;

/// What only the planner of a line can tell.
#[derive(Default)]
pub struct Inputs {
    programs: BTreeSet<String>,
    has_writable_roots: bool,
}

impl Draft<'_> {
    /// Whether the agent can change a clean path, or something below it.
    pub(super) fn is_changeable(&self, path: &str) -> bool {
        self.server
            .changeable_roots()
            .any(|root| path::overlap(path, root) || path::overlap(path, &self.facts.resolve(root, true).path))
    }

    /// Notes a program that is named by its path, and says whether the agent can change it.
    pub(super) fn run_file(&mut self, program: &str) -> bool {
        if !self.spend(program.len() * path::names(program).count()) || !self.is_changeable(&path::clean(program)) {
            return false;
        }
        self.routes.insert(Route { path: program.to_owned(), follow: true, sudo: None });
        let real = self.facts.resolve(program, true).path;
        if self.is_changeable(&real) && !is_denied(&real, self.server) {
            self.inputs.programs.insert(real);
        }
        true
    }

    /// Under `unrestricted` the agent needs no approved script to run what it likes.
    pub(super) fn depend_on_writable_roots(&mut self) {
        self.inputs.has_writable_roots = self.server.profile != Profile::Unrestricted;
    }

    /// Returns the paths on the host that have to stay as they are, and notes the files to hash.
    pub(super) fn collect_inputs(&mut self, action: &Action) -> BTreeSet<String> {
        // A write is bound to its file by `expected_sha256`.
        if matches!(action, Action::Write(_) | Action::Undecided) || !self.effects.iter().any(Effect::changes) {
            return BTreeSet::new();
        }
        let mut paths = self.changeable_reads();
        let has_shell = !(self.server.is_raw && matches!(action, Action::Command(_)));
        let remote = paths.iter().filter(|_| has_shell).take(HASHED_FILES).map(|path| (path.clone(), false));
        for (place, (path, is_local)) in remote.chain(local_sources(action).map(|path| (path, true))).enumerate() {
            let shown = if place < SHOWN_FILES { SHOWN_BYTES } else { 0 };
            self.for_approver.insert(Question::Input { path, is_local, shown });
        }
        if paths.len() > HASHED_FILES {
            paths = self.server.changeable_roots().map(str::to_owned).collect();
        }
        let roots = self.server.writable_remote_paths.iter().filter(|_| self.inputs.has_writable_roots);
        paths.into_iter().chain(roots.map(|root| root.0.clone())).collect()
    }

    /// A tree's own path stands for its entries, unless a link leads out of it.
    fn changeable_reads(&self) -> Vec<String> {
        let reads = self.effects.iter().filter_map(Effect::file).filter(|file| file.access == Access::Read);
        let named = reads.filter(|file| match file.origin {
            Origin::Named | Origin::Guessed => true,
            _ => file.detour.as_ref().is_some_and(|detour| !detour.links.is_empty()),
        });
        let mut seen = BTreeSet::new();
        let paths = self.inputs.programs.iter().chain(named.map(|file| &file.path));
        paths.filter(|path| seen.insert(*path) && self.is_changeable(path)).cloned().collect()
    }
}

/// On its own machine the agent needs no gateway to rewrite a file, so each of these is hashed.
fn local_sources(action: &Action) -> Box<dyn Iterator<Item = String> + '_> {
    match action {
        Action::Transfer(transfer) if transfer.is_upload => Box::new([transfer.local.path.clone()].into_iter()),
        Action::Batch(batch) if let Some(source) = batch.source.as_ref().filter(|source| source.is_local) => {
            let copies = batch.changes.iter().filter(|change| matches!(change.deed, Deed::Put { .. }));
            Box::new(copies.map(|change| source.at(&change.path)))
        }
        _ => Box::new(std::iter::empty()),
    }
}
