//! Runs a script on a worker and follows it to its end. A script is sent once, whatever happens.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::capture::Capture;
use super::script::{self, Role, Script};
use super::spool::Live;
use super::worker::{Heard, Output, Worker};
use super::{Acted, Executor, Host};
use crate::effect::Effect;
use crate::error::{Code, Result};
use crate::facts::{Facts, too_many_entries};
use crate::gate::{Permit, Stop, Terms};
use crate::plan::Command;
use crate::shell::quote;

/// How long the host has to report that a stopped command's processes are gone.
const KILL_WAIT: Duration = Duration::from_millis(2500);

pub enum Ending {
    /// With what the script reported on its way.
    Exited { code: i32, reports: Vec<String> },
    /// A device showed its prompt again. It tells no exit code.
    Prompted,
    /// `confirmed`: the host saw that none of its processes is left.
    Stopped { why: Stop, confirmed: bool },
    /// The worker or the connection went away, so how far it got is not known.
    Lost { is_link: bool },
}

impl Ending {
    pub fn reported(&self, report: &str) -> bool {
        matches!(self, Self::Exited { reports, .. } if reports.iter().any(|made| made == report))
    }
}

impl Executor {
    /// Runs the permit's command as `job`, whose output goes to `live`. A background one only starts.
    pub async fn run(&self, permit: &Permit, job: &str, live: &Live) -> Result<Acted<Ending>> {
        let command: &Command =
            permit.plan().command().ok_or_else(|| Code::UnknownError.error("this permit holds no command"))?;
        let (host, handover) = (self.host(permit), permit.plan().handover);
        let [mut stdout, mut stderr] = live.sinks();
        let mut output = Output { stdout: &mut stdout, stderr: &mut stderr };
        if permit.server().is_raw {
            return Box::pin(host.run_raw(permit, &command.sent, command.stdin.as_deref(), &mut output))
                .await
                .map(Acted::Done);
        }
        if handover.background
            && let Some(refusal) = Box::pin(host.try_sudo_password(permit)).await?
        {
            return Ok(Acted::Done(refusal));
        }
        let mut guard = script::guard(permit.facts(), permit.facts().steps(&permit.plan().routes));
        if command.needs_linux {
            guard += &format!("{} || {}\n", script::IS_LINUX, script::give_up("bsd"));
        }
        let enter = |cwd: &String| format!("cd -P {} 2>/dev/null || {}\n", quote(cwd), script::give_up("no-cwd"));
        let enter = command.cwd.as_ref().map(enter).unwrap_or_default();
        let line = script::limits(permit.server()) + &command.sent;
        let (body, role) = if handover.background {
            let settings = super::job::settings(job, permit.server().max_output_bytes, permit.lifetime());
            (format!("{enter}{line}"), Role::Background { settings, checks: format!("{guard}{enter}:") })
        } else if handover.is_possible() {
            (format!("{guard}{enter}echo ${{mark}}started >&2\n{line}"), Role::Job(job.to_owned()))
        } else {
            (format!("{guard}{enter}{line}"), Role::Plain)
        };
        let script = Script {
            body,
            stdin: command.stdin.as_deref(),
            sudo_stages: command.sudo_stages,
            is_tame: command.is_tame && !handover.is_possible() && !permit.server().pty,
            has_terminal: permit.server().pty && !handover.background,
            is_unwrapped: false,
            role,
        };
        let ending = host.execute(permit, &script, &mut output).await?;
        if ending.reported("bsd") {
            return Ok(Acted::Stale(Facts { is_bsd: true, ..permit.facts().clone() }));
        }
        if ending.reported("stale") {
            return host.settle_by_shell(permit).await.map(Acted::Stale);
        }
        Ok(Acted::Done(ending))
    }
}

impl Host {
    /// An error means that nothing was sent.
    pub(super) async fn execute(&self, terms: &Terms, script: &Script<'_>, output: &mut Output<'_>) -> Result<Ending> {
        let server = terms.server();
        if server.is_raw {
            return Err(Code::CommandExecutionError.error("this needs a POSIX shell, which this server lacks"));
        }
        let dialer = &self.pool.links.dialer;
        let password = if script.sudo_stages > 0 { dialer.sudo_password(terms).await? } else { None };
        let _share = self.pool.share(terms, &script.role).await?;
        let mut worker = match script.has_terminal && !server.login.is_terminal_only {
            true => Box::pin(self.pool.terminal_worker(terms)).await?,
            false => self.pool.worker(terms, &script.role).await?,
        };
        terms.confirm()?;
        let keeps_worker = script.is_tame && server.reuse_shells;
        let text = script.text(server, &worker.marker, keeps_worker);
        let patience = if let Role::Survey(patience) = script.role { Some(patience) } else { None };
        let stopped = async {
            match script.role {
                Role::Plain | Role::Job(_) if terms.plan().command().is_some() => terms.killed().await,
                _ => terms.stopped().await,
            }
        };
        let followed = tokio::select! {
            biased;
            why = stopped => Err(why),
            // The worker is dropped, and its watchdog ends what hangs.
            () = async { tokio::time::sleep(patience.unwrap_or_default()).await }, if patience.is_some() => {
                Ok(Some(Ending::Stopped { why: Stop::Timeout, confirmed: false }))
            }
            followed = follow(&mut worker, text, password.as_ref(), output) => Ok(followed),
        };
        let ending = match followed {
            Ok(Some(ending)) => ending,
            Ok(None) => return Err(too_many_entries()),
            Err(why) => Ending::Stopped { why, confirmed: self.kill(&mut worker, output).await },
        };
        if let Some(password) = password.filter(|_| ending.reported("wrong-password")) {
            dialer.refuse_sudo_password(&server.name, &password);
        }
        if keeps_worker && matches!(ending, Ending::Exited { .. }) {
            self.pool.release(worker);
        } else {
            worker.flush(output);
        }
        Ok(ending)
    }

    /// For a script that tells all by its exit code and its reports.
    pub(super) async fn execute_silently(&self, terms: &Terms, script: &Script<'_>) -> Result<Ending> {
        self.execute(terms, script, &mut Output { stdout: &mut Capture::new(0), stderr: &mut Capture::new(0) }).await
    }

    /// A background job could not tell that sudo refused the password, so each new job would send it again.
    async fn try_sudo_password(&self, permit: &Permit) -> Result<Option<Ending>> {
        let user = permit.plan().effects.iter().find_map(Effect::sudo);
        let Some(user) = user.filter(|_| permit.server().sudo_password.is_some()) else { return Ok(None) };
        let body = format!(
            r#"sudo_with_password "$prompts/1" -u {} -v; [ ! -e "$prompts/1.rejected" ] || {}"#,
            quote(user),
            script::give_up("wrong-password")
        );
        let script = Script { body, sudo_stages: 1, ..Script::default() };
        match self.execute_silently(permit, &script).await? {
            Ending::Stopped { why, .. } => Err(why.error(permit, "while sudo was asked; nothing ran")),
            ending => Ok(ending.reported("wrong-password").then_some(ending)),
        }
    }

    async fn kill(&self, worker: &mut Worker, output: &mut Output<'_>) -> bool {
        let confirmation = async {
            worker.end_input().await;
            loop {
                match worker.listen(output).await {
                    Heard::Report(report) if report == "gone" || report == "left" => return report == "gone",
                    Heard::Report(_) => {}
                    Heard::TooMuch | Heard::Closed => return false,
                }
            }
        };
        tokio::time::timeout(KILL_WAIT, confirmation).await.unwrap_or_else(|_| {
            self.pool.links.retire_all();
            false
        })
    }
}

/// Nothing if it printed more than its sink takes.
async fn follow(
    worker: &mut Worker,
    text: String,
    password: Option<&SecretString>,
    output: &mut Output<'_>,
) -> Option<Ending> {
    worker.send(text).await;
    let (mut code, mut stderr_ended, mut reports) = (None, false, Vec::new());
    loop {
        match worker.listen(output).await {
            Heard::TooMuch => return None,
            Heard::Closed => return Some(Ending::Lost { is_link: !worker.is_connected() }),
            Heard::Report(report) => match (report.as_str(), report.strip_prefix("exit ")) {
                (_, Some(number)) => code = Some(number.parse().unwrap_or(-1)),
                ("end", _) => stderr_ended = true,
                ("prompt", _) => worker.send(format!("{}\n", password.map_or("", ExposeSecret::expose_secret))).await,
                _ if reports.len() < 64 => {
                    output.stdout.report(&report);
                    reports.push(report);
                }
                _ => {}
            },
        }
        if let Some(code) = code.filter(|_| stderr_ended) {
            return Some(Ending::Exited { code, reports });
        }
    }
}
