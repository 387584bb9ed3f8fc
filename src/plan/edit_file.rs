//! Edits work on bytes, so whatever they do not touch stays as it is, in any encoding.

use std::ops::Range;

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;

use super::draft::Touch;
use super::write_file::{Edit, Write};
use super::{Action, Draft, Encoding, Planner, marks};
use crate::effect::Access;
use crate::error::{Code, Result};
use crate::facts::Question;
use crate::text::{excerpt, sha256_hex};

const MAX_EDITS: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EditFile {
    remote_path: String,
    /// Applied in order, all or none
    edits: Vec<Change>,
    #[serde(default)]
    dry_run: bool,
    /// Keep the old file beside it
    #[serde(default)]
    backup: bool,
    /// The file's, if not utf-8
    encoding: Option<String>,
    expect_sha256: Option<String>,
    #[serde(default)]
    sudo: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Change {
    /// A whole line, or else any text; unique in the file
    r#match: String,
    replace: Option<String>,
    insert_after: Option<String>,
    #[serde(default)]
    delete: bool,
}

impl Planner for EditFile {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let is_clear = |change: &Change| {
            !change.r#match.trim().is_empty()
                && change.replace.iter().chain(&change.insert_after).count() + usize::from(change.delete) == 1
        };
        if !(1..=MAX_EDITS).contains(&self.edits.len()) || !self.edits.iter().all(is_clear) {
            return Err(Code::InvalidArgument.error(format!(
                "give 1 to {MAX_EDITS} edits, each with `match` and one of `replace`, `insertAfter` and `delete`"
            )));
        }
        let encoding = Encoding::named(self.encoding.as_deref())?;
        self.edits
            .iter()
            .flat_map(|change| change.replace.iter().chain(&change.insert_after))
            .try_for_each(|text| marks::check_content(&encoding.encode(text)?))?;
        let how = Touch { preview: self.dry_run, ..draft.acting(self.sudo) };
        draft.place(&self.remote_path, &how)?;
        let place = draft.place(&self.remote_path, &how.with(Access::Write))?;
        let Some(found) = draft.ask(Question::Content(place.real.clone())) else { return Ok(Action::Undecided) };
        let entry = place.top(found)?;
        if found.partial {
            return Err(Code::LimitExceeded
                .error(format!("{} is not a regular file of at most 16 MiB that can be read", excerpt(&place.named))));
        }
        let old_sha256 = sha256_hex(&found.content);
        if self.expect_sha256.as_ref().is_some_and(|expected| !expected.eq_ignore_ascii_case(&old_sha256)) {
            return Err(Code::FileChanged.error(format!("{} has changed since it was read", excerpt(&place.named))));
        }
        let adds_non_ascii = self
            .edits
            .iter()
            .flat_map(|change| change.replace.iter().chain(&change.insert_after))
            .any(|text| !text.is_ascii());
        if self.encoding.is_none() && adds_non_ascii && std::str::from_utf8(&found.content).is_err() {
            return Err(Code::InvalidArgument
                .error("the file is not UTF-8")
                .hint("Give its `encoding`, such as latin1."));
        }
        let mut bytes = found.content.clone();
        for (index, change) in self.edits.iter().enumerate() {
            change.apply(&mut bytes, encoding).map_err(|error| {
                error.code.error(format!("edit {}: {}; nothing was changed", index + 1, error.message))
            })?;
        }
        // Named after the old content, so that planning again gives the same name. The ending keeps it out of `*.conf`.
        let suffix = format!(
            ".{}-{}.bak",
            jiff::Timestamp::from_second(entry.modified).unwrap_or_default().strftime("%Y%m%dT%H%M%S"),
            &old_sha256[..6]
        );
        let backup =
            self.backup.then(|| draft.touch(&(place.real.clone() + &suffix), &how.with(Access::Write).itself()));
        let edit = Some(Edit { backup, is_dry_run: self.dry_run });
        let (expected_sha256, old) = (Some(old_sha256), Some(found.content.clone()));
        Ok(Action::Write(Write {
            path: place.real,
            bytes,
            overwrite: true,
            expected_sha256,
            old,
            edit,
            ..Write::default()
        }))
    }
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>, encoding: Encoding) -> Result<()> {
        let is_crlf = memchr::memchr(b'\n', file).is_some_and(|newline| file[..newline].ends_with(b"\r"));
        let line_end = if is_crlf { "\r\n" } else { "\n" };
        let encode = |text: &str| encoding.encode(&text.replace("\r\n", "\n").replace('\n', line_end));
        let (found, is_line) = locate(file, &encode(&self.r#match)?).map_err(|count| {
            Code::InvalidArgument
                .error(format!("`{}` matches {count} places, and has to match one", excerpt(&self.r#match)))
        })?;
        // The whole lines that the match lies in.
        let start = memchr::memrchr(b'\n', &file[..found.start]).map_or(0, |newline| newline + 1);
        let end = memchr::memchr(b'\n', &file[found.end - 1..]).map_or(file.len(), |newline| found.end + newline);
        let (span, bytes) = match (&self.replace, &self.insert_after) {
            (Some(text), _) if !is_line => (found, encode(text)?),
            // A line keeps its indentation, unless the new text brings its own.
            (Some(text), _) => (
                if text.starts_with([' ', '\t']) { start } else { found.start }..found.end,
                encode(without_line_end(text))?,
            ),
            (_, Some(text)) if file[..end].ends_with(b"\n") => {
                (end..end, encode(&format!("{}\n", without_line_end(text)))?)
            }
            (_, Some(text)) => (end..end, encode(&format!("\n{}", without_line_end(text)))?),
            _ => (if is_line { start..end } else { found }, Vec::new()),
        };
        file.splice(span, bytes);
        Ok(())
    }
}

fn without_line_end(text: &str) -> &str {
    text.strip_suffix('\n').map_or(text, |line| line.strip_suffix('\r').unwrap_or(line))
}

/// The one place that matches, and whether it is a whole trimmed line; or else how many there are.
fn locate(file: &[u8], wanted: &[u8]) -> Result<(Range<usize>, bool), usize> {
    let (trimmed, mut next) = (wanted.trim_ascii(), 0);
    let finder = memmem::Finder::new(trimmed);
    // A line is looked at once, however often the text stands in it.
    let holding = std::iter::from_fn(|| {
        let found = next + finder.find(file.get(next..)?)?;
        let start = memchr::memrchr(b'\n', &file[..found]).map_or(0, |newline| newline + 1);
        next = memchr::memchr(b'\n', &file[found..]).map_or(file.len(), |newline| found + newline) + 1;
        Some((found, &file[start..next - 1]))
    });
    let lines = holding.filter(|(_, line)| line.trim_ascii() == trimmed).map(|(start, _)| start);
    match only(lines.filter(|_| !trimmed.is_empty())) {
        Err(0) => only(memmem::find_iter(file, wanted)).map(|start| (start..start + wanted.len(), false)),
        line => line.map(|start| (start..start + trimmed.len(), true)),
    }
    .and_then(|found| if found.0.is_empty() { Err(0) } else { Ok(found) })
}

fn only(mut places: impl Iterator<Item = usize>) -> Result<usize, usize> {
    let first = places.next().ok_or(0_usize)?;
    match places.count() {
        0 => Ok(first),
        more => Err(1 + more),
    }
}
