//! `write-file` and `edit-file`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Gateway;
use super::side::Side;
use crate::chunks::{self, Writing};
use crate::error::{Code, Result};
use crate::facts::{Kind, Stamp};
use crate::gate::Permit;
use crate::plan::{Write, already_exists, changed, diff};
use crate::redact::Redactor;
use crate::ssh::{Acted, Files, kept_mode};
use crate::text::{excerpt, sha256_hex};

/// A lock for each file that is being written, by its host and path.
#[derive(Default)]
pub struct Writers(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Writers {
    fn lock_of(&self, file: String) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&file).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(file, Arc::downgrade(&lock));
        lock
    }
}

pub async fn run(gateway: &Gateway, permit: &Permit, write: &Write) -> Result<Acted<Value>> {
    // Otherwise two edits could both find the file unchanged, and the second undo the first.
    let lock = gateway.writers.lock_of(format!("{}{}", permit.server().login.address(), write.path));
    let _alone = permit.unless_stopped("waiting for another write", async { Ok(lock.lock().await) }).await?;
    if !gateway.executor.write_quickly(permit, write).await? {
        match gateway.executor.files(permit).await? {
            Acted::Stale(facts) => return Ok(Acted::Stale(facts)),
            Acted::Done(_) if write.is_dry_run() => {}
            Acted::Done(files) => files.attempt("writing", put(&files, write)).await?,
        }
    }
    Ok(Acted::Done(describe(write, &gateway.gate.redactor, permit.server().result_bytes)))
}

fn describe(write: &Write, redactor: &Redactor, result_bytes: usize) -> Value {
    let mut result = json!({"bytes": write.bytes.len()});
    let redacted = redactor.after_change(write.old.as_deref().unwrap_or_default(), &write.bytes);
    // An edited file holds secrets that the agent has not seen, and its hash would let them be guessed.
    if write.edit.is_none() || *redacted == *write.bytes {
        result["sha256"] = sha256_hex(&write.bytes).into();
    }
    if write.is_dry_run() {
        result["dryRun"] = true.into();
    } else if let Some(backup) = write.backup() {
        result["backup"] = backup.into();
    }
    if let Some(old) = &write.old {
        // Redacted first: in a diff a key's lines no longer look like one.
        result["diff"] = diff(&write.path, &redactor.after_change(old, old), &redacted, result_bytes).into();
    }
    result
}

async fn put(files: &Files<'_>, write: &Write) -> Result<()> {
    let (side, path) = (Side::Remote(files), write.path.as_str());
    let old = files.entry(path).await?;
    match old.kind {
        Kind::Missing if write.expected_sha256.is_some() => return Err(changed(path)),
        Kind::Missing => {}
        Kind::File if write.overwrite || write.append => {}
        Kind::File => return Err(already_exists(path)),
        _ => return Err(Code::InvalidArgument.error(format!("{} is not a regular file", excerpt(path)))),
    }
    if let Some(highest) = &write.highest_folder {
        side.make_way(path, highest).await?;
    }
    if write.append {
        check_unchanged(side, write).await?;
        return files.append(path, old.size, &write.bytes, write.mode).await;
    }
    let has_acl = write.mode.is_none() && files.has_acl(&old).await?;
    let stage = async |path: &str, bytes: &[u8], mode: Option<u32>| {
        let kept = (old.kind == Kind::File).then_some(kept_mode(&old, has_acl));
        let stamp = Stamp { mode: mode.or(kept), ids: old.ids, modified: None };
        let how = Writing { size: bytes.len() as u64, stamp, durable: true, written: &|_| {} };
        let staged = side.stage(path, chunks::of_bytes(bytes), how).await?;
        if has_acl {
            files.copy_acl(&old.path, staged.partial()).await?;
        }
        Result::Ok(staged)
    };
    let staged = stage(path, &write.bytes, write.mode).await?;
    if let Some((backup, content)) = write.backup().zip(write.old.as_ref()) {
        stage(backup, content, None).await?.publish(backup, true).await?;
    }
    // As late as it can be, so that little can come between it and the rename.
    check_unchanged(side, write).await?;
    staged.publish(path, old.kind == Kind::File).await?;
    files.note_written(path, old.kind == Kind::Missing && write.mode.is_none()).await;
    Ok(())
}

async fn check_unchanged(side: Side<'_>, write: &Write) -> Result<()> {
    let Some(expected) = &write.expected_sha256 else { return Ok(()) };
    let now = side.entry(&write.path).await?;
    if now.kind == Kind::File && side.read_hash(&write.path, now.size).await? == *expected {
        Ok(())
    } else {
        Err(changed(&write.path))
    }
}
