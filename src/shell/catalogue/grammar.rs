//! An entry compiled into tables that a command's words can be looked up in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regex::{Regex, RegexBuilder};

use super::LAUNCHERS;
use super::format::{Entry, Style, Value, When};
use crate::effect::Class;
use crate::shell::script::Language;
use crate::shell::without_comments;
use crate::text::suggestion;

/// What a word is to the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Text,
    List,
    ListTree,
    Depth,
    Read,
    Write,
    Output,
    Edit,
    Delete,
    ReadTree,
    WriteTree,
    DeleteTree,
    Move,
    Target,
    Symlink,
    Suffix,
    Chdir,
    Repository,
    Program(Language),
    Command,
    Exec,
    Assignment,
    Script,
    /// Not written in entries: a word whose meaning is not known, so it may be a path.
    Guess,
}

const ROLES: [(&str, Role); 25] = [
    ("text", Role::Text),
    ("list", Role::List),
    ("list-tree", Role::ListTree),
    ("depth", Role::Depth),
    ("read", Role::Read),
    ("write", Role::Write),
    ("write-or-stdout", Role::Output),
    ("edit", Role::Edit),
    ("delete", Role::Delete),
    ("read-tree", Role::ReadTree),
    ("write-tree", Role::WriteTree),
    ("delete-tree", Role::DeleteTree),
    ("move", Role::Move),
    ("target", Role::Target),
    ("symlink", Role::Symlink),
    ("suffix", Role::Suffix),
    ("chdir", Role::Chdir),
    ("repository", Role::Repository),
    ("awk", Role::Program(Language::Awk)),
    ("sed", Role::Program(Language::Sed)),
    ("jq", Role::Program(Language::Jq)),
    ("command", Role::Command),
    ("exec", Role::Exec),
    ("assignment", Role::Assignment),
    ("script", Role::Script),
];

/// A role, and the values that are known to be safe in it.
#[derive(Debug, Clone)]
pub struct Kind {
    pub role: Role,
    matches: Option<Regex>,
    except: Option<Regex>,
    /// What any other value makes of the command.
    pub otherwise: Class,
}

impl Kind {
    pub fn admits(&self, value: &str) -> bool {
        self.matches.as_ref().is_none_or(|matches| matches.is_match(value))
            && !self.except.as_ref().is_some_and(|except| except.is_match(value))
    }
}

#[derive(Debug)]
pub struct Flag {
    pub values: Vec<Kind>,
    pub attached_only: bool,
    /// The index of the mode that it turns on.
    pub mode: Option<usize>,
}

#[derive(Debug)]
pub struct Operand {
    pub kind: Kind,
    pub required: bool,
    pub repeats: bool,
}

/// What holds for a level, or what one of its `when` tables changes.
#[derive(Debug, Default)]
pub struct Mode {
    pub operands: Option<Vec<Operand>>,
    pub default: Option<String>,
    pub class: Option<Class>,
    pub why: Option<String>,
    pub suffix: Option<String>,
    pub links: bool,
    pub swaps: Vec<(Role, Role)>,
}

/// A program or one of its subcommands.
#[derive(Debug, Default)]
pub struct Level {
    pub style: Style,
    pub abbreviations: bool,
    pub inherit: bool,
    pub flags: BTreeMap<String, Flag>,
    pub base: Mode,
    pub modes: Vec<Mode>,
    pub implicit: Vec<(Role, String)>,
    pub commands: HashMap<String, Arc<Level>>,
    /// The script's text.
    pub launcher: Option<String>,
    /// Matches the commands whose output can be saved and restored.
    pub backup: Option<Regex>,
}

pub fn compile(program: &Entry) -> Result<Level, String> {
    let mut kinds: HashMap<&str, Kind> = ROLES
        .iter()
        .map(|&(name, role)| (name, Kind { role, matches: None, except: None, otherwise: Class::Unknown }))
        .collect();
    for (name, value) in &program.values {
        if kinds.insert(name, kind(value).map_err(|problem| format!("value `{name}`: {problem}"))?).is_some() {
            return Err(format!("value `{name}` has the name of a role"));
        }
    }
    Compiler { kinds, sets: &program.sets }.level(program, &Level::default())
}

fn role(name: &str) -> Result<Role, String> {
    let found = ROLES.iter().find(|(known, _)| *known == name).map(|(_, role)| *role);
    found.ok_or_else(|| format!("unknown role `{name}`{}", suggestion(name, ROLES.map(|(known, _)| known))))
}

fn launcher(name: &str) -> Result<String, String> {
    let found = LAUNCHERS.iter().find(|(known, _)| *known == name).map(|(_, script)| without_comments(script));
    found.ok_or_else(|| format!("unknown launcher `{name}`{}", suggestion(name, LAUNCHERS.iter().map(|it| it.0))))
}

fn kind(value: &Value) -> Result<Kind, String> {
    let (matches, except, name, otherwise) = match value {
        Value::Matches(matches) => (Some(matches), None, None, None),
        Value::Detailed { matches, except, role, otherwise } => {
            (matches.as_ref(), except.as_ref(), role.as_deref(), *otherwise)
        }
    };
    let regex = |pattern: &str| {
        RegexBuilder::new(pattern).dot_matches_new_line(true).build().map_err(|error| error.to_string())
    };
    Ok(Kind {
        role: role(name.unwrap_or("text"))?,
        otherwise: otherwise.unwrap_or(Class::Unknown).max(Class::Changes),
        matches: matches.map(|pattern| regex(&format!(r"\A(?:{pattern})\z"))).transpose()?,
        except: except.map(|pattern| regex(pattern)).transpose()?,
    })
}

struct Compiler<'a> {
    kinds: HashMap<&'a str, Kind>,
    sets: &'a BTreeMap<String, String>,
}

impl Compiler<'_> {
    fn level(&self, entry: &Entry, parent: &Level) -> Result<Level, String> {
        let mut level = Level {
            style: entry.style.unwrap_or(parent.style),
            abbreviations: entry.abbreviations.unwrap_or(parent.abbreviations),
            inherit: entry.inherit,
            launcher: entry.launcher.as_deref().map(launcher).transpose()?.or_else(|| parent.launcher.clone()),
            backup: entry.backup.as_deref().map(Regex::new).transpose().map_err(|error| error.to_string())?,
            base: self.mode(&When {
                operands: entry.operands.clone(),
                default: entry.default.clone(),
                class: entry.class,
                why: entry.why.clone(),
                suffix: entry.suffix.clone(),
                links: entry.links,
                ..When::default()
            })?,
            ..Level::default()
        };
        self.add_flags(&mut level, &entry.flags, None)?;
        for (index, when) in entry.when.iter().enumerate() {
            self.add_flags(&mut level, &when.flags, Some(index))?;
            level.modes.push(self.mode(when)?);
        }
        for (name, path) in &entry.implicit {
            level.implicit.push((role(name)?, path.clone()));
        }
        for (name, command) in &entry.commands {
            if !(command.values.is_empty() && command.sets.is_empty() && command.examples.is_empty()) {
                return Err(format!(
                    "{name}: `values`, `sets` and `examples` belong to the program, not to a subcommand"
                ));
            }
            let compiled = Arc::new(self.level(command, &level).map_err(|problem| format!("{name}: {problem}"))?);
            for name in command.also.iter().chain([name]) {
                if level.commands.insert(name.clone(), compiled.clone()).is_some() {
                    return Err(format!("subcommand `{name}` is listed twice"));
                }
            }
        }
        Ok(level)
    }

    fn mode(&self, when: &When) -> Result<Mode, String> {
        let operands = |list: &String| list.split_whitespace().map(|operand| self.operand(operand)).collect();
        Ok(Mode {
            operands: when.operands.as_ref().map(operands).transpose()?,
            default: when.default.clone(),
            class: when.class,
            why: when.why.clone(),
            suffix: when.suffix.clone(),
            links: when.links,
            swaps: when
                .r#become
                .iter()
                .map(|(from, to)| Ok((role(from)?, role(to)?)))
                .collect::<Result<_, String>>()?,
        })
    }

    fn operand(&self, written: &str) -> Result<Operand, String> {
        Ok(Operand {
            kind: self.kind(written.strip_suffix(['?', '*', '+']).unwrap_or(written))?,
            required: !written.ends_with(['?', '*']),
            repeats: written.ends_with(['*', '+']),
        })
    }

    fn kind(&self, name: &str) -> Result<Kind, String> {
        let found = self.kinds.get(if name.is_empty() { "text" } else { name }).cloned();
        found.ok_or_else(|| format!("unknown role `{name}`{}", suggestion(name, self.kinds.keys().copied())))
    }

    fn add_flags(&self, level: &mut Level, list: &str, mode: Option<usize>) -> Result<(), String> {
        for item in list.split_whitespace() {
            let members = match item.strip_prefix('@') {
                Some(set) => self.sets.get(set).ok_or_else(|| format!("unknown set `{item}`"))?,
                None => item,
            };
            for written in members.split_whitespace() {
                let (name, flag) = self.flag(written, mode)?;
                let is_short = name.starts_with('-') && name.chars().count() == 2;
                if level.style != Style::Words && !(is_short || name.starts_with("--") || name == "-NUM") {
                    return Err(format!("flag `{name}` needs style = \"words\""));
                }
                if level.flags.insert(name.to_owned(), flag).is_some() {
                    return Err(format!("flag `{name}` is listed twice"));
                }
            }
        }
        Ok(())
    }

    fn flag<'a>(&self, written: &'a str, mode: Option<usize>) -> Result<(&'a str, Flag), String> {
        let Some((name, values)) = written.split_once('=') else {
            return Ok((written, Flag { values: Vec::new(), attached_only: false, mode }));
        };
        let kinds = values.trim_start_matches('?').split(',').map(|name| self.kind(name));
        Ok((name, Flag { values: kinds.collect::<Result<_, _>>()?, attached_only: values.starts_with('?'), mode }))
    }
}
