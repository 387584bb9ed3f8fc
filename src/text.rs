//! Small text helpers that every layer needs.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// At most `limit` bytes, with a mark where something was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", &text[..text.floor_char_boundary(limit)]))
}

/// Enough of an agent's or a host's text to recognise it in a message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    shorten(text, 200)
}

/// Spells out whatever could move a terminal's cursor, or hide or reorder what a person reads.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// As [`one_line`], but line breaks and tabs stay.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// Bytes that are not UTF-8 become `\xNN`, so that two different texts never look alike.
pub fn escape_invalid(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{180e}' | '\u{e0000}'..='\u{e007f}')
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unseen(c) && !kept.contains(&c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The known word that `typed` most likely meant.
fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    known
        .into_iter()
        .map(|word| (likeness(&typed, &word.to_lowercase()), word))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// Jaro-Winkler alone misses a slip in a very short word.
fn likeness(a: &str, b: &str) -> f64 {
    strsim::jaro_winkler(a, b).max(if strsim::damerau_levenshtein(a, b) == 1 { 0.9 } else { 0.0 })
}

/// `; did you mean …?`, or nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map_or_else(String::new, |word| format!("; did you mean `{word}`?"))
}

/// The likely word, or else all of them.
pub fn advice(typed: &str, known: &[&str]) -> String {
    match suggestion(typed, known.iter().copied()) {
        none if none.is_empty() && !known.is_empty() => format!("; known: {}", known.join(", ")),
        likely => likely,
    }
}

/// Serde lists every field or variant that it expected; a person wants the likely one.
pub fn reword_unknown(message: &str, noun: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let noun = match message.split('`').next() {
        Some("unknown field ") => noun,
        Some("unknown variant ") => "value",
        _ => return message.to_owned(),
    };
    let typed = quoted.next().unwrap_or_default();
    format!("unknown {noun} `{}`{}", excerpt(typed), advice(typed, &quoted.collect::<Vec<_>>()))
}

/// The nearest place at or before `at` that splits no UTF-8 character.
pub fn utf8_end(bytes: &[u8], at: usize) -> usize {
    (at.saturating_sub(3)..=at).rev().find(|&place| starts_character(bytes, place)).unwrap_or(at)
}

/// The nearest such place at or after `at`.
pub fn utf8_start(bytes: &[u8], at: usize) -> usize {
    (at..=at + 3).find(|&place| starts_character(bytes, place)).unwrap_or(at)
}

fn starts_character(bytes: &[u8], place: usize) -> bool {
    bytes.get(place).is_none_or(|byte| byte & 0xc0 != 0x80)
}

/// `90s`, `1.5h` or `1h30m`, with the rarer spellings that Go takes.
pub fn duration(text: &str) -> Option<std::time::Duration> {
    let text = text.trim_start_matches('+').replace(['μ', 'µ'], "u");
    let text = if text.starts_with('.') { format!("0{text}") } else { text };
    // `M` would be read as months.
    humantime::parse_duration(&text).ok().filter(|_| !text.contains('M'))
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// One hash of many texts, none of which holds a NUL.
pub fn sha256_of_all(texts: impl Iterator<Item = String>) -> String {
    hex::encode(texts.fold(Sha256::new(), |hasher, text| hasher.chain_update(text).chain_update([0])).finalize())
}

/// `bytes` unguessable bytes, in hex.
pub fn random_hex(bytes: usize) -> String {
    hex::encode(rand::random_iter::<u8>().take(bytes).collect::<Vec<u8>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_are_spelt_out() {
        assert_eq!(one_line("a\u{1b}[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(printable("a\r\n\tb"), "a\\r\n\tb");
    }

    #[test]
    fn shortening_keeps_characters_whole() {
        assert_eq!(shorten("日本語", 4), "日…");
    }
}
