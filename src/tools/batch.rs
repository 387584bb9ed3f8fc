//! Carries out a batch of changes, for `dir-sync`, `manage-files` and extraction.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::reply::{tell_skipped, within_budget};
use super::side::Side;
use crate::chunks::{self, Chunks, Writing};
use crate::error::{Code, Error, Result};
use crate::facts::Stamp;
use crate::gate::Permit;
use crate::local::{LocalFiles, notes, spool_chunks};
use crate::path;
use crate::plan::{Batch, Change, Deed, PARTIAL_LIFETIME_SECONDS, Summary, link_target, parent_of, with_folders};
use crate::ssh::Files;

/// How many bytes may be under way at once, and what a change counts for besides its own.
const BYTES_IN_FLIGHT: u64 = 14 * 1024 * 1024;
const CHANGE_BYTES: u64 = 4 * 1024;

/// The most that one file has under way, however large it is.
const FILE_BYTES: u64 = 10 * 1024 * 1024;

struct Work<'a> {
    permit: &'a Permit,
    batch: &'a Batch,
    from: Side<'a>,
    to: Side<'a>,
    most_at_once: usize,
}

#[derive(Default)]
struct Failures<'a> {
    changes: Vec<&'a Change>,
    first: Option<Error>,
}

impl<'a> Failures<'a> {
    fn add(&mut self, change: &'a Change, error: Error) {
        self.changes.push(change);
        self.first.get_or_insert(error);
    }
}

pub async fn run(mut files: Files<'_>, permit: &Permit, batch: &Batch, state_dir: &Path) -> Result<Value> {
    let began = Timestamp::now().as_second();
    let (mut changes, denied) = permitted(batch, permit);
    if !batch.is_dry_run {
        files
            .widen(
                changes.iter().map(|change| size(change).saturating_add(4 * CHANGE_BYTES)).fold(0, u64::saturating_add),
            )
            .await;
    }
    let local = batch
        .source
        .iter()
        .chain([&batch.destination])
        .find(|place| place.is_local)
        .map(|place| LocalFiles::open(permit, &place.real))
        .transpose()?;
    let side = |is_local: bool| local.as_ref().filter(|_| is_local).map_or(Side::Remote(&files), Side::Local);
    let from = side(batch.source.as_ref().is_some_and(|source| source.is_local));
    let work = Work { permit, batch, from, to: side(batch.destination.is_local), most_at_once: files.open_limit() * 2 };

    let (equal, failures) = files
        .attempt("changing files; each is whole, old or new", async {
            let equal = work.find_equal(&changes).await?;
            let failures = if batch.is_dry_run { Failures::default() } else { work.apply(&changes, &equal).await? };
            Ok((equal, failures))
        })
        .await?;
    let failed: HashSet<usize> = failures.changes.iter().map(|change| std::ptr::from_ref(*change).addr()).collect();
    changes.retain(|change| {
        !equal.contains(change.path.as_str()) && !failed.contains(&std::ptr::from_ref(*change).addr())
    });
    let unchanged = batch.unchanged.iter().filter(|path| !denied.contains(path.as_str())).count() + equal.len();
    let mut result = summarise(batch, &changes, unchanged, permit.server().result_bytes);
    tell_skipped(&mut result, denied, &batch.left_out);

    if let Failures { changes: failed, first: Some(mut error) } = failures {
        if failed.len() > 1 || !changes.is_empty() {
            error.message += &format!("; {} changes failed, and the others were made", failed.len());
            error.details.extend(result.as_object().cloned().unwrap_or_default());
            error = error.with("failed", failed.iter().take(50).map(|change| change.path.as_str()).collect::<Vec<_>>());
        }
        return Err(error);
    }
    if let (Summary::Sync { key, newest }, false) = (&batch.summary, batch.is_dry_run) {
        notes::note_sync(state_dir, key, *newest, began);
    }
    Ok(result)
}

/// The changes that the policy leaves, and the entries that it denies.
fn permitted<'a>(batch: &'a Batch, permit: &Permit) -> (Vec<&'a Change>, HashSet<&'a str>) {
    let places = || batch.source.iter().chain([&batch.destination]);
    let is_denied = |relative: &str| {
        !permit.skipped().is_empty() && places().any(|place| permit.skipped().contains(&place.named_at(relative)))
    };
    let is_refused = |change: &Change| {
        is_denied(&change.path)
            || matches!(&change.deed, Deed::Link { target, .. } if is_denied(&link_target(&change.path, target)))
    };
    let mut denied: HashSet<&str> =
        batch.changes.iter().filter(|change| is_refused(change)).map(|change| change.path.as_str()).collect();
    denied.extend(
        batch.unchanged.iter().chain(&batch.shared_folders).map(String::as_str).filter(|relative| is_denied(relative)),
    );
    // A folder stays as long as anything in it does.
    let kept: HashSet<&str> = denied
        .iter()
        .copied()
        .chain(batch.left_out.iter().map(|(path, _)| path.as_str()))
        .flat_map(with_folders)
        .collect();
    let is_left = |change: &&'a Change| match change.deed {
        Deed::Remove { is_folder: true } if kept.contains(change.path.as_str()) => false,
        _ => denied.is_empty() || !with_folders(&change.path).any(|path| denied.contains(path)),
    };
    (batch.changes.iter().filter(is_left).collect(), denied)
}

fn size(change: &Change) -> u64 {
    if let Deed::Put { size, .. } = change.deed { size } else { 0 }
}

fn cost(change: &Change) -> u64 {
    size(change).min(FILE_BYTES) + CHANGE_BYTES
}

/// Groups the changes so that those in one group do not depend on each other, except for folders, which
/// are made in order.
fn waves<'a>(changes: &[&'a Change]) -> Vec<Vec<&'a Change>> {
    let mut waves: BTreeMap<(u8, isize), Vec<&Change>> = BTreeMap::new();
    let is_new_folder = |change: &&&Change| matches!(change.deed, Deed::MakeFolder);
    let new_folders: HashSet<&str> = changes.iter().filter(is_new_folder).map(|change| change.path.as_str()).collect();
    for change in changes {
        let depth = path::names(&change.path).count() as isize;
        let place = match change.deed {
            Deed::OpenFolder { .. } => (0, -1),
            Deed::Remove { is_folder: false } | Deed::Expire { .. } => (0, 0),
            Deed::Remove { is_folder: true } => (1, -depth),
            // Inside a folder that has just been made, nothing can stand in the way.
            Deed::MakeFolder => (2, (depth > 0 && new_folders.contains(parent_of(&change.path))).into()),
            Deed::Put { .. } | Deed::Link { .. } | Deed::Move { .. } => (3, 0),
            // A mode may close a folder, so what lies in it goes first.
            Deed::Restamp { stamp, .. } if stamp.mode.is_some_and(|mode| mode & 0o100 == 0) => (5, -depth),
            Deed::Restamp { .. } => (4, 0),
        };
        waves.entry(place).or_default().push(change);
    }
    waves.into_values().collect()
}

impl<'a> Work<'a> {
    /// The files that turn out to have the same content on both sides.
    async fn find_equal(&self, changes: &[&'a Change]) -> Result<HashSet<&'a str>> {
        let Some(source) = &self.batch.source else { return Ok(HashSet::new()) };
        let destination = &self.batch.destination;
        let doubtful: Vec<&Change> = changes
            .iter()
            .copied()
            .filter(|change| matches!(change.deed, Deed::Put { if_different: true, .. }))
            .collect();
        let mut equal = HashSet::new();
        for group in doubtful.chunks(5000) {
            let [ours, theirs] = [source, destination]
                .map(|place| group.iter().map(|change| (place.at(&change.path), size(change))).collect::<Vec<_>>());
            let (wanted, present) = tokio::try_join!(self.from.hashes(&ours), self.to.hashes(&theirs))?;
            let is_equal = |change: &&&Change| {
                wanted
                    .get(&source.at(&change.path))
                    .is_some_and(|hash| present.get(&destination.at(&change.path)) == Some(hash))
            };
            equal.extend(group.iter().filter(is_equal).map(|change| change.path.as_str()));
            self.permit.advance(0);
        }
        Ok(equal)
    }

    /// Goes on past a change that fails, unless the link is lost.
    async fn apply(&self, changes: &[&'a Change], equal: &HashSet<&str>) -> Result<Failures<'a>> {
        self.permit.expect_bytes(
            changes
                .iter()
                .filter(|change| !equal.contains(change.path.as_str()))
                .map(|change| size(change))
                .fold(0, u64::saturating_add),
        );
        let mut failures = Failures::default();
        for wave in waves(changes) {
            // Whatever stands where a folder could not be made may be a link, so nothing goes below it.
            let missing: HashSet<&str> = failures
                .changes
                .iter()
                .filter(|failed| matches!(failed.deed, Deed::MakeFolder))
                .map(|failed| failed.path.as_str())
                .collect();
            let (mut running, mut bytes, mut waiting) = (FuturesUnordered::new(), 0, wave.into_iter().peekable());
            loop {
                while let Some(change) = waiting.next_if(|next| {
                    running.is_empty() || (running.len() < self.most_at_once && bytes + cost(next) <= BYTES_IN_FLIGHT)
                }) {
                    if !missing.is_empty()
                        && (missing.contains("") || with_folders(&change.path).any(|path| missing.contains(path)))
                    {
                        failures.add(change, Code::NotFound.error("its folder could not be made"));
                        continue;
                    }
                    bytes += cost(change);
                    running.push(self.make(change, equal.contains(change.path.as_str())));
                }
                let Some((change, made)) = running.next().await else { break };
                bytes -= cost(change);
                self.permit.advance(0);
                match made {
                    Err(error) if error.retriable && error.code == Code::SftpError => return Err(error),
                    Err(error) => failures.add(change, error),
                    Ok(()) => {}
                }
                // Local changes never wait, and would hold up every other call.
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(failures)
    }

    async fn make(&self, change: &'a Change, is_equal: bool) -> (&'a Change, Result<()>) {
        let mut made = self.attempt(change, is_equal).await;
        // The folders above a new destination are mostly there, so they are only looked for once it has failed.
        let is_new =
            change.path.is_empty() && matches!(change.deed, Deed::MakeFolder | Deed::Put { replaces: false, .. });
        if let Some(highest) = self.batch.highest_folder.as_ref().filter(|_| is_new && made.is_err()) {
            let again = async {
                self.to.make_way(&self.batch.destination.real, highest).await?;
                self.attempt(change, is_equal).await
            };
            made = Box::pin(again).await;
        }
        (change, made)
    }

    fn source_chunks(&self, path: String, size: u64) -> Result<Chunks<'a>> {
        let chunks = self.from.chunks(path.clone(), 0, size)?;
        Ok(match self.permit.facts().approved_hash(&path, self.from.is_local()) {
            Some(sha256) => chunks::as_approved(chunks, path, sha256),
            None => chunks,
        })
    }

    async fn attempt(&self, change: &Change, is_equal: bool) -> Result<()> {
        let (to, path) = (self.to, self.batch.destination.at(&change.path));
        let origin = || self.batch.source.as_ref().map(|source| source.at(&change.path)).unwrap_or_default();
        match change.deed {
            Deed::Remove { is_folder } => to.remove(&path, is_folder).await,
            Deed::Expire { modified } if modified < Timestamp::now().as_second() - PARTIAL_LIFETIME_SECONDS => {
                to.remove(&path, false).await.or(Ok(()))
            }
            Deed::Expire { .. } => Ok(()),
            Deed::OpenFolder { mode } => {
                to.restamp(&path, Stamp { mode: Some(mode), ..Stamp::default() }).await.or(Ok(()))
            }
            Deed::MakeFolder => to.make_folder(&path).await,
            Deed::Link { ref target, replaces } => to.link(&path, target, replaces).await,
            Deed::Move { replaces } => to.rename(&origin(), &path, replaces).await,
            // Only its owner may set a folder's time, and a shared folder is no reason to fail.
            Deed::Restamp { stamp, is_folder } => to
                .restamp(&path, stamp)
                .await
                .or_else(|error| if is_folder && !error.retriable { Ok(()) } else { Err(error) }),
            Deed::Put { stamp, .. } if is_equal => to.restamp(&path, Stamp { ids: None, ..stamp }).await.or(Ok(())),
            Deed::Put { size, offset, stamp, replaces, .. } => {
                let reached = AtomicU64::new(0);
                let written = |end| self.permit.advance(end - reached.swap(end, Ordering::Relaxed));
                let put = async {
                    let chunks = match &self.batch.spool {
                        Some(spool) => spool_chunks(spool.clone(), offset, size),
                        None => {
                            let replaced = (replaces && self.from.is_local()).then_some(path.as_str());
                            to.unmarked(self.source_chunks(origin(), size)?, size, replaced)
                        }
                    };
                    to.stage(&path, chunks, Writing { size, stamp, durable: false, written: &written })
                        .await?
                        .publish(&path, replaces)
                        .await
                };
                Box::pin(put).await
            }
        }
    }
}

fn summarise(batch: &Batch, made: &[&Change], unchanged: usize, budget: usize) -> Value {
    let is_told = |change: &&Change| {
        !path::is_partial(&change.path)
            && !matches!(change.deed, Deed::Restamp { is_folder: true, .. } | Deed::OpenFolder { .. })
    };
    let mut told: Vec<&Change> = made.iter().copied().filter(is_told).collect();
    told.dedup_by_key(|change| {
        matches!(batch.summary, Summary::Paths).then_some(change.path.as_str()).ok_or(std::ptr::from_ref(*change))
    });
    let count = |is_it: fn(&Deed) -> bool| told.iter().filter(|change| is_it(&change.deed)).count();
    let copied = count(|deed| matches!(deed, Deed::Put { .. } | Deed::Link { .. }));
    let bytes = told.iter().map(|change| size(change)).fold(0, u64::saturating_add);
    let mut result = match batch.summary {
        Summary::Extraction => json!({"files": copied, "bytes": bytes}),
        Summary::Paths => {
            let shown = within_budget(&told, budget, |change| batch.destination.named.len() + change.path.len() + 4);
            let paths: Vec<String> = shown.iter().map(|change| batch.destination.named_at(&change.path)).collect();
            json!({"total": told.len(), "truncated": paths.len() < told.len(), "paths": paths})
        }
        Summary::Sync { .. } => {
            let (deleted, restamped) = (
                count(|deed| matches!(deed, Deed::Remove { is_folder: false })),
                count(|deed| matches!(deed, Deed::Restamp { .. })),
            );
            told.retain(|change| !change.path.is_empty());
            let shown: Vec<&str> = within_budget(&told, budget, |change| change.path.len() + 4)
                .iter()
                .map(|change| change.path.as_str())
                .collect();
            json!({"transferred": copied, "unchanged": unchanged + restamped, "deleted": deleted, "bytes": bytes, "truncated": shown.len() < told.len(), "changes": shown})
        }
    };
    if batch.is_dry_run {
        result["dryRun"] = true.into();
    }
    result
}
