//! What a later gateway process needs to find a background job.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Claim, End, Label, State};
use crate::config::Server;
use crate::error::{Error, Result};
use crate::ssh::RETENTION;
use crate::store::Store;

const SHELF: &str = "jobs";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub label: Label,
    /// Set if its server is one that the agent added, which other replicas do not know.
    pub added: Option<crate::config::Added>,
    /// The most that its host keeps of each stream.
    pub cap: u64,
    /// When its host ends it, at the latest.
    pub deadline: Timestamp,
    #[serde(flatten)]
    pub claim: Claim,
    /// Set once it has been seen to end.
    pub end: Option<End>,
}

impl Note {
    pub fn may_run(&self) -> bool {
        self.end.is_none() && self.deadline > Timestamp::now()
    }

    /// Whether nothing of it can be left. Its deadline does not show that, since its timer may have failed.
    pub fn is_surely_over(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.state != State::Unknown)
    }

    pub fn blocks(&self, wanted: &Claim, server: &Server) -> bool {
        (self.label.server == server.name || self.claim.host == wanted.host) && self.claim.excludes(wanted)
    }
}

pub struct Notes(pub Store);

impl Notes {
    pub async fn save(&self, note: &Note) -> Result<()> {
        self.set(note, Some(&serde_json::to_vec(note).map_err(|error| self.unavailable(error.into()))?)).await
    }

    pub async fn remove(&self, note: &Note) -> Result<()> {
        self.set(note, None).await
    }

    /// Oldest first. Expired ones are removed on the way.
    pub async fn all(&self) -> Result<Vec<Note>> {
        let (stored, mut notes) = (self.0.list(SHELF).await.map_err(|error| self.unavailable(error))?, Vec::new());
        for note in stored.iter().filter_map(|(_, value)| serde_json::from_slice::<Note>(value).ok()) {
            if note.deadline + RETENTION > Timestamp::now() || self.remove(&note).await.is_err() {
                notes.push(note);
            }
        }
        notes.sort_by_key(|note| note.label.started);
        Ok(notes)
    }

    async fn set(&self, note: &Note, value: Option<&[u8]>) -> Result<()> {
        self.0.set(SHELF, &format!("{}.json", note.label.id), value).await.map_err(|error| self.unavailable(error))
    }

    fn unavailable(&self, error: io::Error) -> Error {
        self.0.failure("the list of background jobs cannot be kept", error)
    }
}
