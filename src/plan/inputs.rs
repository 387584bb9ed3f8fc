//! What a plan reads that the agent could rewrite between an approval and its use.
//!
//! The files that the call names are hashed, and the approval covers their hashes. For trees, and for
//! whatever unknown code may open, the gate voids the approval when the agent changes anything there.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::{Action, Deed, Draft};
use crate::config::{Profile, Root};
use crate::effect::{Access, Effect, Origin};
use crate::facts::{Question, Route};
use crate::path;
use crate::policy::is_denied;

/// How many files on the host are hashed, and how many of all files the approver sees.
const HASHED_FILES: usize = 200;
const SHOWN_FILES: usize = 8;
const SHOWN_BYTES: usize = 64 * 1024;

/// What an approval of the plan depends on.
#[derive(Debug, Default)]
pub struct Inputs {
    /// On the host, each with all below it.
    pub paths: BTreeSet<String>,
    /// The roots that hold them, as the config names them.
    pub roots: BTreeSet<String>,
    /// Those of the roots in which unknown code may open anything.
    pub open_roots: BTreeSet<String>,
    /// Resolved only for an approval, since links in them decide what the agent can change.
    pub routes: BTreeSet<Route>,
    /// What unknown programs are given. They may as well write there.
    pub handed: BTreeSet<String>,
}

/// What the planner of a line finds out on its way.
#[derive(Default)]
pub struct Findings {
    roots: OnceCell<Vec<ChangeableRoot>>,
    programs: BTreeSet<String>,
    handed: BTreeSet<String>,
    routes: BTreeSet<Route>,
    opens_writable_roots: bool,
}

struct ChangeableRoot {
    written: String,
    real: String,
    /// The agent needs no approval to change it.
    is_writable: bool,
}

impl ChangeableRoot {
    fn overlaps(&self, path: &str) -> bool {
        path::overlap(path, &self.written) || path::overlap(path, &self.real)
    }
}

impl Draft<'_> {
    /// Those of every server that is this host.
    fn changeable_roots(&self) -> &[ChangeableRoot] {
        self.findings.roots.get_or_init(|| {
            let address = self.server.login.address();
            let others = self.policy.config.servers.iter().map(AsRef::as_ref);
            let twins =
                others.filter(|other| other.changeable_roots().next().is_some() && other.login.address() == address);
            let mut named = BTreeSet::new();
            for server in twins.chain([self.server]) {
                named.extend(server.writable_remote_paths.iter().map(|Root(root)| (root, true)));
                named.extend(server.ask_remote_paths.iter().map(|Root(root)| (root, false)));
            }
            let resolved = |(root, is_writable): (&String, bool)| ChangeableRoot {
                written: root.clone(),
                real: self.facts.resolve(root, true).path,
                is_writable,
            };
            named.into_iter().map(resolved).collect()
        })
    }

    fn writable_roots(&self) -> impl Iterator<Item = &ChangeableRoot> {
        self.changeable_roots().iter().filter(|root| root.is_writable)
    }

    /// Whether the agent can change a clean path, or something below it.
    fn is_changeable(&self, path: &str) -> bool {
        self.changeable_roots().iter().any(|root| root.overlaps(path))
    }

    /// The same without an approval.
    fn is_writable(&self, path: &str) -> bool {
        self.writable_roots().any(|root| root.overlaps(path))
    }

    /// Notes what a program that is not known to only read may open. Its effects start at `first`.
    pub(super) fn note_program(&mut self, words: &[&str], cwd: &str, first: usize, is_unknown: bool) {
        if self.changeable_roots().is_empty() {
            return;
        }
        let files = self.effects[first..].iter().filter_map(Effect::file);
        let mut given: Vec<String> =
            files.filter(|file| !file.access.changes()).map(|file| file.path.clone()).collect();
        given.retain(|path| self.is_changeable(path));
        if is_unknown {
            self.findings.handed.extend(given.iter().cloned());
        }
        given.push(self.resolve_for_approver(cwd));
        if let Some(program) = words.first().filter(|program| program.contains('/')) {
            let real = self.resolve_for_approver(&path::join(cwd, program));
            if self.is_changeable(&real) && !is_denied(&real, self.server) {
                self.findings.programs.insert(real.clone());
            }
            given.push(real);
        }
        // As in `mysql -e 'source /tmp/a.sql'`.
        let is_mentioned =
            |root: &ChangeableRoot| words.iter().any(|word| word.contains(&root.written) || word.contains(&root.real));
        if given.iter().any(|path| self.is_writable(path)) || self.writable_roots().any(is_mentioned) {
            self.open_writable_roots();
        }
    }

    fn resolve_for_approver(&mut self, path: &str) -> String {
        if !self.spend(path.len() * path::names(path).count()) {
            return String::new();
        }
        self.findings.routes.insert(Route { path: path.to_owned(), follow: true, sudo: None });
        self.facts.resolve(path, true).path
    }

    /// Under `unrestricted` the agent needs no approved script to run what it likes.
    pub(super) fn open_writable_roots(&mut self) {
        self.findings.opens_writable_roots = self.server.profile != Profile::Unrestricted;
    }

    /// Also notes the files to hash.
    pub(super) fn collect_inputs(&mut self, action: &Action) -> Inputs {
        // A write is bound to its file by `expected_sha256`.
        if matches!(action, Action::Write(_) | Action::Undecided) || !self.effects.iter().any(Effect::changes) {
            return Inputs::default();
        }
        let has_shell = !(self.server.is_raw && matches!(action, Action::Command(_)));
        let mut paths = self.changeable_reads();
        let hashed = paths.iter().filter(|path| has_shell && self.is_worth_hashing(path)).take(HASHED_FILES);
        let hashed: Vec<_> = hashed.map(|path| (path.clone(), false)).collect();
        for (place, (path, is_local)) in
            hashed.into_iter().chain(local_sources(action).map(|path| (path, true))).enumerate()
        {
            let shown = if place < SHOWN_FILES { SHOWN_BYTES } else { 0 };
            self.for_approver.insert(Question::Input { path, is_local, shown });
        }

        let (handed, mut routes) =
            (std::mem::take(&mut self.findings.handed), std::mem::take(&mut self.findings.routes));
        let roots = self.changeable_roots();
        let both_names = |root: &ChangeableRoot| [root.written.clone(), root.real.clone()];
        if paths.len() > HASHED_FILES {
            paths = roots.iter().flat_map(both_names).collect();
        }
        let open: Vec<_> = self.writable_roots().filter(|_| self.findings.opens_writable_roots).collect();
        paths.extend(open.iter().copied().flat_map(both_names));
        let holding = roots.iter().filter(|root| paths.iter().any(|path| root.overlaps(path)));
        routes.extend(roots.iter().map(|root| Route { path: root.written.clone(), follow: true, sudo: None }));
        routes.retain(|_| has_shell);
        Inputs {
            roots: holding.map(|root| root.written.clone()).collect(),
            open_roots: open.iter().map(|root| root.written.clone()).collect(),
            paths: paths.into_iter().collect(),
            routes,
            handed,
        }
    }

    /// Mere data that only an approved call can change is left out, or a log that grows could never be approved.
    fn is_worth_hashing(&self, path: &str) -> bool {
        self.may_be_code(path) || self.is_writable(path) || self.effects.first().is_some_and(Effect::is_opaque)
    }

    fn may_be_code(&self, path: &str) -> bool {
        self.findings.programs.contains(path) || self.findings.handed.contains(path)
    }

    /// Code comes first. A tree's own path stands for its entries, unless a link leads out of it.
    fn changeable_reads(&self) -> Vec<String> {
        let reads = self.effects.iter().filter_map(Effect::file).filter(|file| file.access == Access::Read);
        let named = reads.filter(|file| match file.origin {
            Origin::Named | Origin::Guessed => true,
            _ => file.detour.as_ref().is_some_and(|detour| !detour.links.is_empty()),
        });
        let mut seen = BTreeSet::new();
        let paths = self.findings.programs.iter().chain(named.map(|file| &file.path));
        let mut paths: Vec<String> =
            paths.filter(|path| seen.insert(*path) && self.is_changeable(path)).cloned().collect();
        paths.sort_by_key(|path| !self.may_be_code(path));
        paths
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
