//! Files over SFTP, with requests pipelined.

mod look;
mod read;
mod session;

use std::sync::Arc;

pub use read::OpenFile;
pub use session::Session;

use super::{Acted, Executor};
use crate::error::Result;
use crate::facts::Entry;
use crate::gate::Permit;

/// The host's files, for one permit whose paths have been checked.
pub struct Files<'a> {
    permit: &'a Permit,
    session: Arc<Session>,
    /// What the check saw at each step of those paths.
    seen: look::Seen,
}

impl Executor {
    /// Checks that the plan's paths still lead where they were judged to.
    pub async fn files<'a>(&self, permit: &'a Permit) -> Result<Acted<Files<'a>>> {
        let session = self.host(permit).pool.sftp(permit).await?;
        permit.confirm()?;
        let (routes, judged) = (&permit.plan().routes, permit.facts());
        let unexamined = judged.unexamined(routes);
        let mut seen = look::Seen::new();
        let nodes = session.attempt(permit, "resolving its paths", session.examine(&unexamined, &mut seen)).await?;
        if unexamined.iter().zip(&nodes).any(|(step, node)| judged.node(step) != *node) {
            let mut facts = judged.clone();
            unexamined.into_iter().zip(nodes).for_each(|(step, node)| facts.learn(step, node));
            session.attempt(permit, "resolving its paths", session.settle(routes, &mut facts)).await?;
            return Ok(Acted::Stale(facts));
        }
        Ok(Acted::Done(Files { permit, session, seen }))
    }
}

impl Files<'_> {
    /// Does `work` on these files until the permit's time is up, or it is cancelled or locked.
    pub async fn attempt<T>(&self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.session.attempt(self.permit, doing, work).await
    }

    /// What is at a resolved path.
    async fn entry(&self, path: &str) -> Result<Entry> {
        match self.seen.get(path) {
            Some(entry) => Ok(entry.clone()),
            None => self.session.entry(path).await,
        }
    }

    pub async fn link_target(&self, path: &str) -> Option<String> {
        self.session.link_target(path).await.ok()
    }
}
