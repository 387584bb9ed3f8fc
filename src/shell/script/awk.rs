//! awk reaches beyond its input through a few names, and through `|`, `>` and `<` in some places.

use std::sync::LazyLock;

use regex::Regex;

const AMBIGUOUS: &str = "can be read in more than one way";

/// Looked for in the whole text, strings included, so that no doubt about quoting can hide one.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let names =
        r"(?-u)(?:system|extension)\s*\(|ENVIRON|ARG[VC]|SYMTAB|@\s*(?:load|include|ns|namespace|[\w:]+\s*\()|\\\r?\n";
    Regex::new(names).expect("valid")
});

/// What came last, which decides whether `/` divides or starts a regex.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Value,
    Operator,
    /// `if`, `while` and the like, before their parenthesis.
    Condition,
    /// Implementations differ on what a `/` means here.
    Doubtful,
}

pub fn check(program: &str) -> Result<(), &'static str> {
    if NAMES.is_match(program) {
        return Err("can run commands, choose its own files or read the environment");
    }
    if !program.contains(['|', '>', '<']) {
        return Ok(());
    }
    let mut rest = program.as_bytes();
    let mut last = Last::Operator;
    // For each open bracket, whether it holds a condition.
    let mut brackets: Vec<bool> = Vec::new();
    let (mut print_depth, mut in_getline) = (None, false);
    while let Some((&byte, after)) = rest.split_first() {
        let token = rest;
        rest = after;
        last = match byte {
            b' ' | b'\t' | b'\r' => continue,
            b'#' => {
                rest = &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..];
                continue;
            }
            b'\n' if last != Last::Value => continue,
            b'\n' if !brackets.is_empty() => Last::Doubtful,
            b'\n' | b';' | b'{' | b'}' => {
                (print_depth, in_getline) = (None, false);
                Last::Operator
            }
            b'/' if matches!(last, Last::Doubtful | Last::Condition) => return Err(AMBIGUOUS),
            b'/' if last == Last::Value && rest.first() == Some(&b'=') => Last::Doubtful,
            b'/' if last == Last::Value => Last::Operator,
            b'"' | b'/' => {
                rest = skip_literal(rest, byte)?;
                Last::Value
            }
            b'|' if rest.first() == Some(&b'|') => {
                rest = &rest[1..];
                Last::Operator
            }
            b'|' => return Err("pipes to or from a command"),
            b'>' if print_depth.is_some_and(|depth| depth >= brackets.len()) => return Err("writes to a file"),
            b'<' if in_getline => return Err("reads a file with getline"),
            b'(' | b'[' => {
                brackets.push(last == Last::Condition);
                Last::Operator
            }
            b')' | b']' => match brackets.pop() {
                Some(false) => Last::Value,
                _ => Last::Doubtful,
            },
            b'+' | b'-' if rest.first() == Some(&byte) => {
                rest = &rest[1..];
                Last::Doubtful
            }
            b'0'..=b'9' | b'.' if rest.first().is_some_and(u8::is_ascii_alphabetic) && !is_exponent(rest) => {
                return Err(AMBIGUOUS);
            }
            b'0'..=b'9' | b'.' => {
                rest = &rest[usize::from(is_exponent(rest))..];
                Last::Value
            }
            b'a'..=b'z' | b'A'..=b'Z' | b'_' => {
                let length = token.iter().take_while(|b| b.is_ascii_alphanumeric() || **b == b'_').count();
                rest = &token[length..];
                match &token[..length] {
                    b"print" | b"printf" => {
                        print_depth = Some(brackets.len());
                        Last::Operator
                    }
                    b"getline" => {
                        in_getline = true;
                        Last::Doubtful
                    }
                    b"if" | b"while" | b"for" | b"switch" => Last::Condition,
                    b"length" | b"case" | b"in" | b"do" | b"else" | b"return" | b"exit" | b"delete" | b"next"
                    | b"nextfile" | b"break" | b"continue" | b"default" => Last::Doubtful,
                    _ => Last::Value,
                }
            }
            b'\\' | b'\'' | b'`' | 0..=0x1f | 0x7f.. => return Err(AMBIGUOUS),
            _ => Last::Operator,
        };
    }
    Ok(())
}

fn is_exponent(rest: &[u8]) -> bool {
    matches!(rest, [b'e' | b'E', b'0'..=b'9' | b'+' | b'-', ..])
}

/// Skips a string or a regex. Some awks end a regex at a `/` in brackets and some do not.
fn skip_literal(mut rest: &[u8], delimiter: u8) -> Result<&[u8], &'static str> {
    let mut open_brackets = 0usize;
    loop {
        // To those that end it there, a plain `[^/]` is a broken regex, and nothing runs.
        if let (b'/', 0, [b'[', inner @ ..]) = (delimiter, open_brackets, rest)
            && let Some(end) = inner.iter().position(|byte| b"[]\\\n".contains(byte))
            && inner[end] == b']'
            && !matches!(&inner[..end], b"" | b"^")
        {
            rest = &inner[end + 1..];
            continue;
        }
        rest = match rest {
            [] | [b'\n', ..] => return Err(AMBIGUOUS),
            [b'\\', _, after @ ..] => after,
            [b'[', b']', after @ ..] | [b'[', b'^', b']', after @ ..] | [b'[', after @ ..] if delimiter == b'/' => {
                open_brackets += 1;
                after
            }
            [byte, ..] if *byte == delimiter && open_brackets > 0 => return Err(AMBIGUOUS),
            [byte, after @ ..] if *byte == delimiter => return Ok(after),
            [byte, after @ ..] => {
                open_brackets = open_brackets.saturating_sub(usize::from(*byte == b']'));
                after
            }
        };
    }
}
