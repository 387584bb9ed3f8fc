//! Keeps what the gateway put in place of a file's own bytes from being written back.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::effect::{Access, Effect};
use crate::error::{Code, Result};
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
    if text.contains(char::REPLACEMENT_CHARACTER) && writes() {
        return Err(Code::InvalidArgument
            .error("the text holds U+FFFD, which results show for bytes that are not UTF-8; it would take their place")
            .hint("Use edit-file, or read-file and write-file with the file's `encoding`."));
    }
    Ok(())
}

/// For a file from the agent's machine that replaces one on a host. A longer or a binary one was not saved from a result.
pub fn check_upload(bytes: &[u8], size: u64) -> Result<()> {
    if bytes.len() as u64 != size || memchr::memchr(0, bytes).is_some() {
        return Ok(());
    }
    check_content(bytes)
}
