//! `upload` and `download`.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::side::Side;
use crate::chunks::{self, Writing};
use crate::error::{Code, Result};
use crate::facts::{Entry, Kind, Stamp};
use crate::gate::Permit;
use crate::local::LocalFiles;
use crate::local::notes::Resume;
use crate::path;
use crate::plan::{PARTIAL_LIFETIME_SECONDS, Transfer};
use crate::ssh::{Files, kept_mode};
use crate::text::sha256_hex;

struct Job<'a> {
    permit: &'a Permit,
    from: Side<'a>,
    to: Side<'a>,
    source: &'a Entry,
    replaced: Option<&'a str>,
    partial: String,
    resume: Resume,
}

pub async fn run(mut files: Files<'_>, permit: &Permit, transfer: &Transfer, state_dir: &Path) -> Result<Value> {
    let remote = files.attempt("looking at the file", files.entry(&transfer.remote)).await?;
    let (source, replaced) = transfer.ends(&remote)?;
    files.widen(source.size).await;
    let local = LocalFiles::open(permit, &transfer.local.path)?;
    let login = permit.server().login.address();
    let (from, to, destination, machine) = match transfer.is_upload {
        true => (Side::Local(&local), Side::Remote(&files), &transfer.remote, format!("{}:{}", login.host, login.port)),
        false => (Side::Remote(&files), Side::Local(&local), &transfer.local.path, String::new()),
    };
    let resume = Resume::claim(
        state_dir,
        &format!("{machine}{destination}"),
        &format!("{:?}", (&login.host, &source.path, source.size, source.modified)),
    )?;
    // Another gateway's state folder knows nothing of this one's transfer, so they use different files.
    let partial = path::partial_beside(destination, &sha256_hex(format!("{}{destination}", state_dir.display()))[..16]);
    let job = Job { permit, from, to, source, replaced: replaced.map(|_| destination.as_str()), partial, resume };
    let has_acl = transfer.is_upload && files.has_acl(&remote).await?;
    let stamp = Stamp {
        mode: Some(replaced.map_or(source.mode & 0o777, |old| kept_mode(old, has_acl))),
        modified: Some(source.modified),
        ids: replaced.and_then(|old| old.ids),
    };

    let work = async {
        to.make_way(destination, &transfer.highest_folder).await?;
        let (resumed_from, sha256) = job.copy(stamp, transfer.verify).await?;
        if has_acl {
            files.copy_acl(destination, &job.partial).await?;
        }
        to.rename(&job.partial, destination, replaced.is_some()).await?;
        Ok(json!({"bytes": source.size, "sha256": sha256, "resumedFrom": resumed_from}))
    };
    let with_sweep = async { tokio::join!(work, remove_expired(to, path::parent(destination), &job.partial)).0 };
    let result = files.attempt("transferring; a repeated call resumes it", with_sweep).await;
    match result.as_ref().map_err(|error| (error.code, error.retriable)) {
        // Only what was interrupted is worth keeping.
        Err(
            (Code::Cancelled | Code::Locked, _)
            | (Code::OperationTimeout | Code::SftpError | Code::SshConnectionFailed, true),
        ) => {}
        Err(_) => {
            job.resume.forget();
            let _ = files.attempt("cleaning up", to.remove(&job.partial, false)).await;
        }
        Ok(_) => job.resume.forget(),
    }
    result
}

impl Job<'_> {
    /// Fills the unfinished file. Returns where it started, and the hash of the whole.
    async fn copy(&self, stamp: Stamp, verify: bool) -> Result<(u64, String)> {
        let (source, began) = (self.source, Timestamp::now().as_second());
        let left = self.to.entry(&self.partial).await?;
        let is_usable = left.kind == Kind::File
            && left.size <= source.size
            && left.modified > began - PARTIAL_LIFETIME_SECONDS
            && left.mode & 0o200 != 0;
        let start = if is_usable { self.resume.offset().min(left.size) } else { 0 };
        if start == 0 && left.kind != Kind::Missing {
            self.to.remove(&self.partial, false).await?;
        }
        self.permit.expect_bytes(source.size);
        self.permit.advance(start);

        // What was sent before is hashed from this machine's copy of it.
        let mut hasher = Sha256::new();
        if start > 0 {
            let (here, path, size) = if self.from.is_local() {
                (self.from, &source.path, source.size)
            } else {
                (self.to, &self.partial, left.size)
            };
            let (mut earlier, mut wanted) = (here.chunks(path.clone(), 0, size)?, start);
            while wanted > 0
                && let Some(chunk) = earlier.try_next().await?
            {
                let length = wanted.min(chunk.len() as u64);
                hasher.update(&chunk[..length as usize]);
                wanted -= length;
            }
        }
        let reached = AtomicU64::new(start);
        let written = |offset| {
            self.permit.advance(offset - reached.swap(offset, Ordering::Relaxed));
            self.resume.note(offset);
        };
        let chunks = self.from.chunks(source.path.clone(), start, source.size)?;
        let chunks = self.to.unmarked(chunks, source.size, self.replaced.filter(|_| self.from.is_local()));
        let chunks = chunks.inspect_ok(|chunk| hasher.update(chunk)).boxed();
        self.to
            .write(&self.partial, start, chunks, Writing { size: source.size, stamp, durable: true, written: &written })
            .await?;
        let sha256 = hex::encode(hasher.finalize());

        let approved = self.permit.facts().approved_hash(&source.path, self.from.is_local());
        if approved.is_some_and(|approved| approved != sha256) {
            return Err(chunks::unapproved(&source.path));
        }
        // A host's times are whole seconds, so they cannot show a change in the second of the last one.
        let may_hide_change = !self.from.is_local() && (began - source.modified).abs() <= 1;
        if verify || start > 0 || may_hide_change {
            let (there, path) =
                if !self.from.is_local() { (self.from, &source.path) } else { (self.to, &self.partial) };
            if there.hashes(&[(path.clone(), source.size)]).await?.get(path) != Some(&sha256) {
                let message = "the copy does not match the host's own hash, so it was discarded; the source changed, or the unfinished file was damaged";
                return Err(crate::error::Error { message: message.to_owned(), ..chunks::changed(path) });
            }
        }
        Ok((start, sha256))
    }
}

/// Best effort.
async fn remove_expired(side: Side<'_>, folder: &str, own: &str) {
    let expired_before = Timestamp::now().as_second() - PARTIAL_LIFETIME_SECONDS;
    for entry in side.folder(folder).await {
        if path::is_partial(&entry.path) && entry.modified < expired_before && entry.path != own {
            let _ = side.remove(&entry.path, false).await;
        }
    }
}
