//! What each known program does with its arguments. The knowledge is data, under `policies/`.

mod format;
mod grammar;
mod reading;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use toml::Spanned;

pub use format::Examples;
pub use grammar::Role;
pub use reading::{Reading, Use};

use crate::error::SetupError;
use crate::source::Source;

macro_rules! built_in {
    ($folder:literal, $ending:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../policies/", $folder, "/", $name, $ending)))),*]
    };
}

const FILES: &[(&str, &str)] = built_in!(
    "catalogue", ".toml":
    "shell", "text", "files", "archives", "system", "services", "network", "packages", "git", "containers", "servers"
);

/// Scripts that start a program in a way that makes its entry true.
const LAUNCHERS: &[(&str, &str)] = built_in!(
    "launchers", ".sh":
    "assignments", "compose", "curl", "decompress", "docker", "flatpak", "git", "helm",
    "image-history", "java", "journal", "kubectl", "kubernetes-objects", "nginx", "no-dns", "npm",
    "nstat", "packages", "pip", "podman", "postconf"
);

type Programs = HashMap<String, Arc<Program>>;

/// Parsed on first use and compiled program by program, so that starting stays quick.
static BUILT_IN: LazyLock<Programs> = LazyLock::new(|| {
    let source = |(name, text): &(&str, &str)| Source { path: format!("{name}.toml").into(), text: (*text).to_owned() };
    load(&FILES.iter().map(source).collect::<Vec<_>>(), false).expect("a test loads the built-in catalogue")
});

#[derive(Debug)]
pub struct Program {
    pub name: String,
    entry: format::Entry,
    grammar: OnceLock<grammar::Level>,
}

impl Program {
    pub fn read<'a>(&'a self, args: &[&'a str]) -> Reading<'a> {
        let compile = || grammar::compile(&self.entry).expect("a test compiles the built-in catalogue");
        reading::read(self.grammar.get_or_init(compile), args)
    }

    /// Best effort: any bundle of short flags with one of the letters, even if it is another flag's value.
    pub fn flag_that_bsd_reads_otherwise<'a>(&self, args: &[&'a str]) -> Option<&'a str> {
        let has_letter = |word: &str| {
            word.chars().take_while(char::is_ascii_alphanumeric).any(|c| self.entry.bsd_differs.contains(c))
        };
        args.iter().copied().find(|word| word.strip_prefix('-').is_some_and(has_letter))
    }

    pub fn is_builtin(&self) -> bool {
        self.entry.builtin
    }

    pub fn obeys(&self) -> &[String] {
        &self.entry.obeys
    }

    pub fn environment(&self) -> &[String] {
        &self.entry.environment
    }

    pub fn has_subcommands(&self) -> bool {
        !self.entry.commands.is_empty()
    }

    pub fn examples(&self) -> &Examples {
        &self.entry.examples
    }
}

/// The user's entries, over the built-in ones.
#[derive(Debug, Default, Clone)]
pub struct Catalogue {
    own: Programs,
}

impl Catalogue {
    pub fn load(sources: &[Source]) -> Result<Self, SetupError> {
        Ok(Self { own: load(sources, true)? })
    }

    pub fn get(&self, name: &str) -> Option<&Program> {
        self.own.get(name).or_else(|| BUILT_IN.get(name)).map(Arc::as_ref)
    }

    /// Whether the program runs its input as code, under any path and version: `/opt/python3.12`.
    pub fn is_interpreter(&self, program: &str) -> bool {
        let name = crate::path::base_name(program);
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        [name, unversioned].iter().any(|name| self.get(name).is_some_and(|program| program.entry.interpreter))
    }

    pub fn own_programs(&self) -> Vec<&Program> {
        distinct(&self.own)
    }

    pub fn built_in_programs() -> Vec<&'static Program> {
        distinct(&BUILT_IN)
    }

    /// Every name that has an entry.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.keys().chain(BUILT_IN.keys()).map(String::as_str)
    }
}

fn distinct(programs: &Programs) -> Vec<&Program> {
    let by_name: BTreeMap<_, _> = programs.values().map(|program| (&program.name, program.as_ref())).collect();
    by_name.into_values().collect()
}

fn load(sources: &[Source], compile_now: bool) -> Result<Programs, SetupError> {
    let mut programs = Programs::new();
    for source in sources {
        for (name, entry) in source.toml::<BTreeMap<Spanned<String>, format::Entry>>()? {
            let mistake = |problem| source.error_at(name.span().start, format!("{name}: {problem}"));
            let mut grammar = OnceLock::new();
            if compile_now {
                grammar = grammar::compile(&entry).map_err(mistake)?.into();
            }
            let program = Arc::new(Program { name: name.to_string(), entry, grammar });
            for alias in program.entry.also.iter().chain([&program.name]) {
                if programs.insert(alias.clone(), program.clone()).is_some() {
                    return Err(mistake(format!("`{alias}` already has an entry")));
                }
            }
        }
    }
    Ok(programs)
}
