//! Keeps what the gateway put in place of a file's own bytes from being written back.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::effect::{Access, Effect};
use crate::error::{Code, Error, Result};
use crate::redact::MARKER;

/// What stands where a result was cut.
static CUT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[… ([0-9]+ of [0-9]+ bytes )?left out;").expect("valid"));

pub fn check_content(bytes: &[u8]) -> Result<()> {
    let problem = if memchr::memmem::find(bytes, MARKER.as_bytes()).is_some() {
        "a redaction marker, which would take the place of the secret"
    } else if memchr::memmem::find(bytes, "[… ".as_bytes()).is_some() && CUT.is_match(bytes) {
        "the mark of a cut result, which would take the place of what was left out"
    } else {
        return Ok(());
    };
    Err(Code::InvalidArgument
        .error(format!("the text holds {problem}"))
        .hint("Use edit-file to change the other lines."))
}

/// A line that only reads may well search for a mark.
pub fn check_command(text: &str, effects: &[Effect]) -> Result<()> {
    if !effects.iter().any(Effect::changes) {
        return Ok(());
    }
    check_content(text.as_bytes())?;
    let writes = || effects.iter().filter_map(Effect::file).any(|file| file.access == Access::Write);
    if is_mended(text.as_bytes()) && writes() { Err(mended()) } else { Ok(()) }
}

/// Whether a file from the agent's machine may have been saved from a result. A longer or a binary one was not.
pub fn is_marked(bytes: &[u8], size: u64) -> bool {
    let is_short_text = bytes.len() as u64 == size && memchr::memchr(0, bytes).is_none();
    is_short_text && (check_content(bytes).is_err() || is_mended(bytes))
}

/// For such a file, and the start of the one that it replaces.
pub fn check_upload(new: &[u8], old: &[u8]) -> Result<()> {
    let is_other_encoding = std::str::from_utf8(old).is_err_and(|error| error.error_len().is_some());
    if is_mended(new) && is_other_encoding {
        return Err(mended());
    }
    // A file that speaks of markers may go on doing so.
    if check_content(old).is_ok() { check_content(new) } else { Ok(()) }
}

fn is_mended(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, "\u{fffd}".as_bytes()).is_some()
}

fn mended() -> Error {
    Code::InvalidArgument
        .error("the text holds U+FFFD, which results show for bytes that are not UTF-8; it would take their place")
        .hint("Use edit-file, or read-file and write-file with the file's `encoding`.")
}
