//! A file's bytes on their way from one place to another.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};

use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Listing, Stamp};
use crate::text::excerpt;

/// The most that OpenSSH takes in one SFTP request.
pub const CHUNK_BYTES: usize = 255 * 1024;

pub type Chunks<'a> = BoxStream<'a, Result<Vec<u8>>>;

/// How a file is written.
#[derive(Clone, Copy)]
pub struct Writing<'a> {
    pub size: u64,
    pub stamp: Stamp,
    /// Synced to the disk before it is published.
    pub durable: bool,
    /// Told each offset up to which it is written.
    pub written: &'a (dyn Fn(u64) + Sync),
}

pub fn of_bytes(bytes: &[u8]) -> Chunks<'_> {
    stream::iter(bytes.chunks(CHUNK_BYTES)).map(|chunk| Ok(chunk.to_vec())).boxed()
}

/// Reads a file that an approval is to cover. `moved` is told of each chunk.
pub async fn as_input(
    entry: Entry,
    mut chunks: Chunks<'_>,
    shown: usize,
    moved: &(dyn Fn() + Sync),
) -> Result<Listing> {
    let (mut hasher, mut content) = (Sha256::new(), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        content.extend_from_slice(&chunk[..chunk.len().min(shown - content.len())]);
        hasher.update(chunk);
        moved();
    }
    Ok(Listing { entries: vec![entry], content, sha256: Some(hex::encode(hasher.finalize())), ..Listing::default() })
}

/// Ends with an error unless all of it has the hash that was approved.
pub fn as_approved<'a>(chunks: Chunks<'a>, path: String, sha256: &'a str) -> Chunks<'a> {
    let next = move |(mut chunks, mut hasher, path): (Chunks<'a>, Sha256, String)| async move {
        match chunks.try_next().await? {
            Some(chunk) => {
                hasher.update(&chunk);
                Ok(Some((chunk, (chunks, hasher, path))))
            }
            None if hex::encode(hasher.finalize()) == sha256 => Ok(None),
            None => Err(unapproved(&path)),
        }
    };
    stream::try_unfold((chunks, Sha256::new(), path), next).boxed()
}

pub fn unapproved(path: &str) -> Error {
    Code::FileChanged.error(format!("{} has changed since it was approved, so it was not copied", excerpt(path)))
}

/// The offset and length of each piece between two offsets.
pub fn spans(from: u64, to: u64, most: usize) -> impl Iterator<Item = (u64, usize)> + Send {
    (from..to).step_by(most).map(move |offset| (offset, (to - offset).min(most as u64) as usize))
}

pub fn changed(path: &str) -> Error {
    Code::FileChanged.error(format!("{} changed while it was being read", excerpt(path))).retriable(true)
}
