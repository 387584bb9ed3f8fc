//! One simple command: peels off sudo and wrappers, and asks the catalogue about what is left.

use std::sync::LazyLock;

use regex::Regex;

use super::listing::takes_tests;
use super::{Arg, Planner, ROOT, Scope, only_reads, texts};
use crate::config::Profile;
use crate::effect::{Class, Effect, Run};
use crate::error::{Code, Error, Result};
use crate::path;
use crate::shell::catalogue::{Reading, Role};
use crate::shell::render::{self, Body, Form, Program};
use crate::shell::{self, program_name, syntax};
use crate::text::excerpt;

/// A value with a `.` first or a `:` could name a file for the C library to read.
static HARMLESS_ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\A(?:(?:LANG|LANGUAGE|LC_[A-Z]+)=(?:\w[\w.@-]*)?|TZ=(?:\w[\w+-]*(?:/\w[\w+-]*)*)?)\z")
        .expect("valid")
});

/// The options after which an interpreter takes program text.
static CODE_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\A(?:-[A-Za-z]*[ceEprm]|--(?:command|eval|execute|print)\b|eval\z)").expect("valid")
});

impl Planner<'_, '_> {
    pub(super) fn simple_command(&mut self, stage: &syntax::Simple, scope: &Scope) -> Result<Body> {
        let mut assignments = Vec::new();
        for typed in &stage.assignments {
            let assignment = self.single_word(typed, scope)?.text;
            self.check_assignment(&assignment);
            assignments.push(assignment);
        }
        let mut args = self.expand(&stage.words, scope)?;
        if args.is_empty() {
            if !assignments.is_empty() {
                self.obscure("it sets a shell variable");
            }
            args.push(Arg::literal("true"));
            self.count(&args)?;
        }
        if scope.elevate && program_name(&args[0].text) != "sudo" {
            args.insert(0, Arg::literal("sudo"));
        }
        let scope = Scope { elevate: false, is_wrapped: scope.is_wrapped || !assignments.is_empty(), ..scope.clone() };
        let body = self.process(&args, &scope)?;
        Ok(with_environment(&assignments, body))
    }

    /// A program that a shell starts, with whatever it wraps.
    pub(super) fn process(&mut self, args: &[Arg], scope: &Scope) -> Result<Body> {
        let first = self.draft.effects.len();
        let mut body = self.program(args, scope)?;
        if let Body::Program(program) = &mut body {
            program.is_limited =
                self.line.limits_reads && !scope.is_scripted && only_reads(&self.draft.effects[first..]);
        }
        Ok(body)
    }

    fn check_assignment(&mut self, assignment: &str) {
        if !HARMLESS_ASSIGNMENT.is_match(assignment) {
            self.obscure(format!("`{}` sets more than a locale or time zone", excerpt(assignment)));
        }
    }

    pub(super) fn program(&mut self, args: &[Arg], scope: &Scope) -> Result<Body> {
        let Some((first, rest)) = args.split_first() else { return Ok(Body::Group(Vec::new())) };
        if first.has_parameter {
            return Err(misplaced_parameter("the program's place"));
        }
        let name = program_name(&first.text);
        if name.is_empty()
            || name.starts_with('-')
            || name.contains('=')
            || path::names(name).any(|part| part == "..")
            || first.is_path
        {
            self.obscure(format!("`{}` is not a plain program name", excerpt(name)));
        }
        if name == "sudo" {
            return self.sudo(args, scope);
        }
        let catalogue = &self.draft.policy.catalogue;
        let (entry, words) = (catalogue.get(name), texts(rest));
        let mut reading = entry.map_or_else(|| Reading::of_unknown_program(&words), |entry| entry.read(&words));
        self.check_program_text(&mut reading, rest)?;
        if let Some(flag) = entry.and_then(|entry| entry.flag_that_bsd_reads_otherwise(&words)) {
            self.needs_linux = true;
            if self.draft.facts.is_bsd {
                reading.raise(Class::Opaque, || {
                    format!("reads `{}` differently on this host than on Linux", excerpt(flag))
                });
            }
        }
        let script = reading.uses.iter().find(|used| used.role == Role::Script).copied();
        if script.is_none() && reading.class >= Class::Unknown {
            // It may hand the rest on to an interpreter, as `docker exec` does.
            let takes_code = |word: &str| {
                catalogue.is_interpreter(word) || ["awk", "gawk", "mawk", "sed", "jq"].contains(&path::base_name(word))
            };
            let has_parameter = rest.iter().any(|arg| arg.has_parameter);
            for start in (0..args.len())
                .filter(|&start| has_parameter && !args[start].has_parameter && takes_code(&args[start].text))
            {
                check_interpreter_parameters(&args[start + 1..])?;
            }
            if scope.is_fed && catalogue.is_interpreter(name) {
                reading.raise(Class::Opaque, || "would run its input as code".to_owned());
            }
        }
        let why = reading.why.as_ref().map(|why| format!("`{}` {why}", excerpt(&label(name, &reading, &words))));
        if let Some(why) = why.as_ref().filter(|_| reading.class == Class::Opaque) {
            self.obscure(why);
        }

        let command = shell::join([name].into_iter().chain(words.iter().copied()));
        let run = self.draft.effects.len();
        let is_mere_wrapper = reading.class == Class::Known && (reading.wrapped.is_some() || script.is_some());
        if !is_mere_wrapper {
            let spellings = self.spellings(name, &command, &words, reading.class, scope)?;
            self.draft.effects.push(Effect::Run(Box::new(Run {
                command: command.clone(),
                program: name.to_owned(),
                args: words.iter().map(|word| (*word).to_owned()).collect(),
                class: reading.class,
                why,
                sudo: scope.sudo.as_deref().map(str::to_owned),
                spellings,
                obeys: entry.map(|entry| entry.obeys().to_vec()).unwrap_or_default(),
                ..Run::default()
            })));
        }
        // sudoers has to see the words as they are.
        let skips_denied = name == "find" && scope.sudo.is_none() && takes_tests(&words, &reading);
        let repositories = self.files(name, &reading, rest, scope, &command, skips_denied)?;
        let launcher = self.launcher(&reading, &repositories, scope);
        let is_backup = reading.backup.is_some_and(|backup| backup.is_match(&command));
        self.backups += usize::from(is_backup && !launcher.is_empty());
        if let Some(Effect::Run(run)) = self.draft.effects.get_mut(run).filter(|_| !is_mere_wrapper) {
            run.repositories = repositories;
        }

        let mut own: Vec<String> = args.iter().map(|arg| arg.text.clone()).collect();
        if let Some(wrapped) = reading.wrapped.clone() {
            own.truncate(wrapped.start + 1);
            let first_inner = self.draft.effects.len();
            let inner = self.program(&rest[wrapped], &Scope { is_wrapped: true, ..scope.deeper()? })?;
            self.add_spelling(first_inner, command);
            return Ok(behind(own, inner));
        }
        if let Some((script, index)) =
            script.and_then(|script| Some((script.value, script.index?))).filter(|script| !rest[script.1].is_dynamic)
        {
            let inner =
                Scope { is_scripted: scope.is_scripted || scope.is_wrapped, is_wrapped: false, ..scope.deeper()? };
            let first_inner = self.draft.effects.len();
            // `eval` takes several words, and joins them.
            let more = reading.uses.iter().filter(|used| used.role == Role::Script && used.index > Some(index));
            let script = more.fold(script.to_owned(), |script, used| script + " " + used.value);
            let steps = match syntax::parse(&script, inner.depth) {
                Ok(line) if line.is_empty() => vec![self.program(&[Arg::literal("true")], &inner)?.into()],
                Ok(line) => self.line(&line, &inner)?,
                Err(error) if error.code == Code::CommandValidationFailed && reading.class == Class::Opaque => {
                    Vec::new()
                }
                Err(error) => return Err(error),
            };
            self.add_spelling(first_inner, command);
            if !scope.is_wrapped {
                return Ok(Body::Group(steps));
            }
            own[index + 1] = render::render(&steps, Form::Sent { sudo_password: false });
            // Each level of quoting can multiply its size.
            self.count(&[Arg::literal(&own[index + 1])])?;
        }
        if !reading.execs.is_empty() {
            return self.find_with_exec(args, &reading, scope);
        }
        let is_builtin = entry.is_some_and(|entry| entry.is_builtin()) && name == first.text;
        if skips_denied {
            let mut args = own.split_off(1);
            self.skip_denied_folders(&mut args, &reading, scope)?;
            own.extend(args);
        }
        let unshown = 0..launcher.len();
        let body =
            Body::Program(Program { words: [launcher, own].concat(), unshown, is_builtin, ..Program::default() });
        // sudoers has to see the program itself.
        Ok(with_environment(entry.filter(|_| scope.sudo.is_none()).map_or(&[], |entry| entry.environment()), body))
    }

    /// The words that start the catalogue's script in front of a known program.
    fn launcher(&self, reading: &Reading, repositories: &[String], scope: &Scope) -> Vec<String> {
        let server = self.draft.server;
        // Under `unrestricted` nothing rests on its being known.
        let is_needed =
            reading.class == Class::Known && scope.sudo.is_none() && server.profile != Profile::Unrestricted;
        let Some(script) = reading.launcher.filter(|_| is_needed) else { return Vec::new() };
        let roots = server.allowed_remote_paths.iter().map(|root| root.0.as_str()).chain(server.changeable_roots());
        let holding = roots.filter(|root| repositories.iter().any(|folder| path::is_within(folder, root)));
        let root = holding.min_by_key(|root| root.len()).map(|root| format!("SSHGATE_ROOT={}\n", shell::quote(root)));
        ["sh", "-c", &(root.unwrap_or_default() + script), "sh"].map(str::to_owned).into()
    }

    fn check_program_text(&mut self, reading: &mut Reading, args: &[Arg]) -> Result<()> {
        for used in reading.uses.clone() {
            if matches!(used.role, Role::Program(_) | Role::Script)
                && used.index.is_some_and(|index| args[index].has_parameter)
            {
                return Err(misplaced_parameter("script text"));
            }
            match used.role {
                Role::Assignment => self.check_assignment(used.value),
                Role::Program(language) => {
                    if let Err(what) = language.only_prints(used.value) {
                        reading.raise(Class::Opaque, || format!("is given a program that {what}"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The stage under its program's base name, and without the options before its subcommands.
    fn spellings(
        &mut self,
        name: &str,
        command: &str,
        words: &[&str],
        class: Class,
        scope: &Scope,
    ) -> Result<Vec<String>> {
        // Each of up to 50 is about as long as the stage.
        self.draft.spend(command.len() * if class >= Class::Unknown { 16 } else { 4 });
        self.draft.check_budget()?;
        let base = path::base_name(name);
        let mut spellings = Vec::new();
        if base != name {
            spellings.push(shell::join([base].iter().chain(words)));
        }
        if let Some(entry) = self.draft.policy.catalogue.get(base).filter(|entry| entry.has_subcommands()) {
            let reading = entry.read(words);
            let operands = || reading.uses.iter().filter(|used| used.is_operand).filter_map(|used| used.index);
            // After an unknown option any word may be the subcommand, so each counts as one.
            let doubtful = (0..words.len().min(32))
                .filter(|&index| reading.class >= Class::Unknown && !words[index].starts_with('-'));
            let verbs: Vec<&str> =
                [base].into_iter().chain(reading.subcommands.iter().map(|&index| words[index])).collect();
            let after = reading.subcommands.last().map_or(0, |last| last + 1);
            spellings.push(shell::join(verbs.iter().chain(&words[after..])));
            spellings.push(shell::join(verbs.iter().copied().chain(operands().map(|index| words[index]))));
            let after_option = |index: &usize| {
                reading.subcommands.first().is_none_or(|first| index <= first) && words[0].starts_with('-')
            };
            spellings
                .extend(doubtful.filter(after_option).map(|index| shell::join([base].iter().chain(&words[index..]))));
        }
        if class == Class::Opaque || name.starts_with('-') {
            // Any of its words may start a command.
            spellings.extend((0..words.len().min(16)).map(|start| shell::join(&words[start..])));
        }
        if scope.sudo.is_some() {
            spellings.push(format!("sudo {command}"));
        }
        Ok(spellings)
    }

    /// Lets `blacklist` and `ask` see a wrapper, which has no effect of its own.
    pub(super) fn add_spelling(&mut self, first_inner: usize, wrapper: String) {
        if let Some(Effect::Run(run)) =
            self.draft.effects[first_inner..].iter_mut().find(|effect| matches!(effect, Effect::Run(_)))
        {
            run.spellings.push(wrapper);
        }
    }

    fn sudo(&mut self, args: &[Arg], scope: &Scope) -> Result<Body> {
        let (user, mut rest, unusual) = sudo_options(&args[1..]);
        if let Some(option) = unusual {
            self.obscure(format!("sudo's option `{}` is not understood", excerpt(option)));
        }
        if scope.sudo.is_some() || scope.is_scripted {
            self.obscure("it holds sudo inside another program's command");
        }
        while rest.first().is_some_and(|arg| arg.text.contains('=')) {
            self.obscure("it passes a variable through sudo");
            rest = &rest[1..];
        }
        let login_shell = [Arg::literal("sh")];
        if rest.is_empty() {
            self.obscure("sudo is given no command");
            rest = &login_shell;
        }
        let scope = Scope { sudo: Some(user.into()), is_wrapped: true, ..scope.deeper()? };
        Ok(match self.program(rest, &scope)? {
            Body::Program(program) => Body::Program(Program { sudo: Some((0, user.to_owned())), ..program }),
            unwrappable => unwrappable,
        })
    }
}

/// The user, the command, and the first option that does more than choose the user.
fn sudo_options(mut rest: &[Arg]) -> (&str, &[Arg], Option<&str>) {
    const WITH_VALUE: [&str; 12] = [
        "user",
        "group",
        "host",
        "prompt",
        "chdir",
        "chroot",
        "role",
        "type",
        "close-from",
        "command-timeout",
        "other-user",
        "login-class",
    ];
    let (mut user, mut unusual) = (ROOT, None);
    while let Some((option, after)) = rest.split_first().filter(|(option, _)| option.text.starts_with('-')) {
        rest = after;
        // Whether it is harmless, and for one with a value: whether that is the user, and the value if attached.
        let (is_harmless, value) = match option.text.strip_prefix("--") {
            Some("") => break,
            Some(long) => {
                let (name, attached) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                let takes_value = name != "login" && WITH_VALUE.iter().any(|full| full.starts_with(name));
                (
                    ["user", "non-interactive", "set-home"].contains(&name),
                    takes_value.then_some(("user".starts_with(name), attached)),
                )
            }
            None => {
                let letters = &option.text[1..];
                let (switches, valued) =
                    letters.split_at(letters.find(|c| "ughpCDRTUrtac".contains(c)).unwrap_or(letters.len()));
                let value = valued
                    .split_at_checked(1)
                    .map(|(letter, attached)| (letter == "u", Some(attached).filter(|text| !text.is_empty())));
                (switches.chars().all(|c| "nkH".contains(c)) && value.is_none_or(|(is_user, _)| is_user), value)
            }
        };
        unusual = unusual.or((!is_harmless).then_some(option.text.as_str()));
        if let Some((is_user, mut given)) = value {
            if given.is_none()
                && let Some((next, after)) = rest.split_first()
            {
                (given, rest) = (Some(next.text.as_str()), after);
            }
            user = given.filter(|_| is_user).unwrap_or(user);
        }
    }
    (user, rest, unusual)
}

fn with_environment(assignments: &[String], body: Body) -> Body {
    if assignments.is_empty() { body } else { behind([&["env".to_owned()], assignments].concat(), body) }
}

/// Puts a wrapper's words in front. Under a wrapper only an opaque line, which is not rendered, gives a group.
fn behind(mut words: Vec<String>, body: Body) -> Body {
    let Body::Program(inner) = body else { return body };
    let sudo = inner.sudo.map(|(split, user)| (split + words.len(), user));
    let unshown = inner.unshown.start + words.len()..inner.unshown.end + words.len();
    words.extend(inner.words);
    Body::Program(Program { words, sudo, unshown, is_builtin: false, is_limited: inner.is_limited })
}

/// `systemctl restart`
fn label(name: &str, reading: &Reading, words: &[&str]) -> String {
    shell::join([name].into_iter().chain(reading.subcommands.iter().map(|&index| words[index])))
}

/// A parameter may only follow the script's name, and never an option that takes code.
fn check_interpreter_parameters(args: &[Arg]) -> Result<()> {
    for (index, arg) in args.iter().enumerate().filter(|(_, arg)| arg.has_parameter) {
        let before = &args[..index];
        let is_code = |arg: &Arg| CODE_OPTION.is_match(&arg.text);
        let names_script = !arg.text.starts_with('-') && before.iter().all(|arg| arg.text.starts_with('-'));
        let after_script = before.first().is_some_and(|first| {
            !first.text.starts_with('-') && first.text.contains(['.', '/']) && !first.text.contains(':')
        });
        if arg.is_prose || (!after_script && (names_script || is_code(arg) || before.last().is_some_and(is_code))) {
            return Err(misplaced_parameter("script text"));
        }
    }
    Ok(())
}

fn misplaced_parameter(place: &str) -> Error {
    Code::InvalidArgument
        .error(format!("a parameter stands in {place}, where it would be code"))
        .hint("Pass it as an argument to a script instead.")
}
