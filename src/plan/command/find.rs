//! `find ROOT -exec READER` and `find ROOT | xargs READER`: the one case where file names that
//! arrive as data can be judged. The host lists the matches first, and the reader gets them as
//! literal words.

use super::redirects::hides_errors;
use super::{Arg, Planner, Scope, only_reads, plain_words, texts};
use crate::effect::Class;
use crate::error::Result;
use crate::facts::Question;
use crate::shell::catalogue::{Reading, Role};
use crate::shell::render::{Body, Program, Stage, Step};
use crate::shell::{self, program_name, syntax};

/// How the matches are handed to the reader.
struct Reader<'r> {
    words: &'r [Arg],
    /// The word that stands for the matches; without one they go last.
    placeholder: Option<&'r str>,
    batch: usize,
}

impl Planner<'_, '_> {
    /// The effects of `find` itself have been added already.
    pub(super) fn find_with_exec(&mut self, args: &[Arg], reading: &Reading, scope: &Scope) -> Result<Body> {
        let words = &args[1..];
        let mut body = Body::Group(Vec::new());
        self.draft.spend(reading.execs.len() * words.len() * size_of::<Arg>());
        self.draft.check_budget()?;
        for exec in &reading.execs {
            let (terminator, command) =
                words[exec.clone()].split_last().map_or(("", &[][..]), |(last, rest)| (&last.text, rest));
            let reader = Reader {
                words: command,
                placeholder: Some("{}"),
                batch: if terminator == "+" { usize::MAX } else { 1 },
            };
            let is_last_action = exec.end == words.len() && reading.execs.len() == 1 && matches!(terminator, "+" | ";");
            let tests = texts(&words[..exec.start.saturating_sub(1)]);
            let selection = (is_last_action && !scope.is_wrapped && only_selects(&tests, reading))
                .then(|| [&tests[..], &["-print0"]].concat());
            body = self.read_matches(selection, reading, &reader, scope)?;
        }
        Ok(body)
    }

    /// Plans the first two stages as one, if they are `find … | xargs …` in a form that is understood.
    pub(super) fn find_into_xargs(&mut self, stages: &[syntax::Stage], scope: &Scope) -> Result<Option<Body>> {
        let [find, xargs, ..] = stages else { return Ok(None) };
        if scope.elevate || !find.redirects.iter().all(hides_errors) {
            return Ok(None);
        }
        let Some((find, xargs)) = words_of(find, "find").zip(words_of(xargs, "xargs")) else { return Ok(None) };
        let Some(entry) = self.draft.policy.catalogue.get("find") else { return Ok(None) };
        let (find, xargs) = (self.expand(find, scope)?, self.expand(xargs, scope)?);
        self.program(&find, scope)?;
        let first_reader = self.draft.effects.len();
        let Some(reader) = xargs_reader(&xargs[1..]) else { return self.program(&xargs, scope).map(Some) };

        let words = texts(&find[1..]);
        let reading = entry.read(&words);
        let start = reading
            .uses
            .iter()
            .filter(|used| used.is_operand)
            .filter_map(|used| used.index)
            .max()
            .map_or(0, |last| last + 1);
        let (tests, selection) = match words.split_last() {
            Some((&("-print" | "-print0"), tests)) => (tests, [tests, &["-print0"]].concat()),
            _ if start == words.len() => (&words[..], [&words[..], &["-print0"]].concat()),
            _ => (&words[..], [&words[..start], &["("], &words[start..], &[")", "-print0"]].concat()),
        };
        let selection = Some(selection).filter(|_| reading.execs.is_empty() && only_selects(tests, &reading));
        let body = self.read_matches(selection, &reading, &reader, &Scope { is_fed: false, ..scope.clone() })?;
        self.add_spelling(first_reader, shell::join(texts(&xargs)));
        Ok(Some(body))
    }

    /// `selection` is the arguments of a `find` that prints the matches, if there is one.
    fn read_matches(
        &mut self,
        selection: Option<Vec<&str>>,
        find: &Reading,
        reader: &Reader,
        scope: &Scope,
    ) -> Result<Body> {
        let roots: Vec<String> =
            find.uses.iter().filter(|used| used.is_operand).map(|used| used.value.to_owned()).collect();
        let is_embedded =
            |word: &Arg| reader.placeholder.is_some_and(|mark| word.text != mark && word.text.contains(mark));
        if selection.is_none() || scope.sudo.is_some() || self.has_changed || reader.words.iter().any(is_embedded) {
            self.obscure(
                "`find` hands on file names in a form that cannot be judged; only plain tests and one reader can",
            );
        }
        let mut listing = None;
        if let Some(selection) = selection.filter(|_| self.opaque.is_none()) {
            let is_absolute = roots.iter().all(|root| root.starts_with('/'));
            let cwd = if is_absolute && scope.cwd.is_none() { "/".to_owned() } else { self.absolute(".", scope) };
            let mut words: Vec<String> = selection.into_iter().map(str::to_owned).collect();
            self.skip_denied_folders(&mut words, find, scope)?;
            listing = self.draft.ask(Question::Find { cwd, words, roots: roots.clone() });
        }
        // Until the host has answered, and where nothing matches, `ROOT/*` stands in for the matches.
        let matches: Vec<Arg> =
            listing.iter().flat_map(|listing| &listing.entries).map(|entry| Arg::path(&entry.path)).collect();
        let stand_ins: Vec<Arg> = roots.iter().map(|root| Arg::path(crate::path::join(root, "*"))).collect();
        let first = self.draft.effects.len();
        let mut steps: Vec<Step> = Vec::new();
        for batch in if matches.is_empty() { &stand_ins } else { &matches }.chunks(reader.batch) {
            let mut args = Vec::new();
            for words in reader.with(batch) {
                self.count(words)?;
                args.extend_from_slice(words);
            }
            steps.push(self.process(&args, &scope.deeper()?)?.into());
        }
        let effects = &self.draft.effects[first..];
        if !only_reads(effects) || effects.iter().any(|effect| effect.sudo().is_some()) {
            self.obscure("`find` hands its matches to a program that is not known to only read");
        }
        if matches.is_empty() {
            steps.clear();
        }
        if listing.is_some_and(|listing| listing.partial) {
            steps.insert(0, warning("find: some paths are missing or could not be read"));
        }
        Ok(Body::Group(steps))
    }
}

impl Reader<'_> {
    /// Its words with the matches in their places, piece by piece.
    fn with<'a>(&'a self, matches: &'a [Arg]) -> impl Iterator<Item = &'a [Arg]> {
        let filled = move |word: &'a Arg| match Some(word.text.as_str()) == self.placeholder {
            true => matches,
            false => std::slice::from_ref(word),
        };
        self.words.iter().map(filled).chain(self.placeholder.is_none().then_some(matches))
    }
}

fn words_of<'s>(stage: &'s syntax::Stage, program: &str) -> Option<&'s [syntax::Word]> {
    plain_words(stage).filter(|words| words.first().is_some_and(|word| program_name(&word.typed) == program))
}

fn only_selects(tests: &[&str], reading: &Reading) -> bool {
    let prints = |word: &&str| {
        ["-print", "-fprint", "-ls", "-fls", "-help", "-version", "--"].iter().any(|action| word.starts_with(action))
    };
    let only_lists =
        reading.uses.iter().all(|used| matches!(used.role, Role::Text | Role::List | Role::ListTree | Role::Depth));
    reading.class == Class::Known && only_lists && !tests.iter().any(prints)
}

fn xargs_reader(mut words: &[Arg]) -> Option<Reader<'_>> {
    let (mut placeholder, mut batch) = (None, usize::MAX);
    while let Some((option, rest)) = words.split_first().filter(|(option, _)| option.text.starts_with('-')) {
        words = rest;
        if matches!(option.text.as_str(), "-0" | "-r" | "-0r" | "-r0" | "--null" | "--no-run-if-empty") {
            continue;
        }
        let (flag, mut value) = option.text.split_at_checked(2)?;
        if value.is_empty() {
            (value, words) = words.split_first().map(|(next, rest)| (next.text.as_str(), rest))?;
        }
        match flag {
            "-n" | "-L" => batch = value.parse().ok().filter(|count| *count > 0)?,
            "-I" if !value.is_empty() => (placeholder, batch) = (Some(value), 1),
            "-P" => {}
            "-d" if matches!(value, "\n" | "\\n") => {}
            _ => return None,
        }
    }
    (!words.is_empty()).then_some(Reader { words, placeholder, batch })
}

fn warning(text: &str) -> Step {
    let words = vec!["echo".to_owned(), text.to_owned()];
    let body = Body::Program(Program { words, is_builtin: true, ..Program::default() });
    Step { joint: ";", negated: false, stages: vec![Stage { redirects: vec!["1>&2".to_owned()], ..body.into() }] }
}
