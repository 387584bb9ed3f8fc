//! Expands typed words into the literal arguments that a program will get.

use std::collections::BTreeSet;

use super::{Planner, Scope};
use crate::effect::{Access, Origin};
use crate::error::{Code, Result};
use crate::facts::{Entry, Question};
use crate::path;
use crate::plan::draft::Touch;
use crate::policy::is_denied_by_owner;
use crate::shell;
use crate::shell::syntax::Word;
use crate::shell::word::{Letters, escape_glob};
use crate::text::excerpt;

#[derive(Debug, Clone, Default)]
pub struct Arg {
    pub text: String,
    /// Its value is only known while the line runs; `text` is the word as typed.
    pub is_dynamic: bool,
    /// A glob or `find` produced it, so it is surely a path.
    pub is_path: bool,
    pub has_parameter: bool,
    /// Its parameter stands amid what reads like a sentence or code.
    pub is_prose: bool,
}

impl Arg {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn path(text: impl Into<String>) -> Self {
        Self { is_path: true, ..Self::literal(text) }
    }
}

impl Planner<'_, '_> {
    pub(super) fn expand(&mut self, words: &[Word], scope: &Scope) -> Result<Vec<Arg>> {
        let mut args = Vec::with_capacity(words.len());
        for word in words {
            let typed = &word.typed;
            let (word, parameters) = self.read_word(word, scope)?;
            for mut word in word.expand_braces(&mut self.braced_words)? {
                let arg = self.settle(&mut word, typed, &parameters, scope)?;
                // `--include=*.log` and `jsonpath={.items[*]}` are meant literally, and match no file in practice.
                let names_files = |(prefix, _): &(String, String)| {
                    !arg.is_dynamic && !prefix.starts_with('-') && !prefix.contains("={")
                };
                let more = match word.glob().filter(names_files) {
                    Some((prefix, pattern)) => self.expand_glob(arg, &prefix, &pattern, scope)?,
                    None => vec![arg],
                };
                self.count(&more)?;
                args.extend(more);
            }
        }
        Ok(args)
    }

    /// A redirect's target or an assignment, where `sh` expands no braces and no globs.
    pub(super) fn single_word(&mut self, word: &Word, scope: &Scope) -> Result<Arg> {
        let (mut letters, parameters) = self.read_word(word, scope)?;
        let arg = self.settle(&mut letters, &word.typed, &parameters, scope)?;
        self.count(std::slice::from_ref(&arg))?;
        Ok(arg)
    }

    /// The text of a here-document. It takes no parameter, since its reader may run it.
    pub(super) fn document(&mut self, text: &Word, scope: &Scope) -> Result<String> {
        self.plan_substitutions(text, scope)?;
        let letters = Letters::of(text);
        if letters.dynamic.is_some() {
            self.obscure("it holds a here-document that is expanded");
        }
        Ok(letters.text())
    }

    pub(super) fn count(&mut self, args: &[Arg]) -> Result<()> {
        self.words += args.len();
        self.bytes += args.iter().map(|arg| arg.text.len()).sum::<usize>();
        if self.words > shell::MAX_WORDS || self.bytes > shell::MAX_EXPANDED_BYTES {
            return Err(shell::too_many_words());
        }
        self.draft.check_budget()
    }

    pub(super) fn absolute(&mut self, path: &str, scope: &Scope) -> String {
        match &scope.cwd {
            _ if path.starts_with('/') => path.to_owned(),
            Some(cwd) => path::join(cwd, path),
            None => path::join(&self.draft.home(), path),
        }
    }

    fn plan_substitutions(&mut self, word: &Word, scope: &Scope) -> Result<()> {
        for list in word.substitutions() {
            self.line(list, &Scope { elevate: false, ..scope.deeper()? })?;
        }
        Ok(())
    }

    fn read_word(&mut self, word: &Word, scope: &Scope) -> Result<(Letters, Vec<String>)> {
        self.plan_substitutions(word, scope)?;
        let mut letters = Letters::of(word);
        let used = self.line.template.map(|(_, values)| letters.fill(values)).unwrap_or_default();
        let used: Vec<String> = used.into_iter().map(str::to_owned).collect();
        self.parameters.extend(used.iter().cloned());
        Ok((letters, used))
    }

    fn settle(&mut self, word: &mut Letters, typed: &str, parameters: &[String], scope: &Scope) -> Result<Arg> {
        let has_parameter = !parameters.is_empty();
        word.expand_tilde(|| self.draft.home());
        if let Some(what) = word.dynamic {
            self.obscure(format!("`{}` holds {what}", excerpt(typed)));
            return Ok(Arg { is_dynamic: true, has_parameter, ..Arg::literal(typed) });
        }
        if word.parameter_makes_option() {
            let message = format!("`{}` would be an option, and a parameter is always data", excerpt(&word.text()));
            return Err(Code::InvalidArgument
                .error(message)
                .hint("A value cannot start with `-`; for a file, start it with `./`."));
        }
        let text = word.text();
        parameters.iter().for_each(|name| self.parameter_path(name, typed, &text, scope));
        Ok(Arg { has_parameter, is_prose: has_parameter && word.is_prose(), ..Arg::literal(text) })
    }

    /// A parameter declared as a path is judged as one, whatever the catalogue knows of its program.
    fn parameter_path(&mut self, name: &str, typed: &str, word: &str, scope: &Scope) {
        let Some((template, values)) = self.line.template else { return };
        let Some((access, value)) =
            template.params.get(name).and_then(|parameter| parameter.path).zip(values.get(name))
        else {
            return;
        };
        // The path is the whole word, as in `/var/log/{name}`, unless that is an option or a setting.
        let path = match typed.split('{').next().unwrap_or_default() {
            before if before.contains('=') => word.split_once('=').map_or(word, |(_, path)| path),
            before if before.starts_with('-') => value,
            _ => word,
        };
        let (path, sudo) = (self.absolute(path, scope), template.sudo.then(|| super::ROOT.into()));
        self.draft.touch(&path, &Touch { sudo, ..Touch::default() }.with(access));
    }

    /// The matches; or the pattern itself, as in `sh`, if there are none or the host is still to be asked.
    fn expand_glob(&mut self, word: Arg, prefix: &str, pattern: &str, scope: &Scope) -> Result<Vec<Arg>> {
        let literal_folder = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
        let folder = self.absolute(literal_folder, scope);
        // The shell that expands it is the login's, even in front of sudo.
        let listing = Scope { sudo: None, ..scope.clone() }.touch(&word.text).with(Access::List).from(Origin::Glob);
        self.draft.touch(&folder, &listing);
        if self.has_changed {
            self.obscure(format!("`{}` is to be expanded after a step that may change files", excerpt(&word.text)));
        }
        let base = if prefix.starts_with('/') { String::new() } else { self.absolute("", scope) };
        let pattern = escape_glob(&base) + pattern;
        if pattern.contains('\n') {
            return Err(Code::InvalidArgument.error("a glob cannot hold a line break"));
        }
        self.draft.spend(pattern.len());
        let matches = self.draft.ask(Question::Glob(pattern)).map_or(&[][..], |listing| &listing.entries);
        if matches.len() > shell::MAX_WORDS {
            return Err(shell::too_many_words());
        }
        // Even a refusal would tell that there is such a name in a folder that the owner has denied.
        let is_hidden = |entry: &Entry| is_denied_by_owner(path::parent(&path::clean(&entry.path)), self.draft.server);
        let matches: Vec<&Entry> = matches.iter().filter(|entry| !is_hidden(entry)).collect();
        if matches.is_empty() {
            return Ok(vec![Arg { is_path: true, ..word }]);
        }
        let parents: BTreeSet<&str> = matches.iter().map(|entry| path::parent(&entry.path)).collect();
        for parent in parents.into_iter().filter(|parent| path::clean(parent) != path::clean(&folder)) {
            self.draft.touch(parent, &listing);
        }
        let arg = |entry: &Entry| {
            let named = entry.path.strip_prefix(&base).unwrap_or(&entry.path);
            // A file named `-rf` must not turn into options.
            let text = if named.starts_with('-') { format!("./{named}") } else { named.to_owned() };
            Arg { has_parameter: word.has_parameter, ..Arg::path(text) }
        };
        Ok(matches.into_iter().map(arg).collect())
    }
}
