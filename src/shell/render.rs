//! A judged line, and the two ways to write it: for a person, and for the host's `sh`.
//!
//! Every word is literal and quoted, so the host expands nothing.

use std::fmt::Write;
use std::ops::Range;

use super::{join, print, quote};

#[derive(Debug, Clone)]
pub struct Step {
    pub joint: &'static str,
    pub negated: bool,
    pub stages: Vec<Stage>,
}

#[derive(Debug, Clone)]
pub struct Stage {
    pub body: Body,
    /// Already rendered.
    pub redirects: Vec<String>,
    /// The text of a here-document.
    pub input: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Body {
    Program(Program),
    /// Runs in a subshell.
    Group(Vec<Step>),
    /// Runs in the shell around it.
    Block(Vec<Step>),
    /// Changes folder for the rest of its group.
    Enter(String),
}

#[derive(Debug, Clone, Default)]
pub struct Program {
    pub words: Vec<String>,
    /// How many of the words come before sudo, and the user that runs the rest.
    pub sudo: Option<(usize, String)>,
    pub is_builtin: bool,
    /// It only reads, so it gets the limits of the executor's `limits.sh`.
    pub is_limited: bool,
    /// The words of a launcher, which would only distract a person.
    pub unshown: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Shown,
    /// A line with sudo in it calls the functions of the executor's `sudo.sh`.
    Sent {
        sudo_password: bool,
    },
}

impl From<Body> for Stage {
    fn from(body: Body) -> Self {
        Self { body, redirects: Vec::new(), input: None }
    }
}

impl From<Body> for Step {
    fn from(body: Body) -> Self {
        Self { joint: ";", negated: false, stages: vec![body.into()] }
    }
}

/// How many stages start sudo. Each gets a prompt of its own, numbered from 1.
pub fn count_sudo(steps: &[Step]) -> usize {
    let count = |stage: &Stage| match &stage.body {
        Body::Program(program) => program.sudo.iter().count(),
        Body::Group(steps) | Body::Block(steps) => count_sudo(steps),
        Body::Enter(_) => 0,
    };
    steps.iter().flat_map(|step| &step.stages).map(count).sum()
}

/// The line must be the last thing that its shell runs.
pub fn render(steps: &[Step], form: Form) -> String {
    let mut renderer = Renderer { form, line: String::new(), prompts: 0 };
    renderer.steps(steps, true);
    renderer.line
}

struct Renderer {
    form: Form,
    line: String,
    prompts: usize,
}

impl Renderer {
    fn steps(&mut self, steps: &[Step], ends_shell: bool) {
        if steps.is_empty() {
            self.line.push(':');
        }
        for (index, step) in steps.iter().enumerate() {
            self.line.push_str(match (index, step.joint) {
                (0, _) => "",
                (_, "&&") => " && ",
                (_, "||") => " || ",
                _ => "; ",
            });
            if step.negated {
                self.line.push_str("! ");
            }
            let has_own_process = step.stages.len() > 1 || (ends_shell && steps.len() == 1 && !step.negated);
            for (place, stage) in step.stages.iter().enumerate() {
                if place > 0 {
                    self.line.push_str(" | ");
                }
                self.stage(stage, has_own_process);
            }
        }
    }

    fn stage(&mut self, stage: &Stage, has_own_process: bool) {
        if let Some(input) = &stage.input {
            let _ = write!(self.line, "{{ {} | ", print(input.as_bytes()));
        }
        match &stage.body {
            Body::Program(program) => self.program(program, has_own_process),
            Body::Group(steps) => {
                self.line.push_str("( ");
                self.steps(steps, true);
                self.line.push_str(" )");
            }
            Body::Block(steps) => {
                self.line.push_str("{ ");
                self.steps(steps, false);
                self.line.push_str("; }");
            }
            Body::Enter(folder) if self.form == Form::Shown => self.line.extend(["cd ", &quote(folder)]),
            Body::Enter(folder) => self.line.extend(["{ cd -P ", &quote(folder), " || exit; }"]),
        }
        for redirect in &stage.redirects {
            let _ = write!(self.line, " {redirect}");
        }
        if stage.input.is_some() {
            self.line.push_str("; }");
        }
    }

    /// `exec` always starts the program on `PATH`, never a builtin or keyword of the same name.
    fn program(&mut self, program: &Program, has_own_process: bool) {
        let exec = if program.is_limited { "limited" } else { "exec" };
        let Some((split, user)) = &program.sudo else {
            let Program { words, unshown, .. } = program;
            let _ = match self.form {
                Form::Shown => {
                    write!(self.line, "{}", join(words[..unshown.start].iter().chain(&words[unshown.end..])))
                }
                _ if !program.is_builtin && has_own_process => write!(self.line, "{exec} {}", join(words)),
                _ if !program.is_builtin => write!(self.line, "({exec} {})", join(words)),
                // Of the builtins only this one can be made to take much memory.
                _ if program.is_limited && words[0] == "printf" => write!(self.line, "(limit_memory; {})", join(words)),
                _ => write!(self.line, "{}", join(words)),
            };
            return;
        };
        let (wrappers, command) = program.words.split_at(*split);
        let wrappers: String = wrappers.iter().map(|word| format!("{} ", quote(word))).collect();
        let (user, command) = (quote(user), join(command));
        self.prompts += 1;
        let prompt = format!("\"$prompts/{}\"", self.prompts);
        let sudo = match self.form {
            Form::Shown => return self.line.extend([&wrappers, "sudo -u ", &user, " -- ", &command]),
            Form::Sent { sudo_password: true } => format!("sh -c \"$sudo_password_script\" sudo {prompt}"),
            Form::Sent { sudo_password: false } => "sudo -n -k".to_owned(),
        };
        let run = format!("({exec} {wrappers}{sudo} -u {user} -- {command})");
        let _ = write!(self.line, "{{ {run} || sudo_failed $? {prompt} -u {user} -- {command}; }}");
    }
}
