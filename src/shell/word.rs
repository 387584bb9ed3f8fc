//! A word's letters, and what braces, a tilde and wildcards make of them.
//!
//! A difference from a real shell cannot change what runs, because the host is sent the words as they
//! were expanded here.

use std::collections::BTreeMap;

use super::syntax::{Expansion, Part, Word};
use super::{MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_WORDS, too_deep, too_many_words};
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Bare,
    Quoted,
    /// The value of a template's parameter.
    Parameter,
}

type Letter = (char, Quoting);

#[derive(Debug, Clone, Default)]
pub struct Letters {
    letters: Vec<Letter>,
    /// An empty word survives only if it was quoted.
    quoted: bool,
    /// Why its value is not known before the line runs.
    pub dynamic: Option<&'static str>,
}

impl Letters {
    pub fn of(word: &Word) -> Self {
        let mut read = Self::default();
        for part in &word.parts {
            match part {
                Part::Bare(text) => read.letters.extend(text.chars().map(|c| (c, Quoting::Bare))),
                Part::Quoted(text) => {
                    read.quoted = true;
                    read.letters.extend(text.chars().map(|c| (c, Quoting::Quoted)));
                }
                Part::Expansion { expansion, .. } => drop(read.dynamic.get_or_insert(describe(expansion))),
            }
        }
        read
    }

    pub fn text(&self) -> String {
        self.letters.iter().map(|letter| letter.0).collect()
    }

    /// Replaces each `{name}` by its value, as data, and returns the names that it found.
    pub fn fill<'a>(&mut self, values: &'a BTreeMap<String, String>) -> Vec<&'a str> {
        let typed = std::mem::take(&mut self.letters);
        let (mut rest, mut used) = (typed.as_slice(), Vec::new());
        while let Some((first, after)) = rest.split_first() {
            let is_next =
                |name: &str| after.iter().map(|l| l.0).take(name.chars().count() + 1).eq(name.chars().chain(['}']));
            match values.iter().find(|(name, _)| first.0 == '{' && is_next(name)) {
                Some((name, value)) => {
                    self.letters.extend(value.chars().map(|c| (c, Quoting::Parameter)));
                    self.quoted = true;
                    used.push(name.as_str());
                    rest = &after[name.chars().count() + 1..];
                }
                None => {
                    self.letters.push(*first);
                    rest = after;
                }
            }
        }
        used
    }

    /// Whether a parameter's value decides that this word is an option, or which.
    pub fn parameter_makes_option(&self) -> bool {
        let dashes = self.letters.iter().take_while(|letter| letter.0 == '-').count();
        let name = match dashes {
            0 => 0,
            1 => 2,
            _ => self.letters.iter().take_while(|letter| letter.0 != '=').count() + 1,
        };
        self.letters.iter().take(name).any(|letter| letter.1 == Quoting::Parameter)
    }

    /// Whether the template's own part of the word reads like a sentence or code.
    pub fn is_prose(&self) -> bool {
        self.letters
            .iter()
            .any(|&(c, quoting)| quoting != Quoting::Parameter && (c.is_whitespace() || "(;".contains(c)))
    }

    /// Expands a leading `~` or `~/`. Any other tilde form makes the word dynamic.
    pub fn expand_tilde(&mut self, home: impl FnOnce() -> String) {
        if self.letters.first() != Some(&('~', Quoting::Bare)) {
            return;
        }
        match self.letters.get(1) {
            None | Some(('/', _)) => drop(self.letters.splice(..1, home().chars().map(|c| (c, Quoting::Quoted)))),
            Some((c, Quoting::Bare)) if c.is_ascii_alphanumeric() || "+-_".contains(*c) => {
                self.dynamic.get_or_insert("another user's home (`~name`)");
            }
            Some(_) => {}
        }
    }

    /// If the word is a glob: its text before the first wildcard, and its pattern.
    pub fn glob(&self) -> Option<(String, String)> {
        let last_bracket = self.letters.iter().rposition(|letter| *letter == (']', Quoting::Bare));
        let wildcard = self.letters.iter().enumerate().position(|(index, &(c, quoting))| {
            quoting == Quoting::Bare && (c == '*' || c == '?' || (c == '[' && last_bracket > Some(index + 1)))
        })?;
        let mut pattern = String::new();
        for &(c, quoting) in &self.letters {
            match c {
                '^' if quoting == Quoting::Bare && pattern.ends_with('[') => pattern.push('!'),
                '*' | '?' | '[' | ']' | '!' | ':' if quoting == Quoting::Bare => pattern.push(c),
                _ => push_literal(&mut pattern, c),
            }
        }
        Some((self.letters[..wildcard].iter().map(|letter| letter.0).collect(), pattern))
    }

    /// `made` counts the words that braces have made in the line, also the empty ones that are dropped.
    pub fn expand_braces(self, made: &mut usize) -> Result<Vec<Self>> {
        if self.dynamic.is_some() || !self.letters.contains(&('{', Quoting::Bare)) {
            return Ok(vec![self]);
        }
        let expanded = expand(&self.letters, &brace_pairs(&self.letters)?, 0..self.letters.len())?;
        *made += expanded.len();
        if *made > MAX_WORDS {
            return Err(too_many_words());
        }
        let kept = expanded.into_iter().filter(|letters| self.quoted || !letters.is_empty());
        Ok(kept.map(|letters| Self { letters, quoted: self.quoted, ..Self::default() }).collect())
    }
}

/// Escapes `text` so that a glob matches it literally.
pub fn escape_glob(text: &str) -> String {
    let mut pattern = String::new();
    text.chars().for_each(|c| push_literal(&mut pattern, c));
    pattern
}

fn push_literal(pattern: &mut String, c: char) {
    if c.is_ascii() && !c.is_ascii_alphanumeric() && !"/._-".contains(c) {
        pattern.push('\\');
    }
    pattern.push(c);
}

fn describe(expansion: &Expansion) -> &'static str {
    match expansion {
        Expansion::Variable(_) => "a variable",
        Expansion::Command(_) | Expansion::SharedCommand(_) => "a command substitution",
        Expansion::ProcessOutput(_) | Expansion::ProcessInput(_) => "a process substitution",
        Expansion::Arithmetic(_) => "arithmetic",
        Expansion::Subscript(_) | Expansion::Array(_) => "an array",
        Expansion::ExtendedGlob(_) => "an extended glob",
        Expansion::Bytes(_) => "bytes that are no text",
    }
}

/// The place of each `{` that is closed, and of its `}`.
fn brace_pairs(letters: &[Letter]) -> Result<BTreeMap<usize, usize>> {
    let (mut pairs, mut open) = (BTreeMap::new(), Vec::new());
    for (index, letter) in letters.iter().enumerate() {
        match letter {
            ('{', Quoting::Bare) if open.len() == MAX_DEPTH => return Err(too_deep()),
            ('{', Quoting::Bare) => open.push(index),
            ('}', Quoting::Bare) => pairs.extend(open.pop().map(|start| (start, index))),
            _ => {}
        }
    }
    Ok(pairs)
}

fn expand(
    letters: &[Letter],
    pairs: &BTreeMap<usize, usize>,
    span: std::ops::Range<usize>,
) -> Result<Vec<Vec<Letter>>> {
    let mut words = vec![Vec::new()];
    let (mut index, mut size) = (span.start, 0);
    while index < span.end {
        let mut choices = Vec::new();
        if let Some(&close) = pairs.get(&index) {
            choices = choices_between(letters, pairs, index, close)?;
            index = if choices.is_empty() { index } else { close };
        }
        if choices.is_empty() {
            choices.push(vec![letters[index]]);
        }
        index += 1;
        size = size * choices.len() + words.len() * choices.iter().map(Vec::len).sum::<usize>();
        if words.len() * choices.len() > MAX_WORDS || size > MAX_EXPANDED_BYTES {
            return Err(too_many_words());
        }
        match choices.as_slice() {
            [only] => words.iter_mut().for_each(|word| word.extend(only)),
            _ => {
                words =
                    words.iter().flat_map(|word| choices.iter().map(|choice| [&word[..], choice].concat())).collect()
            }
        }
    }
    Ok(words)
}

/// What a pair of braces stands for; nothing if it is plain text, as `{}` is.
fn choices_between(
    letters: &[Letter],
    pairs: &BTreeMap<usize, usize>,
    open: usize,
    close: usize,
) -> Result<Vec<Vec<Letter>>> {
    let (mut cuts, mut index) = (vec![open], open + 1);
    while index < close {
        if letters[index] == (',', Quoting::Bare) {
            cuts.push(index);
        }
        index = pairs.get(&index).unwrap_or(&index) + 1;
    }
    if cuts.len() == 1 {
        let inner = &letters[open + 1..close];
        let text: Option<String> = inner.iter().map(|&(c, quoting)| (quoting == Quoting::Bare).then_some(c)).collect();
        let items = text.and_then(|text| sequence(&text)).unwrap_or_default();
        return Ok(items.iter().map(|item| item.chars().map(|c| (c, Quoting::Quoted)).collect()).collect());
    }
    cuts.push(close);
    let (mut choices, mut size) = (Vec::new(), 0);
    for cut in cuts.windows(2) {
        let more = expand(letters, pairs, cut[0] + 1..cut[1])?;
        size += more.iter().map(Vec::len).sum::<usize>();
        choices.extend(more);
        if choices.len() > MAX_WORDS || size > MAX_EXPANDED_BYTES {
            return Err(too_many_words());
        }
    }
    Ok(choices)
}

/// `1..5`, `01..10..2` or `a..e`. It stops one past the limit, which the caller then refuses.
fn sequence(text: &str) -> Option<Vec<String>> {
    let (from, to, step) = match text.split("..").collect::<Vec<_>>()[..] {
        _ if text.len() > 64 => return None,
        [from, to] => (from, to, 1),
        [from, to, step] => (from, to, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let letter = |end: &str| end.parse::<char>().ok().filter(char::is_ascii_alphabetic).map(|c| i64::from(c as u8));
    let lettered = letter(from).zip(letter(to));
    let (first, last) = lettered.or_else(|| from.parse().ok().zip(to.parse().ok()))?;
    let padded =
        [from, to].iter().map(|end| end.trim_start_matches('-')).any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if padded { from.len().max(to.len()) } else { 0 };
    let step = i128::from(step) * if last < first { -1 } else { 1 };
    let count = ((i128::from(last) - i128::from(first)) / step).min(MAX_WORDS as i128);
    let items = (0..=count).map(|n| i128::from(first) + n * step);
    Some(
        items
            .map(|n| if lettered.is_some() { char::from(n as u8).to_string() } else { format!("{n:0width$}") })
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::syntax::{self, Command};

    fn read(typed: &str) -> Letters {
        let line = syntax::parse(&format!(": {typed}"), 0).unwrap();
        let Command::Simple(simple) = &line[0].stages[0].command else { panic!("{line:?}") };
        Letters::of(&simple.words[1])
    }

    fn words(typed: &str) -> Vec<String> {
        read(typed).expand_braces(&mut 0).unwrap().iter().map(Letters::text).collect()
    }

    #[test]
    fn quotes_and_braces_read_as_in_bash() {
        assert_eq!(words(r#"a'b\'"c\d\"$"\ $'\t'"#), ["ab\\c\\d\"$ \t"]);
        assert_eq!(words(r"$'\x2e\101\u00e9\cA\q\xg'"), [".Aé\u{1}\\q\\xg"]);
        assert_eq!(words("x{a,b{1..2},}"), ["xa", "xb1", "xb2", "x"]);
        assert_eq!(words("{08..10}{c..a..2}"), ["08c", "08a", "09c", "09a", "10c", "10a"]);
        assert_eq!(words("{}{a}'{b,c}'{x{1,2}"), ["{}{a}{b,c}{x1", "{}{a}{b,c}{x2"]);
    }

    #[test]
    fn only_bare_wildcards_make_a_glob() {
        assert_eq!(read("'*'[").glob(), None);
        assert_eq!(read("'a b'/[^x]*").glob(), Some(("a b/".into(), r"a\ b/[!x]*".into())));
    }
}
