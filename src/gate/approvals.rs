//! Asks and their answers, shared between processes. Each is stored under the hash of what it covers.

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{ApprovalNote, Event};
use crate::store::Store;
use crate::text::{one_line, printable};

const SHELF: &str = "approvals";
/// So that an agent cannot fill the disk, or bury one ask under thousands.
const MAX_PENDING: usize = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ask {
    #[serde(flatten)]
    pub note: ApprovalNote,
    /// Proves that a client's answer replies to our question. It is never shown to the agent.
    pub token: String,
    pub digest: String,
    pub policy: String,
    pub call: String,
    pub agent: String,
    /// For a call on several, their names joined by commas.
    pub server: String,
    /// The names under which a lock voids it, besides `server`.
    pub servers: Vec<String>,
    pub tool: String,
    /// The rendered line, or the effects.
    pub what: String,
    /// Why the policy asks, one reason to a line.
    pub why: String,
    /// The paths in which a change voids it, each with its host's address.
    #[serde(default)]
    pub inputs: Vec<(String, String)>,
    /// The agent's own words.
    pub reason: Option<String>,
    pub lifetime: Duration,
    pub expires: Timestamp,
}

/// A person's answer, and how it came.
#[derive(Debug, Clone)]
pub struct Answer {
    pub approve: bool,
    pub by: String,
    pub via: &'static str,
}

impl Ask {
    pub fn is_under(&self, lock: &super::Lock) -> bool {
        self.servers.iter().chain([&self.server]).any(|server| lock.covers(server, &self.agent))
    }

    pub fn is_approved(&self) -> bool {
        self.note.answer.as_deref() == Some("approve")
    }

    /// The agent's text is indented or kept on its line, so that it cannot pose as the gateway's.
    pub fn question(&self) -> String {
        let what = printable(&self.what).replace('\n', "\n    ");
        let reason = self.reason.as_deref().map_or_else(String::new, |reason| {
            format!("\nThe agent's own words (unverified): \"{}\"", one_line(reason))
        });
        format!(
            "Agent {} asks to use {} on {}:\n\n    {what}\n\n{}{reason}",
            self.agent,
            self.tool,
            self.server,
            printable(&self.why)
        )
    }

    /// For scripts and webhooks.
    pub fn describe(&self) -> Value {
        json!({
            "id": self.note.id, "call": self.call, "agent": self.agent, "server": self.server, "tool": self.tool,
            "what": self.what, "why": self.why, "reason": self.reason, "expires": self.expires,
        })
    }

    fn name(&self) -> String {
        format!("{}.json", self.digest)
    }

    /// Returns the record of the answer.
    fn set(&mut self, answer: &Answer) -> Event {
        self.note.answer = Some(if answer.approve { "approve" } else { "deny" }.to_owned());
        (self.note.by, self.note.via) = (Some(answer.by.clone()), Some(answer.via.to_owned()));
        Event::Approval { call: self.call.clone(), note: self.note.clone() }
    }
}

pub struct Approvals(pub Store);

impl Approvals {
    /// Takes the answer to this ask out of the store if there is one, so that nobody gets it twice.
    /// Otherwise leaves the ask pending. A client's answer counts only with that ask's token,
    /// and its denial overrides an approval from elsewhere.
    pub async fn settle(
        &self,
        new: Ask,
        from_client: Option<&(String, Answer)>,
        record: impl Fn(&Event) -> io::Result<()>,
    ) -> io::Result<Ask> {
        let name = new.name();
        loop {
            let stored = self.0.get(SHELF, &name).await?;
            let Some(mut ask) = stored.as_deref().and_then(read) else {
                let value = serde_json::to_vec(&new)?;
                // This also removes an expired ask of the same name.
                self.check_room(&new.agent, 1).await?;
                if !self.0.swap(SHELF, &name, None, Some(&value)).await? {
                    continue;
                }
                // Another gateway may have taken the last place meanwhile.
                if let Err(full) = self.check_room(&new.agent, 0).await {
                    self.0.swap(SHELF, &name, Some(&value), None).await?;
                    return Err(full);
                }
                return Ok(new);
            };
            let counts = |(token, answer): &&(String, Answer)| {
                *token == ask.token && (ask.note.answer.is_none() || !answer.approve)
            };
            if let Some((_, answer)) = from_client.filter(counts) {
                record(&ask.set(answer))?;
            }
            if ask.note.answer.is_none() || self.0.swap(SHELF, &name, stored.as_deref(), None).await? {
                return Ok(ask);
            }
        }
    }

    async fn check_room(&self, agent: &str, more: usize) -> io::Result<()> {
        if self.list().await?.iter().filter(|ask| ask.agent == agent).count() + more > MAX_PENDING {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                format!("{MAX_PENDING} asks are pending already"),
            ));
        }
        Ok(())
    }

    /// Answers from outside the client. The answer takes effect only once `record` has succeeded.
    pub async fn answer(
        &self,
        id: &str,
        answer: &Answer,
        record: impl Fn(&Event) -> io::Result<()>,
    ) -> io::Result<Option<Ask>> {
        while let Some((mut ask, stored)) = self.unexpired().await?.into_iter().find(|(ask, _)| ask.note.id == id) {
            record(&ask.set(answer))?;
            ask.expires = Timestamp::now() + ask.lifetime;
            if self.0.swap(SHELF, &ask.name(), Some(&stored), Some(&serde_json::to_vec(&ask)?)).await? {
                return Ok(Some(ask));
            }
        }
        Ok(None)
    }

    /// Oldest first.
    pub async fn list(&self) -> io::Result<Vec<Ask>> {
        Ok(self.unexpired().await?.into_iter().map(|(ask, _)| ask).collect())
    }

    pub async fn void(&self, is_void: impl Fn(&Ask) -> bool) -> io::Result<()> {
        for ask in self.list().await? {
            if is_void(&ask) {
                self.0.set(SHELF, &ask.name(), None).await?;
            }
        }
        Ok(())
    }

    /// Each also as it is stored. Removes the others on its way.
    async fn unexpired(&self) -> io::Result<Vec<(Ask, Vec<u8>)>> {
        let mut asks = Vec::new();
        for (name, stored) in self.0.list(SHELF).await? {
            match read(&stored) {
                Some(ask) => asks.push((ask, stored)),
                None => drop(self.0.swap(SHELF, &name, Some(&stored), None).await?),
            }
        }
        asks.sort_by_key(|(ask, _)| ask.expires);
        Ok(asks)
    }
}

fn read(stored: &[u8]) -> Option<Ask> {
    serde_json::from_slice(stored).ok().filter(|ask: &Ask| ask.expires > Timestamp::now())
}
