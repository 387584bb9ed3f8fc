//! Shell lines: their grammar, their words, and what the programs in them do.

pub mod catalogue;
pub mod render;
pub mod script;
pub mod syntax;
pub mod word;

use std::borrow::Cow;

use crate::error::{Code, Error};

pub const MAX_LINE_BYTES: usize = 64 * 1024;
pub const MAX_DEPTH: usize = 10;
pub const MAX_WORDS: usize = 10_000;
/// The most that braces and globs may make of a line.
pub const MAX_EXPANDED_BYTES: usize = 1024 * 1024;

/// Where a bare program name is looked for, whatever the login's own `PATH` is.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A word that any POSIX shell reads back unchanged as an argument, quoted only where needed.
///
/// Users write regexes against this form, so it is fixed here rather than left to a library.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain =
        |c: char| c.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(c) || (!c.is_ascii() && c.is_alphanumeric());
    if !word.is_empty() && word.chars().all(plain) {
        Cow::Borrowed(word)
    } else {
        Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
    }
}

pub fn join<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let mut line = String::new();
    for word in words {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&quote(word.as_ref()));
    }
    line
}

/// A command of the shell's own that prints `bytes` exactly, so they show in no process list.
pub fn print(bytes: &[u8]) -> String {
    let mut command = String::from("printf -- '");
    for &byte in bytes {
        match byte {
            b' '..=b'~' | b'\n' if !b"'%\\".contains(&byte) => command.push(byte.into()),
            _ => command.extend(['\\', octal(byte >> 6), octal(byte >> 3), octal(byte)]),
        }
    }
    command + "'"
}

/// One of our own scripts, as it is sent.
pub fn without_comments(text: &str) -> String {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn octal(bits: u8) -> char {
    (b'0' + (bits & 7)).into()
}

/// `/usr/bin/cat` is `cat`; `./cat` and `/tmp/cat` stay as they are.
pub fn program_name(word: &str) -> &str {
    match word.rsplit_once('/') {
        Some((folder, name)) if !name.is_empty() && SYSTEM_PATH.split(':').any(|system| system == folder) => name,
        _ => word,
    }
}

pub fn too_deep() -> Error {
    Code::LimitExceeded
        .error(format!("the line nests more than {MAX_DEPTH} levels deep"))
        .hint("Split it into simpler commands.")
}

pub fn too_many_words() -> Error {
    Code::LimitExceeded
        .error(format!("the line expands to more than {MAX_WORDS} words or {MAX_EXPANDED_BYTES} bytes"))
        .hint("Use a narrower pattern.")
}
