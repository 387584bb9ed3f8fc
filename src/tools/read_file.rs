use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::{DecoderResult, UTF_8};
use serde_json::{Value, json};

use crate::error::{Code, Result};
use crate::plan::{Encoding, Part, Read};
use crate::redact::{MARGIN, Redactor};
use crate::ssh::{Files, OpenFile};
use crate::text::{sha256_hex, utf8_start};

/// The most that is read at once while counting lines.
const SCAN_BYTES: usize = 4 * 1024 * 1024;

/// The wanted bytes of a file, with enough around them to recognise a secret that they cut through.
struct Piece {
    bytes: Vec<u8>,
    /// Where `bytes` start in the file.
    offset: u64,
    wanted: Range<usize>,
    /// More was asked for than a result holds.
    is_cut: bool,
    reaches_end: bool,
}

pub async fn run(files: &Files<'_>, read: &Read, redactor: &Redactor, result_bytes: usize) -> Result<Value> {
    let is_wide = matches!(read.encoding, Encoding::Text(encoding) if !encoding.is_ascii_compatible());
    if is_wide && !matches!(read.part, Part::Bytes { .. }) {
        return Err(Code::InvalidArgument.error("in this encoding a file can only be read by `offset` and `length`"));
    }
    let fetch = async {
        let file = files.open(&read.path).await?;
        Ok((select(&file, read.part, result_bytes).await?, file.size))
    };
    let (piece, size) = files.attempt("reading", fetch).await?;
    Ok(present(piece, size, read, redactor))
}

async fn select(file: &OpenFile<'_>, part: Part, limit: usize) -> Result<Piece> {
    match part {
        Part::Bytes { offset, length } => {
            let mut piece = fetch(file, offset, length.min(limit as u64) as usize).await?;
            piece.is_cut = length > limit as u64 && piece.wanted.end < piece.bytes.len();
            Ok(piece)
        }
        Part::Lines { first, count } => {
            let mut piece = fetch(file, line_start(file, first).await?, limit).await?;
            let ends = || {
                memchr::memchr_iter(b'\n', &piece.bytes[piece.wanted.clone()])
                    .map(|newline| piece.wanted.start + newline + 1)
            };
            let last_wanted =
                [piece.wanted.start].into_iter().chain(ends()).nth(count.try_into().unwrap_or(usize::MAX));
            piece.is_cut = last_wanted.is_none() && piece.wanted.end < piece.bytes.len();
            piece.wanted.end =
                last_wanted.or_else(|| ends().next_back().filter(|_| piece.is_cut)).unwrap_or(piece.wanted.end);
            Ok(piece)
        }
        Part::Tail(count) => {
            // A file that reports no size, as those under /proc do, has to be read to find its end.
            let mut piece =
                fetch(file, file.size.saturating_sub(limit as u64), if file.size == 0 { SCAN_BYTES } else { limit })
                    .await?;
            let (end, earliest) = (piece.wanted.end, piece.wanted.start.max(piece.wanted.end.saturating_sub(limit)));
            let starts = || {
                memchr::memrchr_iter(b'\n', &piece.bytes[..end.saturating_sub(1)])
                    .map(|newline| newline + 1)
                    .take_while(|start| *start >= earliest)
            };
            let first_wanted = [end].into_iter().chain(starts()).nth(count.try_into().unwrap_or(usize::MAX));
            piece.is_cut = first_wanted.is_none() && earliest > 0;
            let cut_start = || starts().last().unwrap_or_else(|| utf8_start(&piece.bytes, earliest).min(end));
            piece.wanted.start = first_wanted.unwrap_or_else(|| if piece.is_cut { cut_start() } else { 0 });
            Ok(piece)
        }
    }
}

async fn fetch(file: &OpenFile<'_>, start: u64, length: usize) -> Result<Piece> {
    // A host refuses to seek beyond what its file system can hold.
    let start = start.min(file.size.max(u32::MAX.into()));
    let offset = start.saturating_sub(MARGIN as u64);
    let before = start.min(MARGIN as u64) as usize;
    let bytes = file.read(offset, before + length + MARGIN).await?;
    let wanted = before.min(bytes.len())..(before + length).min(bytes.len());
    Ok(Piece { reaches_end: bytes.len() < before + length + MARGIN, bytes, offset, wanted, is_cut: false })
}

/// The offset of a line, or of the file's end if it has fewer.
async fn line_start(file: &OpenFile<'_>, line: u64) -> Result<u64> {
    let (mut offset, mut to_skip, mut step) = (0, line.saturating_sub(1), 64 * 1024);
    while to_skip > 0 {
        let bytes = file.read(offset, step).await?;
        for newline in memchr::memchr_iter(b'\n', &bytes) {
            to_skip -= 1;
            if to_skip == 0 {
                return Ok(offset + newline as u64 + 1);
            }
        }
        offset += bytes.len() as u64;
        if bytes.len() < step {
            break;
        }
        step = (step * 4).min(SCAN_BYTES);
    }
    Ok(offset)
}

fn present(mut piece: Piece, reported_size: u64, read: &Read, redactor: &Redactor) -> Value {
    if let (Encoding::Text(encoding), true) = (read.encoding, piece.is_cut) {
        piece.wanted.end -= unfinished_character(encoding, &piece.bytes[piece.wanted.clone()]);
    }
    let end_seen = piece.offset + piece.bytes.len() as u64;
    let size = if piece.reaches_end && !(piece.bytes.is_empty() && piece.offset > 0) {
        end_seen
    } else {
        reported_size.max(if piece.bytes.is_empty() { 0 } else { end_seen })
    };
    let redacted = redactor.window(&piece.bytes, piece.wanted.clone());
    let (content, is_lossy) = match read.encoding {
        Encoding::Base64 => (BASE64_STANDARD.encode(&redacted), false),
        Encoding::Text(encoding) => {
            let (text, is_lossy) = encoding.decode_without_bom_handling(&redacted);
            (text.into_owned(), is_lossy)
        }
    };
    let mut result = json!({"size": size, "truncated": piece.is_cut});
    if piece.offset == 0 && piece.reaches_end && piece.wanted == (0..piece.bytes.len()) {
        // With the rest of the file in hand, its hash would let a redacted secret be guessed.
        if *redacted == *piece.bytes {
            result["sha256"] = sha256_hex(&piece.bytes).into();
        }
    } else if piece.is_cut && !matches!(read.part, Part::Tail(_)) {
        result["nextOffset"] = (piece.offset + piece.wanted.end as u64).into();
    }
    if is_lossy {
        let field = if read.encoding == Encoding::Text(UTF_8) { "invalidUtf8Replaced" } else { "invalidBytesReplaced" };
        result[field] = true.into();
    }
    result["content"] = content.into();
    result
}

/// How many bytes at the end start a character that the cut left incomplete.
fn unfinished_character(encoding: &'static encoding_rs::Encoding, bytes: &[u8]) -> usize {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default() + 8);
    let _ = decoder.decode_to_string(bytes, &mut text, false);
    match decoder.decode_to_string_without_replacement(&[], &mut text, true) {
        (DecoderResult::Malformed(length, after), _) if usize::from(length + after) < bytes.len() => {
            usize::from(length + after)
        }
        _ => 0,
    }
}
