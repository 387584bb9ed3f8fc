use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::{NOT_UTF8, Place, unread_folders};
use super::list_remote::NameFilter;
use super::{Action, Draft, Planner};
use crate::effect::Origin;
use crate::error::{Code, Error, Result};
use crate::facts::{Kind, Question};
use crate::path;

const MAX_PATTERN_BYTES: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SearchRemote {
    remote_path: String,
    pattern: String,
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    ignore_case: bool,
    /// Only files whose names match
    glob: Option<String>,
    /// Lines around each match
    context: Option<u32>,
    /// Default 100
    limit: Option<u32>,
    #[serde(default)]
    count_only: bool,
    #[serde(default)]
    sudo: bool,
}

#[derive(Debug)]
pub struct Search {
    pub place: Place,
    /// Relative to it, newest first.
    pub files: Vec<String>,
    pub left_out: Vec<(String, &'static str)>,
    /// The same pattern twice: for the gateway, and for the host's `grep -E` in the C locale.
    pub regex: Regex,
    pub extended: String,
    pub ignore_case: bool,
    pub context: usize,
    /// Zero if only the count is wanted.
    pub limit: usize,
}

impl Planner for SearchRemote {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        if self.pattern.is_empty() || self.pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid(format!("it has 1 to {MAX_PATTERN_BYTES} bytes")));
        }
        let pattern = if self.regex { self.pattern.clone() } else { regex::escape(&self.pattern) };
        let pattern = if self.ignore_case { in_both_cases(&pattern) } else { pattern };
        let regex = RegexBuilder::new(&pattern)
            .unicode(false)
            .case_insensitive(self.ignore_case)
            .size_limit(1 << 20)
            .build()
            .map_err(invalid)?;
        let mut extended = String::new();
        spell(
            &regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&pattern).map_err(invalid)?,
            &mut extended,
        )?;

        let (how, filter) = (draft.acting(self.sudo), NameFilter::new(self.glob.as_deref())?);
        let place = draft.place(&self.remote_path, &how)?;
        let Some(listing) = draft.ask(Question::tree(&place.real, None, None)) else { return Ok(Action::Undecided) };
        place.top(listing)?;
        let (mut files, mut left_out) = (Vec::new(), Vec::new());
        left_out.extend(unread_folders(listing));
        for (relative, entry) in place.entries(listing) {
            let is_wanted = entry.kind != Kind::Folder && (relative.is_empty() || filter.admits(relative));
            if !is_wanted || path::is_partial(relative) {
                continue;
            }
            draft.touch_below(&place, relative, &how.from(Origin::Optional));
            match entry.kind {
                _ if path::is_mended(relative) => left_out.push((relative.to_owned(), NOT_UTF8)),
                Kind::File if is_tar(&entry.path) => left_out.push((relative.to_owned(), "it is an archive")),
                Kind::File => files.push((entry.modified, relative)),
                _ => left_out.push((relative.to_owned(), "it is not a regular file")),
            }
        }
        files.sort_by_key(|(modified, _)| std::cmp::Reverse(*modified));
        Ok(Action::Search(Search {
            files: files.into_iter().map(|(_, relative)| relative.to_owned()).collect(),
            place,
            left_out,
            regex,
            extended,
            ignore_case: self.ignore_case,
            context: self.context.unwrap_or(0).min(20) as usize,
            limit: if self.count_only { 0 } else { self.limit.unwrap_or(100).min(1000) as usize },
        }))
    }
}

/// Its members would be searched under its name, denied or not.
fn is_tar(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.split('.').skip(1).any(|suffix| suffix == "tar"))
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    Code::InvalidArgument.error(format!("bad `pattern`: {}", problem.to_string().lines().last().unwrap_or_default()))
}

/// Matching is on bytes, where only ASCII has case.
fn in_both_cases(pattern: &str) -> String {
    let spell = |c: char| match (c.to_lowercase().to_string(), c.to_uppercase().to_string()) {
        (lower, upper) if !c.is_ascii() && lower != upper => format!("(?:{c}|{lower}|{upper})"),
        _ => c.to_string(),
    };
    pattern.chars().map(spell).collect()
}

/// Writes a regex in POSIX's extended syntax, so that `\d` and the like mean the same on any host.
fn spell(hir: &Hir, text: &mut String) -> Result<()> {
    let unsupported = || invalid("it holds a line break, or a class or assertion that grep lacks");
    match hir.kind() {
        HirKind::Empty => text.push_str(".{0}"),
        HirKind::Literal(literal) => {
            for c in std::str::from_utf8(&literal.0)
                .ok()
                .filter(|text| !text.contains(['\n', '\0']))
                .ok_or_else(unsupported)?
                .chars()
            {
                text.extend(".[\\()*+?{|^$".contains(c).then_some('\\').into_iter().chain([c]));
            }
        }
        HirKind::Class(Class::Unicode(class)) if class.iter().any(|range| !range.end().is_ascii()) => {
            let members: Vec<String> = class
                .iter()
                .flat_map(|range| range.start()..=range.end())
                .take(65)
                .map(|c| regex::escape(&c.to_string()))
                .collect();
            let _ =
                write!(text, "({})", Some(members.join("|")).filter(|_| members.len() <= 64).ok_or_else(unsupported)?);
        }
        HirKind::Class(class) => {
            let holds = |byte: u8| match class {
                Class::Bytes(class) => class.iter().any(|range| (range.start()..=range.end()).contains(&byte)),
                Class::Unicode(class) => {
                    class.iter().any(|range| (range.start()..=range.end()).contains(&char::from(byte)))
                }
            };
            let is_negated = holds(0xff);
            let mut members: Vec<u8> = (1..=0xff).filter(|&byte| byte != b'\n' && holds(byte) != is_negated).collect();
            // In brackets `]` has to come first, `-` last, and `^` and `[` where they start nothing.
            members.sort_by_key(|byte| b"]\0[^-".iter().position(|special| special == byte).unwrap_or(1));
            let _ = match std::str::from_utf8(&members)
                .ok()
                .filter(|members| members.is_ascii())
                .ok_or_else(unsupported)?
            {
                "" if is_negated => write!(text, "."),
                "" => return Err(unsupported()),
                "^" | "^-" if !is_negated => write!(text, "(\\^{})", if members.len() == 2 { "|-" } else { "" }),
                members => write!(text, "[{}{members}]", if is_negated { "^" } else { "" }),
            };
        }
        HirKind::Look(look) => text.push_str(match look {
            Look::Start | Look::StartLF => "^",
            Look::End | Look::EndLF => "\r?$",
            Look::WordAscii => "\\b",
            Look::WordAsciiNegate => "\\B",
            _ => return Err(unsupported()),
        }),
        HirKind::Capture(group) => spell(&group.sub, text)?,
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| spell(part, text))?,
        HirKind::Repetition(repeated) => {
            text.push('(');
            spell(&repeated.sub, text)?;
            let _ =
                write!(text, "){{{},{}}}", repeated.min, repeated.max.map_or_else(String::new, |max| max.to_string()));
        }
        HirKind::Alternation(choices) => {
            for (index, choice) in choices.iter().enumerate() {
                text.push(if index == 0 { '(' } else { '|' });
                spell(choice, text)?;
            }
            text.push(')');
        }
    }
    Ok(())
}
