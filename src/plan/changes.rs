//! Changes to a tree, and how to work out those that make one tree hold another's entries. Syncing,
//! copying and extracting all do that.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::sync::Arc;

use super::draft::{Draft, Touch};
use crate::effect::Access;
use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Kind, Listing, Stamp};
use crate::path::{self, Excludes};
use crate::text::excerpt;

/// What an entry that is already there takes until it has been compared.
const COMPARISON_BYTES: usize = 300;

/// How long an unfinished file is kept for its transfer to resume.
pub const PARTIAL_LIFETIME_SECONDS: i64 = 24 * 3600;

/// A path argument: as the call named it, and with its links resolved.
#[derive(Debug, Clone, Default)]
pub struct Place {
    pub named: String,
    pub real: String,
    pub is_local: bool,
}

/// Changes at and below one place, in an order in which folders come before what they hold.
#[derive(Debug, Default)]
pub struct Batch {
    pub source: Option<Place>,
    /// Holds the files' bytes instead of `source`.
    pub spool: Option<Arc<File>>,
    pub destination: Place,
    /// The highest folder that may be made on the way to the destination.
    pub highest_folder: Option<String>,
    pub changes: Vec<Change>,
    pub unchanged: Vec<String>,
    /// The folders that both sides have.
    pub shared_folders: Vec<String>,
    /// What cannot be carried over, and why.
    pub left_out: Vec<(String, &'static str)>,
    pub is_dry_run: bool,
    pub summary: Summary,
}

/// Whose result it is.
#[derive(Debug, Default)]
pub enum Summary {
    #[default]
    Paths,
    Extraction,
    /// With the name under which to note its success, and the newest time in its source.
    Sync {
        key: String,
        newest: i64,
    },
}

#[derive(Debug)]
pub struct Change {
    /// Relative to the batch's places; empty for the place itself.
    pub path: String,
    pub deed: Deed,
}

#[derive(Debug)]
pub enum Deed {
    Remove {
        is_folder: bool,
    },
    /// An unfinished file of the gateway's own, which goes once it has expired.
    Expire {
        modified: i64,
    },
    MakeFolder,
    /// Makes a read-only folder writable, until it is restamped.
    OpenFolder {
        mode: u32,
    },
    /// `if_different`: sizes and times cannot tell, so the contents are compared first.
    Put {
        size: u64,
        offset: u64,
        stamp: Stamp,
        replaces: bool,
        if_different: bool,
    },
    Link {
        target: String,
        replaces: bool,
    },
    Restamp {
        stamp: Stamp,
        is_folder: bool,
    },
    /// From the source to the destination.
    Move {
        replaces: bool,
    },
}

pub struct Mirror {
    /// If not, an entry that exists is an error.
    pub overwrites: bool,
    /// Files of the same size and time count as equal if they are older than this. Unset: none do.
    pub equal_before: Option<i64>,
    /// Files of the same size are compared by content, whatever their times.
    pub compares_all: bool,
    pub deletes: bool,
    pub excludes: Excludes,
}

impl Mirror {
    /// Everything is written, and nothing else is removed.
    pub fn copying(overwrites: bool) -> Result<Self> {
        Ok(Self { overwrites, equal_before: None, compares_all: false, deletes: false, excludes: Excludes::new(&[])? })
    }
}

impl Place {
    pub fn at(&self, relative: &str) -> String {
        if relative.is_empty() { self.real.clone() } else { path::join(&self.real, relative) }
    }

    pub fn named_at(&self, relative: &str) -> String {
        if relative.is_empty() { self.named.clone() } else { path::join(&self.named, relative) }
    }

    /// A listing of this place, by relative path.
    pub fn entries<'a>(&self, listing: &'a Listing) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let root = self.real.clone();
        listing.entries.iter().filter_map(move |entry| Some((path::below(&entry.path, &root)?, entry)))
    }

    /// Its own entry.
    pub fn top<'a>(&self, listing: &'a Listing) -> Result<&'a Entry> {
        listing.entries.first().ok_or_else(|| Code::NotFound.error(format!("{} does not exist", excerpt(&self.named))))
    }
}

/// Whether a link at `relative` stays inside its tree, whatever other such links it passes through.
/// That holds if it climbs only at its start, through real folders, and no higher than the root.
fn link_stays_inside(relative: &str, target: &str) -> bool {
    let climbs = path::names(target).take_while(|name| *name == "..").count();
    !target.is_empty()
        && !target.starts_with('/')
        && climbs < path::names(relative).count()
        && path::names(target).skip(climbs).all(|name| name != "..")
}

/// What to tell of a listing that is not complete.
pub fn unread_folders(listing: &Listing) -> Option<(String, &'static str)> {
    listing.partial.then(|| (".".to_owned(), "some folder in it cannot be read"))
}

pub fn already_exists(path: &str) -> Error {
    Code::AlreadyExists.error(format!("{} exists", excerpt(path))).hint("Set `overwrite` to replace it.")
}

impl Batch {
    /// Adds a change with its effect.
    pub(super) fn add(&mut self, draft: &mut Draft, how: &Touch, relative: &str, deed: Deed) {
        let access = if matches!(deed, Deed::Remove { .. }) { Access::Delete } else { Access::Write };
        draft.touch_below(&self.destination, relative, &how.with(access));
        if let Deed::Link { target, .. } = &deed {
            draft.relinks |= !self.destination.is_local;
            for access in [Access::Read, Access::Write] {
                draft.touch_below(&self.destination, &link_target(relative, target), &how.with(access));
            }
        }
        if draft.spend(relative.len()) {
            self.changes.push(Change { path: relative.to_owned(), deed });
        }
    }

    /// Adds the changes after which the destination holds `wanted`, which is in name order.
    pub(super) fn mirror(
        &mut self,
        draft: &mut Draft,
        how: &Touch,
        wanted: &[(&str, &Entry)],
        present: &Listing,
        rules: &Mirror,
    ) -> Result<()> {
        let mut present: BTreeMap<&str, &Entry> = self.destination.entries(present).collect();
        draft.spend(present.len() * COMPARISON_BYTES);
        let leaves = |(relative, entry): (&&str, &&Entry)| {
            let stays = entry.target.as_deref().is_some_and(|target| link_stays_inside(relative, target));
            (entry.kind == Kind::Link && !stays && wanted.binary_search_by_key(relative, |(name, _)| name).is_err())
                .then(|| (*relative).to_owned())
        };
        let outward_links: HashSet<String> = present.iter().filter_map(leaves).collect();
        // Neither side is touched at or below these.
        let mut blocked: HashSet<&str> = HashSet::new();
        let mut folders = Vec::new();
        for &(relative, entry) in wanted {
            // Each of its folders is looked at for it.
            draft.spend(relative.len() * path::names(relative).count() / 16);
            draft.check_budget()?;
            if path::is_partial(relative) || rules.excludes.cover(relative, entry.kind == Kind::Folder) {
                continue;
            }
            let old = present.remove(relative);
            if !blocked.is_empty() && with_folders(relative).any(|path| blocked.contains(path)) {
                continue;
            }
            if let Some(source) = &self.source {
                draft.touch_below(source, relative, &how.with(Access::Read));
            }
            draft.spend(entry.target.as_deref().map_or(0, |target| target.len() * path::names(target).count() / 16));
            let leads_out = entry.target.as_deref().is_some_and(|target| {
                with_folders(&link_target(relative, target)).any(|path| outward_links.contains(path))
            });
            if let Some(why) = obstacle(relative, entry, old, rules).or(leads_out.then_some(LEAVES_TREE)) {
                if relative.is_empty() {
                    return Err(Code::InvalidArgument.error(format!("it cannot be copied: {why}")));
                }
                self.left_out.push((relative.to_owned(), why));
                blocked.insert(relative);
                continue;
            }
            let is_same_folder = entry.kind == Kind::Folder && old.is_some_and(|old| old.kind == Kind::Folder);
            if old.is_some() && !rules.overwrites && !is_same_folder {
                return Err(already_exists(&self.destination.named_at(relative)));
            }
            // A file and a folder cannot be swapped in one step.
            let is_in_the_way = |old: &&Entry| (old.kind == Kind::Folder) != (entry.kind == Kind::Folder);
            if let Some(old) = old.filter(is_in_the_way) {
                self.add(draft, how, relative, Deed::Remove { is_folder: old.kind == Kind::Folder });
            }
            let old = old.filter(|old| !is_in_the_way(old));
            if entry.kind == Kind::Folder {
                folders.push((relative, entry, old));
            }
            // A copy is no reason to open up a file that was there.
            let keeps_mode = self.source.is_some() && rules.equal_before.is_none();
            let with_old_mode = old
                .filter(|old| keeps_mode && old.kind == entry.kind)
                .map(|old| Entry { mode: old.mode, ..entry.clone() });
            match deed(with_old_mode.as_ref().unwrap_or(entry), old, rules) {
                Some(deed) => self.add(draft, how, relative, deed),
                None if entry.kind != Kind::Folder => self.unchanged.push(relative.to_owned()),
                None => self.shared_folders.push(relative.to_owned()),
            }
        }
        present.retain(|relative, _| blocked.is_empty() || !with_folders(relative).any(|path| blocked.contains(path)));
        self.remove_the_rest(draft, how, present, rules);

        let touched: HashSet<String> = self.changes.iter().map(|change| parent_of(&change.path).to_owned()).collect();
        for (relative, entry, old) in folders {
            // A copy leaves the folders that were there as they are, and a sync leaves its root so.
            let is_kept = old.is_some_and(|old| {
                relative.is_empty()
                    || rules.equal_before.is_none()
                    || (stamp_of(old) == stamp_of(entry) && !touched.contains(relative))
            });
            if !is_kept {
                if let Some(old) = old.filter(|old| old.mode & 0o200 == 0 && touched.contains(relative)) {
                    self.add(draft, how, relative, Deed::OpenFolder { mode: old.mode | 0o700 });
                }
                self.add(draft, how, relative, Deed::Restamp { stamp: stamp_of(entry), is_folder: true });
            }
        }
        Ok(())
    }

    fn remove_the_rest(&mut self, draft: &mut Draft, how: &Touch, present: BTreeMap<&str, &Entry>, rules: &Mirror) {
        for (relative, entry) in present {
            let is_folder = entry.kind == Kind::Folder;
            if path::is_partial(relative) {
                self.changes
                    .push(Change { path: relative.to_owned(), deed: Deed::Expire { modified: entry.modified } });
            } else if rules.deletes && !relative.is_empty() {
                match (rules.excludes.cover(relative, is_folder), path::is_mended(relative)) {
                    (true, _) => self.left_out.push((relative.to_owned(), "")),
                    (_, true) => self.left_out.push((relative.to_owned(), NOT_UTF8)),
                    _ => self.add(draft, how, relative, Deed::Remove { is_folder }),
                }
            }
        }
    }
}

pub const NOT_UTF8: &str = "its name is not UTF-8";

const LEAVES_TREE: &str = "it is a link that may leave the tree";

/// A relative path, then each folder around it.
pub fn with_folders(relative: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(relative), |path| Some(parent_of(path)).filter(|_| !path.is_empty()))
}

pub fn parent_of(relative: &str) -> &str {
    relative.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Where a link that stays inside its tree points, relative to that tree.
pub fn link_target(relative: &str, target: &str) -> String {
    path::clean(&format!("/{}/{target}", parent_of(relative)))[1..].to_owned()
}

/// Set-id bits are never carried over.
fn stamp_of(entry: &Entry) -> Stamp {
    Stamp { mode: Some(entry.mode & 0o777), modified: Some(entry.modified.clamp(0, u32::MAX.into())), ids: None }
}

/// Why an entry cannot be carried anywhere.
pub fn flaw(relative: &str, entry: &Entry) -> Option<&'static str> {
    match entry.kind {
        _ if path::is_mended(relative) || entry.target.as_deref().is_some_and(path::is_mended) => Some(NOT_UTF8),
        Kind::Special | Kind::Missing => Some("it is not a file, folder or link"),
        Kind::Link if !entry.target.as_deref().is_some_and(|target| link_stays_inside(relative, target)) => {
            Some(LEAVES_TREE)
        }
        _ => None,
    }
}

fn obstacle(relative: &str, entry: &Entry, old: Option<&Entry>, rules: &Mirror) -> Option<&'static str> {
    let is_folder = |entry: &Entry| entry.kind == Kind::Folder;
    let other_kind = old.filter(|old| rules.overwrites && is_folder(old) != is_folder(entry));
    flaw(relative, entry).or(match other_kind {
        Some(old) if rules.excludes.cover(relative, is_folder(old)) => Some("an excluded entry is in its place"),
        Some(old) if !rules.deletes && is_folder(old) => Some("a folder is in its place"),
        Some(_) if !rules.deletes && rules.equal_before.is_some() => Some("a file is in its place"),
        _ => None,
    })
}

fn deed(entry: &Entry, old: Option<&Entry>, rules: &Mirror) -> Option<Deed> {
    match entry.kind {
        Kind::Folder => old.is_none().then_some(Deed::MakeFolder),
        Kind::Link if rules.equal_before.is_some() && old.is_some_and(|old| old.target == entry.target) => None,
        Kind::Link => Some(Deed::Link { target: entry.target.as_deref()?.to_owned(), replaces: old.is_some() }),
        _ => {
            let old_file = old.filter(|old| old.kind == Kind::File);
            let stamp = Stamp { ids: old_file.and_then(|old| old.ids), ..stamp_of(entry) };
            let put = |if_different| Deed::Put {
                size: entry.size,
                offset: entry.offset,
                stamp,
                replaces: old.is_some(),
                if_different,
            };
            match (old_file.filter(|old| old.size == entry.size), rules.equal_before) {
                (Some(_), Some(_)) if rules.compares_all => Some(put(true)),
                (Some(old), Some(before)) if stamp_of(old).modified == stamp.modified => {
                    match entry.modified < before {
                        false => Some(put(true)),
                        true => (stamp_of(old) != stamp_of(entry))
                            .then_some(Deed::Restamp { stamp: stamp_of(entry), is_folder: false }),
                    }
                }
                _ => Some(put(false)),
            }
        }
    }
}
