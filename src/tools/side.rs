//! One end of a copy: the host or the gateway's machine, behind the same few operations.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};

use crate::chunks::{Chunks, Writing};
use crate::error::Result;
use crate::facts::{Entry, Stamp, Tally};
use crate::local::LocalFiles;
use crate::path;
use crate::plan::marks::{check_upload, is_marked};
use crate::ssh::Files;
use crate::text::random_hex;

#[derive(Clone, Copy)]
pub enum Side<'a> {
    Remote(&'a Files<'a>),
    Local(&'a LocalFiles),
}

/// An unfinished file, removed unless it is published.
pub struct Staged<'a> {
    side: Side<'a>,
    partial: Option<String>,
}

impl<'a> Side<'a> {
    /// Ends with an error if the file is not `size` long, or changes meanwhile.
    pub fn chunks(self, path: String, from: u64, size: u64) -> Result<Chunks<'a>> {
        match self {
            Self::Remote(files) => Ok(files.chunks(path, from, size, true)),
            Self::Local(files) => files.chunks(&path, from, size),
        }
    }

    /// Fails an upload that would put a marker in the place of what the `replaced` file on this side holds.
    pub fn unmarked(self, chunks: Chunks<'a>, size: u64, replaced: Option<&'a str>) -> Chunks<'a> {
        let Some(path) = replaced else { return chunks };
        let check = move |chunk: Vec<u8>| async move {
            if is_marked(&chunk, size) {
                let mut old = self.chunks(path.to_owned(), 0, self.entry(path).await?.size)?;
                check_upload(&chunk, &old.try_next().await?.unwrap_or_default())?;
            }
            Ok(chunk)
        };
        chunks.and_then(check).boxed()
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Local(_))
    }

    pub async fn write(self, partial: &str, from: u64, chunks: Chunks<'_>, how: Writing<'_>) -> Result<()> {
        match self {
            Self::Remote(files) => files.stage(partial, from, chunks, how).await,
            Self::Local(files) => files.stage(partial, from, chunks, how).await,
        }
    }

    /// Writes new content beside `path`.
    pub async fn stage(self, path: &str, chunks: Chunks<'_>, how: Writing<'_>) -> Result<Staged<'a>> {
        let partial = path::partial_beside(path, &random_hex(8));
        let staged = Staged { side: self, partial: Some(partial.clone()) };
        self.write(&partial, 0, chunks, how).await.map(|()| staged)
    }

    pub async fn rename(self, from: &str, to: &str, replaces: bool) -> Result<()> {
        match self {
            Self::Remote(files) => files.rename(from, to, replaces).await,
            Self::Local(files) => files.publish(from, to, replaces),
        }
    }

    pub async fn link(self, path: &str, target: &str, replaces: bool) -> Result<()> {
        let made = if replaces { path::partial_beside(path, &random_hex(8)) } else { path.to_owned() };
        match self {
            Self::Remote(files) => files.make_link(&made, target).await?,
            Self::Local(files) => files.make_link(&made, target)?,
        }
        if replaces { Staged { side: self, partial: Some(made) }.publish(path, true).await } else { Ok(()) }
    }

    pub async fn make_folder(self, path: &str) -> Result<()> {
        match self {
            Self::Remote(files) => files.make_folder(path).await,
            Self::Local(files) => files.make_folders(path),
        }
    }

    /// Makes the missing folders on the way to `path`, none above `highest` or a local root.
    pub async fn make_way(self, path: &str, highest: &str) -> Result<()> {
        match self {
            Self::Remote(files) => files.make_folders(path::parent(path), highest).await,
            Self::Local(files) => files.make_folders(path::parent(path)),
        }
    }

    pub async fn remove(self, path: &str, is_folder: bool) -> Result<()> {
        match self {
            Self::Remote(files) => files.remove(path, is_folder).await,
            Self::Local(files) => files.remove(path, is_folder),
        }
    }

    pub async fn restamp(self, path: &str, stamp: Stamp) -> Result<()> {
        match self {
            Self::Remote(files) => files.restamp(path, stamp).await,
            Self::Local(files) => files.restamp(path, stamp),
        }
    }

    pub async fn entry(self, path: &str) -> Result<Entry> {
        match self {
            Self::Remote(files) => files.fresh_entry(path).await,
            Self::Local(files) => files.entry(path),
        }
    }

    pub async fn folder(self, path: &str) -> Vec<Entry> {
        match self {
            Self::Remote(files) => files.folder(path).await.unwrap_or_default(),
            Self::Local(files) => files.folder(path, &Tally::default()).unwrap_or_default(),
        }
    }

    /// The SHA-256 of each file, given with its size, that can be read. The host computes its own if it can.
    pub async fn hashes(self, files: &[(String, u64)]) -> Result<HashMap<String, String>> {
        let paths: Vec<String> = files.iter().map(|(path, _)| path.clone()).collect();
        let mut hashes = match self {
            Self::Remote(remote) if !files.is_empty() => remote.hashes_on_host(&paths).await?.unwrap_or_default(),
            _ => HashMap::new(),
        };
        let missing: Vec<&(String, u64)> = files.iter().filter(|(path, _)| !hashes.contains_key(path)).collect();
        // Remote reads wait on the link, so several small ones go at once; local ones would only hold descriptors.
        let is_small = missing.iter().all(|(_, size)| *size < 256 * 1024);
        for batch in missing.chunks(if matches!(self, Self::Remote(_)) && is_small { 64 } else { 1 }) {
            let found = futures::future::join_all(batch.iter().map(|(path, size)| self.read_hash(path, *size))).await;
            hashes.extend(batch.iter().zip(found).filter_map(|((path, _), hash)| Some((path.clone(), hash.ok()?))));
            tokio::task::coop::consume_budget().await;
        }
        Ok(hashes)
    }

    /// Hashes a file by reading it.
    pub async fn read_hash(self, path: &str, size: u64) -> Result<String> {
        let (mut chunks, mut hasher) = (self.chunks(path.to_owned(), 0, size)?, Sha256::new());
        while let Some(chunk) = chunks.try_next().await? {
            hasher.update(chunk);
        }
        Ok(hex::encode(hasher.finalize()))
    }
}

impl Staged<'_> {
    pub fn partial(&self) -> &str {
        self.partial.as_deref().unwrap_or_default()
    }

    pub async fn publish(mut self, path: &str, replaces: bool) -> Result<()> {
        self.side.rename(self.partial(), path, replaces).await?;
        self.partial = None;
        Ok(())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        match (self.side, &self.partial) {
            (Side::Remote(files), Some(partial)) => files.discard(partial),
            (Side::Local(files), Some(partial)) => drop(files.remove(partial, false)),
            _ => {}
        }
    }
}
