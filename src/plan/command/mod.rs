//! Plans a shell line: each stage and redirect gives effects, and the line is rebuilt from the words
//! that were judged.

mod compound;
mod files;
mod find;
mod listing;
mod program;
mod raw;
mod redirects;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Draft;
use super::draft::{Touch, check_path};
use super::marks;
use crate::config::Template;
use crate::effect::{Class, Effect, Run, Vouched};
use crate::error::{Code, Result};
use crate::shell::render::{self, Body, Form, Step};
use crate::shell::word::Letters;
use crate::shell::{self, syntax};
use redirects::is_input;
use words::Arg;

const ROOT: &str = "root";

/// It travels inside the script, at up to four bytes for each.
const MAX_STDIN_BYTES: usize = 4 * 1024 * 1024;

pub struct Line<'a> {
    pub text: &'a str,
    pub cwd: Option<&'a str>,
    pub stdin: Option<&'a str>,
    pub sudo: bool,
    pub timeout: Duration,
    pub template: Option<(&'a Template, &'a BTreeMap<String, String>)>,
    /// Whether its stages that only read run with little memory and a low priority.
    pub limits_reads: bool,
}

/// What the executor runs.
#[derive(Debug, Default)]
pub struct Command {
    pub shown: String,
    pub sent: String,
    /// Unset means the login home.
    pub cwd: Option<String>,
    pub stdin: Option<String>,
    pub timeout: Duration,
    /// The call asked for more time than `max_timeout` gives.
    pub is_at_ceiling: bool,
    pub sudo_stages: usize,
    /// It cannot disturb the shell that runs it, so that shell may run the next line too.
    pub is_tame: bool,
    /// It changes nothing, so a caller may safely repeat it.
    pub only_reads: bool,
    /// BSD would read it differently, so it must not run there as it was judged.
    pub needs_linux: bool,
}

impl Command {
    /// Its input is also held for the blacklist, and in the script at up to four times its size.
    pub(super) fn weight(&self) -> usize {
        self.shown.len() + self.sent.len() + 4 * self.stdin.as_ref().map_or(0, String::len)
    }
}

pub struct Planned {
    pub command: Command,
    /// The template parameters that the line used.
    pub parameters: BTreeSet<String>,
}

pub fn plan(draft: &mut Draft, line: &Line) -> Result<Planned> {
    if line.stdin.is_some_and(|stdin| stdin.len() > MAX_STDIN_BYTES) {
        return Err(Code::LimitExceeded
            .error(format!("`stdin` holds more than {MAX_STDIN_BYTES} bytes"))
            .hint("Put it in a file with write-file or upload."));
    }
    let first = draft.effects.len();
    let planned = if draft.server.is_raw { raw::plan(draft, line)? } else { plan_for_sh(draft, line)? };
    let Command { shown, stdin, .. } = &planned.command;
    [shown].into_iter().chain(stdin).try_for_each(|text| marks::check_command(text, &draft.effects[first..]))?;
    Ok(planned)
}

fn plan_for_sh(draft: &mut Draft, line: &Line) -> Result<Planned> {
    if draft.handover.background && draft.server.login.is_terminal_only {
        return Err(Code::UnsupportedInShellMode
            .error("a job on a terminal cannot outlive the connection")
            .hint("Use `wait`."));
    }
    let parsed = syntax::parse(line.text, 0)?;
    if parsed.is_empty() {
        return Err(Code::InvalidArgument.error("the command is empty"));
    }
    let first = draft.effects.len();
    let cwd = line.cwd.or(draft.server.cwd.as_deref()).map(|cwd| draft.absolute(cwd)).transpose()?;
    let start = Scope {
        cwd,
        cwd_is_chosen: line.cwd.is_some(),
        is_fed: line.stdin.is_some(),
        elevate: line.sudo,
        ..Scope::default()
    };
    let mut planner = Planner::new(draft, line);
    let mut steps = planner.line(&parsed, &start)?;
    planner.check_whole_line(first);
    if planner.opaque.is_some() {
        planner.draft.open_writable_roots();
    }

    let mut cwd = start.cwd.clone();
    if let Some(why) = planner.opaque.take() {
        if !planner.parameters.is_empty() {
            return Err(Code::InvalidArgument.error(format!("{why}, so a parameter could not be kept as data")));
        }
        let sudo = line.sudo.then(|| ROOT.to_owned());
        if line.sudo {
            // The whole shell runs as root now, and with it every stage and redirect.
            planner = Planner::new(planner.draft, line);
            planner.draft.effects.truncate(first);
            planner.line(&parsed, &Scope { sudo: Some(ROOT.into()), elevate: false, ..start })?;
        }
        let run = Run {
            command: line.text.to_owned(),
            program: "sh".to_owned(),
            class: Class::Opaque,
            why: Some(why),
            sudo: sudo.clone(),
            ..Run::default()
        };
        planner.draft.effects.insert(first, Effect::Run(Box::new(run)));
        let words = ["sh", "-c", "--", line.text].map(str::to_owned).into();
        let shell = render::Program { words, sudo: sudo.map(|user| (0, user)), ..render::Program::default() };
        steps = vec![Body::Program(shell).into()];
    } else if let Some(Body::Enter(folder)) = steps.first().map(|step| &step.stages[0].body) {
        cwd = Some(folder.clone());
        steps.remove(0);
    }
    Ok(planner.finish(first, &steps, cwd))
}

/// What a stage inherits from the line around it.
#[derive(Clone, Default)]
struct Scope {
    /// Absolute; unset means the login home.
    cwd: Option<String>,
    cwd_is_chosen: bool,
    sudo: Option<Arc<str>>,
    /// The first stage of each pipeline is to run under sudo.
    elevate: bool,
    /// Something is written to its standard input.
    is_fed: bool,
    /// Another program starts it, not our shell.
    is_wrapped: bool,
    /// It stands in the text of a shell that another program starts.
    is_scripted: bool,
    depth: usize,
}

impl Scope {
    fn deeper(&self) -> Result<Self> {
        if self.depth == shell::MAX_DEPTH {
            return Err(shell::too_deep());
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    fn touch(&self, stage: &str) -> Touch {
        Touch { sudo: self.sudo.clone(), stage: Some(crate::text::excerpt(stage).into()), ..Touch::default() }
    }
}

struct Planner<'d, 'a> {
    draft: &'d mut Draft<'a>,
    line: &'d Line<'d>,
    /// The first reason why the line cannot be known beforehand.
    opaque: Option<String>,
    words: usize,
    braced_words: usize,
    bytes: usize,
    parameters: BTreeSet<String>,
    /// An earlier pipeline may have changed files.
    has_changed: bool,
    needs_linux: bool,
    /// How many programs and redirects use files.
    file_users: usize,
    /// How many stages print a backup in which a launcher has hidden values.
    backups: usize,
    /// Trees that could not be listed in full.
    partial_trees: Vec<(String, Touch)>,
}

impl<'d, 'a> Planner<'d, 'a> {
    fn new(draft: &'d mut Draft<'a>, line: &'d Line<'d>) -> Self {
        Self {
            draft,
            line,
            opaque: None,
            words: 0,
            braced_words: 0,
            bytes: 0,
            parameters: BTreeSet::new(),
            has_changed: false,
            needs_linux: false,
            file_users: 0,
            backups: 0,
            partial_trees: Vec::new(),
        }
    }

    fn obscure(&mut self, why: impl Into<String>) {
        self.opaque.get_or_insert_with(|| why.into());
    }

    fn line(&mut self, line: &[syntax::Pipeline], scope: &Scope) -> Result<Vec<Step>> {
        let mut scope = scope.clone();
        let mut steps: Vec<Step> = Vec::new();
        for (index, pipeline) in line.iter().enumerate() {
            let first = self.draft.effects.len();
            if let Some(folder) = self.changed_folder(pipeline, &scope)? {
                (scope.cwd, scope.cwd_is_chosen) = (Some(folder.clone()), true);
                let is_leading = steps.iter().all(is_entering);
                if is_leading && line.get(index + 1).is_some_and(|next| next.joint != "||") {
                    steps = vec![Body::Enter(folder).into()];
                    continue;
                }
            }
            let stages = self.pipeline(&pipeline.stages, &scope)?;
            steps.push(Step { joint: pipeline.joint, negated: pipeline.negated, stages });
            self.has_changed |= !only_reads(&self.draft.effects[first..]);
        }
        Ok(steps)
    }

    /// Where a plain `cd LITERAL` goes.
    fn changed_folder(&mut self, pipeline: &syntax::Pipeline, scope: &Scope) -> Result<Option<String>> {
        let [stage] = pipeline.stages.as_slice() else { return Ok(None) };
        let Some([program, folder]) = plain_words(stage).filter(|_| stage.redirects.is_empty()) else {
            return Ok(None);
        };
        // A substitution must not be planned twice at each level.
        if pipeline.negated || program.typed != "cd" || Letters::of(folder).dynamic.is_some() {
            return Ok(None);
        }
        match self.expand(std::slice::from_ref(folder), scope)?.as_slice() {
            [folder] if !folder.is_dynamic && !folder.text.starts_with('-') => {
                let folder = self.absolute(&folder.text, scope);
                check_path(&folder).map(|()| Some(folder))
            }
            _ => Ok(None),
        }
    }

    fn pipeline(&mut self, stages: &[syntax::Stage], scope: &Scope) -> Result<Vec<render::Stage>> {
        let mut planned = Vec::new();
        let (mut rest, backups) = (stages, self.backups);
        while let Some(stage) = rest.first() {
            let (first, is_fed_backup) = (self.draft.effects.len(), self.backups > backups);
            let is_first = planned.is_empty();
            let scope =
                Scope { is_fed: scope.is_fed || !is_first, elevate: scope.elevate && is_first, ..scope.clone() };
            let (stage, used) = match self.find_into_xargs(rest, &scope)? {
                Some(body) => (self.redirect(body, &rest[1].redirects, &scope)?, 2),
                None => (self.stage(stage, &scope)?, 1),
            };
            if is_fed_backup {
                self.check_backup_is_only_shown(first);
            }
            planned.push(stage);
            rest = &rest[used..];
        }
        Ok(planned)
    }

    fn stage(&mut self, stage: &syntax::Stage, outer: &Scope) -> Result<render::Stage> {
        let reads_input = stage.redirects.iter().any(is_input);
        let scope = Scope { is_fed: outer.is_fed || reads_input, ..outer.clone() };
        let backups = self.backups;
        let body = self.command(&stage.command, &scope)?;
        let first = self.draft.effects.len();
        let planned = self.redirect(body, &stage.redirects, outer)?;
        if self.backups > backups {
            self.check_backup_is_only_shown(first);
        }
        Ok(planned)
    }

    /// With its markers it would be a loss, and without them a leak. An opaque line runs as it is typed.
    fn check_backup_is_only_shown(&mut self, first: usize) {
        let keeps = |effect: &Effect| match effect {
            Effect::Run(run) => run.class == Class::Changes,
            other => other.changes(),
        };
        if self.draft.effects[first..].iter().any(keeps) {
            self.obscure("it saves or applies settings whose values are hidden when they are only read");
        }
    }

    fn check_whole_line(&mut self, first: usize) {
        if self.draft.relinks && self.file_users > 1 {
            self.obscure("it can make or move links, which would change where its other paths lead");
        }
        if self.draft.relinks && self.draft.handover.background {
            self.obscure("it can make or move links in the background, where other calls cannot wait for it");
        }
        // What the listing could not enter, the command cannot either, unless it changes that itself.
        let changes = self.draft.effects[first..].iter().filter_map(Effect::file).any(|file| file.access.changes());
        for (path, how) in std::mem::take(&mut self.partial_trees) {
            if changes || how.sudo.is_some() {
                self.draft.unresolved(&path, &how, "some folder in it cannot be listed");
            }
        }
    }

    fn finish(self, first: usize, steps: &[Step], cwd: Option<String>) -> Planned {
        let Line { text, stdin, timeout, template, .. } = *self.line;
        let vouched =
            template.map_or(
                Vouched::No,
                |(template, _)| if template.sudo { Vouched::SudoWhitelist } else { Vouched::Whitelist },
            );
        let mut raw = [text].into_iter().chain(stdin).map(str::to_owned).collect();
        let (sudo_stages, mut is_known) = (render::count_sudo(steps), true);
        for effect in &mut self.draft.effects[first..] {
            if let Effect::Run(run) = effect {
                (run.vouched, run.raw) = (vouched, std::mem::take(&mut raw));
                is_known &= run.class == Class::Known;
            }
        }
        let command = Command {
            shown: render::render(steps, Form::Shown),
            sent: render::render(steps, Form::Sent { sudo_password: self.draft.server.sudo_password.is_some() }),
            cwd,
            stdin: stdin.map(str::to_owned),
            timeout,
            is_at_ceiling: false,
            sudo_stages,
            is_tame: is_known && sudo_stages == 0 && stdin.is_none(),
            only_reads: only_reads(&self.draft.effects[first..]),
            needs_linux: self.needs_linux && !self.draft.facts.is_bsd,
        };
        Planned { command, parameters: self.parameters }
    }
}

fn only_reads(effects: &[Effect]) -> bool {
    !effects.iter().any(Effect::changes)
}

fn is_entering(step: &Step) -> bool {
    matches!(step.stages.as_slice(), [render::Stage { body: Body::Enter(_), .. }])
}

/// The words of a simple command that assigns nothing.
fn plain_words(stage: &syntax::Stage) -> Option<&[syntax::Word]> {
    match &stage.command {
        syntax::Command::Simple(simple) if simple.assignments.is_empty() => Some(&simple.words),
        _ => None,
    }
}

fn texts(args: &[Arg]) -> Vec<&str> {
    args.iter().map(|arg| arg.text.as_str()).collect()
}
