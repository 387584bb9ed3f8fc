//! The shell text around a judged line: its environment, its path guard and its reports.

use std::fmt::Write;
use std::sync::LazyLock;

use crate::config::Server;
use crate::facts::{Facts, Node};
use crate::shell::render::{Body, Form, Program, render};
use crate::shell::{SYSTEM_PATH, join, print, quote, without_comments};
use crate::text::random_hex;

static START: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("start.sh")));
static SUDO: LazyLock<String> = LazyLock::new(|| {
    let with_password = without_comments(include_str!("sudo-password.sh"));
    format!("sudo_password_script={}\n{}", quote(&with_password), without_comments(include_str!("sudo.sh")))
});
static MEMBERS: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("members.sh")));
static LIMITS: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("limits.sh")));
static JOB: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("job.sh")));
static SFTP_SERVER: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("sftp-server.sh")));

pub static INPUT: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("input.sh")));
pub static WRITE: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("write.sh")));

/// A test that needs no process.
pub const IS_LINUX: &str = "[ -e /proc/sys/kernel/ostype ]";

/// Whether the folder that holds `$p` can be searched, or does not exist. If not, `-L` says nothing.
pub const IS_VISIBLE: &str = r#"{ [ -x "${p%/*}/" ] || [ ! -d "${p%/*}/" ]; }"#;

/// One thing for a worker to run, in a subshell of its own.
#[derive(Default)]
pub struct Script<'a> {
    pub body: String,
    pub stdin: Option<&'a str>,
    pub sudo_stages: usize,
    /// The worker is fit for another script afterwards.
    pub is_tame: bool,
    /// It works on the host itself, as SFTP does, so no `command_template` wraps it.
    pub is_unwrapped: bool,
    pub has_terminal: bool,
    pub role: Role,
}

#[derive(Default)]
pub enum Role {
    #[default]
    Plain,
    /// It may be handed over to the job of this name, so it reports its process.
    Job(String),
    /// It leaves the connection once `checks` have passed. `settings` are for `job.sh`.
    Background { settings: String, checks: String },
    /// It ends a job, so it gets the channel that is kept free, and does not queue for long.
    Kill,
    /// A file tool's short cut, which it can do without.
    BesideFiles,
    /// Whatever it has not said after this long is done without.
    Survey(std::time::Duration),
}

/// Defines the functions of `job.sh`.
pub fn job_functions() -> String {
    format!("{}{}", *MEMBERS, *JOB)
}

/// Defines the functions of `limits.sh`.
pub fn limits(server: &Server) -> String {
    let kilobytes = server.memory_limit.map(|bytes| (bytes / 1024).to_string());
    format!("memory_limit={}\n{}", kilobytes.unwrap_or_default(), *LIMITS)
}

/// Pagers are off, `git status` leaves the index alone, and nothing from an rc file changes how words are read.
fn environment() -> String {
    format!(
        "export PATH={SYSTEM_PATH} PAGER=cat GIT_PAGER=cat SYSTEMD_PAGER=cat GIT_OPTIONAL_LOCKS=0 GIT_TERMINAL_PROMPT=0; \
         unset ENV BASH_ENV CDPATH POSIXLY_CORRECT\n"
    )
}

/// One compound command, so that `sh` has read all of it before the watchdog takes over its input.
pub fn start(marker: &str) -> String {
    format!("{{\n{}mark={marker} tag=SSHGATE_SHELL={}\n{}{}}}\n", environment(), random_hex(8), *MEMBERS, *START)
}

pub fn sftp_server(marker: &str, user: &str, has_password: bool) -> String {
    let settings = format!(
        "mark={marker} held_password= user={} has_password={}",
        quote(user),
        if has_password { "yes" } else { "" }
    );
    format!("{{\n{}{settings}\n{}{}}}\n", environment(), *SUDO, *SFTP_SERVER)
}

/// Ends the script with a report.
pub fn give_up(report: &str) -> String {
    format!("{{ echo \"${{mark}}{report}\" >&2; exit 125; }}")
}

/// Reports `stale` unless each step is what the facts say it is. Only a link costs a process.
pub fn guard(facts: &Facts, steps: impl IntoIterator<Item = String>) -> String {
    let (mut plain, mut text) = (Vec::new(), String::new());
    let stale = give_up("stale");
    for step in steps.into_iter().filter(|step| !facts.privileged.contains(step)) {
        match facts.node(&step) {
            Node::Link(target) => {
                let _ =
                    writeln!(text, r#"[ "$(readlink -n {}; echo .)" = {}. ] || {stale}"#, quote(&step), quote(&target));
            }
            Node::Plain | Node::Hidden => plain.push(step),
        }
    }
    if !plain.is_empty() {
        let _ = writeln!(text, r#"for p in {}; do [ ! -L "$p" ] && {IS_VISIBLE} || {stale}; done"#, join(plain));
    }
    text
}

impl Script<'_> {
    pub fn under_sudo(self, user: &str, server: &Server) -> Self {
        let body = format!("{}{}", environment(), self.body);
        let program = Program {
            words: vec!["sh".to_owned(), "-c".to_owned(), body],
            sudo: Some((0, user.to_owned())),
            ..Program::default()
        };
        let form = Form::Sent { sudo_password: server.sudo_password.is_some() };
        Self { body: render(&[Body::Program(program).into()], form), sudo_stages: 1, is_tame: false, ..self }
    }

    pub fn text(&self, server: &Server, marker: &str, keeps_worker: bool) -> String {
        let offers_password = self.sudo_stages > 0 && server.sudo_password.is_some();
        let mut body = self.body.clone();
        if offers_password {
            // In a subshell of its own, so that the line's last `exec` does not skip the clean-up.
            body = format!(
                "offer_password {}\n(\n{body}\n)",
                join((1..=self.sudo_stages).map(|number| number.to_string()))
            );
        }
        if self.sudo_stages > 0 {
            body.insert_str(0, &SUDO);
        }
        let input = self.stdin.map_or_else(String::new, |text| print(text.as_bytes()) + " 2>/dev/null | ");
        let begin = match &self.role {
            Role::Background { settings, checks } => {
                let (body, checks) =
                    (self.wrapped(body, server, "sshgate-sudo:"), self.wrapped(checks.clone(), server, marker));
                let fetch =
                    if offers_password { "echo ${mark}prompt >&2 && IFS= read -r held_password && " } else { "" };
                return format!(
                    "{{\n{}{settings}\nrun_job() {{ {input}(\nannounce\n{body}\n) 2>&3 3>&-; }}\n\
                     (\n{checks}\n) </dev/null && {fetch}make_folder && detach\n\
                     echo ${{mark}}end >&2; echo ${{mark}}exit 125\n}}\n",
                    job_functions()
                );
            }
            Role::Job(job) => {
                format!("{}job={job}; become_job; echo \"${{mark}}process $process\" >&2\n", job_functions())
            }
            _ => String::new(),
        };
        let body = self.wrapped(body, server, marker);
        // A line that ends by itself may leave a daemon behind on purpose, which the watchdog must not end.
        let disarm = if keeps_worker { "" } else { "kill -s KILL $watchdog; " };
        let no_input = if self.has_terminal && self.stdin.is_none() { "<&1" } else { "</dev/null" };
        let password_line = if offers_password { "9<&0 " } else { "" };
        format!(
            "{{ {input}(\n{begin}{body}\n); }} {password_line}{no_input}; s=$?; {disarm}echo ${{mark}}end >&2; echo ${{mark}}exit $s\n"
        )
    }

    fn wrapped(&self, body: String, server: &Server, marker: &str) -> String {
        let Some(template) = server.command_template.as_ref().filter(|_| !self.is_unwrapped) else { return body };
        // The marker is split, so that `ps` cannot print it.
        let (front, back) = marker.split_at(marker.len() / 2);
        wrap(template, &join(["sh", "-c", &format!("{}mark={front}\"\"{back}\n{body}", environment())]))
    }
}

/// One pass, so that a command holding `<command>` is not substituted again.
fn wrap(template: &str, command: &str) -> String {
    let parts: Vec<String> = template.split("<quotedCommand>").map(|part| part.replace("<command>", command)).collect();
    parts.join(&quote(command))
}
