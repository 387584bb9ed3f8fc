//! A unified diff of two contents, in bounded time and memory.

use std::fmt::Write;
use std::time::Duration;

use crate::text::escape_invalid;

/// Past its time limit a diff is still right, only longer than it need be.
const PATIENCE: Duration = Duration::from_millis(200);

/// Of each side, from its first changed line to its last.
const MAX_LINES: usize = 100_000;
const CONTEXT_LINES: usize = 3;

/// Stops once it is longer than `limit`, and says so in its last line.
pub fn diff(path: &str, old: &[u8], new: &[u8], limit: usize) -> String {
    let (start, old_end, new_end) = changed_span(old, new);
    let lines = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
    let (skipped, old, new) = (lines(&old[..start]), &old[start..old_end], &new[start..new_end]);
    let path = crate::text::one_line(path);
    let mut text = format!("--- {path}\n+++ {path}\n");
    if lines(old).max(lines(new)) > MAX_LINES {
        let (from, old, new) = (skipped + 1, lines(old), lines(new));
        return format!("{text}NOT SHOWN: from line {from} on, {old} lines give way to {new}, too many to compare\n");
    }
    let [old, new] = [old, new].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let operations = similar::capture_diff_slices_deadline(
        similar::Algorithm::Myers,
        &old,
        &new,
        Some(std::time::Instant::now() + PATIENCE),
    );
    let hunks = similar::group_diff_ops(operations, CONTEXT_LINES);
    if hunks.is_empty() {
        return String::new();
    }
    for hunk in hunks {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let old_lines = range(skipped + first.old_range().start, last.old_range().end - first.old_range().start);
        let new_lines = range(skipped + first.new_range().start, last.new_range().end - first.new_range().start);
        let _ = writeln!(text, "@@ -{old_lines} +{new_lines} @@");
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            let line: &[u8] = change.value();
            let room = limit.saturating_sub(text.len());
            let _ = write!(
                text,
                "{}{}",
                change.tag(),
                escape_invalid(&line[..crate::text::utf8_end(line, room.min(line.len()))])
            );
            if line.len() > room {
                return text + "\nNOT SHOWN: the rest of the diff, which is too long\n";
            }
            if !line.ends_with(b"\n") {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

/// Where the two start to differ and where each ends to, widened to whole lines with their context.
fn changed_span(old: &[u8], new: &[u8]) -> (usize, usize, usize) {
    let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let start = memchr::memrchr_iter(b'\n', &old[..head]).nth(CONTEXT_LINES).map_or(0, |newline| newline + 1);
    let after =
        memchr::memchr_iter(b'\n', &old[old.len() - tail..]).nth(CONTEXT_LINES).map_or(tail, |newline| newline + 1);
    (start, old.len() - tail + after, new.len() - tail + after)
}

fn range(start: usize, length: usize) -> String {
    match length {
        0 => format!("{start},0"),
        1 => (start + 1).to_string(),
        _ => format!("{},{length}", start + 1),
    }
}
