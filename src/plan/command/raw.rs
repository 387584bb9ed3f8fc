//! Plans a line for a host whose shell we cannot read. It is one program with its words, or else opaque.

use std::collections::{BTreeMap, BTreeSet};

use super::{Command, Line, Planned};
use crate::config::{DeniedGlob, Template};
use crate::effect::{Access, Class, Effect, Origin, Run, Vouched};
use crate::error::{Code, Result};
use crate::plan::Draft;
use crate::plan::draft::Touch;
use crate::text::{excerpt, is_unseen};
use crate::{shell, windows};

/// Whatever chains, redirects, substitutes or escapes in PowerShell, cmd.exe or sh.
const OPERATORS: [char; 14] = [';', '&', '|', '<', '>', '`', '$', '(', ')', '{', '}', '%', '^', '!'];

/// Words after which a parameter would be read as code once more.
const INTERPRETERS: [&str; 12] = [
    "cmd",
    "powershell",
    "pwsh",
    "iex",
    "invoke-expression",
    "start-process",
    "sh",
    "bash",
    "wsl",
    "python",
    "node",
    "cscript",
];

/// The usual verbs of PowerShell's own commands.
const VERBS: &str =
    "Add Clear Copy Get Measure Move New Out Remove Rename Resolve Restart Select Set Start Stop Test Write";

pub fn plan(draft: &mut Draft, line: &Line) -> Result<Planned> {
    let is_typed = draft.server.login.is_terminal_only;
    let unsupported = [
        ("sudo", line.sudo),
        ("cwd", line.cwd.is_some()),
        ("background", draft.handover.background),
        ("stdin", line.stdin.is_some() && is_typed),
    ];
    if let Some((name, _)) = unsupported.iter().find(|(_, is_given)| *is_given) {
        return Err(Code::InvalidArgument
            .error(format!("this server gets the line with nothing added, so `{name}` cannot be used")));
    }
    let (text, mut parameters) = (line.text.trim(), BTreeSet::new());
    if text.is_empty() || text.len() > shell::MAX_LINE_BYTES || text.contains('\0') {
        return Err(Code::InvalidArgument
            .error(format!("a line has 1 to {} bytes, and no NUL character", shell::MAX_LINE_BYTES)));
    }
    let first = draft.effects.len();
    let sent = match line.template {
        Some((template, values)) => fill(draft, template, values, &mut parameters)?,
        None => text.to_owned(),
    };
    let operator = sent.chars().find(|c| OPERATORS.contains(c) || is_unseen(*c)).filter(|_| line.template.is_none());
    let (class, why) = match (operator, line.stdin) {
        (Some(sign), _) => {
            (Class::Opaque, format!("it holds `{}`, which the host's shell may act on", sign.escape_default()))
        }
        (None, Some(_)) => (Class::Opaque, "it is given input, which the host may run".to_owned()),
        (None, None) => (Class::Unknown, "on this server only a whole line can be whitelisted".to_owned()),
    };
    let bare = sent.replace(['"', '\'', '‘', '’', '“', '”', '^', '`'], "");
    let words: Vec<String> = bare.split_whitespace().map(str::to_owned).collect();
    if words.len() > shell::MAX_WORDS {
        return Err(shell::too_many_words());
    }
    if line.template.is_none() {
        words.iter().skip(1).for_each(|word| judge_as_paths(draft, word));
    }
    let run = Run {
        command: sent.clone(),
        program: words.first().cloned().unwrap_or_default(),
        args: words.iter().skip(1).cloned().collect(),
        class,
        why: Some(why),
        is_whole_line: true,
        vouched: if line.template.is_some() { Vouched::Whitelist } else { Vouched::No },
        // Windows and most devices ignore case.
        spellings: vec![words.join(" "), words.join(" ").to_lowercase()],
        raw: line.stdin.map(str::to_owned).into_iter().collect(),
        ..Run::default()
    };
    draft.effects.insert(first, Effect::Run(run.into()));
    let (stdin, timeout) = (line.stdin.map(str::to_owned), line.timeout);
    let command = Command { shown: sent.clone(), sent, stdin, timeout, ..Command::default() };
    Ok(Planned { command, parameters })
}

/// No guard runs on such a host, so a path is judged only as it is written. PowerShell takes several in one
/// word, behind an option's or a provider's name.
fn judge_as_paths(draft: &mut Draft, word: &str) {
    let is_named = word.starts_with(windows::OPTION_SIGNS) && !windows::has_drive(word);
    let value = word
        .split_once([':', '='])
        .filter(|(name, _)| is_named && !name.get(1..).unwrap_or_default().contains(['/', '\\']));
    let value = value.map_or(word, |(_, value)| value);
    for piece in value.split(',').map(|piece| piece.rsplit("::").next().unwrap_or(piece)) {
        let given = windows::normal(piece);
        let (path, has_drives) = (crate::path::join("/", &given), draft.server.has_drives());
        let is_path = windows::has_drive(&given)
            || piece.contains('\\')
            || piece.starts_with('~')
            || given.split('/').any(|name| name == "..")
            || (given.rfind('/') > Some(0) && (has_drives || given.starts_with('/')) && !given.contains("://"))
            || (has_drives && given.as_bytes().get(1) == Some(&b':'));
        let is_denied = |glob: &DeniedGlob| glob.is_match(&windows::folded(&path));
        if (is_path || has_drives) && given.contains(['[', '*', '?']) && (is_path || given.contains('.')) {
            draft.unresolved(&path, &Touch::default(), "it may be a pattern");
        } else if is_path && (given.starts_with("//") || !given.starts_with('/')) {
            draft.unresolved(&path, &Touch::default(), "it is no full path on this host");
        } else if is_path {
            draft.touch_seen(&path, &Touch::default());
        } else if crate::policy::is_built_in_secret(&path) || draft.server.denied_remote_paths.iter().any(is_denied) {
            draft.touch_seen(&path, &Touch::default().from(Origin::Guessed));
        }
    }
}

/// Each word with a parameter in it is quoted whole.
fn fill(
    draft: &mut Draft,
    template: &Template,
    values: &BTreeMap<String, String>,
    used: &mut BTreeSet<String>,
) -> Result<String> {
    let (mut line, mut is_quoted, mut is_code, mut starts_command) = (String::new(), false, false, true);
    let mut program = "";
    for piece in template.command.trim().split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let names: Vec<&String> = values.keys().filter(|name| word.contains(&format!("{{{name}}}"))).collect();
        if names.is_empty() {
            program = if starts_command { word } else { program };
            let name = word.rsplit(['\\', '/']).next().unwrap_or_default().to_lowercase();
            is_code = (is_code || INTERPRETERS.contains(&name.trim_end_matches(".exe"))) && name != "-file";
            is_quoted ^= word.matches(['"', '\'']).count() % 2 == 1;
            starts_command = piece.ends_with('\n')
                || name == "-file"
                || word == "."
                || word.ends_with(['|', ';', '&', '(', '{'])
                || (word.is_empty() && starts_command);
            line += piece;
            continue;
        }
        let filled = fill_word(word, values);
        let around = names.iter().fold(word.to_owned(), |word, name| word.replace(&format!("{{{name}}}"), ""));
        if starts_command || is_code || is_quoted || around.contains(OPERATORS) || around.contains(['"', '\'']) {
            return Err(Code::InvalidArgument
                .error(format!("the parameter in `{}` would be code", excerpt(word)))
                .hint("Make it an argument of its own, without quotes; for a script, use -File."));
        }
        for name in names {
            check_value(name, &values[name], word.starts_with('{'), program)?;
            if let Some(access) = template.params.get(name).and_then(|parameter| parameter.path) {
                touch_path(
                    draft,
                    filled.split_once('=').filter(|_| around.contains('=')).map_or(&filled, |(_, path)| path),
                    access,
                )?;
            }
            used.insert(name.clone());
        }
        line.extend([&windows::quote(&filled), &piece[word.len()..]]);
    }
    Ok(line)
}

/// In one pass, so that a value is never searched for further names.
fn fill_word(word: &str, values: &BTreeMap<String, String>) -> String {
    let mut parts = word.split('{');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |filled, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((values.get(name)?, rest))) {
            Some((value, rest)) => filled + value + rest,
            None => filled + "{" + part,
        }
    })
}

/// A cmdlet gets its arguments as they are. A program gets one string from Windows PowerShell, in which
/// some values could start another argument.
fn check_value(name: &str, value: &str, starts_word: bool, program: &str) -> Result<()> {
    let is_cmdlet = program.split_once('-').is_some_and(|(verb, noun)| {
        VERBS.split(' ').any(|known| known.eq_ignore_ascii_case(verb)) && noun.chars().all(char::is_alphanumeric)
    });
    let problem = match () {
        () if starts_word && value.starts_with(windows::OPTION_SIGNS) && !(is_cmdlet && value.starts_with('/')) => {
            "starts like an option"
        }
        () if is_cmdlet => return Ok(()),
        () if value.contains('"') || value.contains(is_unseen) => "holds a double quote or a control character",
        // `npm` and `az` are batch files, whose arguments cmd.exe reads once more.
        () if value.contains(windows::CMD_SIGNS)
            && ![".exe", ".ps1"].iter().any(|end| program.to_lowercase().ends_with(end)) =>
        {
            "holds an operator of cmd.exe, and the program is not named with .exe or .ps1"
        }
        () if value.contains(char::is_whitespace) && value.ends_with('\\') => "holds a space and ends in a backslash",
        () => return Ok(()),
    };
    Err(Code::InvalidArgument.error(format!("parameter `{name}` {problem}, so it could not be kept as data")))
}

fn touch_path(draft: &mut Draft, given: &str, access: Access) -> Result<()> {
    if !windows::has_drive(given) && !given.starts_with('/') {
        return Err(Code::InvalidArgument.error(format!("`{}` has to be a full path, with its drive", excerpt(given))));
    }
    // PowerShell's -Path expands brackets, too.
    let how = Touch::default().with(access);
    match given.contains('[') || windows::normal(given).starts_with("//") {
        true => draft.unresolved(&windows::normal(given), &how, "it may be a pattern or a network path"),
        false => drop(draft.touch_seen(&windows::normal(given), &how)),
    }
    Ok(())
}
