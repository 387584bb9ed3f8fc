//! Gathers a file tool's facts over SFTP, which works where there is no shell.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::StatusCode;

use super::Files;
use super::session::{Session, entry, has_status};
use crate::chunks;
use crate::error::Result;
use crate::facts::{
    Entry, Facts, Kind, Listing, MAX_ENTRIES, MAX_HASHED_BYTES, Node, Question, Route, Tally, too_many_entries,
};
use crate::gate::Terms;
use crate::local::{self, archive};
use crate::path::{self, Excludes};
use crate::ssh::Host;

const REQUESTS_IN_FLIGHT: usize = 256;
const FOLDERS_READ_AHEAD: usize = 600;
const MAX_OWNER_BYTES: usize = 64;

/// The largest file that is held in memory to be edited or compared.
const MAX_CONTENT_BYTES: u64 = 16 * 1024 * 1024;

pub type Seen = HashMap<String, Entry>;
type Folders = HashMap<String, Result<Option<Vec<Entry>>>>;

impl<'a> Files<'a> {
    pub(in crate::ssh) async fn look(
        host: Arc<Host>,
        terms: &'a Terms,
        facts: Facts,
        state_dir: &Path,
    ) -> Result<Facts> {
        let mut files = Self::new(host, terms).await?;
        let session = files.session.clone();
        session.attempt(terms, "looking at its paths", files.answer(facts, state_dir)).await
    }

    async fn answer(&mut self, mut facts: Facts, state_dir: &Path) -> Result<Facts> {
        let (plan, judged) = (self.terms.plan(), self.terms.facts());
        let likely = likely_folders(&plan.questions, &facts);
        self.widen(if likely.len() > self.open_limit() { u64::MAX } else { 0 }).await;
        let tally = Tally::default();
        let read = async |folder: String| (folder.clone(), self.next_lane().folder(&folder, &tally).await);
        let (seen, ahead) =
            tokio::join!(biased; self.session.settle(&plan.routes, &mut facts), join_all(likely.into_iter().map(read)));
        // What was read through a link that has not been judged is dropped unseen.
        let mut ahead: Folders = ahead.into_iter().collect();
        self.seen = seen?;
        if facts.links != judged.links || facts.hidden != judged.hidden {
            return Ok(facts);
        }
        for question in &plan.questions {
            let listing = match question {
                Question::Tree { root, depth, exclude, .. } => {
                    self.tree(self.entry(root).await?, depth.unwrap_or(u32::MAX), &Excludes::new(exclude)?, &mut ahead)
                        .await?
                }
                Question::Content(path) => self.content(path).await?,
                Question::Input { path, is_local: false, shown } => self.input(path, *shown).await?,
                Question::Members(path) => self.fetch_archive(path, state_dir).await?,
                Question::Home => {
                    let mut home = self
                        .session
                        .raw
                        .realpath(".")
                        .await
                        .map_err(|error| self.session.error("the login home", error))?;
                    facts.home = home.files.pop().map(|file| path::join("/", &file.filename));
                    continue;
                }
                _ => continue,
            };
            facts.listings.insert(question.clone(), listing.into());
        }
        Ok(facts)
    }

    /// What was read `ahead` only counts once its parent has shown it to be a real folder.
    async fn tree(&self, top: Entry, depth: u32, excludes: &Excludes, ahead: &mut Folders) -> Result<Listing> {
        let root = top.path.clone();
        let is_entered = |entry: &Entry| {
            let relative = path::below(&entry.path, &root).unwrap_or_default();
            entry.kind == Kind::Folder
                && path::names(relative).count() < depth as usize
                && !path::is_mended(relative)
                && !excludes.cover(relative, true)
        };
        let mut wanted: Vec<String> = is_entered(&top).then(|| root.clone()).into_iter().collect();
        let mut listing = Listing {
            entries: Some(top).filter(|top| top.kind != Kind::Missing).into_iter().collect(),
            ..Listing::default()
        };
        let tally = Tally::default();
        let read = async |folder: String| self.next_lane().folder(&folder, &tally).await;
        let mut reading = FuturesUnordered::new();
        loop {
            let entries = match wanted.pop_if(|folder| ahead.contains_key(folder) || reading.len() < self.open_limit())
            {
                Some(folder) => match ahead.remove(&folder) {
                    Some(entries) => {
                        entries.iter().flatten().flatten().try_for_each(|entry| tally.add(entry))?;
                        entries?
                    }
                    None => {
                        reading.push(read(folder));
                        continue;
                    }
                },
                None => match reading.next().await {
                    Some(entries) => entries?,
                    None => break,
                },
            };
            let is_unnameable = |entry: &Entry| {
                entry.kind == Kind::Folder
                    && path::is_mended(&entry.path)
                    && !excludes.cover(path::below(&entry.path, &root).unwrap_or_default(), true)
            };
            listing.partial |= entries.as_ref().is_none_or(|entries| entries.iter().any(is_unnameable));
            wanted.extend(entries.iter().flatten().filter(|entry| is_entered(entry)).map(|folder| folder.path.clone()));
            listing.entries.extend(entries.into_iter().flatten());
        }
        let mut links: Vec<&mut Entry> = listing.entries.iter_mut().filter(|entry| entry.kind == Kind::Link).collect();
        for group in links.chunks_mut(REQUESTS_IN_FLIGHT) {
            let targets = join_all(group.iter().map(|link| self.session.link_target(&link.path))).await;
            for (link, target) in group.iter_mut().zip(targets) {
                link.target = target.ok().filter(|target| !path::is_mended(target)).map(Into::into);
                tally.add_bytes(link.target.as_deref().map_or(0, str::len))?;
            }
        }
        listing.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(listing)
    }

    /// Partial if the file is there but its bytes are not to be had.
    async fn content(&self, path: &str) -> Result<Listing> {
        let entry = self.entry(path).await?;
        let content = match entry.kind {
            Kind::Missing => return Ok(Listing::default()),
            Kind::File if entry.size <= MAX_CONTENT_BYTES => {
                Some(self.chunks(path.to_owned(), 0, entry.size, true).try_concat().await?)
            }
            _ => None,
        };
        Ok(Listing {
            entries: vec![entry],
            partial: content.is_none(),
            content: content.unwrap_or_default(),
            ..Listing::default()
        })
    }

    async fn input(&self, path: &str, shown: usize) -> Result<Listing> {
        let entry = self.entry(path).await?;
        if entry.kind != Kind::File {
            return Ok(Listing::default());
        }
        if entry.size > MAX_HASHED_BYTES {
            return Ok(Listing { entries: vec![entry], ..Listing::default() });
        }
        let chunks = self.chunks(path.to_owned(), 0, entry.size, true);
        chunks::as_input(entry, chunks, shown, &|| self.terms.advance(0)).await
    }

    async fn fetch_archive(&mut self, path: &str, state_dir: &Path) -> Result<Listing> {
        let size = self.open(path).await?.size;
        if size > archive::MAX_BYTES {
            return Err(archive::too_large());
        }
        self.widen(size).await;
        let (mut spool, mut chunks) = (local::spool(state_dir)?, self.chunks(path.to_owned(), 0, size, true));
        while let Some(chunk) = chunks.try_next().await? {
            spool.write_all(&chunk).map_err(local::staging_error)?;
            self.terms.advance(0);
        }
        Ok(Listing { spool: Some(spool.into()), ..Listing::default() })
    }
}

/// The folders to read without waiting for the levels above them: each tree's top, and for a sync those that
/// the other side has.
fn likely_folders(questions: &BTreeSet<Question>, facts: &Facts) -> Vec<String> {
    let tops = questions.iter().filter_map(|question| match question {
        Question::Tree { root, depth, .. } if *depth != Some(0) => Some(root),
        _ => None,
    });
    tops.flat_map(|top| [top.clone()].into_iter().chain(local_folders(facts).map(|relative| path::join(top, relative))))
        .collect()
}

fn local_folders(facts: &Facts) -> impl Iterator<Item = &str> {
    let local = facts.listings.iter().filter_map(|(question, listing)| match question {
        Question::LocalTree { root, .. } => Some((root, listing)),
        _ => None,
    });
    let folders = local.flat_map(|(local_root, listing)| {
        listing
            .entries
            .iter()
            .filter(|entry| entry.kind == Kind::Folder)
            .filter_map(|entry| path::below(&entry.path, local_root))
    });
    folders.skip(1).take(FOLDERS_READ_AHEAD)
}

impl Session {
    /// Examines the steps of `routes` that are still assumed, following each link that turns up.
    pub(super) async fn settle(&self, routes: &BTreeSet<Route>, facts: &mut Facts) -> Result<Seen> {
        let mut seen = Seen::new();
        loop {
            let steps = facts.unexamined(routes);
            if steps.is_empty() {
                return Ok(seen);
            }
            let nodes = self.examine(&steps, &mut seen).await?;
            steps.into_iter().zip(nodes).for_each(|(step, node)| facts.learn(step, node));
        }
    }

    pub(super) async fn examine(&self, steps: &[String], seen: &mut Seen) -> Result<Vec<Node>> {
        let mut answers =
            stream::iter(0..steps.len()).map(|index| self.node(&steps[index])).buffered(REQUESTS_IN_FLIGHT);
        let mut nodes = Vec::with_capacity(steps.len());
        while let Some(answer) = answers.next().await {
            let (node, entry) = answer?;
            nodes.push(node);
            seen.extend(entry.map(|entry| (entry.path.clone(), entry)));
        }
        Ok(nodes)
    }

    async fn node(&self, path: &str) -> Result<(Node, Option<Entry>)> {
        let found = match self.raw.lstat(path).await {
            Ok(found) => entry(path.to_owned(), &found.attrs),
            Err(error) if has_status(&error, StatusCode::NoSuchFile) => {
                return Ok((Node::Plain, Some(Entry::missing(path))));
            }
            Err(SftpError::Status(status)) if status.status_code != StatusCode::ConnectionLost => {
                return Ok((Node::Hidden, None));
            }
            Err(error) => return Err(self.error(path, error)),
        };
        if found.kind != Kind::Link {
            return Ok((Node::Plain, Some(found)));
        }
        // The library mends names that are not UTF-8, after which they name something else.
        let target = self.link_target(path).await.ok().filter(|target| !target.is_empty() && !path::is_mended(target));
        Ok((target.map_or(Node::Hidden, Node::Link), Some(found)))
    }

    /// Nothing if the host will not list it.
    pub(super) async fn folder(&self, folder: &str, tally: &Tally) -> Result<Option<Vec<Entry>>> {
        let handle = match self.open_folder(folder).await {
            Ok(handle) => handle,
            Err(SftpError::Status(_)) => return Ok(None),
            Err(error) => return Err(self.error(folder, error)),
        };
        let (mut entries, mut names) = (Vec::new(), 0);
        // Two requests cover a small folder and its end in one round trip; a large one gets more at once.
        for batch in (1..).map(|round: u32| 1usize << round.min(5)) {
            let mut has_ended = false;
            for answer in join_all((0..batch).map(|_| self.raw.readdir(handle.id()))).await {
                let files = match answer {
                    Ok(listed) => listed.files,
                    Err(error) if has_status(&error, StatusCode::Eof) => Vec::new(),
                    Err(SftpError::Status(_)) => return Ok(None),
                    Err(error) => return Err(self.error(folder, error)),
                };
                has_ended |= files.is_empty();
                names += files.len();
                // The names are the host's word, and one with a slash could lead anywhere.
                for file in files.iter().filter(|file| {
                    !matches!(file.filename.as_str(), "" | "." | "..") && !file.filename.contains(['/', '\0'])
                }) {
                    let found = entry(path::join(folder, &file.filename), &file.attrs);
                    tally.add(&found)?;
                    let name = file.longname.split_whitespace().nth(2).filter(|name| name.len() <= MAX_OWNER_BYTES);
                    // Most entries have the owner of the one before.
                    let same =
                        entries.last().and_then(|last: &Entry| last.owner.clone()).filter(|it| Some(&**it) == name);
                    entries.push(Entry { owner: same.or_else(|| name.map(Into::into)), ..found });
                }
            }
            if names > MAX_ENTRIES {
                return Err(too_many_entries());
            }
            if has_ended {
                break;
            }
        }
        // OpenSSH leaves out what it cannot look at, which in a folder that it may not enter is even `.`.
        if names == 0
            && self
                .raw
                .lstat(format!("{folder}/."))
                .await
                .is_err_and(|it| has_status(&it, StatusCode::PermissionDenied))
        {
            return Ok(None);
        }
        Ok(Some(entries))
    }
}
