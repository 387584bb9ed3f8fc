//! The shell text around a judged line: its environment, its path guard and its reports.

use std::fmt::Write;
use std::sync::LazyLock;

use crate::config::Server;
use crate::facts::{Facts, Node};
use crate::shell::render::{Body, Form, Program, render};
use crate::shell::{SYSTEM_PATH, join, print, quote};
use crate::text::random_hex;

static START: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("start.sh")));
static SUDO: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("sudo.sh")));

static SUDO_SFTP: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("sudo-sftp.sh")));

/// Every login shell reads this one line alike; all else goes to `sh` on its input.
pub const START_SH: &str = "exec /bin/sh";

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
    /// It works on the files that SFTP sees, so no `command_template` wraps it.
    pub is_file_tool: bool,
}

fn without_comments(text: &str) -> String {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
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
    format!("{{\n{}mark={marker} tag={}\n{}}}\n", environment(), random_hex(8), *START)
}

pub fn sudo_sftp(marker: &str, user: &str, has_password: bool) -> String {
    let settings = format!("mark={marker} user={} has_password={}", quote(user), if has_password { "yes" } else { "" });
    format!("{{\n{}{settings}\n{}{}}}\n", environment(), *SUDO, *SUDO_SFTP)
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
            is_builtin: false,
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
        if let Some(template) = server.command_template.as_ref().filter(|_| !self.is_file_tool) {
            // The marker is split, so that `ps` cannot print it.
            let (front, back) = marker.split_at(marker.len() / 2);
            body = wrap(template, &join(["sh", "-c", &format!("{}mark={front}\"\"{back}\n{body}", environment())]));
        }
        let input = self.stdin.map_or_else(String::new, |text| print(text.as_bytes()) + " 2>/dev/null | ");
        // A line that ends by itself may leave a daemon behind on purpose, which the watchdog must not end.
        let disarm = if keeps_worker { "" } else { "kill -s KILL $watchdog; " };
        let password_line = if offers_password { "9<&0 " } else { "" };
        format!(
            "{{ {input}(\n{body}\n); }} {password_line}</dev/null; s=$?; {disarm}echo ${{mark}}end >&2; echo ${{mark}}exit $s\n"
        )
    }
}

/// One pass, so that a command holding `<command>` is not substituted again.
fn wrap(template: &str, command: &str) -> String {
    let parts: Vec<String> = template.split("<quotedCommand>").map(|part| part.replace("<command>", command)).collect();
    parts.join(&quote(command))
}
