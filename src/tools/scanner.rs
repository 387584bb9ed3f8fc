//! What `grep -n -C` does, on the gateway, for a host that cannot search by itself.

use std::collections::VecDeque;
use std::io::{self, Write};

use flate2::write::MultiGzDecoder;
use futures::TryStreamExt;
use regex::bytes::Regex;

use crate::chunks::Chunks;
use crate::error::Result;
use crate::plan::Search;
use crate::ssh::scan::{LINE_BYTES, Line};

/// A longer line is searched only this far.
const LONGEST_LINE: usize = 8 * 1024 * 1024;

/// What a search may still keep.
#[derive(Clone, Copy)]
pub struct Room {
    matches: usize,
    bytes: usize,
}

pub struct Scanner {
    pub room: Room,
    pub count: u64,
    pub kept: Vec<Line>,
    regex: Regex,
    context: usize,
    line: Vec<u8>,
    number: u64,
    last_shown: Option<u64>,
    recent: VecDeque<Line>,
}

impl Room {
    pub fn new(search: &Search) -> Self {
        Self { matches: search.limit, bytes: 32 * 1024 * 1024 }
    }

    fn is_left(self) -> bool {
        self.matches > 0 && self.bytes > 0
    }
}

impl Scanner {
    pub fn new(search: &Search, room: Room) -> Self {
        Self {
            room,
            count: 0,
            kept: Vec::new(),
            regex: search.regex.clone(),
            context: search.context,
            line: Vec::new(),
            number: 0,
            last_shown: None,
            recent: VecDeque::new(),
        }
    }

    /// Nothing if the file cannot be unpacked.
    pub async fn scan(self, chunks: Chunks<'_>, is_packed: bool) -> Result<Option<Self>> {
        let fed = match is_packed {
            true => feed(MultiGzDecoder::new(self), chunks).await?.and_then(|decoder| decoder.finish().ok()),
            false => feed(self, chunks).await?,
        };
        let end = |mut scanner: Self| {
            if !scanner.line.is_empty() {
                scanner.end_line();
            }
            scanner
        };
        Ok(tokio::task::spawn_blocking(move || fed.map(end)).await.ok().flatten())
    }

    fn end_line(&mut self) {
        let is_match = self.regex.is_match(self.line.strip_suffix(b"\r").unwrap_or(&self.line));
        (self.number, self.count) = (self.number + 1, self.count + u64::from(is_match));
        let is_shown = is_match && self.room.is_left();
        let line = || Line {
            number: self.number,
            is_match: is_shown,
            bytes: self.line[..self.line.len().min(LINE_BYTES)].to_vec(),
        };
        if is_shown || self.last_shown.is_some_and(|last| self.number - last <= self.context as u64) {
            for line in self.recent.drain(..).chain([line()]) {
                self.room.bytes = self.room.bytes.saturating_sub(line.bytes.len());
                self.kept.push(line);
            }
            self.room.matches -= usize::from(is_shown);
            self.last_shown = is_shown.then_some(self.number).or(self.last_shown);
        } else if self.context > 0 && self.room.is_left() {
            self.recent.push_back(line());
            self.recent.drain(..self.recent.len().saturating_sub(self.context));
        }
        self.line.clear();
    }
}

/// Off the gateway's thread, since one chunk may unpack to millions of lines, and one line may take a pattern seconds.
async fn feed<W: Write + Send + 'static>(mut sink: W, mut chunks: Chunks<'_>) -> Result<Option<W>> {
    while let Some(chunk) = chunks.try_next().await? {
        let write = move || sink.write_all(&chunk).and_then(|()| sink.flush()).map(|()| sink);
        let Ok(Ok(written)) = tokio::task::spawn_blocking(write).await else { return Ok(None) };
        sink = written;
    }
    Ok(Some(sink))
}

impl Write for Scanner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            self.line.extend_from_slice(&text[..text.len().min(LONGEST_LINE - self.line.len())]);
            if text.len() < piece.len() {
                self.end_line();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
