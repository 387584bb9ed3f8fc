//! Keeps secrets out of results and the log. Best effort: denied paths are the control.

mod colour;
mod keys;
mod names;
mod settings;
mod shapes;
mod values;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use parking_lot::RwLock;
use regex::bytes::{Regex, RegexBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub const MARKER: &str = "[REDACTED:";

/// How far beyond a cut a caller should read, so that a secret across the cut is still recognised.
pub const MARGIN: usize = 8 * 1024;

/// Hiding anything shorter would garble all output and give the secret away by what is missing.
const SHORTEST_SECRET: usize = 4;

/// How many of an old text's secrets are looked for in the new one, and in how many places.
const MAX_CARRIED: usize = 1000;
const MAX_FOUND: usize = 500_000;

/// Where secrets lie in a text, each with its kind.
type Found = Vec<(Range<usize>, &'static str)>;

/// A regex over bytes, compiled where it is first needed.
macro_rules! built_in_regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::OnceLock<::regex::bytes::Regex> = std::sync::OnceLock::new();
        COMPILED.get_or_init(|| $crate::redact::compile($pattern))
    }};
}
use built_in_regex as pattern;

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the tests compile every pattern")
}

/// Whether a field of this name would be taken for a password if it were written as `name = value`.
pub fn names_a_secret(name: &str) -> bool {
    !name.starts_with('/') && name.len() < 200 && names::hint(name) > Some(names::Hint::Weak)
}

pub fn warm_up() {
    Redactor::default().text("a password = b1 https://c");
}

#[derive(Default)]
pub struct Redactor {
    patterns: RwLock<Vec<Regex>>,
    secrets: RwLock<Vec<SecretString>>,
}

impl Redactor {
    pub fn set_patterns(&self, patterns: Vec<Regex>) {
        *self.patterns.write() = patterns;
    }

    /// Secrets are never forgotten: one that a reload dropped may still be valid on the host.
    pub fn add_secret(&self, secret: &SecretString) {
        let mut secrets = self.secrets.write();
        let text = secret.expose_secret();
        if text.len() >= SHORTEST_SECRET && !secrets.iter().any(|known| known.expose_secret() == text) {
            secrets.push(secret.clone());
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        as_text(text, self.window(text.as_bytes(), 0..text.len()))
    }

    /// For an agent's own text: hides only what looks like secret material, so that dressing code as a
    /// key or a password does not keep it out of the log.
    pub fn narrowly<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let bytes = text.as_bytes();
        let mut found = Vec::new();
        for (span, kind) in self.find(bytes) {
            let inside = &bytes[span.clone()];
            match kind {
                "private-key" => found.extend(
                    pattern!("[A-Za-z0-9+/=]{20,}")
                        .find_iter(inside)
                        .map(|hit| (span.start + hit.start()..span.start + hit.end(), kind)),
                ),
                "password" => {
                    let length = inside.iter().position(|byte| b" \t`(;|&<>".contains(byte)).unwrap_or(inside.len());
                    found.extend((length > 0).then_some((span.start..span.start + length, kind)));
                }
                // An agent could hide any code behind enough names.
                "unchecked" => {}
                _ => found.push((span, kind)),
            }
        }
        as_text(text, hide(bytes, 0..bytes.len(), found))
    }

    /// Redacts a changed text, in which what was secret before stays so even if it no longer looks it.
    pub fn after_change<'a>(&self, old: &[u8], new: &'a [u8]) -> Cow<'a, [u8]> {
        let mut found = self.find(new);
        let lines =
            |(span, kind): (Range<usize>, _)| old[span].split(|byte| *byte == b'\n').map(move |line| (line, kind));
        let earlier = self.find(old).into_iter().flat_map(lines).filter(|(secret, _)| secret.len() >= SHORTEST_SECRET);
        let earlier: Vec<_> = earlier.take(MAX_CARRIED).collect::<BTreeSet<_>>().into_iter().collect();
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(earlier.iter().map(|it| &it.0[..it.0.len().min(MARGIN)]));
        for again in searcher.iter().flat_map(|searcher| searcher.find_iter(new)) {
            if found.len() > MAX_FOUND {
                found.push((again.start()..new.len(), "unchecked"));
                break;
            }
            found.push((again.range(), earlier[again.pattern()].1));
        }
        hide(new, 0..new.len(), found)
    }

    /// For a line out of its context, where a key's body cannot be told from other base64.
    pub fn lone_line<'a>(&self, line: &'a str) -> Cow<'a, str> {
        let body = line.trim().as_bytes();
        let is_base64 =
            body.len() >= 40 && body.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
        match is_base64 && body.iter().any(u8::is_ascii_uppercase) && body.iter().any(u8::is_ascii_lowercase) {
            true => Cow::Owned(format!("{MARKER}private-key]")),
            false => self.text(line),
        }
    }

    pub fn configured_secrets_only(&self, text: &str) -> String {
        let hide =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), &format!("{MARKER}secret]"));
        self.secrets.read().iter().fold(text.to_owned(), hide)
    }

    /// Redacts every string and key in place, and says whether any changed.
    pub fn value(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => match self.text(text) {
                Cow::Borrowed(_) => false,
                Cow::Owned(redacted) => {
                    *text = redacted;
                    true
                }
            },
            Value::Array(items) => items.iter_mut().fold(false, |any, item| self.value(item) | any),
            Value::Object(fields) => {
                let in_keys = fields.keys().any(|key| matches!(self.text(key), Cow::Owned(_)));
                if in_keys {
                    let renamed = std::mem::take(fields).into_iter();
                    *fields = renamed.map(|(key, field)| (self.text(&key).into_owned(), field)).collect();
                }
                fields.values_mut().fold(in_keys, |any, field| self.value(field) | any)
            }
            _ => false,
        }
    }

    /// How much of a stream that is still growing can be shown: not an end that may turn out to start a secret.
    pub fn settled(&self, bytes: &[u8]) -> usize {
        let word = bytes.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
        let word = word.max(bytes.len().saturating_sub(MARGIN / 2));
        let mut end = match shapes::opening(&bytes[word..]) {
            _ if !self.patterns.read().is_empty() => word,
            Some(opening) => word + opening,
            None => bytes.len(),
        };
        for secret in self.secrets.read().iter().map(|secret| secret.expose_secret().as_bytes()) {
            let begun = (1..secret.len()).rev().find(|&length| bytes.ends_with(&secret[..length]));
            end = end.min(bytes.len() - begun.unwrap_or(0));
        }
        end
    }

    /// The bytes of `window`, redacted with the help of those around it.
    pub fn window<'a>(&self, bytes: &'a [u8], window: Range<usize>) -> Cow<'a, [u8]> {
        hide(bytes, window, self.find(bytes))
    }

    /// Where the secrets lie. They may overlap.
    pub fn spans(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> + use<> {
        self.find(bytes).into_iter().map(|(span, _)| span)
    }

    fn find(&self, bytes: &[u8]) -> Found {
        let Some(plain) = colour::Plain::of(bytes) else { return self.find_in_plain(bytes) };
        self.find_in_plain(&plain.bytes).iter().map(|(span, kind)| (plain.in_original(span), *kind)).collect()
    }

    fn find_in_plain(&self, bytes: &[u8]) -> Found {
        let mut found = Vec::new();
        for secret in self.secrets.read().iter() {
            let secret = secret.expose_secret().as_bytes();
            let places = memchr::memmem::find_iter(bytes, secret);
            found.extend(places.map(|start| (start..start + secret.len(), "secret")));
        }
        for pattern in self.patterns.read().iter() {
            found.extend(pattern.find_iter(bytes).map(|hit| (hit.range(), "pattern")));
        }
        keys::find(bytes, &mut found);
        shapes::find(bytes, &mut found);
        settings::find(bytes, &mut found);
        found.retain(|(span, _)| !span.is_empty() && !bytes[span.start..].starts_with(MARKER.as_bytes()));
        found
    }
}

fn hide<'a>(bytes: &'a [u8], window: Range<usize>, mut found: Vec<(Range<usize>, &str)>) -> Cow<'a, [u8]> {
    found.retain(|(span, _)| span.start < window.end && span.end > window.start);
    if found.is_empty() {
        return Cow::Borrowed(&bytes[window]);
    }
    found.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
    let mut redacted = Vec::with_capacity(window.len());
    let mut done = window.start;
    for (span, kind) in found {
        if span.start >= done || redacted.is_empty() {
            redacted.extend_from_slice(&bytes[done..span.start.max(done)]);
            redacted.extend_from_slice(format!("{MARKER}{kind}]").as_bytes());
        }
        done = done.max(span.end.min(window.end));
    }
    redacted.extend_from_slice(&bytes[done..window.end]);
    Cow::Owned(redacted)
}

fn as_text<'a>(original: &'a str, redacted: Cow<[u8]>) -> Cow<'a, str> {
    match redacted {
        Cow::Borrowed(_) => Cow::Borrowed(original),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_shapes_are_hidden_and_their_context_stays() {
        let redactor = Redactor::default();
        for (text, expected) in [
            ("DB_PASSWORD = hunter2 # x", "DB_PASSWORD = [REDACTED:password] # x"),
            (r#"{"api_key":"a b","n":1}"#, r#"{"api_key":"[REDACTED:password]","n":1}"#),
            ("password: 'x y'", "password: '[REDACTED:password]'"),
            ("postgres://app:s3cret@db/x", "postgres://app:[REDACTED:password]@db/x"),
            ("id AKIAABCDEFGHIJKLMNOP.", "id [REDACTED:token]."),
            ("a\n-----BEGIN RSA PRIVATE KEY-----\nAAAA", "a\n[REDACTED:private-key]"),
            ("AAAA\nBB==\n-----END PRIVATE KEY-----\nz", "[REDACTED:private-key]\nz"),
            ("Failed password for root", "Failed password for root"),
            ("cat: /etc/passwd: Permission denied", "cat: /etc/passwd: Permission denied"),
        ] {
            assert_eq!(redactor.text(text), expected);
            assert_eq!(redactor.text(expected), expected);
        }
    }

    #[test]
    fn a_secret_across_the_edge_of_a_window_shows_in_neither_part() {
        let redactor = Redactor::default();
        redactor.add_secret(&"open-sesame".into());
        let bytes = b"say open-sesame now";
        assert_eq!(&*redactor.window(bytes, 0..8), b"say [REDACTED:secret]");
        assert_eq!(&*redactor.window(bytes, 8..19), b"[REDACTED:secret] now");
    }
}
