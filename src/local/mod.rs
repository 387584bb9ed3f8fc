//! The executor on the gateway's own machine. Every file is reached through a handle on its root, so
//! the operating system keeps it inside, whatever happens to the path meanwhile.

pub mod archive;
mod files;
pub mod notes;

use std::path::Path;

pub use files::{LocalFiles, spool_chunks};

use crate::chunks;
use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Facts, Kind, Listing, Question, resolve_here};
use crate::gate::LookPermit;

/// Answers the plan's local questions.
pub async fn look(permit: &LookPermit, state_dir: &Path, facts: &mut Facts) -> Result<()> {
    for question in permit.plan().questions.iter().filter(|question| question.is_local()) {
        let mut listing = Listing::default();
        match question {
            Question::LocalPath(path) => {
                let real = resolve_here(path);
                // A path that has left the roots is only named, so that it can be denied.
                let found = LocalFiles::open(permit, &real.path).and_then(|files| files.entry(&real.path));
                listing.entries.push(found.unwrap_or(Entry::missing(&real.path)));
                listing.partial = real.problem.is_some();
            }
            Question::LocalTree { root, exclude } => {
                let (files, root, exclude) = (LocalFiles::open(permit, root)?, root.clone(), exclude.clone());
                listing = permit
                    .unless_stopped("listing the local folder", blocking(move || files.tree(&root, &exclude)))
                    .await?;
            }
            Question::Input { path, shown, .. } => {
                let files = LocalFiles::open(permit, path)?;
                let entry = files.entry(path)?;
                if entry.kind == Kind::File {
                    let chunks = files.chunks(path, 0, entry.size)?;
                    let read = async { chunks::as_input(entry, chunks, *shown, &|| permit.advance(0)).await };
                    listing = permit.unless_stopped("hashing the local files", read).await?;
                }
            }
            Question::LastSync(key) => listing
                .entries
                .extend(notes::last_sync(state_dir, key).map(|modified| Entry { modified, ..Entry::default() })),
            _ => {}
        }
        facts.listings.insert(question.clone(), listing.into());
    }
    Ok(())
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(Code::UnknownError.error(error.to_string())))
}

/// A nameless file in the state folder; the system's temporary folder may be memory.
pub fn spool(state_dir: &Path) -> Result<std::fs::File> {
    tempfile::tempfile_in(state_dir).map_err(staging_error)
}

pub fn staging_error(error: std::io::Error) -> Error {
    Code::LocalFileWriteFailed.error(format!("the archive could not be staged: {error}"))
}
