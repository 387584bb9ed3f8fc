//! Checks the chain, its signatures and its kept checkpoint in one pass.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use ed25519_dalek::VerifyingKey;
use serde::Serialize;

use super::files::{self, without_newline};
use super::record::{Link, NO_PREVIOUS, VERSION};
use super::signing::{self, Checkpoint};
use crate::config::Storage;
use crate::error::SetupError;
use crate::text::sha256_hex;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub records: u64,
    /// How many records follow the last checkpoint.
    pub unsigned: u64,
    /// Whether a checkpoint from outside the log was there to find in it. Without one, a cut tail cannot show.
    pub anchored: bool,
    /// Crashes and accepted gaps.
    pub notes: Vec<String>,
    /// The first thing wrong, starting with its file and line.
    pub failure: Option<String>,
}

/// `key` and `anchor` default to those in the state folder.
pub fn verify(storage: &Storage, key: Option<&Path>, anchor: Option<&Path>) -> Result<Report, SetupError> {
    let key_path = key.map_or_else(|| signing::public_key_path(storage), Path::to_owned);
    if key.is_none() && !key_path.exists() && !storage.audit_dir.exists() {
        return Err(SetupError::in_file(&storage.audit_dir, "there is no audit log here yet"));
    }
    let key = signing::verifying_key(&key_path)?;
    // Read first: a running gateway only ever keeps a checkpoint that is already in the log.
    let kept = match anchor {
        Some(path) => Some(Checkpoint::read(path)?.ok_or_else(|| SetupError::in_file(path, "there is no such file"))?),
        None => Checkpoint::read(&Checkpoint::kept_path(storage))?,
    };
    let report = Report { anchored: kept.is_some(), ..Report::default() };
    let mut chain = Chain { key, kept, report, hashes: vec![NO_PREVIOUS.to_owned()], first_torn: None };
    let paths = if storage.audit_dir.exists() { files::list(&storage.audit_dir)? } else { Vec::new() };
    let mut last_whole = Place(&storage.audit_dir, 0);
    let mut line = Vec::new();
    for path in &paths {
        let mut reader =
            BufReader::with_capacity(256 * 1024, File::open(path).map_err(|error| SetupError::in_file(path, error))?);
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line).map_err(|error| SetupError::in_file(path, error))? == 0 {
                break;
            }
            if let Err(failure) = chain.add(without_newline(&line), Place(path, number), &mut last_whole) {
                return Ok(Report { failure: Some(failure), ..chain.report });
            }
        }
    }
    Ok(chain.finish(last_whole))
}

#[derive(Clone, Copy)]
struct Place<'a>(&'a Path, u64);

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.0.display(), self.1)
    }
}

struct Chain<'a> {
    key: VerifyingKey,
    kept: Option<Checkpoint>,
    report: Report,
    /// Of the last whole record, and of each torn line since.
    hashes: Vec<String>,
    first_torn: Option<Place<'a>>,
}

impl<'a> Chain<'a> {
    fn add(&mut self, line: &[u8], here: Place<'a>, last_whole: &mut Place<'a>) -> Result<(), String> {
        let Some(link) = Link::parse(line) else {
            self.first_torn.get_or_insert(here);
            self.hashes.push(sha256_hex(line));
            return Ok(());
        };
        let (before, seq) = (self.report.records, self.report.records + 1);
        if let Some(torn) = self.first_torn.take() {
            if link.torn.len() != self.hashes.len() - 1 {
                return Err(format!("{torn}: record {seq} is damaged, and not by a crash"));
            }
            self.report.notes.push(format!("{torn}: a crash tore this line; record {seq} chains it"));
        }
        if link.v != VERSION {
            return Err(format!("{here}: record {seq} has format version {}, which this sshgate cannot read", link.v));
        }
        if link.seq != seq {
            return Err(format!(
                "{here}: expected record {seq} but found {}; a record was dropped, moved or added here",
                link.seq
            ));
        }
        if !self.hashes.iter().eq(link.torn.iter().chain([&link.prev.to_string()])) {
            return Err(match before {
                0 => format!("{here}: record 1 does not start a chain"),
                _ => format!(
                    "{last_whole}: record {before} was changed, or else the link to it in record {seq} ({here})"
                ),
            });
        }
        self.report.unsigned += 1;
        if link.event == "checkpoint" {
            if !signing::is_signed_by(line, &self.key) {
                let first = seq + 1 - self.report.unsigned;
                return Err(format!(
                    "{here}: the signature of checkpoint {seq} is wrong; records {first} to {seq} were rewritten, or the key is another"
                ));
            }
            self.report.unsigned = 0;
        }
        if self.kept.as_ref().is_some_and(|kept| kept.seq == seq && kept.line != line) {
            return Err(format!(
                "{here}: record {seq} is not the checkpoint that was kept outside the log; the chain was rewritten"
            ));
        }
        if link.event == "gap" {
            self.report
                .notes
                .push(format!("{here}: an operator accepted a gap; records were lost before record {seq}"));
        }
        (self.report.records, *last_whole) = (seq, here);
        self.hashes.clear();
        self.hashes.push(sha256_hex(line));
        Ok(())
    }

    fn finish(mut self, last_whole: Place) -> Report {
        let records = self.report.records;
        if let Some(kept) = self.kept.filter(|kept| kept.seq > records) {
            let place = self.first_torn.unwrap_or(last_whole);
            self.report.failure = Some(format!(
                "{place}: the log ends at record {records}, but checkpoint {} was signed; its tail was cut",
                kept.seq
            ));
        } else if let Some(torn) = self.first_torn {
            self.report.notes.push(format!("{torn}: a crash tore the last line"));
        }
        self.report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{Event, Log};

    fn storage(folder: &Path) -> Storage {
        Storage { state_dir: folder.join("state"), audit_dir: folder.join("audit") }
    }

    fn write(storage: &Storage, records: usize) {
        let log = Log::open(storage).unwrap();
        for n in 0..records {
            log.append(&Event::Reload { policy: format!("policy {n} é"), error: None }).unwrap();
        }
        log.seal().unwrap();
    }

    #[test]
    fn any_changed_byte_dropped_line_or_swapped_pair_fails_at_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let storage = storage(folder.path());
        (0..3).for_each(|_| write(&storage, 4));
        let path = storage.audit_dir.join(files::name(1));
        let whole = std::fs::read(&path).unwrap();
        assert_eq!(verify(&storage, None, None).unwrap().failure, None);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..600 {
            let mut lines: Vec<Vec<u8>> = whole.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
            let place = random.usize(..lines.len() - 1);
            match random.u8(..6) {
                0 => drop(lines.remove(place)),
                1 => lines.swap(place, place + 1),
                _ => {
                    let byte = random.usize(..lines[place].len());
                    lines[place][byte] ^= random.u8(1..);
                }
            }
            std::fs::write(&path, lines.concat()).unwrap();
            let failure = verify(&storage, None, None).unwrap().failure.expect("a changed log fails");
            assert!(failure.contains(&format!(".jsonl:{}", place + 1)), "line {}: {failure}", place + 1);
        }
    }

    #[test]
    fn a_log_torn_at_any_byte_goes_on_and_verifies() {
        let folder = tempfile::tempdir().unwrap();
        let storage = storage(folder.path());
        let path = storage.audit_dir.join(files::name(1));
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..60 {
            let log = Log::open(&storage).unwrap();
            let before = path.metadata().unwrap().len();
            log.append(&Event::Reload { policy: "torn".into(), error: None }).unwrap();
            let file = File::options().write(true).open(&path).unwrap();
            file.set_len(random.u64(before..file.metadata().unwrap().len())).unwrap();
            assert_eq!(verify(&storage, None, None).unwrap().failure, None);
            write(&storage, random.usize(..2));
        }
        write(&storage, 1);
        let report = verify(&storage, None, None).unwrap();
        assert_eq!((report.failure, report.unsigned), (None, 0));
        assert!(report.notes.len() > 10);
    }
}
