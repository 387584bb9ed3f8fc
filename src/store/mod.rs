//! What gateways share: approvals, locks and notes on background jobs. They lie in the state folder, or
//! with `[store]` in PostgreSQL, which then also gets the log.

mod connect;
mod folder;
mod mirror;
mod postgres;
mod shipping;

use std::io;
use std::sync::Arc;

pub use folder::Folder;
pub use mirror::{Mirror, Replica};
pub use postgres::Postgres;

use crate::config::Storage;
use crate::error::{Code, Error};
use crate::redact::Redactor;

/// Named values on named shelves.
#[derive(Clone)]
pub struct Store {
    pub folder: Folder,
    pub database: Option<Arc<Postgres>>,
}

impl Store {
    /// Nothing is reached until it is used.
    pub fn new(storage: &Storage, redactor: Arc<Redactor>) -> Self {
        let database = storage.store_url.clone().map(|url| Arc::new(Postgres::new(url, redactor)));
        Self { folder: Folder(storage.state_dir.clone()), database }
    }

    pub async fn list(&self, shelf: &str) -> io::Result<Vec<(String, Vec<u8>)>> {
        let Some(database) = &self.database else { return self.folder.list(shelf) };
        database.state(shelf, None).await
    }

    pub async fn get(&self, shelf: &str, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(database) = &self.database else { return self.folder.get(shelf, name) };
        Ok(database.state(shelf, Some(name)).await?.pop().map(|(_, value)| value))
    }

    /// Makes `new` the value, or with none removes it, but only if it is still `old`. Says whether it was.
    /// Of any number of processes that try the same change, one succeeds.
    pub async fn swap(&self, shelf: &str, name: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> io::Result<bool> {
        let Some(database) = &self.database else { return self.folder.swap(shelf, name, old, new) };
        let changed = match (old, new) {
            (None, None) => return Ok(self.get(shelf, name).await?.is_none()),
            (None, Some(new)) => {
                let insert = "INSERT INTO sshgate_state VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING 1";
                database.query(insert, &[&shelf, &name, &new]).await
            }
            (Some(old), None) => {
                let delete = "DELETE FROM sshgate_state WHERE shelf = $1 AND name = $2 AND value = $3 RETURNING 1";
                database.query(delete, &[&shelf, &name, &old]).await
            }
            (Some(old), Some(new)) => {
                let update =
                    "UPDATE sshgate_state SET value = $4 WHERE shelf = $1 AND name = $2 AND value = $3 RETURNING 1";
                database.query(update, &[&shelf, &name, &old, &new]).await
            }
        };
        Ok(!changed?.is_empty())
    }

    /// The same, whatever the value is now.
    pub async fn set(&self, shelf: &str, name: &str, new: Option<&[u8]>) -> io::Result<()> {
        while !self.swap(shelf, name, self.get(shelf, name).await?.as_deref(), new).await? {}
        Ok(())
    }

    /// Sends this machine's log to the database, if there are both. What fails is sent by the next process.
    pub async fn ship(&self, storage: &Storage) {
        if let Some(database) = self.database.as_ref().filter(|_| storage.audit_dir.is_dir())
            && let Err(error) = database.ship(storage).await
        {
            tracing::warn!("records stay on this machine for now: {error}");
        }
    }

    /// For a call that cannot go on without the store.
    pub fn failure(&self, what: &str, error: io::Error) -> Error {
        let code = if self.database.is_some() { Code::StoreUnavailable } else { Code::AuditUnavailable };
        code.error(format!("{what}: {error}"))
    }

    /// The state folder alone.
    pub fn local(&self) -> Self {
        Self { folder: self.folder.clone(), database: None }
    }
}
