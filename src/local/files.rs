//! Files below one local root.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::fs::{Dir, Metadata};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::blocking;
use crate::chunks::{self, CHUNK_BYTES, Chunks, Writing};
use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Kind, Listing, Stamp, Tally, too_many_entries};
use crate::gate::Terms;
use crate::path::{self, Excludes};
use crate::platform;
use crate::text::excerpt;

/// A large file is synced while it arrives, so that little is left to sync at its end.
const SYNC_STEP: u64 = 16 * 1024 * 1024;

pub struct LocalFiles {
    root: String,
    handle: Dir,
}

impl LocalFiles {
    /// Opens the root that holds a resolved path.
    pub fn open(terms: &Terms, real: &str) -> Result<Self> {
        let roots = terms.server().allowed_local_paths.iter().map(|root| &root.real);
        let root = roots.filter(|root| path::is_within(real, root)).min_by_key(|root| root.len());
        let root = root.ok_or_else(|| {
            Code::LocalPathNotAllowed.error(format!("{} is outside allowed_local_paths", excerpt(real)))
        })?;
        if terms.server().has_agent_folders {
            platform::create_private_dir(&platform::native_path(root)).map_err(writing(root))?;
        }
        let handle =
            Dir::open_ambient_dir(platform::native_path(root), cap_std::ambient_authority()).map_err(|error| {
                reading(root)(error).hint("It is in allowed_local_paths, so the owner has to make this folder.")
            })?;
        Ok(Self { root: root.clone(), handle })
    }

    fn inside<'a>(&self, path: &'a str) -> &'a str {
        match path::below(path, &self.root) {
            Some("") => ".",
            // The handle refuses an absolute path.
            rest => rest.unwrap_or(path),
        }
    }

    pub fn entry(&self, path: &str) -> Result<Entry> {
        match self.handle.symlink_metadata(self.inside(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Entry::missing(path)),
            found => Ok(self.describe(path.to_owned(), &found.map_err(reading(path))?)),
        }
    }

    fn describe(&self, path: String, metadata: &Metadata) -> Entry {
        let kinds =
            [(metadata.is_file(), Kind::File), (metadata.is_dir(), Kind::Folder), (metadata.is_symlink(), Kind::Link)];
        let kind = kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind)).unwrap_or(Kind::Special);
        let target = (kind == Kind::Link)
            .then(|| self.handle.read_link_contents(self.inside(&path)).ok()?.to_str().map(Into::into))
            .flatten();
        // An unfinished file gets its final time before its rename, so its age shows in the other time.
        let time = metadata.modified().ok().max(metadata.accessed().ok().filter(|_| path::is_partial(&path)));
        let modified =
            time.and_then(|time| jiff::Timestamp::try_from(time.into_std()).ok()).unwrap_or_default().as_second();
        let (mode, ids) = platform::mode_and_ids(metadata);
        Entry { path, kind, size: metadata.len(), mode, modified, ids, target, ..Entry::default() }
    }

    pub fn folder(&self, folder: &str, tally: &Tally) -> io::Result<Vec<Entry>> {
        let describe = |item: io::Result<cap_std::fs::DirEntry>| {
            let item = item?;
            let entry = self.describe(path::join(folder, &item.file_name().to_string_lossy()), &item.metadata()?);
            tally.add(&entry).map_err(|_| io::ErrorKind::OutOfMemory)?;
            Ok(entry)
        };
        let is_there =
            |found: &io::Result<Entry>| !found.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        self.handle.read_dir(self.inside(folder))?.map(describe).filter(is_there).collect()
    }

    pub(super) fn tree(&self, root: &str, exclude: &[String]) -> Result<Listing> {
        let excludes = Excludes::new(exclude)?;
        let mut listing = Listing {
            entries: Vec::from_iter(Some(self.entry(root)?).filter(|top| top.kind != Kind::Missing)),
            ..Listing::default()
        };
        let (mut next, tally) = (0, Tally::default());
        while let Some(entry) = listing.entries.get(next) {
            next += 1;
            if entry.kind == Kind::Folder && !excludes.cover(path::below(&entry.path, root).unwrap_or_default(), true) {
                match self.folder(&entry.path, &tally) {
                    Ok(entries) => listing.entries.extend(entries),
                    Err(error) if error.kind() == io::ErrorKind::OutOfMemory => return Err(too_many_entries()),
                    Err(_) => listing.partial = true,
                }
            }
        }
        listing.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(listing)
    }

    /// The file from `from` on. It ends with an error if the file is not `size` long, or changes meanwhile.
    pub fn chunks(&self, path: &str, from: u64, size: u64) -> Result<Chunks<'static>> {
        let file = Arc::new(
            self.handle
                .open_with(self.inside(path), platform::plain_file().read(true))
                .map_err(reading(path))?
                .into_std(),
        );
        let state = |file: &File| {
            file.metadata().ok().filter(|found| found.is_file()).map(|found| (found.len(), found.modified().ok()))
        };
        let (before, path) = (state(&file), path.to_owned());
        let body = spool_chunks(file.clone(), from, size.saturating_sub(from));
        let check = async move {
            if before.is_some_and(|(length, _)| length == size) && before == state(&file) {
                Ok(Vec::new())
            } else {
                Err(chunks::changed(&path))
            }
        };
        Ok(body.chain(stream::once(check)).boxed())
    }

    /// Writes into an unfinished file from `from` on.
    pub async fn stage(&self, partial: &str, from: u64, mut chunks: Chunks<'_>, how: Writing<'_>) -> Result<()> {
        let Writing { stamp, durable, written, .. } = how;
        // Opened at the first chunk, so that the many files of a sync do not hold descriptors while they wait.
        let first = chunks.try_next().await?;
        let mut options = platform::plain_file();
        let file = self
            .handle
            .open_with(self.inside(partial), options.write(true).create_new(from == 0))
            .map_err(writing(partial))?
            .into_std();
        let (file, (sync_requests, mut requested)) = (&Arc::new(file), mpsc::channel(1));
        let copy = async move {
            // A request that already waits covers this one.
            let request_sync = || durable.then(|| sync_requests.try_send(()));
            let (mut offset, mut next) = (from, first);
            while let Some(chunk) = next {
                let (file, at, is_small) = (file.clone(), offset, chunk.len() < CHUNK_BYTES);
                offset += chunk.len() as u64;
                let write = move || Ok(platform::write_at(&file, &chunk, at));
                let write = async { if is_small { write() } else { blocking(write).await } };
                let (wrote, following) = tokio::join!(biased; write, chunks.try_next());
                wrote?.map_err(writing(partial))?;
                written(offset);
                if offset / SYNC_STEP != at / SYNC_STEP {
                    request_sync();
                }
                next = following?;
            }
            file.set_len(offset).and_then(|()| apply(file, stamp)).map_err(writing(partial))?;
            request_sync();
            Ok(())
        };
        let sync = async {
            while requested.recv().await.is_some() {
                let file = file.clone();
                blocking(move || Ok(file.sync_data())).await?.map_err(writing(partial))?;
            }
            Ok(())
        };
        tokio::try_join!(copy, sync).map(drop)
    }

    /// Gives an unfinished file its name.
    pub fn publish(&self, partial: &str, path: &str, replaces: bool) -> Result<()> {
        let folder = self.handle.open_dir(self.inside(path::parent(path))).map_err(writing(path))?;
        let (old, new) = (path::base_name(partial), path::base_name(path));
        match if replaces { folder.rename(old, &folder, new) } else { platform::rename_new(&folder, old, new) } {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(crate::plan::already_exists(path)),
            renamed => renamed.map_err(writing(path)),
        }
    }

    pub fn make_folders(&self, path: &str) -> Result<()> {
        self.handle.create_dir_all(self.inside(path)).map_err(writing(path))
    }

    pub fn make_link(&self, path: &str, target: &str) -> Result<()> {
        platform::symlink(&self.handle, target, self.inside(path)).map_err(writing(path))
    }

    pub fn remove(&self, path: &str, is_folder: bool) -> Result<()> {
        if is_folder { self.handle.remove_dir(self.inside(path)) } else { self.handle.remove_file(self.inside(path)) }
            .map_err(writing(path))
    }

    pub fn restamp(&self, path: &str, stamp: Stamp) -> Result<()> {
        platform::open_to_restamp(&self.handle, self.inside(path))
            .and_then(|file| apply(&file.into_std(), stamp))
            .map_err(writing(path))
    }
}

/// `length` bytes of an open file. A small read is done on the spot, since a thread would cost more.
pub fn spool_chunks(file: Arc<File>, from: u64, length: u64) -> Chunks<'static> {
    let read = move |(offset, count): (u64, usize)| {
        let file = file.clone();
        let read = move || {
            let mut chunk = vec![0; count];
            match platform::read_at(&file, &mut chunk, offset) {
                Ok(length) if length == count => Ok(chunk),
                Ok(_) => Err(chunks::changed("the local file")),
                Err(error) => Err(reading("the local file")(error)),
            }
        };
        async move { if count < CHUNK_BYTES { read() } else { blocking(read).await } }
    };
    stream::iter(chunks::spans(from, from + length, CHUNK_BYTES)).map(read).buffered(2).boxed()
}

fn apply(file: &File, stamp: Stamp) -> io::Result<()> {
    platform::set_ids_and_mode(file, stamp.ids, stamp.mode)?;
    stamp.modified.map_or(Ok(()), |seconds| {
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.max(0) as u64))
    })
}

fn reading(path: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Code::LocalFileReadFailed.error(format!("{}: {error}", excerpt(path)))
}

fn writing(path: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Code::LocalFileWriteFailed.error(format!("{}: {error}", excerpt(path)))
}
