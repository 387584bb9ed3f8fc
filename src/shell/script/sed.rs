//! A sed script is a list of commands; those that name a file or run a program are refused.

type Step<'a> = Result<&'a [u8], &'static str>;

const NOT_UNDERSTOOD: &str = "is not understood";
const REACHES_OUT: &str = "reads or writes a file, or runs a command";

pub fn check(script: &str) -> Result<(), &'static str> {
    let mut rest = script.as_bytes();
    loop {
        // Line numbers, ranges, steps and their modifiers select lines and do nothing else.
        rest = skip(rest, |byte| byte.is_ascii_digit() || b" \t\n;$,~+!IM{}".contains(&byte));
        rest = match rest {
            [] => return Ok(()),
            [b'/', after @ ..] => skip_part(after, b'/', true)?,
            [b'\\', delimiter, after @ ..] => skip_part(after, *delimiter, true)?,
            [b'y', delimiter, after @ ..] => skip_part(skip_part(after, *delimiter, false)?, *delimiter, false)?,
            [b's', delimiter, after @ ..] => {
                let flags = skip_part(skip_part(after, *delimiter, true)?, *delimiter, false)?;
                // The flags `w` and `e` are left for the next turn, which refuses them as commands.
                skip(flags, |byte| byte.is_ascii_digit() || b" \tgpiImM".contains(&byte))
            }
            [b':' | b'b' | b't' | b'T', after @ ..] => skip_label(after)?,
            [b'a' | b'i' | b'c', b'\\', b'\n', after @ ..] | [b'a' | b'i' | b'c' | b'#', after @ ..] => {
                skip_text(after)?
            }
            [b'w' | b'W' | b'r' | b'R' | b'e', ..] => return Err(REACHES_OUT),
            [command, after @ ..] if b"pPdDnNgGhHxlqQzF=".contains(command) => after,
            _ => return Err(NOT_UNDERSTOOD),
        };
    }
}

fn skip(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| wanted(**byte)).count()..]
}

/// Some seds end a label at a space or `;` and some at the line's end, so it must be a plain name.
fn skip_label(bytes: &[u8]) -> Step<'_> {
    let rest = skip(skip(bytes, |byte| byte == b' '), |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match skip(rest, |byte| byte == b' ') {
        [] | [b';' | b'\n' | b'}', ..] => Ok(rest),
        _ => Err(NOT_UNDERSTOOD),
    }
}

/// Text to the end of its line. Continued text is refused, since seds count its backslashes differently.
fn skip_text(bytes: &[u8]) -> Step<'_> {
    let (text, rest) = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(bytes.len()));
    if text.ends_with(b"\\") { Err(NOT_UNDERSTOOD) } else { Ok(rest) }
}

/// Skips to just past the next `delimiter`. In a regex, one inside brackets does not count.
fn skip_part(mut rest: &[u8], delimiter: u8, is_regex: bool) -> Step<'_> {
    if !delimiter.is_ascii_punctuation() || b"[]\\".contains(&delimiter) {
        return Err(NOT_UNDERSTOOD);
    }
    loop {
        rest = match rest {
            [] | [b'\n', ..] | [b'\\', b'\n', ..] => return Err(NOT_UNDERSTOOD),
            [b'\\', _, after @ ..] => after,
            [b'[', after @ ..] if is_regex => skip_bracket(after, delimiter)?,
            [byte, after @ ..] if *byte == delimiter => return Ok(after),
            [_, after @ ..] => after,
        };
    }
}

fn skip_bracket(bytes: &[u8], delimiter: u8) -> Step<'_> {
    let mut rest = bytes.strip_prefix(b"^").unwrap_or(bytes);
    rest = rest.strip_prefix(b"]").unwrap_or(rest);
    loop {
        rest = match rest {
            [] | [b'\n', ..] | [b'[', b'.' | b'=', ..] => return Err(NOT_UNDERSTOOD),
            [b'[', b':', after @ ..] => {
                skip(after, |byte| byte.is_ascii_lowercase()).strip_prefix(b":]").ok_or(NOT_UNDERSTOOD)?
            }
            [b']', after @ ..] => {
                let inner = &bytes[..bytes.len() - rest.len()];
                let doubtful = inner.contains(&delimiter) && inner.iter().any(|byte| b"]\\".contains(byte));
                return if doubtful { Err(NOT_UNDERSTOOD) } else { Ok(after) };
            }
            [_, after @ ..] => after,
        };
    }
}
