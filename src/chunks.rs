//! A file's bytes on their way from one place to another.

use futures::stream::{self, BoxStream, StreamExt};

use crate::error::{Code, Error, Result};
use crate::facts::Stamp;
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

/// The offset and length of each piece between two offsets.
pub fn spans(from: u64, to: u64, most: usize) -> impl Iterator<Item = (u64, usize)> + Send {
    (from..to).step_by(most).map(move |offset| (offset, (to - offset).min(most as u64) as usize))
}

pub fn changed(path: &str) -> Error {
    Code::FileChanged.error(format!("{} changed while it was being read", excerpt(path))).retriable(true)
}
