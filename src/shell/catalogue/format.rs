//! An entry as it is written. `docs/catalogue.md` explains each key.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::effect::Class;

/// A program or one of its subcommands.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub also: Vec<String>,
    pub flags: String,
    pub operands: Option<String>,
    pub default: Option<String>,
    pub class: Option<Class>,
    pub why: Option<String>,
    pub style: Option<Style>,
    pub abbreviations: Option<bool>,
    pub commands: BTreeMap<String, Entry>,
    pub inherit: bool,
    pub implicit: BTreeMap<String, String>,
    pub suffix: Option<String>,
    pub links: bool,
    pub when: Vec<When>,
    pub values: BTreeMap<String, Value>,
    pub sets: BTreeMap<String, String>,
    pub obeys: Vec<String>,
    pub environment: Vec<String>,
    pub launcher: Option<String>,
    pub backup: Option<String>,
    pub bsd_differs: String,
    pub builtin: bool,
    pub interpreter: bool,
    pub examples: Examples,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    pub flags: String,
    pub operands: Option<String>,
    pub default: Option<String>,
    pub class: Option<Class>,
    pub why: Option<String>,
    pub suffix: Option<String>,
    pub links: bool,
    pub r#become: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a regex, or a table with `matches`, `except`, `role` or `otherwise`"
)]
pub enum Value {
    Matches(String),
    Detailed { matches: Option<String>, except: Option<String>, role: Option<String>, otherwise: Option<Class> },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    #[default]
    Gnu,
    Posix,
    Tar,
    Words,
    Plain,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Examples {
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub refused: Vec<String>,
}

impl Examples {
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty() && self.refused.is_empty()
    }
}
