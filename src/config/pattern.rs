//! The regexes, globs and roots of a config, each compiled for the way that it is used.

use std::marker::PhantomData;
use std::sync::Arc;

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Anchored, Input, MatchKind, meta};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::Server;
use crate::endpoint::{self, Endpoint};
use crate::{path, windows};

/// Checks a string while the reader is still on it. With serde's `try_from` an error would name the
/// line where its list starts.
struct Checked<T>(PhantomData<T>);

impl<T: TryFrom<String, Error = String>> de::Visitor<'_> for Checked<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::try_from(text.to_owned()).map_err(E::custom)
    }
}

macro_rules! checked_strings {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Checked(PhantomData))
            }
        }
    )*};
}

checked_strings!(AllowPattern, WatchPattern, TextPattern, Root, DeniedGlob, Selector, AddressPattern, HostGlob);

/// Says what is wrong without the caret drawing, which would not line up in our message.
pub(super) fn check_regex(text: &str) -> Result<(), String> {
    let problem = match regex_syntax::Parser::new().parse(text) {
        Ok(_) => return Ok(()),
        Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
        Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        Err(other) => other.to_string(),
    };
    Err(format!("bad regex '{text}': {problem}"))
}

/// Go reads a stray `{` and what stands in `\Q…\E` as text. Such a pattern is rewritten to mean the same here.
fn checked_go_regex(text: String) -> Result<String, String> {
    let Err(problem) = check_regex(&text) else { return Ok(text) };
    let parts = r"(?s)\\Q(.*?)(?:\\E|\z)|\\[pPx]\{[^}]*\}|\\.|\{\d+(?:,\d*)?\}|(\{)";
    let rewritten = regex::Regex::new(parts).expect("valid").replace_all(&text, |found: &regex::Captures| {
        found.get(1).or(found.get(2)).map_or_else(|| found[0].to_owned(), |literal| regex::escape(literal.as_str()))
    });
    check_regex(&rewritten).map(|()| rewritten.into_owned()).map_err(|_| problem)
}

/// A rule that denies would silently never match.
fn check_visible(text: &str) -> Result<(), String> {
    match text.chars().find(|c| matches!(c, '\u{8}' | '\u{a0}') || (crate::text::is_unseen(*c) && !c.is_ascii())) {
        Some('\u{8}') => Err(r"in double quotes `\b` is a backspace; use single quotes".to_owned()),
        Some(unseen) => Err(format!("'{text}' holds the invisible character {}", unseen.escape_unicode())),
        None => Ok(()),
    }
}

/// An entry of `whitelist` or `sudo_whitelist`.
#[derive(Debug, Clone, Serialize)]
pub struct AllowPattern {
    pub text: String,
    #[serde(skip)]
    longest: Arc<meta::Regex>,
}

impl TryFrom<String> for AllowPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = checked_go_regex(text)?;
        // The longest match counts, so that `ls|lsblk` covers `lsblk`.
        // The one-pass engine would take most of a megabyte for each `\w`.
        let config =
            meta::Config::new().match_kind(MatchKind::All).onepass(false).which_captures(WhichCaptures::Implicit);
        let longest = meta::Regex::builder().configure(config).build(&text);
        Ok(Self { longest: Arc::new(longest.map_err(|error| format!("bad regex '{text}': {error}"))?), text })
    }
}

impl AllowPattern {
    /// Whether it matches from the start of `command`, through the whole of the program's name.
    pub fn allows(&self, command: &str, name_length: usize) -> bool {
        let found = self.longest.search_half(&Input::new(command).anchored(Anchored::Yes));
        found.is_some_and(|end| end.offset() >= name_length)
    }
}

/// An entry of `blacklist` or `ask`. A line break hides nothing from it.
#[derive(Debug, Clone, Serialize)]
pub struct WatchPattern {
    pub text: String,
    #[serde(skip)]
    regex: Arc<regex::Regex>,
}

impl TryFrom<String> for WatchPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = checked_go_regex(text)?;
        check_visible(&text)?;
        let regex = regex::RegexBuilder::new(&text).dot_matches_new_line(true).multi_line(true).build();
        Ok(Self { regex: Arc::new(regex.map_err(|error| format!("bad regex '{text}': {error}"))?), text })
    }
}

impl WatchPattern {
    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

/// A regex that is used as it is written.
#[derive(Debug, Clone, Serialize)]
#[serde(into = "String")]
pub struct TextPattern(pub regex::bytes::Regex);

impl TryFrom<String> for TextPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_regex(&text)?;
        regex::bytes::Regex::new(&text).map(Self).map_err(|error| format!("bad regex '{text}': {error}"))
    }
}

impl From<TextPattern> for String {
    fn from(pattern: TextPattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

/// A clean absolute path on a host, standing for itself and all below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Root(pub String);

impl TryFrom<String> for Root {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = if windows::has_drive(&text) { windows::normal(&text) } else { text };
        if !text.starts_with('/') {
            return Err(format!("`{text}` is not an absolute path"));
        }
        if text.contains('*') {
            return Err(format!("`{text}` is a glob, but a root is a plain path that covers all below it"));
        }
        Ok(Self(path::clean(&text)))
    }
}

/// An entry of `denied_remote_paths`. It matches a path if it matches the path or an ancestor.
#[derive(Debug, Clone, Serialize)]
pub struct DeniedGlob {
    pub text: String,
    #[serde(skip)]
    globs: Arc<GlobSet>,
}

impl TryFrom<String> for DeniedGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = if windows::has_drive(&text) { windows::normal(&text) } else { text };
        check_visible(&text)?;
        if text.trim() != text {
            return Err(format!("`{text}` starts or ends with a space; if that is meant, write it as `[ ]`"));
        }
        if text.starts_with('~') {
            return Err(format!("`{text}`: the host's home is not known here; write its path, or start with `**/`"));
        }
        let names = path::names(&text).collect::<Vec<_>>().join("/");
        let anchored = format!("{}/{names}", if text.starts_with('/') { "" } else { "**" });
        let below = format!("{}/**", anchored.trim_end_matches('/'));
        let globs = compile_globs([anchored, below]).map_err(|error| format!("bad glob '{text}': {}", error.kind()))?;
        Ok(Self { text, globs: Arc::new(globs) })
    }
}

impl DeniedGlob {
    /// For folded paths.
    pub(super) fn folded(self) -> Result<Self, String> {
        let folded = windows::folded(&windows::normal(&self.text));
        // Behind `//`, a drive's letter stays as it is.
        Ok(Self {
            text: self.text,
            ..Self::try_from(folded.replacen('/', "//", usize::from(folded.starts_with('/'))))?
        })
    }

    pub fn is_match(&self, path: &str) -> bool {
        self.globs.is_match(path)
    }

    /// False only if its own start rules that out.
    pub fn may_match_below(&self, folder: &str) -> bool {
        let is_literal = |name: &&str| !name.contains(['*', '?', '[', '{', '\\']);
        let mut pairs = path::names(&self.text).take_while(is_literal).zip(path::names(folder));
        !self.text.starts_with('/') || pairs.all(|(own, theirs)| own == theirs)
    }

    /// A pattern for `find -name` that fits at least the topmost folders whose entries it denies.
    pub fn last_name(&self) -> &str {
        let is_any = |name: &&str| matches!(*name, "*" | "**");
        let mut names = path::names(&self.text).rev().peekable();
        names.next_if(is_any);
        names.next().filter(|_| !self.text.contains('{')).unwrap_or("*")
    }
}

/// Globs over host paths, where `*` stays within one name.
pub fn compile_globs<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<GlobSet, globset::Error> {
    let compile =
        |pattern: S| GlobBuilder::new(pattern.as_ref()).literal_separator(true).backslash_escape(true).build();
    GlobSet::new(patterns.into_iter().map(compile).collect::<Result<Vec<_>, _>>()?)
}

/// An entry of the forward and bind lists: `host:port`, or for any port `host:*` or `host`.
#[derive(Debug, Clone, Serialize)]
pub struct AddressPattern {
    pub text: String,
    #[serde(skip)]
    host: String,
    #[serde(skip)]
    port: Option<u16>,
}

impl TryFrom<String> for AddressPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bad = || format!("`{text}` is not HOST:PORT or HOST:*, where HOST is one name or address");
        let (host, port) = endpoint::split(&text);
        // A bare number is a port that lacks its host.
        let host = endpoint::host(host).filter(|host| host.parse::<u16>().is_err()).ok_or_else(bad)?;
        let port = port.filter(|port| *port != "*").map(|port| port.parse().map_err(|_| bad())).transpose()?;
        Ok(Self { text, host, port })
    }
}

impl AddressPattern {
    pub fn covers(&self, endpoint: &Endpoint) -> bool {
        endpoint.has_host(&self.host) && self.port.is_none_or(|port| port == endpoint.port)
    }
}

/// An entry of `manageable_hosts`.
#[derive(Debug, Clone, Serialize)]
pub struct HostGlob {
    pub text: String,
    #[serde(skip)]
    glob: GlobMatcher,
}

impl TryFrom<String> for HostGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let glob = Glob::new(&text.to_lowercase()).map_err(|error| format!("bad glob '{text}': {}", error.kind()))?;
        Ok(Self { text, glob: glob.compile_matcher() })
    }
}

impl HostGlob {
    /// `10.0.*` is about addresses, so it does not cover `10.0.example.com`.
    pub fn covers(&self, host: &str) -> bool {
        let is_numeric =
            self.text.starts_with(|c: char| c.is_ascii_digit()) && !self.text.contains(char::is_alphabetic);
        self.glob.is_match(host) && (!is_numeric || host.parse::<std::net::IpAddr>().is_ok())
    }
}

/// Picks servers: a name, a glob over names, or `tag:NAME`.
#[derive(Debug, Clone, Serialize)]
#[serde(into = "String")]
pub enum Selector {
    All,
    Tag(String),
    Name(GlobMatcher),
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.strip_prefix("tag:") {
            Some(tag) => Ok(Self::Tag(tag.to_owned())),
            None if text == "*" => Ok(Self::All),
            None => match Glob::new(&text) {
                Ok(glob) => Ok(Self::Name(glob.compile_matcher())),
                Err(error) => Err(format!("bad glob '{text}': {}", error.kind())),
            },
        }
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        match selector {
            Selector::All => "*".to_owned(),
            Selector::Tag(tag) => format!("tag:{tag}"),
            Selector::Name(glob) => glob.glob().to_string(),
        }
    }
}

impl Selector {
    /// For the config's own lists, to which an added server is the one that it is like.
    pub fn governs(&self, server: &Server) -> bool {
        self.matches(server.rules_name(), server)
    }

    pub fn selects(&self, server: &Server) -> bool {
        self.matches(&server.name, server)
    }

    fn matches(&self, name: &str, server: &Server) -> bool {
        match self {
            Self::All => true,
            Self::Tag(tag) => server.tags.contains(tag),
            Self::Name(glob) => glob.is_match(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whitelist_entry_starts_at_the_start_and_covers_the_name() {
        let allows = |pattern: &str, command: &str| {
            AllowPattern::try_from(pattern.to_owned())
                .unwrap()
                .allows(command, command.find(' ').unwrap_or(command.len()))
        };
        assert!(allows("^ls", "ls -l") && allows("ls|lsblk", "lsblk") && allows("^/opt/.*?", "/opt/x"));
        assert!(!allows("^ls", "lsblk") && !allows("ls", "rm ls") && !allows("", "rm") && !allows("^ls$|rm", "xrm"));
    }

    #[test]
    fn a_denied_glob_covers_what_lies_below_its_matches() {
        let denies = |glob: &str, path| DeniedGlob::try_from(glob.to_owned()).unwrap().is_match(path);
        assert!(
            denies("*.db", "/a/b.db")
                && denies("**/*.db", "/b.db/x")
                && denies("/srv/x/", "/srv/x/y")
                && denies("/", "/a")
        );
        assert!(!denies("/srv/*.db", "/srv/a/b.db") && !denies("/srv/x", "/srv/xy"));
    }
}
