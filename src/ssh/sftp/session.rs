//! One SFTP channel, and its errors in the agent's terms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{self, FileAttributes, FileType, OpenFlags, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::start::{Started, unavailable};
use crate::chunks::CHUNK_BYTES;
use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Kind};
use crate::gate::Terms;
use crate::ssh::connection::Stream;
use crate::ssh::links::Slot;
use crate::text::excerpt;

/// What every server takes in one request.
const SAFE_CHUNK: usize = 32 * 1024;

/// OpenSSH's handles are small binary numbers, which the library reads as UTF-8: from 128 on it damages them.
pub(super) const MAX_HANDLES: usize = 127;

/// A size is the host's word, and sums of it must not overflow.
const MAX_SIZE: u64 = 1 << 62;

pub(super) const POSIX_RENAME: &str = "posix-rename@openssh.com";

/// The call's own limit ends a wait; the library's would count time spent queueing.
const NO_TIMEOUT_SECONDS: u64 = 366 * 24 * 3600;

pub struct Session {
    pub(super) raw: Arc<RawSftpSession>,
    pub(super) chunk: usize,
    pub(super) renames_over: bool,
    pub(super) syncs: bool,
    /// Of its last request while it started.
    pub(in crate::ssh) round_trip: Duration,
    /// The server is the host's, not ours.
    pub(super) is_real: bool,
    /// The handle that was closed last.
    closed: Arc<Mutex<Option<String>>>,
    /// The last time that none was open, the server gave that one out again.
    reuses_handles: AtomicBool,
    room: Arc<Semaphore>,
    /// A large write waits for further handles while it holds one, so such writes leave half of the room to others.
    pub(super) large_writes: Semaphore,
    is_gone: CancellationToken,
    _until_gone: DropGuard,
    is_broken: AtomicBool,
    pub(in crate::ssh) slot: Slot,
}

impl Session {
    pub(super) async fn over(stream: Stream, mut slot: Slot, is_real: bool) -> Result<Started> {
        let mut config = russh_sftp::client::Config::default();
        // Our own server tells a whole folder in one answer.
        config.max_packet_len = if is_real { config.max_packet_len } else { u32::MAX };
        let raw = RawSftpSession::new_with_config(stream, config);
        raw.set_timeout(NO_TIMEOUT_SECONDS);
        let mut asked = Instant::now();
        let Ok(protocol::Version { extensions, .. }) = raw.init().await else {
            return unavailable(slot, None);
        };
        let mut chunk = SAFE_CHUNK;
        if extensions.contains_key(russh_sftp::extensions::LIMITS) {
            asked = Instant::now();
            if let Ok(limits) = raw.limits().await {
                chunk =
                    limits.max_read_len.min(limits.max_write_len).clamp(SAFE_CHUNK as u64, CHUNK_BYTES as u64) as usize;
            }
        }
        slot.answered();
        let (renames_over, syncs) =
            (extensions.contains_key(POSIX_RENAME), extensions.contains_key(russh_sftp::extensions::FSYNC));
        let is_gone = CancellationToken::new();
        Ok(Started::Session(Self {
            is_real,
            large_writes: Semaphore::new(MAX_HANDLES / 2),
            _until_gone: is_gone.clone().drop_guard(),
            is_gone,
            raw: Arc::new(raw),
            chunk,
            room: Arc::new(Semaphore::new(MAX_HANDLES)),
            renames_over,
            syncs,
            round_trip: asked.elapsed(),
            closed: Arc::default(),
            reuses_handles: AtomicBool::new(false),
            is_broken: AtomicBool::new(false),
            slot,
        }))
    }

    pub(super) fn abandon(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub fn is_usable(&self) -> bool {
        self.slot.is_usable() && !self.is_broken.load(Ordering::Relaxed)
    }

    /// Work that was stopped may have left the session hung or with requests half done, so the next call
    /// gets another.
    pub(super) async fn attempt<T>(
        &self,
        terms: &Terms,
        doing: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let done = terms.unless_stopped(doing, work).await;
        self.is_broken.fetch_or(
            done.as_ref()
                .is_err_and(|error| matches!(error.code, Code::OperationTimeout | Code::Cancelled | Code::Locked)),
            Ordering::Relaxed,
        );
        done
    }

    /// Opens a file and does `first` with its handle. `first` has to send all its requests at once.
    /// With `content` it writes the whole file, and closes it.
    ///
    /// OpenSSH gives out the handle that was closed last, so when none is open `first` is sent right behind the
    /// open, which saves a round trip. If the guess is wrong it names no file, fails, and is sent again.
    pub(super) async fn open_then<T, F: Future<Output = T>>(
        &self,
        path: &str,
        flags: OpenFlags,
        attributes: FileAttributes,
        content: Option<Vec<u8>>,
        first: impl Fn(String, Vec<u8>) -> F,
    ) -> Result<(Handle, T), SftpError> {
        let (first_closes, content) = (content.is_some(), content.unwrap_or_default());
        let (raw, path) = (self.raw.clone(), path.to_owned());
        // No other open may be sent between the claim and these requests: nothing awaits there, on our one thread.
        let (mut handle, expected) = self.claim(async move { raw.open(path, flags, attributes).await }.boxed()).await;
        let guess = expected.clone().filter(|_| self.reuses_handles.load(Ordering::Relaxed));
        handle.closed_early = guess.clone().filter(|_| first_closes);
        let early = OptionFuture::from(guess.clone().map(|id| first(id, content.clone())));
        let (opened, early) = tokio::join!(biased; self.opened(&mut handle, expected), early);
        opened?;
        let id = if first_closes { handle.take_id() } else { handle.id().to_owned() };
        if let Some(done) = early.filter(|_| guess.as_ref() == Some(&id)) {
            return Ok((handle, done));
        }
        // Requests are served in order, so the next open can follow the close without waiting for its answer.
        let room = handle.room.take_if(|_| first_closes);
        let (done, ()) = tokio::join!(biased; first(id, content), async { drop(room) });
        Ok((handle, done))
    }

    pub(super) async fn open_folder(&self, path: &str) -> Result<Handle, SftpError> {
        let (raw, path) = (self.raw.clone(), path.to_owned());
        let (mut handle, expected) = self.claim(async move { raw.opendir(path).await }.boxed()).await;
        self.opened(&mut handle, expected).await.map(|()| handle)
    }

    /// If no other handle is open, also the one to expect.
    async fn claim(&self, opening: Opening) -> (Handle, Option<String>) {
        let room = self.room.clone().acquire_owned().await.ok();
        let expected = self.closed.lock().clone().filter(|_| self.room.available_permits() == MAX_HANDLES - 1);
        let (raw, closed, opening) =
            (self.raw.clone(), self.closed.clone(), Some((opening.into(), self.is_gone.clone())));
        (Handle { raw, closed, room, id: None, opening, closed_early: None }, expected)
    }

    async fn opened(&self, handle: &mut Handle, expected: Option<String>) -> Result<(), SftpError> {
        let answer = OptionFuture::from(handle.opening.as_mut().map(|(opening, _)| opening.get_mut())).await;
        handle.opening = None;
        let id = handle.id.insert(answer.ok_or(SftpError::UnexpectedPacket)??.handle);
        expected.inspect(|expected| self.reuses_handles.store(expected == id, Ordering::Relaxed));
        Ok(())
    }

    pub(super) async fn entry(&self, path: &str) -> Result<Entry> {
        let found = self.raw.lstat(path).await.map_err(|error| self.error(path, error))?;
        Ok(entry(path.to_owned(), &found.attrs))
    }

    pub(super) async fn link_target(&self, path: &str) -> Result<String, SftpError> {
        let name = self.raw.readlink(path).await?.files.pop().ok_or(SftpError::UnexpectedPacket)?;
        Ok(name.filename)
    }

    pub(super) fn error(&self, path: &str, error: SftpError) -> Error {
        let path = excerpt(path);
        match &error {
            SftpError::Status(status) => match status.status_code {
                StatusCode::NoSuchFile => Code::NotFound.error(format!("{path} does not exist")),
                StatusCode::PermissionDenied => Code::SftpError
                    .error(format!("{path}: the host denies permission"))
                    .hint("Set `sudo`, if the policy allows it."),
                StatusCode::ConnectionLost => {
                    self.abandon();
                    Code::SftpError.error(format!("the SFTP session was lost at {path}")).retriable(true)
                }
                _ => Code::SftpError.error(format!("{path}: {}", excerpt(&status.error_message))),
            },
            _ => {
                self.is_broken.store(true, Ordering::Relaxed);
                Code::SftpError.error(format!("the SFTP session was lost at {path}: {error}")).retriable(true)
            }
        }
    }
}

/// An open file or folder on the host, closed when dropped.
pub(super) struct Handle {
    raw: Arc<RawSftpSession>,
    closed: Arc<Mutex<Option<String>>>,
    room: Option<OwnedSemaphorePermit>,
    /// Unset if someone else closes it. Closing twice could close the next file to get the same handle.
    id: Option<String>,
    /// Until the open is answered, with what tells that its session has gone.
    opening: Option<(Mutex<Opening>, CancellationToken)>,
    /// A guess at `id` whose close was sent right behind the open.
    closed_early: Option<String>,
}

type Opening = BoxFuture<'static, Result<protocol::Handle, SftpError>>;

impl Handle {
    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    /// The caller closes it.
    pub fn take_id(&mut self) -> String {
        self.closed.lock().insert(self.id.take().unwrap_or_default()).clone()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // An open that was given up on may still succeed, so it keeps its room until that is known.
        if let Some(((opening, is_gone), runtime)) = self.opening.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            let (raw, closed) = (self.raw.clone(), self.closed.clone());
            let (room, closed_early) = (self.room.take(), self.closed_early.take());
            runtime.spawn(is_gone.run_until_cancelled_owned(async move {
                let id = opening.into_inner().await.ok().map(|opened| opened.handle);
                drop(Self { raw, closed, room, id, opening: None, closed_early });
            }));
        }
        // One poll sends the request, so it is ahead of any later open. Nobody waits for its answer.
        if self.id.is_some() && self.id != self.closed_early {
            let id = self.take_id();
            self.raw.close(id).now_or_never();
        }
    }
}

pub(super) fn has_status(error: &SftpError, code: StatusCode) -> bool {
    matches!(error, SftpError::Status(status) if status.status_code == code)
}

pub(super) fn entry(path: String, attributes: &FileAttributes) -> Entry {
    // An unfinished file gets its final time before its rename, so its age shows in the other time.
    let modified =
        attributes.mtime.max(attributes.atime.filter(|_| crate::path::is_partial(&path))).unwrap_or(0).into();
    Entry {
        path,
        kind: match attributes.file_type() {
            FileType::Dir => Kind::Folder,
            FileType::File => Kind::File,
            FileType::Symlink => Kind::Link,
            FileType::Other => Kind::Special,
        },
        size: attributes.len().min(MAX_SIZE),
        mode: attributes.permissions.unwrap_or(0) & 0o7777,
        modified,
        ids: attributes.uid.zip(attributes.gid),
        ..Entry::default()
    }
}
