use std::collections::VecDeque;
use std::io::{self, Write};

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::reply::{tell_skipped, within_budget};
use crate::error::Result;
use crate::gate::Permit;
use crate::plan::Search;
use crate::policy::is_denied_by_owner;
use crate::redact::Redactor;
use crate::ssh::Files;
use crate::ssh::scan::{LINE_BYTES, Line, is_packed};
use crate::text::shorten;

const SHOWN_LINE_BYTES: usize = 500;

/// A longer line is searched only this far when the gateway has to do it.
const LONGEST_LINE: usize = 8 * 1024 * 1024;

/// How many lines of a file match, and the first of them with their context. Nothing if it cannot be read.
type Found = Option<(u64, Vec<Line>)>;

pub async fn run(files: &Files<'_>, permit: &Permit, search: &Search, redactor: &Redactor) -> Result<Value> {
    let (denied, allowed): (Vec<&str>, Vec<&str>) = search
        .files
        .iter()
        .map(String::as_str)
        .partition(|file| permit.skipped().contains(&search.place.named_at(file)));
    let paths: Vec<String> = allowed.iter().map(|file| search.place.at(file)).collect();
    let found = match on_host(files, search, &paths).await? {
        Some(found) => found,
        None => files.attempt("searching", by_reading(files, permit, search, &paths)).await?,
    };

    let (mut matches, mut total, mut left_out) = (Vec::new(), 0u64, search.left_out.clone());
    let text = |line: &Line| {
        shorten(&redactor.lone_line(String::from_utf8_lossy(&line.bytes).trim_end_matches('\r')), SHOWN_LINE_BYTES)
            .into_owned()
    };
    for (file, found) in allowed.into_iter().zip(found) {
        let Some((count, lines)) = found else {
            left_out.push((file.to_owned(), "it cannot be read"));
            continue;
        };
        total = total.saturating_add(count);
        for (index, line) in
            lines.iter().enumerate().filter(|(_, line)| line.is_match).take(search.limit - matches.len())
        {
            let mut hit = json!({"path": search.place.named_at(file), "line": line.number, "text": text(line)});
            if search.context > 0 {
                let is_near = |other: &&Line| other.number.abs_diff(line.number) <= search.context as u64;
                hit["before"] =
                    lines[index.saturating_sub(search.context)..index].iter().filter(is_near).map(text).collect();
                hit["after"] = lines[index + 1..].iter().take_while(is_near).map(text).collect();
            }
            matches.push(hit);
        }
    }
    let shown = within_budget(&matches, permit.server().result_bytes, |hit| hit.to_string().len());
    let shown = &matches[..shown.len().max(matches.len().min(1))];
    let mut result = json!({"total": total, "truncated": search.limit > 0 && (shown.len() as u64) < total});
    left_out.retain(|(file, _)| hiding_folder(file, search, permit).is_none());
    let denied = denied.into_iter().map(|file| hiding_folder(file, search, permit).unwrap_or(file));
    tell_skipped(&mut result, denied.collect(), &left_out);
    result["matches"] = shown.into();
    Ok(result)
}

/// The topmost folder above a file that the owner has denied, which hides the names in it.
fn hiding_folder<'a>(file: &'a str, search: &Search, permit: &Permit) -> Option<&'a str> {
    let is_denied = |folder: &&str| {
        [search.place.at(folder), search.place.named_at(folder)]
            .iter()
            .any(|it| is_denied_by_owner(it, permit.server()))
    };
    file.match_indices('/').map(|(end, _)| &file[..end]).find(is_denied)
}

/// Counts first, and then fetches only the lines that will be shown.
async fn on_host(files: &Files<'_>, search: &Search, paths: &[String]) -> Result<Option<Vec<Found>>> {
    let Some(counts) = files.count_on_host(search, paths).await? else { return Ok(None) };
    let (mut wanted, mut places, mut room) = (Vec::new(), Vec::new(), search.limit as u64);
    for (place, count) in counts.iter().enumerate() {
        let shown = count.unwrap_or(0).min(room);
        if shown > 0 {
            wanted.push((&paths[place], shown));
            places.push(place);
            room -= shown;
        }
    }
    let mut found: Vec<Found> = counts.into_iter().map(|count| Some((count?, Vec::new()))).collect();
    if !wanted.is_empty() {
        let Some(lines) = files.lines_on_host(search, &wanted).await? else { return Ok(None) };
        for (place, lines) in places.into_iter().zip(lines) {
            found[place] = found[place].take().map(|(count, _)| (count, lines));
        }
    }
    Ok(Some(found))
}

async fn by_reading(files: &Files<'_>, permit: &Permit, search: &Search, paths: &[String]) -> Result<Vec<Found>> {
    let (mut found, mut room) = (Vec::new(), search.limit as u64);
    for path in paths {
        let mut scanner = Scanner {
            search,
            room,
            line: Vec::new(),
            number: 0,
            count: 0,
            last_shown: None,
            recent: VecDeque::new(),
            kept: Vec::new(),
        };
        let scan = async {
            let mut chunks = files.chunks(path.clone(), 0, files.fresh_entry(path).await?.size, false);
            let mut decoder = flate2::write::MultiGzDecoder::new(&mut scanner);
            while let Some(chunk) = chunks.try_next().await? {
                permit.advance(0);
                let fed = if is_packed(path) { decoder.write_all(&chunk) } else { decoder.get_mut().write_all(&chunk) };
                if fed.is_err() {
                    return Ok(false);
                }
            }
            Result::<bool>::Ok(!is_packed(path) || decoder.try_finish().is_ok())
        };
        let is_read = scan.await.or_else(|error| {
            if error.code == crate::error::Code::SftpError && error.retriable { Err(error) } else { Ok(false) }
        })?;
        if !scanner.line.is_empty() {
            scanner.end_line();
        }
        room = room.saturating_sub(scanner.count);
        found.push(is_read.then_some((scanner.count, scanner.kept)));
    }
    Ok(found)
}

/// What `grep -n -C` does, for bytes as they arrive.
struct Scanner<'a> {
    search: &'a Search,
    /// How many matches are to be kept.
    room: u64,
    line: Vec<u8>,
    number: u64,
    count: u64,
    last_shown: Option<u64>,
    recent: VecDeque<Line>,
    kept: Vec<Line>,
}

impl Scanner<'_> {
    fn end_line(&mut self) {
        let is_match = self.search.regex.is_match(self.line.strip_suffix(b"\r").unwrap_or(&self.line));
        (self.number, self.count) = (self.number + 1, self.count + u64::from(is_match));
        let is_shown = is_match && self.count <= self.room;
        let line = || Line {
            number: self.number,
            is_match: is_shown,
            bytes: self.line[..self.line.len().min(LINE_BYTES)].to_vec(),
        };
        if is_shown || self.last_shown.is_some_and(|last| self.number - last <= self.search.context as u64) {
            self.kept.extend(self.recent.drain(..).chain([line()]));
            self.last_shown = is_shown.then_some(self.number).or(self.last_shown);
        } else if self.search.context > 0 && self.count < self.room {
            self.recent.push_back(line());
            self.recent.drain(..self.recent.len().saturating_sub(self.search.context));
        }
        self.line.clear();
    }
}

impl Write for Scanner<'_> {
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
