//! What the gateway remembers about transfers between runs. Losing a note only costs time: a transfer
//! starts again, and a sync compares more files by content.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{Code, Result};
use crate::platform;
use crate::text::sha256_hex;

/// How far a host's clock may be behind ours.
const CLOCK_SKEW_SECONDS: i64 = 3600;

pub fn last_sync(state_dir: &Path, key: &str) -> Option<i64> {
    fs::read_to_string(state_dir.join("syncs").join(key)).ok()?.strip_suffix('\n')?.parse().ok()
}

/// Notes the time before which a file cannot change again without its time changing too. `newest` is
/// the newest time in the source, which shows how far the source's own clock had come by `began`.
pub fn note_sync(state_dir: &Path, key: &str, newest: i64, began: i64) {
    let folder = state_dir.join("syncs");
    let before = newest.clamp(began - CLOCK_SKEW_SECONDS, began);
    let _ = platform::create_private_dir(&folder).and_then(|()| fs::write(folder.join(key), format!("{before}\n")));
}

/// How far a transfer to one destination has come. Holding it keeps every other transfer from there.
pub struct Resume {
    path: PathBuf,
    file: File,
    source: String,
}

impl Resume {
    /// `source` has to change whenever the source's content may have.
    pub fn claim(state_dir: &Path, destination: &str, source: &str) -> Result<Self> {
        let folder = state_dir.join("transfers");
        let path = folder.join(sha256_hex(destination));
        let opened = platform::create_private_dir(&folder)
            .and_then(|()| platform::private_file().read(true).write(true).create(true).open(&path));
        let file = opened
            .map_err(|error| Code::LocalFileWriteFailed.error(format!("the transfer cannot be noted: {error}")))?;
        file.try_lock().map_err(|_| Code::Busy.error("another transfer to the same destination is under way"))?;
        Ok(Self { path, file, source: sha256_hex(source) })
    }

    /// Up to where an earlier run wrote the same source.
    pub fn offset(&self) -> u64 {
        let noted = fs::read_to_string(&self.path).unwrap_or_default();
        noted.strip_prefix(&self.source).and_then(|offset| offset.trim().parse().ok()).unwrap_or(0)
    }

    pub fn note(&self, offset: u64) {
        let _ = platform::write_at(&self.file, format!("{} {offset:20}\n", self.source).as_bytes(), 0);
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
