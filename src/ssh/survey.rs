//! Questions about a host as a whole: its status probes, and whether sudo works.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use super::Executor;
use super::capture::{Capture, Whole};
use super::command::Ending;
use super::script::{IS_LINUX, Role, Script};
use super::worker::Output;
use crate::error::{Code, Result};
use crate::gate::{Permit, Stop};
use crate::plan::{Probe, Topic};
use crate::text::excerpt;

/// How long the probes have, all at once.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

/// Each line is printed in one write behind its probe's number, so that probes cannot garble each other.
const TELL: &str = "set -f; export LC_ALL=C; IFS='\n'\n\
    tell() { status=$?; for line in $out; do printf '%s %.2000s\\n' $1 \"$line\"; done; echo $1=$status; }\n";

#[derive(Default)]
pub struct Answer {
    pub text: String,
    /// Unset if the probe did not end in time.
    pub status: Option<i32>,
}

impl Executor {
    /// Runs the probes that the policy left in the plan, in one round trip.
    pub async fn probe(&self, permit: &Permit) -> Result<HashMap<Topic, Answer>> {
        let allowed: Vec<&Probe> = permit.plan().probes.iter().filter(|probe| probe.refused_by.is_none()).collect();
        let topics: Vec<&[&Probe]> = allowed.chunk_by(|a, b| a.topic == b.topic).collect();
        let (host, mut output, mut complaint) = (self.host(permit), Whole::default(), Capture::new(0));
        let mut sinks = Output { stdout: &mut output, stderr: &mut complaint };
        let ending = if !permit.server().is_raw {
            let script = Script {
                body: for_sh(&topics),
                is_tame: true,
                role: Role::Survey(PROBE_PATIENCE),
                ..Script::default()
            };
            host.execute(permit, &script, &mut sinks).await?
        } else if topics.is_empty() {
            permit.unless_stopped("logging in", host.pool.links.connection(false)).await?;
            return Ok(HashMap::new());
        } else {
            host.run_raw(permit, &for_powershell(&topics), None, &mut sinks).await?
        };
        match ending {
            Ending::Exited { .. } if permit.server().is_raw && output.0.is_empty() => {
                return Ok(topics
                    .iter()
                    .map(|probes| (probes[0].topic, Answer { status: Some(127), ..Answer::default() }))
                    .collect());
            }
            Ending::Exited { .. } | Ending::Prompted => {}
            Ending::Stopped { why: Stop::Timeout, .. } if !output.0.is_empty() => {}
            Ending::Stopped { why: Stop::Timeout, .. } | Ending::Lost { .. } => {
                host.pool.links.retire_all();
                return Err(Code::SshConnectionFailed.error("the host stopped answering"));
            }
            Ending::Stopped { why, .. } => return Err(why.error(permit, "while the probes ran")),
        }

        let mut answers: Vec<Answer> = topics.iter().map(|_| Answer::default()).collect();
        for line in String::from_utf8_lossy(&output.0).lines() {
            let (number, rest) = line.split_at(line.find([' ', '=']).unwrap_or(0));
            match (number.parse().ok().and_then(|number: usize| answers.get_mut(number)), rest.split_at_checked(1)) {
                (Some(answer), Some(("=", status))) => answer.status = status.parse().ok(),
                (Some(answer), Some((_, text))) => answer.text.extend([text, "\n"]),
                _ => {}
            }
        }
        Ok(topics.iter().map(|probes| probes[0].topic).zip(answers).collect())
    }

    /// Learns the login home, and returns the system's name. On Linux that starts no program.
    pub async fn introduce(&self, permit: &Permit) -> Result<String> {
        let body = format!(
            r#"if {IS_LINUX}; then read -r r </proc/sys/kernel/osrelease; r="Linux $r"; else r=$(uname -sr); fi; printf '\n%s\n%s' "$r" "$HOME""#
        );
        let (host, script) = (self.host(permit), Script { body, is_tame: true, ..Script::default() });
        let (mut output, mut complaint) = (Whole::default(), Capture::new(0));
        let ending = host.execute(permit, &script, &mut Output { stdout: &mut output, stderr: &mut complaint }).await?;
        let text = String::from_utf8_lossy(&output.0);
        let (Ending::Exited { code: 0, .. }, [home, platform, ..]) =
            (ending, &text.rsplit('\n').collect::<Vec<_>>()[..])
        else {
            return Err(Code::CommandExecutionError.error("the host's shell did not answer"));
        };
        if home.starts_with('/') && home.len() < 4096 {
            host.homes.lock().insert(super::home_key(permit.server(), true), (*home).to_owned());
        }
        Ok(host.platform.lock().insert(excerpt(platform).into_owned()).clone())
    }

    /// Asks sudo for its list, which runs nothing.
    pub async fn check_sudo(&self, permit: &Permit) -> Result<Sudo> {
        let body = r#"if ! command -v sudo >/dev/null; then exit 10
            elif sudo -n -k -l >/dev/null; then LC_ALL=C sudo -n -k -ll | grep -q '!authenticate' && exit 11
                [ "$(id -u)" != 0 ] || exit 11
            fi
            if [ -n "$prompts" ] && sudo_with_password "$prompts/1" -l >/dev/null; then exit 12; fi
            [ ! -e "$prompts/1.rejected" ] || exit 13"#;
        if permit.server().is_raw {
            return Ok(Sudo::Missing);
        }
        let script = Script { body: body.to_owned(), sudo_stages: 1, ..Script::default() };
        match self.host(permit).execute_silently(permit, &script).await? {
            Ending::Exited { code: 10, .. } => Ok(Sudo::Missing),
            Ending::Exited { code: 11, .. } => Ok(Sudo::Passwordless),
            Ending::Exited { code: 12, .. } => Ok(Sudo::WithPassword),
            Ending::Exited { code: 13, .. } => Ok(Sudo::WrongPassword),
            Ending::Exited { .. } => Ok(Sudo::Refused),
            Ending::Stopped { why, .. } => Err(why.error(permit, "while sudo was asked")),
            _ => Err(Code::SshConnectionFailed.error("the connection was lost while sudo was asked")),
        }
    }
}

fn for_sh(topics: &[&[&Probe]]) -> String {
    let mut body = format!("echo; cd /; {TELL}");
    for (number, probes) in topics.iter().enumerate() {
        // What a probe printed counts even if it failed: df does so for one mount that it cannot read.
        let tries: Vec<_> = probes.iter().map(|probe| format!("out=$({})", probe.sent)).collect();
        let _ = writeln!(body, "{{ {}; tell {number}; }} 2>/dev/null &", tries.join(" || "));
    }
    body + "wait"
}

/// These run one after another.
fn for_powershell(topics: &[&[&Probe]]) -> String {
    let tell = r#"$ErrorActionPreference='Stop';function t($i,$b){try{&$b|%{"$i $_"};"$i=0"}catch [Management.Automation.CommandNotFoundException]{"$i=127"}catch{"$i=1"}};''"#;
    let probes = topics.iter().enumerate().map(|(number, probes)| format!(";t {number} {{{}}}", probes[0].sent));
    crate::windows::powershell(&(tell.to_owned() + &probes.collect::<String>()))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sudo {
    Missing,
    Passwordless,
    WithPassword,
    WrongPassword,
    Refused,
}

impl Sudo {
    pub fn is_available(self) -> bool {
        matches!(self, Self::Passwordless | Self::WithPassword)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Missing => "the host has no sudo",
            Self::Passwordless => "sudoers has rules that need no password",
            Self::WithPassword => "sudo accepts the configured password",
            Self::WrongPassword => "sudo did not accept the configured password",
            Self::Refused => "sudoers allows nothing, or nothing without a password that the config lacks",
        }
    }
}
