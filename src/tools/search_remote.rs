use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::reply::{tell_skipped, within_budget};
use super::scanner::{Room, Scanner};
use crate::error::{Code, Result};
use crate::gate::Permit;
use crate::plan::Search;
use crate::policy::is_denied_by_owner;
use crate::redact::Redactor;
use crate::ssh::Files;
use crate::ssh::scan::{Line, is_packed};
use crate::text::shorten;

const SHOWN_LINE_BYTES: usize = 500;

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
                hit["after"] = lines[index + 1..].iter().take(search.context).take_while(is_near).map(text).collect();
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
    let (mut found, mut room) = (Vec::new(), Room::new(search));
    for path in paths {
        let scan = async {
            let chunks = files.chunks(path.clone(), 0, files.fresh_entry(path).await?.size, false);
            let chunks = chunks.inspect_ok(|_| permit.advance(0)).boxed();
            Scanner::new(search, room).scan(chunks, is_packed(path)).await
        };
        let scanner = match scan.await {
            Err(error) if error.code == Code::SftpError && error.retriable => return Err(error),
            scanned => scanned.ok().flatten(),
        };
        room = scanner.as_ref().map_or(room, |scanner| scanner.room);
        found.push(scanner.map(|scanner| (scanner.count, scanner.kept)));
    }
    Ok(found)
}
