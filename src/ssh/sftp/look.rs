//! Gathers a file tool's facts over SFTP, which works where there is no shell.

use std::collections::{BTreeSet, HashMap};

use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::StatusCode;

use super::session::{Session, entry, has_status};
use crate::error::{Code, Result};
use crate::facts::{Entry, Facts, Kind, Listing, MAX_ENTRIES, Node, Question, Route};
use crate::gate::Terms;
use crate::path;
use crate::ssh::Host;
use crate::ssh::command::too_much_output;

const REQUESTS_IN_FLIGHT: usize = 256;
const FOLDERS_IN_FLIGHT: usize = 64;

pub type Seen = HashMap<String, Entry>;

impl Host {
    pub(in crate::ssh) async fn look_by_sftp(&self, terms: &Terms) -> Result<Facts> {
        let session = self.pool.sftp(terms).await?;
        session.attempt(terms, "looking at its paths", session.look(terms)).await
    }
}

impl Session {
    async fn look(&self, terms: &Terms) -> Result<Facts> {
        let mut facts = terms.facts().clone();
        let seen = self.settle(&terms.plan().routes, &mut facts).await?;
        // Nothing is listed through a link that has not been judged.
        if facts.links != terms.facts().links || facts.hidden != terms.facts().hidden {
            return Ok(facts);
        }
        for question in &terms.plan().questions {
            if let Question::Tree { root, depth, .. } = question {
                facts
                    .listings
                    .insert(question.clone(), self.tree(root, seen.get(root), depth.unwrap_or(u32::MAX)).await?);
            } else {
                let mut home = self.raw.realpath(".").await.map_err(|error| self.error("the login home", error))?;
                facts.home = home.files.pop().map(|file| path::join("/", &file.filename));
            }
        }
        Ok(facts)
    }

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
            Err(error) if has_status(&error, StatusCode::NoSuchFile) => return Ok((Node::Plain, None)),
            Err(SftpError::Status(_)) => return Ok((Node::Hidden, None)),
            Err(error) => return Err(self.error(path, error)),
        };
        if found.kind != Kind::Link {
            return Ok((Node::Plain, Some(found)));
        }
        // The library mends names that are not UTF-8, after which they name something else.
        let target = self
            .link_target(path)
            .await
            .ok()
            .filter(|target| !target.is_empty() && !target.contains(char::REPLACEMENT_CHARACTER));
        Ok((target.map_or(Node::Hidden, Node::Link), Some(found)))
    }

    /// The root's own entry comes first; a root that does not exist has none.
    async fn tree(&self, root: &str, seen: Option<&Entry>, depth: u32) -> Result<Listing> {
        let top = match seen {
            Some(top) => top.clone(),
            None => match self.entry(root).await {
                Err(error) if error.code == Code::NotFound => return Ok(Listing::default()),
                found => found?,
            },
        };
        let mut pending = if top.kind == Kind::Folder { vec![(root.to_owned(), 1)] } else { Vec::new() };
        let mut listing = Listing { entries: vec![top], partial: false };
        let mut reading = FuturesUnordered::new();
        loop {
            while reading.len() < FOLDERS_IN_FLIGHT
                && let Some((folder, level)) = pending.pop()
            {
                reading.push(async move { (self.folder(&folder).await, level) });
            }
            let Some((entries, level)) = reading.next().await else { break };
            let Some(entries) = entries? else {
                listing.partial = true;
                continue;
            };
            let folders = entries.iter().filter(|entry| entry.kind == Kind::Folder && level < depth);
            pending.extend(folders.map(|folder| (folder.path.clone(), level + 1)));
            listing.entries.extend(entries);
            if listing.entries.len() > MAX_ENTRIES {
                return Err(too_much_output());
            }
        }
        listing.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(listing)
    }

    /// Nothing if the host will not list it.
    async fn folder(&self, folder: &str) -> Result<Option<Vec<Entry>>> {
        let handle = match self.raw.opendir(folder).await {
            Ok(opened) => self.own(opened.handle),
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
                    entries.push(Entry {
                        owner: file.longname.split_whitespace().nth(2).map(Into::into).or(found.owner),
                        ..found
                    });
                }
            }
            if names > MAX_ENTRIES {
                return Err(too_much_output());
            }
            if has_ended {
                break;
            }
        }
        Ok(Some(entries))
    }
}
