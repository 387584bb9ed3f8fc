//! `sshgate audit …`

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::{Status, say, say_json};
use crate::audit::{self, Log};
use crate::config::Storage;
use crate::error::SetupError;
use crate::platform;

#[derive(Subcommand)]
pub enum Command {
    /// Check the hash chain and its signatures
    Verify {
        /// The public key; default: audit.pub in the state folder
        #[arg(long, value_name = "PUB")]
        key: Option<PathBuf>,
        /// A checkpoint that the log must hold; default: the one in the state folder
        #[arg(long, value_name = "FILE")]
        anchor: Option<PathBuf>,
    },
    /// Record that the log is behind its checkpoint, so that the gateway starts again
    AcceptGap,
}

pub fn run(command: Command, config: &Path, json: bool) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    match command {
        Command::Verify { key, anchor } => verify(&storage, key.as_deref(), anchor.as_deref(), json),
        Command::AcceptGap => {
            match Log::accept_gap(&storage, platform::operator())? {
                Some(missing) => say!("recorded that the log lacks checkpoint {missing}"),
                None => say!("the log is not behind its checkpoint; nothing was recorded"),
            }
            Ok(Status::Fine)
        }
    }
}

pub fn verify(storage: &Storage, key: Option<&Path>, anchor: Option<&Path>, json: bool) -> Result<Status, SetupError> {
    let report = audit::verify(storage, key, anchor)?;
    if json {
        let mut fields = json!(report);
        fields["ok"] = report.failure.is_none().into();
        say_json(&fields);
    } else {
        report.notes.iter().for_each(|note| say!("note: {note}"));
        let anchored = if report.anchored {
            "anchored by a checkpoint kept outside it"
        } else {
            "not anchored, so a cut tail would not show"
        };
        match &report.failure {
            Some(failure) => say!("FAILED {failure}"),
            None => say!(
                "the audit log verifies: {} records, {} unsigned at the tail; {anchored}",
                report.records,
                report.unsigned
            ),
        }
    }
    Ok(Status::of(report.failure.is_none()))
}
