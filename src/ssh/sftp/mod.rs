//! Files over SFTP, with requests pipelined, and striped over several channels when there is much to move.

mod by_shell;
mod look;
mod read;
mod session;
mod start;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use read::OpenFile;
pub use session::Session;
pub use start::{Started, Way, no_sftp, sudo_refusal};

use super::{Acted, Executor, Host};
use crate::error::{Code, Result};
use crate::facts::Entry;
use crate::gate::{Permit, Terms};

/// OpenSSH lets 2 MiB be under way on one channel, so a long link needs several.
const FAR_LANES: usize = 7;
const NEAR_LANES: usize = 2;

/// Below this, more channels take longer to open than they save.
const STRIPED_BYTES: u64 = 4 * 1024 * 1024;

/// The chunks of one file that may be under way on each channel. More would only wait in memory.
const CHUNKS_IN_FLIGHT: usize = 8;

/// The host's files, for one permit whose paths have been checked.
pub struct Files<'a> {
    terms: &'a Terms,
    host: Arc<Host>,
    session: Arc<Session>,
    /// `session`, and any further ones.
    lanes: Vec<Arc<Session>>,
    turn: AtomicUsize,
    /// What the check saw at each step of those paths.
    seen: look::Seen,
}

impl Executor {
    /// Checks that the plan's paths still lead where they were judged to.
    pub async fn files<'a>(&self, permit: &'a Permit) -> Result<Acted<Files<'a>>> {
        let mut files = Files::new(self.host(permit), permit).await?;
        permit.confirm()?;
        let (session, routes, judged) = (files.session.clone(), &permit.plan().routes, permit.facts());
        let unexamined = judged.unexamined(routes);
        let began = std::time::Instant::now();
        let nodes =
            session.attempt(permit, "resolving its paths", session.examine(&unexamined, &mut files.seen)).await?;
        if !nodes.is_empty() {
            files.host.pool.note_round_trip(began.elapsed());
        }
        if unexamined.iter().zip(&nodes).any(|(step, node)| judged.node(step) != *node) {
            let mut facts = judged.clone();
            unexamined.into_iter().zip(nodes).for_each(|(step, node)| facts.learn(step, node));
            session.attempt(permit, "resolving its paths", session.settle(routes, &mut facts)).await?;
            return Ok(Acted::Stale(facts));
        }
        Ok(Acted::Done(files))
    }
}

impl<'a> Files<'a> {
    async fn new(host: Arc<Host>, terms: &'a Terms) -> Result<Self> {
        let session = host.pool.sftp(terms).await?;
        Ok(Self {
            terms,
            host,
            lanes: vec![session.clone()],
            session,
            turn: AtomicUsize::new(0),
            seen: look::Seen::new(),
        })
    }

    /// Does `work` on these files until the permit's time is up, or it is cancelled or locked.
    pub async fn attempt<T>(&self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.session.attempt(self.terms, doing, work).await;
        if !self.session.is_usable() {
            self.lanes.iter().for_each(|lane| lane.abandon());
        }
        done
    }

    /// Opens further channels, if the work is worth it and the host has room.
    pub async fn widen(&mut self, bytes: u64) {
        if bytes >= STRIPED_BYTES && self.terms.plan().sudo.is_none() && self.session.is_real {
            let lanes = if self.host.pool.is_far() { FAR_LANES } else { NEAR_LANES };
            let more = self
                .terms
                .unless_stopped("opening channels", async { Ok(self.host.pool.lanes(&self.session, lanes - 1).await) })
                .await;
            self.lanes.truncate(1);
            self.lanes.extend(more.unwrap_or_default());
        }
    }

    /// How many files may be open at once.
    pub fn open_limit(&self) -> usize {
        self.lanes.len() * session::MAX_HANDLES
    }

    fn chunks_in_flight(&self) -> usize {
        // A server that takes only small requests gets more of them.
        self.lanes.len() * CHUNKS_IN_FLIGHT * (crate::chunks::CHUNK_BYTES / self.session.chunk)
    }

    fn next_lane(&self) -> &Session {
        &self.lanes[self.turn.fetch_add(1, Ordering::Relaxed) % self.lanes.len()]
    }

    /// What is at a resolved path, which may be `Missing`.
    pub async fn entry(&self, path: &str) -> Result<Entry> {
        match self.seen.get(path) {
            Some(entry) => Ok(entry.clone()),
            None => self.fresh_entry(path).await,
        }
    }

    pub async fn fresh_entry(&self, path: &str) -> Result<Entry> {
        match self.session.entry(path).await {
            Err(error) if error.code == Code::NotFound => Ok(Entry::missing(path)),
            found => found,
        }
    }

    pub async fn folder(&self, path: &str) -> Result<Vec<Entry>> {
        Ok(self.session.folder(path, &crate::facts::Tally::default()).await?.unwrap_or_default())
    }

    pub(super) fn shell(&self) -> (&Host, &Terms) {
        (&self.host, self.terms)
    }
}
