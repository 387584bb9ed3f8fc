//! Reads a command's arguments the way its program would.
//!
//! Reading goes on past a word that is not known, so that a whitelisted or approved command still
//! has every effect that can be seen.

use std::ops::Range;

use super::format::Style;
use super::grammar::{Flag, Kind, Level, Mode, Operand, Role};
use crate::effect::Class;
use crate::text::excerpt;

/// One value and what the program does with it.
#[derive(Debug, Clone, Copy)]
pub struct Use<'a> {
    pub role: Role,
    pub value: &'a str,
    /// The argument that holds it; none if the program uses it without being told.
    pub index: Option<usize>,
    pub is_operand: bool,
}

#[derive(Debug, Default)]
pub struct Reading<'a> {
    pub class: Class,
    /// Completes a sentence that starts with the program's name.
    pub why: Option<String>,
    pub uses: Vec<Use<'a>>,
    /// The arguments that are another command, run in this one's place.
    pub wrapped: Option<Range<usize>>,
    /// The arguments that are commands run for each of `find`'s matches, with their terminators.
    pub execs: Vec<Range<usize>>,
    /// The arguments that name subcommands.
    pub subcommands: Vec<usize>,
    pub suffixes: Vec<&'a str>,
    pub links: bool,
    pub launcher: Option<&'a str>,
    pub backup: Option<&'a regex::Regex>,
}

impl<'a> Reading<'a> {
    pub fn of_unknown_program(args: &[&'a str]) -> Self {
        let guess =
            |(index, value): (usize, &&'a str)| Use { role: Role::Guess, value, index: Some(index), is_operand: false };
        Self {
            class: Class::Unknown,
            why: Some("is not in the catalogue".to_owned()),
            uses: args.iter().enumerate().map(guess).collect(),
            ..Self::default()
        }
    }

    pub fn raise(&mut self, class: Class, why: impl FnOnce() -> String) {
        if class > self.class {
            (self.class, self.why) = (class, Some(why()));
        }
    }
}

pub fn read<'a>(program: &'a Level, args: &[&'a str]) -> Reading<'a> {
    let mut reader = Reader {
        args,
        next: 0,
        level: program,
        parents: Vec::new(),
        modes: Vec::new(),
        operands: Vec::new(),
        late_values: Vec::new(),
        lost: false,
        reading: Reading::default(),
    };
    reader.read_words();
    reader.finish()
}

struct Reader<'a, 'w> {
    args: &'w [&'a str],
    next: usize,
    level: &'a Level,
    parents: Vec<&'a Level>,
    /// The modes that flags turned on: how deep their level is, and their place in it.
    modes: Vec<(usize, usize)>,
    operands: Vec<usize>,
    /// Flag values that follow an operand. Outside GNU systems they would be operands themselves.
    late_values: Vec<usize>,
    /// Some word was not understood, so the roles of the others are in doubt.
    lost: bool,
    reading: Reading<'a>,
}

impl<'a> Reader<'a, '_> {
    fn read_words(&mut self) {
        let mut flags_ended = false;
        while let Some(&word) = self.args.get(self.next) {
            let index = self.next;
            self.next += 1;
            let style = self.level.style;
            let dashed = word.len() > 1 && word.starts_with('-');
            if flags_ended || style == Style::Plain {
                self.operands.push(index);
            } else if style == Style::Words && (dashed || self.flag(word).is_some()) {
                self.read_whole_flag(word, index);
            } else if word == "--" {
                flags_ended = true;
            } else if word.starts_with("--") {
                self.read_whole_flag(word, index);
            } else if dashed {
                self.read_bundle(&word[1..], index, true);
            } else if style == Style::Tar && index == 0 {
                self.read_bundle(word, index, false);
            } else if let Some(command) = self.level.commands.get(word).filter(|_| self.operands.is_empty()) {
                self.parents.push(std::mem::replace(&mut self.level, command));
                self.reading.subcommands.push(index);
            } else {
                self.operands.push(index);
                flags_ended = style == Style::Posix;
            }
        }
    }

    /// The levels whose flags hold here, innermost first, each with its depth.
    fn levels(&self) -> impl Iterator<Item = (usize, &'a Level)> {
        let inherited = self.parents.iter().copied().enumerate().rev().filter(|(_, parent)| parent.inherit);
        [(self.parents.len(), self.level)].into_iter().chain(inherited)
    }

    fn flag(&self, name: &str) -> Option<(usize, &'a Flag)> {
        self.levels().find_map(|(depth, level)| Some((depth, level.flags.get(name)?))).filter(|_| name != "-NUM")
    }

    fn abbreviated_flag(&self, name: &str) -> Option<(usize, &'a Flag)> {
        if !self.level.abbreviations || !name.starts_with("--") || name.len() < 3 {
            return None;
        }
        let flags = self.levels().flat_map(|(depth, level)| level.flags.iter().map(move |flag| (depth, flag)));
        let mut candidates = flags.filter(|(_, (full, _))| full.starts_with(name));
        let (depth, (_, flag)) = candidates.next()?;
        candidates.next().is_none().then_some((depth, flag))
    }

    fn takes_number(&self) -> bool {
        self.levels().any(|(_, level)| level.flags.contains_key("-NUM"))
    }

    fn read_whole_flag(&mut self, word: &'a str, index: usize) {
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) if name.starts_with("--") => (name, Some(value)),
            _ => (word, None),
        };
        match self.flag(name).or_else(|| self.abbreviated_flag(name)) {
            Some((depth, flag)) if attached.is_none() || !flag.values.is_empty() => {
                self.apply(depth, flag, attached, index)
            }
            _ if self.takes_number() && word[1..].bytes().all(|byte| byte.is_ascii_digit()) => {}
            _ => self.unknown_flag(name, index),
        }
    }

    /// `-abc`. In a dashed bundle the first flag that takes a value takes the rest of the word.
    fn read_bundle(&mut self, letters: &'a str, index: usize, dashed: bool) {
        let mut name = String::from("-");
        for (offset, letter) in letters.char_indices() {
            name.truncate(1);
            name.push(letter);
            match self.flag(&name) {
                Some((depth, flag)) if dashed && !flag.values.is_empty() => {
                    let rest = &letters[offset + letter.len_utf8()..];
                    return self.apply(depth, flag, Some(rest).filter(|rest| !rest.is_empty()), index);
                }
                Some((depth, flag)) => self.apply(depth, flag, None, index),
                None if letter.is_ascii_digit() && self.takes_number() => {}
                None => self.unknown_flag(&name, index),
            }
        }
    }

    fn unknown_flag(&mut self, name: &str, index: usize) {
        self.give_up(index, || format!("has no flag `{}` in the catalogue", excerpt(name)));
    }

    fn give_up(&mut self, index: usize, why: impl FnOnce() -> String) {
        self.lost = true;
        self.reading.raise(Class::Unknown, why);
        if self.reading.uses.last().is_none_or(|last| (last.role, last.index) != (Role::Guess, Some(index))) {
            self.reading.uses.push(Use {
                role: Role::Guess,
                value: self.args[index],
                index: Some(index),
                is_operand: false,
            });
        }
    }

    fn apply(&mut self, depth: usize, flag: &'a Flag, mut attached: Option<&'a str>, index: usize) {
        self.modes.extend(flag.mode.map(|mode| (depth, mode)));
        for kind in &flag.values {
            if kind.role == Role::Exec {
                self.read_exec();
            } else if let Some(value) = attached.take() {
                self.add(kind, value, index, false);
            } else if let Some(&value) = self.args.get(self.next).filter(|_| !flag.attached_only) {
                if !self.operands.is_empty() && self.level.style != Style::Words {
                    self.late_values.push(self.next);
                }
                self.add(kind, value, self.next, false);
                self.next += 1;
            }
        }
    }

    fn read_exec(&mut self) {
        let start = self.next;
        let ends =
            |&index: &usize| self.args[index] == ";" || (self.args[index] == "+" && self.args[index - 1] == "{}");
        self.next = (start..self.args.len()).find(ends).map_or(self.args.len(), |end| end + 1);
        self.reading.execs.push(start..self.next);
    }

    fn add(&mut self, kind: &Kind, value: &'a str, index: usize, is_operand: bool) {
        if !kind.admits(value) {
            let why = || format!("is not known to be safe with `{}`", excerpt(value));
            match kind.otherwise {
                Class::Unknown => self.give_up(index, why),
                class => self.reading.raise(class, why),
            }
        }
        self.reading.uses.push(Use { role: kind.role, value, index: Some(index), is_operand });
    }

    fn finish(mut self) -> Reading<'a> {
        self.parents.push(self.level);
        self.modes.sort_unstable();
        self.modes.dedup();
        let chosen: Vec<&'a Mode> = self.modes.iter().map(|&(depth, mode)| &self.parents[depth].modes[mode]).collect();
        let modes = || [&self.level.base].into_iter().chain(chosen.iter().copied());
        let operands = modes().filter_map(|mode| mode.operands.as_deref()).next_back().unwrap_or_default();
        let default = modes().filter_map(|mode| mode.default.as_deref()).next_back();
        self.reading.links = modes().any(|mode| mode.links);
        self.reading.suffixes = modes().filter_map(|mode| mode.suffix.as_deref()).collect();
        self.reading.launcher = self.level.launcher.as_deref();
        self.reading.backup = self.level.backup.as_ref();
        self.set_class();
        self.assign(operands, default);

        let implicit = self.parents.iter().flat_map(|level| &level.implicit);
        self.reading.uses.extend(implicit.map(|(role, value)| Use {
            role: *role,
            value,
            index: None,
            is_operand: false,
        }));
        let takes_files = operands.last().is_some_and(|last| matches!(last.kind.role, Role::Read | Role::ReadTree));
        for used in &mut self.reading.uses {
            let mut swaps = chosen.iter().flat_map(|mode| &mode.swaps);
            used.role = swaps.rfind(|swap| swap.0 == used.role).map_or(used.role, |swap| swap.1);
            let is_late = takes_files && used.index.is_some_and(|index| self.late_values.binary_search(&index).is_ok());
            if used.role == Role::Text && (is_late || (self.lost && used.is_operand)) {
                used.role = Role::Guess;
            }
        }
        if self.lost && self.reading.wrapped.is_some() {
            self.reading.raise(Class::Opaque, || "has a flag that leaves in doubt which command it runs".to_owned());
        }
        self.reading
    }

    /// A level's own flags replace its class (`nginx -t`); those of an outer level can only raise it.
    fn set_class(&mut self) {
        let depth = self.parents.len() - 1;
        let mode = |&(depth, mode): &(usize, usize)| &self.parents[depth].modes[mode];
        let replaced = self.modes.iter().any(|chosen| chosen.0 == depth && mode(chosen).class.is_some());
        for mode in self.modes.iter().map(mode).chain((!replaced).then_some(&self.level.base)) {
            let class = mode.class.unwrap_or_default();
            let usual = match class {
                Class::Changes => "changes the system",
                Class::Opaque => "runs or touches things that the gateway cannot see",
                _ => "is not known to be safe in this form",
            };
            self.reading.raise(class, || mode.why.as_deref().unwrap_or(usual).to_owned());
        }
    }

    fn assign(&mut self, roles: &'a [Operand], default: Option<&'a str>) {
        let given = std::mem::take(&mut self.operands);
        let mut rest = given.as_slice();
        for (place, operand) in roles.iter().enumerate() {
            let needed_later = roles[place + 1..].iter().filter(|later| later.required).count();
            let spare = rest.len().saturating_sub(needed_later).max(usize::from(operand.required)).min(rest.len());
            let count = match operand.kind.role {
                Role::Command | Role::Script if rest.is_empty() && operand.required => {
                    return self.reading.raise(Class::Unknown, || "is given no command to run".to_owned());
                }
                Role::Command if !rest.is_empty() => {
                    self.reading.wrapped = Some(rest[0]..self.args.len());
                    return;
                }
                Role::Assignment => rest.iter().take_while(|&&index| self.args[index].contains('=')).count(),
                _ if operand.repeats => spare,
                _ => spare.min(1),
            };
            for &index in &rest[..count] {
                self.add(&operand.kind, self.args[index], index, true);
            }
            rest = &rest[count..];
            if let Some(value) = default.filter(|_| count == 0 && place + 1 == roles.len()) {
                self.reading.uses.push(Use { role: operand.kind.role, value, index: None, is_operand: true });
            }
        }
        let what = if self.level.commands.is_empty() { "operand" } else { "subcommand" };
        for &index in rest {
            let word = excerpt(self.args[index]);
            self.give_up(index, || format!("has no {what} `{word}` in the catalogue"));
        }
    }
}
