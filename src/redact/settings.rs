//! Values that their names give away, in the syntaxes of configs, code, logs and command lines.
//!
//! A name only says what to expect. Whether the value is a literal, and where it ends, is read from
//! what stands around the two.

use std::ops::Range;

use super::names::{self, Hint, KEYWORDS};
use super::values::{
    self, is_expression, is_identifier, is_made_up, is_member, is_random, is_sentence, is_stand_in, is_variable,
};
use super::{Found, MARKER, pattern};

/// How far around a name its line is read. A value that is found to be secret is followed to its end.
const CONTEXT_BYTES: usize = 400;
const LONGEST_NAME: usize = 100;

/// Past this many names all the rest is hidden, so that no text can hold up the gateway.
const MAX_NAMES: usize = 100_000;

/// What may stand before a line's first word: the prefixes of grep, diff and `cat -n`, a list's dash, a comment's sign.
const LINE_START: &str = r#"\A(?:[^\s:]+[:-][0-9]+[:-]|[0-9]+[:-]|[^\s:]*[./][^\s:]*:|\s*[0-9]+\t|\^?[0-9a-f]{7,} [^)]* [0-9]+\))?[-+<>#;!\s]*(?:export |set |ENV |ARG )?["']?\z"#;

/// A name with its surroundings.
struct Setting<'t> {
    text: &'t [u8],
    name: &'t [u8],
    hint: Hint,
    /// Its line up to the name.
    before: &'t [u8],
    /// Where the name ends.
    end: usize,
}

pub fn find(text: &[u8], found: &mut Found) {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let (mut at, mut names) = (0, 0);
    while let Some(keyword) = pattern!(&format!("(?i){KEYWORDS}")).find_at(text, at) {
        let start =
            keyword.start() - text[at..keyword.start()].iter().rev().take(LONGEST_NAME).take_while(is_in_name).count();
        at = keyword.end() + text[keyword.end()..].iter().take_while(is_in_name).count();
        names += 1;
        if names > MAX_NAMES {
            return found.push((start..text.len(), "unchecked"));
        }
        let Some(setting) = Setting::new(text, start..at) else { continue };
        for value in setting.secrets() {
            at = at.max(value.end);
            found.push((value, "password"));
        }
    }
}

impl<'t> Setting<'t> {
    fn new(text: &'t [u8], name: Range<usize>) -> Option<Self> {
        let (before, end) = (&text[name.start.saturating_sub(CONTEXT_BYTES)..name.start], name.end);
        let name = Some(&text[name]).filter(|name| name.len() <= LONGEST_NAME && !name.ends_with(b"."))?;
        let hint = names::hint(std::str::from_utf8(name).ok()?)?;
        let before = before.rsplit(|byte| *byte == b'\n').next()?;
        if hint == Hint::Weak && pattern!(r"(?i)(?:public|host|ssh|gpg|kernel) \z").is_match(before) {
            return None;
        }
        (!before.ends_with(MARKER.as_bytes()) && !before.ends_with(b"::")).then_some(Self {
            text,
            name,
            hint,
            before,
            end,
        })
    }

    /// The text from `at` on, as far as it is read.
    fn ahead(&self, at: usize) -> &'t [u8] {
        &self.text[at..self.text.len().min(at + CONTEXT_BYTES)]
    }

    /// The same to the end of its line, without a comment.
    fn line(&self, at: usize) -> &'t [u8] {
        let ahead = self.ahead(at);
        let end = pattern!(r"[\r\n]|[ \t]+(?:#|//|; )").find(ahead).map_or(ahead.len(), |end| end.start());
        ahead[..end].trim_ascii_end()
    }

    /// Where what `pattern` matches right after the name ends.
    fn followed_by(&self, pattern: &regex::bytes::Regex) -> Option<usize> {
        pattern.find(self.ahead(self.end)).map(|found| self.end + found.end())
    }

    fn starts_line(&self) -> bool {
        pattern!(LINE_START).is_match(self.before)
    }

    /// At the margin, `password = Winter(2024)` is a config's line.
    fn is_expression(&self, at: usize) -> bool {
        let is_dressed_up = || pattern!(r"\A[A-Z][A-Za-z0-9]*\([A-Za-z0-9]+\)\z").is_match(self.line(at));
        is_expression(self.line(at)) && !(self.hint == Hint::Strong && self.before.is_empty() && is_dressed_up())
    }

    fn is_flag(&self) -> bool {
        self.name.starts_with(b"-") && self.before.last().is_some_and(|byte| b" \0\"'".contains(byte))
    }

    fn is_upper_case(&self) -> bool {
        !self.name.iter().any(u8::is_ascii_lowercase)
    }

    fn is_one_word(&self) -> bool {
        self.name.iter().all(u8::is_ascii_alphabetic) && names::words(&String::from_utf8_lossy(self.name)).len() == 1
    }

    fn secrets(&self) -> Vec<Range<usize>> {
        if self.followed_by(pattern!(r#"\A["']?:[ \t]*(?:[|>][-+]?[ \t]*\r?\n|\r?\n[ \t]*- )"#)).is_some() {
            return self.block();
        }
        match self.followed_by(pattern!(r#"\A["']?\s*[:=]\s*\[(?:\s*"[^"\n]+",?)+"#)) {
            Some(end) => {
                let items =
                    pattern!(r#""([^"\n]+)""#).captures_iter(&self.text[self.end + 1..end]).flat_map(|it| it.get(1));
                items.filter(|item| is_random(item.as_bytes())).map(|item| shift(item.range(), self.end + 1)).collect()
            }
            None => self.secret().into_iter().collect(),
        }
    }

    fn secret(&self) -> Option<Range<usize>> {
        let paired = pattern!(
            r#"(?x) \A (?: \\*["'] | </\w+> )? [\s,{]* (?: \S+-[0-9]+-\s* )? (?: type\s*=\s*\w+\s+ )?
                \\*["'<]? (?i: (?:parameter)?value | default ) \\*["']? \s* [:=>] [\ \t]*"#
        );
        let is_named = || pattern!(r#"(?i)(?:name|key|variable)\W{1,8}\z"#).is_match(self.before);
        let is_tag = || pattern!(r#"<(?:\w+:)?\z|<\w+ (?:key|name)="\z"#).is_match(self.before);
        let separator =
            pattern!(r#"\A(?:\\*["'`]\]?)?(?:: ?&?[A-Za-z' ]{3,12} = |[ \t]*(?:=>|:=|\?=|=|::? )|:)[ \t]*"#);
        if let Some(at) = self.followed_by(paired).filter(|_| is_named()) {
            self.quoted_or(at, || self.element(at).or_else(|| self.rest_of_line(at)))
        } else if let Some(at) = self.followed_by(pattern!(r#"\A(?:"|(?: [\w:]+="[^"]*")*)>"#)).filter(|_| is_tag()) {
            self.element(at)
        } else if let Some(at) = self.followed_by(separator) {
            self.assigned(at)
        } else if let Some(at) = self.followed_by(pattern!(r#"\A(?:\\*["'], ?|\()\s*"#)) {
            self.argument(at)
        } else {
            self.after_blank(self.followed_by(pattern!(r"\A[ \t\x00]+"))?)
        }
    }

    /// After `=`, `:` or the like.
    fn assigned(&self, at: usize) -> Option<Range<usize>> {
        let separator = &self.text[self.end..at];
        let is_colon = !separator.contains(&b'=');
        // A comparison, a path in a message, a tag of sudoers, or a prompt whose own quote closes.
        let is_no_setting = self.ahead(at).starts_with(b"=")
            || (is_colon && (self.before.ends_with(b"/") || matches!(self.name, b"PASSWD" | b"PASS")))
            || (!separator.iter().any(is_quote) && self.closes_quote(at));
        if is_no_setting {
            return None;
        }
        // What stands in when a variable is unset.
        let fallback =
            pattern!(r#"\A(?:"?\$\{\w+:?[-=:]([^}$?]+)\}|[^\s;]*(?i:env)[^\s;]* (?:\|\||\?\?|\?:|or) ["']([^"'\n]+))"#);
        if let Some(default) = fallback.captures(self.ahead(at)) {
            return Some(shift(default.get(1).or(default.get(2))?.range(), at))
                .filter(|value| self.is_secret(&self.text[value.clone()]));
        }
        let wrapper =
            pattern!(r#"\A(?:(?:\[\]byte|String::from|Some|Buffer\.from)\(|[bru@])["']"#).find(self.ahead(at));
        self.quoted_or(at + wrapper.map_or(0, |wrapper| wrapper.len() - 1), || match separator {
            // It has no value, and another setting or a comment follows.
            b"= " if !self.starts_line() || pattern!(r"\A[\w-]+=").is_match(self.ahead(at)) => None,
            _ if self.ahead(at).starts_with(b"# ") => None,
            b"=" => self.tightly_assigned(at),
            // As in an ARN or an address.
            b":" => self.word(at, b",;\"'}").filter(|word| {
                let is_field = self.hint == Hint::Strong && self.before.last().is_some_and(|byte| b" {".contains(byte));
                is_random(&self.text[word.clone()]) || (is_field && is_made_up(&self.text[word.clone()]))
            }),
            _ if self.starts_line() => self.rest_of_line(at),
            _ => self.within_line(at, is_colon),
        })
    }

    /// After `define('NAME', `, `"--flag", ` or `setName(`.
    fn argument(&self, at: usize) -> Option<Range<usize>> {
        let takes_pair = pattern!(r#"(?i)(?:define|env|get|fetch|put|set\w*|property|header)\(\s*["']\z"#);
        let is_value = match self.text[self.end] {
            b'(' => pattern!(r"(?i:(?:\A|\.)(?:set|with)\w+)\z|\APASSWORD\z").is_match(self.name),
            _ => self.is_flag() || takes_pair.is_match(self.before),
        };
        self.quoted_or(at, || None).filter(|value| is_value && !self.text[value.clone()].starts_with(b"-"))
    }

    /// `NAME=value`, in an environment, a command line, a query or a connection string.
    fn tightly_assigned(&self, at: usize) -> Option<Range<usize>> {
        let opening = self.before.last().copied();
        if let Some(braced) = pattern!(r"\A\{([^}\n]+)\};").captures(self.ahead(at)) {
            return Some(shift(braced.get(1)?.range(), at));
        }
        let is_listed = pattern!(r"[(,{][ \t]*\z").is_match(self.before);
        let value = match opening {
            Some(b';') => self.span(at, |byte, _| b";\"'\r\n<".contains(&byte)),
            Some(b'?' | b'&') => self.word(at, b"&\"'#<>")?,
            Some(quote @ (b'"' | b'\'')) if !pattern!(r"\A[^\s\x22']*[&; ]\w+=").is_match(self.ahead(at)) => {
                self.span(at, |byte, _| byte == quote || b"\r\n".contains(&byte))
            }
            _ if is_listed => self.word(at, b",)}")?,
            _ if self.starts_line() && opening.is_none_or(|byte| !is_quote(&byte)) => self.word(at, b"")?,
            _ => self.word(at, b"&")?,
        };
        let word = &self.text[value.clone()];
        let is_argument = is_listed || word.ends_with(b",") || self.before.ends_with(b"(");
        let bare = word.strip_suffix(b",").or(word.strip_suffix(b";")).unwrap_or(word);
        let is_code = (self.is_expression(at) && !self.is_upper_case() && !self.is_flag() && !is_random(word))
            || (is_argument && self.before.last() != Some(&b',') && (is_variable(bare) || is_member(bare)));
        let is_placeholder = self.is_flag() && self.is_placeholder(value.clone());
        Some(value).filter(|_| !is_code && !is_placeholder && !is_stand_in(self.line(at)) && self.is_secret(bare))
    }

    /// `name = value` or `name: value` as a line of its own: a config's, or a program's.
    fn rest_of_line(&self, at: usize) -> Option<Range<usize>> {
        let line = self.line(at);
        let value = if line.len() == CONTEXT_BYTES { self.word(at, b"")? } else { at..at + line.len() };
        let bare = line.strip_suffix(b",").or(line.strip_suffix(b";")).unwrap_or(line);
        let is_in_program = bare.len() < line.len()
            || pattern!(r"\A(?:self|this|cls)\.").is_match(self.name)
            || (self.hint < Hint::Strong
                && !self.is_upper_case()
                && bare.len() < if self.before.is_empty() { 8 } else { 12 })
            || (values::names_a_secret(bare) && !self.before.is_empty() && self.text[self.end..at].contains(&b'='));
        // After a colon it may also be a type.
        let is_name = if self.text[self.end..at].contains(&b'=') { is_variable(bare) } else { is_identifier(bare) };
        let is_code = self.is_expression(at)
            || values::is_type(bare)
            || (is_member(bare) && (is_in_program || !self.before.is_empty() || values::names_a_secret(bare)))
            || (is_name && (is_in_program || (values::names_a_secret(bare) && bare.contains(&b'_'))));
        let has_words = line.contains(&b' ');
        let is_message = is_sentence(line) || (has_words && (self.hint < Hint::Strong || self.name == b"passwd"));
        let is_message = is_message
            || (self.name == b"passwd" && is_identifier(line) && self.text[self.end] == b':' && self.before.is_empty());
        Some(value).filter(|_| !is_code && !is_message && self.is_secret(bare))
    }

    /// The same further on in a line: in a message, a declaration or an inline table.
    fn within_line(&self, at: usize, is_colon: bool) -> Option<Range<usize>> {
        let is_listed = pattern!(r#"[{(,]\s*["']?\z"#).is_match(self.before);
        let value = self.word(at, if is_listed { b",})" } else { b"" })?;
        let word = &self.text[value.clone()];
        let ends_message = is_colon
            && !is_listed
            && self.hint == Hint::Strong
            && self.line(at) == word
            && word.iter().all(u8::is_ascii_alphanumeric)
            && !(values::is_type(word) || values::is_message_word(word) || values::names_a_secret(word));
        let has_sign = self.hint == Hint::Strong
            && pattern!(r"\A[A-Za-z0-9]+(?:[!@#$%^&*]+[A-Za-z0-9]+)+[!#$%*]*\z").is_match(word);
        let is_literal =
            !is_expression(self.line(at)) && !is_member(word) && (is_made_up(word) || ends_message || has_sign);
        Some(value).filter(|_| is_literal && self.is_secret(word))
    }

    /// `--flag value`, `directive value`, or a word in a message.
    fn after_blank(&self, at: usize) -> Option<Range<usize>> {
        // A device says how its password is encoded.
        let at = at + pattern!(r"\A[0-9] ").find(self.ahead(at)).map_or(0, |kind| kind.len());
        let is_directive = !self.is_one_word() || self.is_upper_case() || self.starts_line();
        let is_declared = || pattern!(r"\A\s*(?:[A-Za-z_]+ +){1,2}\z").is_match(self.before) && !self.is_one_word();
        let follows_user = || pattern!(r"(?:\blogin|\busername|\A\s*user) \S+ \z").is_match(self.before);
        if self.ahead(at).first().is_some_and(is_quote) {
            let is_value = self.is_flag() || (is_directive && self.hint == Hint::Strong) || is_declared();
            let is_sql = self.name.eq_ignore_ascii_case(b"password") && (self.text[at] == b'\'' || follows_user());
            return self
                .quoted_or(at, || None)
                .filter(|value| is_value || is_sql || is_random(&self.text[value.clone()]));
        }
        // An application's password is shown in groups.
        if let Some(groups) = pattern!(r"\A[a-z]{4}(?: [a-z]{4}){3}\z").find(self.line(at)) {
            return Some(shift(groups.range(), at)).filter(|_| self.hint == Hint::Strong && self.starts_line());
        }
        let value = self.word(at, b";")?;
        let word = &self.text[value.clone()];
        let is_alone = self.line(at).strip_suffix(b";").unwrap_or(self.line(at)) == word;
        let is_plain_word =
            !(values::is_message_word(word) || values::is_type(word) || is_expression(word) || is_member(word));
        let is_literal = if self.is_flag() {
            let is_in_sentence = is_identifier(word) && is_sentence(self.before) && is_sentence(self.line(at));
            !word.starts_with(b"-") && is_plain_word && !is_in_sentence && !self.is_placeholder(value.clone())
        } else if self.hint < Hint::Strong {
            is_random(word) && (self.hint == Hint::Likely || (is_alone && self.starts_line()))
        } else {
            let is_config = (self.starts_line()
                && (self.name[0].is_ascii_lowercase() || !self.is_one_word())
                && !self.before.contains(&b'#'))
                || (is_declared() && self.is_upper_case())
                || follows_user();
            let is_named =
                self.starts_line() || !self.is_one_word() || !(self.name.ends_with(b"pass") || self.name == b"passwd");
            is_plain_word
                && is_named
                && (is_made_up(word)
                    || (is_alone
                        && is_config
                        && word[0].is_ascii_alphanumeric()
                        && !values::names_a_secret(&word[1..])))
        };
        Some(value).filter(|_| is_literal && self.is_secret(word))
    }

    /// The lines of a YAML block or list.
    fn block(&self) -> Vec<Range<usize>> {
        let indentation = |line: &[u8]| line.iter().take_while(|byte| **byte == b' ').count();
        let (mut values, mut at) = (Vec::new(), self.end);
        let is_list = !self.line(self.end).iter().any(|byte| b"|>".contains(byte));
        for (place, line) in self.text[self.end..].split_inclusive(|byte| *byte == b'\n').enumerate() {
            let start = at + indentation(line) + if is_list { "- ".len() } else { 0 };
            at += line.len();
            let is_inside = match is_list {
                true => line.trim_ascii_start().starts_with(b"- ") && indentation(line) >= indentation(self.before),
                false => indentation(line) > indentation(self.before),
            };
            if place == 0 {
                continue;
            }
            let value = start..at - (line.len() - line.trim_ascii_end().len());
            let Some(text) = self.text.get(value.clone()).filter(|_| is_inside && self.starts_line()) else { break };
            // A key has its own rules, and an item with a colon is a table.
            if text.starts_with(b"-----")
                || (is_list && (text.contains(&b':') || !is_made_up(text)))
                || !self.is_secret(text)
            {
                break;
            }
            values.push(value);
        }
        values
    }

    /// The text of an XML element.
    fn element(&self, at: usize) -> Option<Range<usize>> {
        let content =
            pattern!(r"\A\s*(?:<!\[CDATA\[(.+?)\]\]>|([^<\s](?:[^<\n]*[^<\s])?))\s*</").captures(self.ahead(at))?;
        let value = content.get(1).or(content.get(2))?;
        self.is_secret(value.as_bytes()).then(|| shift(value.range(), at))
    }

    /// What stands in quotes at `at`, or else what `bare` finds.
    fn quoted_or(&self, at: usize, bare: impl FnOnce() -> Option<Range<usize>>) -> Option<Range<usize>> {
        let Some(opening) = pattern!(r#"\A(?:"""|'''|\\*["'`])"#).find(self.ahead(at)) else { return bare() };
        let value = quoted(self.text, at + opening.len(), opening.as_bytes())?;
        let text = &self.text[value.clone()];
        let is_label = values::names_a_secret(text)
            && !text.iter().any(u8::is_ascii_digit)
            && (text.contains(&b' ')
                || text.eq_ignore_ascii_case(self.name) && text[0].is_ascii_uppercase()
                || (self.hint < Hint::Strong && !is_random(text)));
        // A command's output, or the space between two strings that are being joined.
        let is_code =
            (opening.as_bytes() == b"`" && !is_made_up(text)) || pattern!(r"\A\s*[+.,%]\s|\A\+\w+\+\z").is_match(text);
        let is_word = self.hint < Hint::Strong && self.is_one_word() && !self.is_upper_case() && text.len() < 8;
        Some(value).filter(|_| !is_label && !is_code && !is_word && !text.starts_with(b"-----") && self.is_secret(text))
    }

    /// Whether the quote at `at` ends a string that the name stands in.
    fn closes_quote(&self, at: usize) -> bool {
        let Some(quote) = self.text.get(at).filter(|byte| is_quote(byte)) else { return false };
        let is_open = self.before.iter().filter(|byte| *byte == quote).count() % 2 == 1;
        is_open && self.text.get(at + 1).is_none_or(|next| !next.is_ascii_alphanumeric())
    }

    /// As in a program's help: `--password PASSWORD`, `--token string    Bearer token`.
    fn is_placeholder(&self, value: Range<usize>) -> bool {
        let word = &self.text[value.clone()];
        pattern!(r"\A[A-Z_]+[\],.]*\z").is_match(word)
            || (is_identifier(word) && self.ahead(value.end).starts_with(b"  "))
    }

    /// Up to a blank, one of `ends`, or the quote that closes a string around it.
    fn word(&self, at: usize, ends: &[u8]) -> Option<Range<usize>> {
        let value = self.span(at, |byte, next| {
            let closes = is_quote(&byte) && self.before.contains(&byte) && !next.is_ascii_alphanumeric();
            byte <= b' ' || ends.contains(&byte) || closes
        });
        Some(value).filter(|value| !value.is_empty())
    }

    /// `ends` gets each byte and the next. A backslash before a quote or an `n` belongs to a string around it.
    fn span(&self, at: usize, ends: impl Fn(u8, u8) -> bool) -> Range<usize> {
        let is_end = |place: &usize| {
            let (byte, next) = (self.text[*place], self.text.get(place + 1).copied().unwrap_or(b'\n'));
            ends(byte, next) || (byte == b'\\' && b"\"nr".contains(&next) && self.before.contains(&b'"'))
        };
        let near = self.text.len().min(at + CONTEXT_BYTES);
        // Only what is encoded is followed any further.
        let is_encoded = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=_.-".contains(byte);
        let far = || near + self.text[near..].iter().take_while(is_encoded).count();
        at..(at..near).find(is_end).unwrap_or_else(|| if is_random(&self.text[at..near]) { far() } else { near })
    }

    /// For a literal.
    fn is_secret(&self, value: &[u8]) -> bool {
        let is_small_number = pattern!(r"\A-?[0-9]{1,3}[).,;]*\z").is_match(value);
        let is_message = |value| is_sentence(value) && value.split(|byte| *byte == b' ').count() > 2;
        let is_fit = match self.hint {
            Hint::Strong => value.iter().any(u8::is_ascii_alphanumeric) || value.len() > 5,
            Hint::Likely if value.iter().all(u8::is_ascii_digit) => value.len() >= 6,
            Hint::Likely => value.iter().any(u8::is_ascii_alphanumeric) && !is_message(value),
            Hint::Possible => {
                is_random(value) || (is_made_up(value) && !value.iter().any(|byte| b" /.:,()".contains(byte)))
            }
            Hint::Weak => {
                is_random(value)
                    || (self.is_upper_case()
                        && !self.is_one_word()
                        && value.len() >= 32
                        && value.iter().any(u8::is_ascii_digit)
                        && !is_sentence(value))
            }
        };
        let is_folder = self.name == b"PWD" && value.starts_with(b"/");
        is_fit && !is_folder && !is_small_number && !is_stand_in(value)
    }
}

/// The inside of a string that `opening` has started. In a string within a string, its quotes have backslashes.
fn quoted(text: &[u8], start: usize, opening: &[u8]) -> Option<Range<usize>> {
    const LONGEST: usize = 4096;
    let mut at = start;
    loop {
        let rest = &text[at..];
        match rest {
            _ if at - start > LONGEST => return Some(start..at).filter(|span| is_random(&text[span.clone()])),
            [] | [b'\r' | b'\n', ..] => return Some(start..at).filter(|span| is_made_up(&text[span.clone()])),
            [b'\'', b'\'', ..] if opening == b"'" && at > start => at += 2,
            _ if rest.starts_with(opening) => return Some(start..at).filter(|span| !span.is_empty()),
            [b'\\', next, ..] if opening.len() == 1 && *next != b'\n' => at += 2,
            _ => at += 1,
        }
    }
}

fn is_quote(byte: &u8) -> bool {
    b"\"'".contains(byte)
}

fn shift(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}
