//! What only the host knows: its links, its login home, and what a glob or a tree holds.
//!
//! A planner assumes that a path it has no facts on is no link. The executor checks that before it
//! acts, and hands back what it found instead.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::path;

/// Linux gives up at the same count.
const MAX_LINKS: usize = 40;

/// The most entries that one glob or tree may hold.
pub const MAX_ENTRIES: usize = 250_000;

/// Of a file on a host that an approval is to cover. A larger one would take the call's whole time.
pub const MAX_HASHED_BYTES: u64 = 256 * 1024 * 1024;

/// The most memory that their entries may take, which is enough for that many with paths of 100 bytes.
const MAX_LISTING_BYTES: usize = 60 * 1024 * 1024;

/// `PATH_MAX` on Linux.
pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub home: Option<String>,
    /// Its programs are not those of Linux, which the catalogue describes.
    pub is_bsd: bool,
    /// Each link's own path, with no link in its folders, and the text that it holds.
    pub links: BTreeMap<String, String>,
    /// Paths that could not be examined, so they may or may not be links.
    pub hidden: BTreeSet<String>,
    /// Paths that only sudo could examine, so an unprivileged guard cannot check them again.
    pub privileged: BTreeSet<String>,
    /// Paths that the host was asked about during this call.
    pub examined: HashSet<String>,
    pub listings: BTreeMap<Question, Arc<Listing>>,
}

/// Something that has to be known before a plan is complete.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Question {
    Home,
    /// An absolute pattern whose literal characters are escaped with backslashes.
    Glob(String),
    /// A path and everything below it, to `depth` levels if set. No link is followed, and no folder
    /// that `exclude` matches is entered.
    Tree {
        root: String,
        depth: Option<u32>,
        sudo: Option<String>,
        exclude: Vec<String>,
    },
    /// A file's own entry and its bytes.
    Content(String),
    /// An archive's members, under their own names.
    Members(String),
    /// Where a path on the gateway's machine leads: one entry, which may be `Missing`.
    LocalPath(String),
    LocalTree {
        root: String,
        exclude: Vec<String>,
    },
    /// Before which time the files of this sync are known not to have changed unnoticed: one entry, or none.
    LastSync(String),
    /// The folders at and below `root`, down to `depth`, whose names fit one of these patterns.
    Folders {
        root: String,
        names: Vec<String>,
        depth: Option<u32>,
    },
    /// A file that an approval is to cover: its entry, its hash, and its first `shown` bytes.
    Input {
        path: String,
        is_local: bool,
        shown: usize,
    },
    /// What a `find` that only selects would print in `cwd`.
    Find {
        cwd: String,
        words: Vec<String>,
        roots: Vec<String>,
    },
}

impl Question {
    pub fn tree(root: &str, depth: Option<u32>, sudo: Option<&str>) -> Self {
        Self::Tree { root: root.to_owned(), depth, sudo: sudo.map(str::to_owned), exclude: Vec::new() }
    }

    pub fn is_local(&self) -> bool {
        matches!(
            self,
            Self::LocalPath(_) | Self::LocalTree { .. } | Self::LastSync(_) | Self::Input { is_local: true, .. }
        )
    }
}

/// A tree's entries are in name order, so its root comes first and each folder before what it holds.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// Some folder could not be read.
    pub partial: bool,
    pub content: Vec<u8>,
    /// Of an input that could be read.
    pub sha256: Option<String>,
    /// A nameless local file that holds an archive, and once that is unpacked, its members.
    pub spool: Option<Arc<std::fs::File>>,
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub path: String,
    pub kind: Kind,
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    pub modified: i64,
    pub owner: Option<Arc<str>>,
    /// The user and the group.
    pub ids: Option<(u32, u32)>,
    /// What a link holds.
    pub target: Option<Box<str>>,
    /// Where a member's bytes start in its spool.
    pub offset: u64,
}

impl Listing {
    /// About how much memory its entries take.
    pub fn weight(&self) -> usize {
        self.entries.iter().map(Entry::weight).sum()
    }
}

/// Counts the entries of a listing as they arrive, so that one too large is refused before it is held.
#[derive(Default)]
pub struct Tally {
    entries: AtomicUsize,
    bytes: AtomicUsize,
}

impl Tally {
    pub fn add(&self, entry: &Entry) -> Result<()> {
        let is_counted = self.entries.fetch_add(1, Ordering::Relaxed) < MAX_ENTRIES;
        self.add_bytes(entry.weight()).and(if is_counted { Ok(()) } else { Err(too_many_entries()) })
    }

    pub fn add_bytes(&self, bytes: usize) -> Result<()> {
        let fits = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= MAX_LISTING_BYTES;
        if fits { Ok(()) } else { Err(too_many_entries()) }
    }
}

pub fn too_many_entries() -> Error {
    Code::LimitExceeded
        .error(format!(
            "a glob, tree or archive holds more than can be judged ({MAX_ENTRIES} entries, or fewer with long paths); \
             nothing ran"
        ))
        .hint("Name a smaller folder or a narrower pattern, or use `exclude`.")
}

impl Entry {
    fn weight(&self) -> usize {
        const ALLOCATIONS: usize = 40;
        size_of::<Self>() + ALLOCATIONS + self.path.len() + self.target.as_deref().map_or(0, str::len)
    }

    pub fn missing(path: &str) -> Self {
        Self { path: path.to_owned(), kind: Kind::Missing, ..Self::default() }
    }
}

/// What to give a file that is being made. Whatever is unset is left to the system.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stamp {
    pub mode: Option<u32>,
    pub modified: Option<i64>,
    pub ids: Option<(u32, u32)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    File,
    Folder,
    Link,
    /// A device, socket or FIFO.
    Special,
    Missing,
}

/// The host's answer about one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    /// Anything but a link, or nothing at all.
    Plain,
    Link(String),
    Hidden,
}

/// A path that a plan relies on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub path: String,
    /// Whether a link in the last place is followed.
    pub follow: bool,
    pub sudo: Option<String>,
}

#[derive(Debug, Default)]
pub struct Resolved {
    pub path: String,
    /// The links that were followed, in order.
    pub links: Vec<String>,
    pub problem: Option<String>,
    /// The length of all the paths that it passed, each of which the host has to check.
    pub cost: usize,
}

impl Facts {
    pub fn resolve(&self, path: &str, follow: bool) -> Resolved {
        self.walk(path, follow, |_| {})
    }

    /// Every path whose being a link or not decides where `routes` lead.
    pub fn steps<'a>(&self, routes: impl IntoIterator<Item = &'a Route>) -> BTreeSet<String> {
        let mut steps = BTreeSet::new();
        for route in routes {
            self.walk(&route.path, route.follow, |step| {
                if !steps.contains(step) {
                    steps.insert(step.to_owned());
                }
            });
        }
        steps
    }

    /// The steps of `routes` that rest on an assumption.
    pub fn unexamined<'a>(&self, routes: impl IntoIterator<Item = &'a Route>) -> Vec<String> {
        self.steps(routes).into_iter().filter(|step| !self.examined.contains(step)).collect()
    }

    /// The files that an approval covers, by their paths.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, bool, &Listing)> {
        self.listings.iter().filter_map(|(question, listing)| match question {
            Question::Input { path, is_local, .. } => Some((path.as_str(), *is_local, &**listing)),
            _ => None,
        })
    }

    /// The hash that an approval covers, if the file is one of its inputs.
    pub fn approved_hash(&self, path: &str, is_local: bool) -> Option<&str> {
        let question = |shown| Question::Input { path: path.to_owned(), is_local, shown };
        self.listings.range(question(0)..=question(usize::MAX)).next()?.1.sha256.as_deref()
    }

    pub fn node(&self, path: &str) -> Node {
        match self.links.get(path) {
            Some(target) => Node::Link(target.clone()),
            None if self.hidden.contains(path) => Node::Hidden,
            None => Node::Plain,
        }
    }

    pub fn learn(&mut self, path: String, node: Node) {
        self.links.remove(&path);
        self.hidden.remove(&path);
        match node {
            Node::Plain => {}
            Node::Link(target) => drop(self.links.insert(path.clone(), target)),
            Node::Hidden => drop(self.hidden.insert(path.clone())),
        }
        self.examined.insert(path);
    }

    /// Resolves an absolute path as the kernel would, one name at a time.
    fn walk(&self, path: &str, follow: bool, mut visit: impl FnMut(&str)) -> Resolved {
        // `link/` and `link/.` name the target, even for calls that leave a link alone.
        let follow = follow || path.ends_with('/') || path.ends_with("/.");
        let mut pending: Vec<&str> = path::names(path).rev().collect();
        let mut at = Resolved::default();
        while let Some(name) = pending.pop() {
            let parent = at.path.len();
            if name == ".." {
                at.path.truncate(at.path.rfind('/').unwrap_or(0));
                continue;
            }
            at.path.push('/');
            at.path.push_str(name);
            // `/proc/self` differs for each process, but always leads to a sibling of itself.
            if (pending.is_empty() && !follow) || at.path == "/proc/self" || at.problem.is_some() {
                continue;
            }
            visit(&at.path);
            at.cost += at.path.len();
            if at.path.len() + pending.len() > MAX_PATH_BYTES || at.cost > MAX_PATH_BYTES * MAX_PATH_BYTES {
                at.problem = Some("it is too long once its links are followed".to_owned());
            } else if self.hidden.contains(&at.path) {
                at.problem = Some(format!("the login cannot examine {}", at.path));
            } else if at.links.len() == MAX_LINKS {
                at.problem = Some("its links form a loop".to_owned());
            } else if let Some(target) = self.links.get(&at.path) {
                at.links.push(at.path.clone());
                at.path.truncate(if target.starts_with('/') { 0 } else { parent });
                pending.extend(path::names(target).rev());
            }
        }
        if at.path.is_empty() {
            at.path.push('/');
        }
        at
    }
}

/// Resolves a path on the gateway's own machine, whether or not it exists.
pub fn resolve_here(path: &str) -> Resolved {
    let (routes, mut facts) = ([Route { path: path.to_owned(), follow: true, sudo: None }], Facts::default());
    loop {
        let steps = facts.unexamined(&routes);
        if steps.is_empty() {
            return facts.resolve(path, true);
        }
        for step in steps {
            let node = match std::fs::read_link(crate::platform::native_path(&step)) {
                Ok(target) => target.to_str().map_or(Node::Hidden, |_| Node::Link(crate::platform::path_text(&target))),
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Node::Hidden,
                Err(_) => Node::Plain,
            };
            facts.learn(step, node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_links(links: &[(&str, &str)]) -> Facts {
        let links = links.iter().map(|(link, target)| (link.to_string(), target.to_string()));
        Facts { links: links.collect(), ..Facts::default() }
    }

    #[test]
    fn dot_dot_applies_after_the_link_before_it() {
        let facts = with_links(&[("/srv/out", "../etc/ssh")]);
        assert_eq!(facts.resolve("/srv/out/../passwd", true).path, "/etc/passwd");
    }

    #[test]
    fn a_trailing_slash_follows_a_link_that_would_be_left_alone() {
        let facts = with_links(&[("/srv/out", "/etc")]);
        assert_eq!(facts.resolve("/srv/out", false).path, "/srv/out");
        assert_eq!(facts.resolve("/srv/out/", false).path, "/etc");
    }

    #[test]
    fn a_loop_is_a_problem() {
        let facts = with_links(&[("/a", "b"), ("/b", "a")]);
        assert!(facts.resolve("/a", true).problem.is_some());
    }
}
