//! Private keys. A header alone is none: only the lines of base64 after it are.

use std::ops::Range;

use super::{Found, pattern};

/// A header, or how the usual kinds of key start once they are encoded.
const OPENING: &str = r"(?x)
    -----BEGIN\ (?: [A-Z0-9\ ]*PRIVATE\ KEY[A-Z\ ]* | OpenVPN\ [A-Za-z0-9\ -]*[Kk]ey(?:\ V1)? )-----
  | ----\ BEGIN\ SSH2\ ENCRYPTED\ PRIVATE\ KEY\ ----
  | Private-Lines:\ [0-9]+
  | \b( MII[A-Za-z0-9+/]{3}IBA[AD] | b3BlbnNzaC1rZXktdjE | MC4CAQAwBQYDK2V | MHcCAQEEI | MIGHAgEAMBMG | MIGkAgEBBD )";

/// Fewer characters at the end of a line may well be a word or a path.
const SHORTEST_LINE: usize = 32;

/// Of a line with its prefix, such as a file's name or a log's time.
const LONGEST_PREFIX: usize = 300;

pub fn find(text: &[u8], found: &mut Found) {
    let mut at = 0;
    while let Some(opening) = pattern!(OPENING).captures_at(text, at) {
        let whole = opening.get_match();
        let body = if opening.get(1).is_some() { whole.start() } else { whole.end() };
        let end = end_of_body(text, body);
        at = end.unwrap_or(0).max(whole.end());
        found.extend(end.map(|end| (whole.start()..end, "private-key")));
    }
    // The end of a key whose start was cut off.
    let tail = pattern!(r"(?:[A-Za-z0-9+/=]+\r?\n[ \t]*)+-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----");
    if memchr::memmem::find(text, b"-----END ").is_some() {
        found.extend(tail.find_iter(text).map(|key| (key.range(), "private-key")));
    }
}

fn end_of_body(text: &[u8], start: usize) -> Option<usize> {
    let (mut end, mut preamble) = (None, 0);
    let mut lines = lines(text, start).peekable();
    while let Some(line) = lines.next() {
        if let Some(footer) = pattern!(r"-{4,5} ?END [A-Za-z0-9 -]*?-{4,5}").find(&text[line.clone()]) {
            let holds_body = end.is_some() || encoded(&text[line.start..][..footer.start()]).1 >= SHORTEST_LINE;
            return holds_body.then_some(line.start + footer.end());
        }
        let (length, run) = encoded(&text[line.clone()]);
        let is_all = run == text[line.clone()].trim_ascii().len();
        let is_before_footer = |next: &Range<usize>| memchr::memmem::find(&text[next.clone()], b"-END ").is_some();
        let run = if text[line.clone()].starts_with(b"Private-MAC:") { 0 } else { run };
        let is_last = lines.peek().map_or(is_all, is_before_footer);
        if run >= SHORTEST_LINE || (run > 0 && (is_last || (is_all && end.is_some() && run % 4 == 0))) {
            end = Some(line.start + length);
        } else if end.is_none() && preamble < 6 && is_preamble(&text[line]) {
            preamble += 1;
        } else {
            break;
        }
    }
    end
}

/// In JSON a line ends with `\n` spelt out.
fn lines(text: &[u8], mut start: usize) -> impl Iterator<Item = Range<usize>> {
    let mut has_ended = false;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|_| !has_ended)?;
        // A line that runs on for long with other things than base64 is no key's.
        let mut others = 0;
        let end = rest.iter().position(|byte| {
            others += usize::from(!is_base64(*byte) && *byte != b' ');
            *byte == b'\n' || *byte == b'\\' || others > LONGEST_PREFIX
        });
        let line = start..start + end.unwrap_or(rest.len());
        match pattern!(r#"\A(?:\n|(?:\\+r)?\\+n(?:["' ]*[+,.\\]?\r?\n)?|\\\r?\n)"#).find(&text[line.end..]) {
            Some(ending) => start = line.end + ending.end(),
            None => has_ended = true,
        }
        Some(line)
    })
}

/// Where the base64 at a line's end stops, and how long it is. A key in a variable has spaces for line breaks.
fn encoded(line: &[u8]) -> (usize, usize) {
    let closing = line.iter().rev().take_while(|byte| b"\r\t \"',;".contains(byte)).count();
    let line = &line[..line.len() - closing];
    let words = line.rsplit(|byte| *byte == b' ').take(2);
    let runs = words.map(|word| word.iter().rev().take_while(|byte| is_base64(**byte)).count());
    let runs: Vec<usize> = runs.collect();
    let is_spaced = runs.get(1).is_some_and(|run| *run >= 2 * SHORTEST_LINE) && runs[0] > 0;
    (line.len(), if is_spaced { runs[1] } else { runs[0] })
}

/// The rest of the header's own line, a blank one, or a field such as `Proc-Type`.
fn is_preamble(line: &[u8]) -> bool {
    pattern!(r#"(?:\A|[-:#>+] ?)[\s"',+]*\z|(?:Proc-Type|DEK-Info|Version|Comment|Subject|Charset): "#).is_match(line)
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}
