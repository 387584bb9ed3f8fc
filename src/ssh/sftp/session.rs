//! One SFTP channel, and its errors in the agent's terms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use russh::ChannelMsg;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{FileAttributes, FileType, StatusCode};

use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Kind};
use crate::gate::Terms;
use crate::ssh::links::Slot;
use crate::text::excerpt;

/// What every server takes in one request.
const SAFE_CHUNK: u32 = 32 * 1024;

/// What OpenSSH takes, and the most that fits the library's packets.
const LARGE_CHUNK: u32 = 255 * 1024;

/// The call's own limit ends a wait; the library's would count time spent queueing.
const NO_TIMEOUT_SECONDS: u64 = 366 * 24 * 3600;

pub struct Session {
    pub(super) raw: Arc<RawSftpSession>,
    pub(super) chunk: u32,
    is_broken: AtomicBool,
    slot: Slot,
}

impl Session {
    /// Nothing if the host has no room for another channel.
    pub async fn start(mut slot: Slot) -> Result<Option<Self>> {
        let Some(mut channel) = slot.open().await? else { return Ok(None) };
        let _ = channel.request_subsystem(true, "sftp").await;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Success) => break,
                None | Some(ChannelMsg::Failure | ChannelMsg::Close) => {
                    let _ = channel.close().await;
                    return Err(Code::SftpError
                        .error("the host offers no SFTP")
                        .hint("Use execute-command with cat or ls."));
                }
                Some(_) => {}
            }
        }
        let raw = RawSftpSession::new(channel.into_stream());
        raw.set_timeout(NO_TIMEOUT_SECONDS);
        let version = raw.init().await.map_err(|_| {
            Code::SftpError
                .error("SFTP did not start; most often the login's rc file (such as ~/.bashrc) prints something")
                .hint("The owner should make the rc file silent for shells that are not interactive. Commands still work.")
        })?;
        let mut chunk = SAFE_CHUNK;
        if version.extensions.contains_key(russh_sftp::extensions::LIMITS)
            && let Ok(limits) = raw.limits().await
        {
            chunk = limits.max_read_len.min(limits.max_write_len).clamp(SAFE_CHUNK.into(), LARGE_CHUNK.into()) as u32;
        }
        slot.answered();
        Ok(Some(Self { raw: Arc::new(raw), chunk, is_broken: AtomicBool::new(false), slot }))
    }

    pub fn is_usable(&self) -> bool {
        self.slot.is_usable() && !self.is_broken.load(Ordering::Relaxed)
    }

    /// A session that lets a call time out may be hung, so the next call gets another.
    pub(super) async fn attempt<T>(
        &self,
        terms: &Terms,
        doing: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let done = terms.unless_stopped(doing, work).await;
        self.is_broken
            .fetch_or(done.as_ref().is_err_and(|error| error.code == Code::OperationTimeout), Ordering::Relaxed);
        done
    }

    pub(super) fn own(&self, id: String) -> Handle {
        Handle { raw: self.raw.clone(), id }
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
                StatusCode::PermissionDenied => {
                    Code::SftpError.error(format!("{path}: the host denies permission to this login"))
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
    id: String,
}

impl Handle {
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (raw, id) = (self.raw.clone(), std::mem::take(&mut self.id));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { raw.close(id).await });
        }
    }
}

pub(super) fn has_status(error: &SftpError, code: StatusCode) -> bool {
    matches!(error, SftpError::Status(status) if status.status_code == code)
}

pub(super) fn entry(path: String, attributes: &FileAttributes) -> Entry {
    Entry {
        path,
        kind: match attributes.file_type() {
            FileType::Dir => Kind::Folder,
            FileType::File => Kind::File,
            FileType::Symlink => Kind::Link,
            FileType::Other => Kind::Special,
        },
        size: attributes.len(),
        mode: attributes.permissions.unwrap_or(0) & 0o7777,
        modified: attributes.mtime.unwrap_or(0).into(),
        owner: attributes.uid.map(|uid| uid.to_string().into()),
    }
}
