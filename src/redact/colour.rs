//! Text without its colours, which `grep --color` and `diff` put in the middle of names and values.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)(?:\x1b\[[0-9;:]*[mK])+").expect("valid"));

pub struct Plain {
    pub bytes: Vec<u8>,
    /// For each escape: where it would stand in `bytes`, and how much was removed up to its end.
    removed: Vec<(u32, u32)>,
}

impl Plain {
    /// Nothing if the text has no colour.
    pub fn of(text: &[u8]) -> Option<Self> {
        memchr::memchr(0x1b, text)?;
        let mut plain = Self { bytes: Vec::with_capacity(text.len()), removed: Vec::new() };
        let mut done = 0;
        for escape in ESCAPE.find_iter(text) {
            plain.bytes.extend_from_slice(&text[done..escape.start()]);
            done = escape.end();
            plain.removed.push((plain.bytes.len() as u32, (done - plain.bytes.len()) as u32));
        }
        plain.bytes.extend_from_slice(&text[done..]);
        Some(plain)
    }

    /// Where a span of `bytes` lies in the coloured text.
    pub fn in_original(&self, span: &Range<usize>) -> Range<usize> {
        let place = |at: usize| {
            let before = self.removed.partition_point(|(place, _)| *place as usize <= at);
            at + before.checked_sub(1).map_or(0, |last| self.removed[last].1 as usize)
        };
        place(span.start)..place(span.end - 1) + 1
    }
}
