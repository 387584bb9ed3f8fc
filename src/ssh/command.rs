//! Runs a script on a worker and follows it to its end. A script is sent once, whatever happens.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::capture::Capture;
use super::script::{self, Script};
use super::worker::{Heard, Output, Worker};
use super::{Acted, Executor, Host, login};
use crate::error::{Code, Error, Result};
use crate::gate::{Permit, Stop, Terms};
use crate::plan::Command;
use crate::shell::quote;

/// How long the host has to report that a stopped command's processes are gone.
const KILL_WAIT: Duration = Duration::from_millis(2500);

pub struct Finished {
    pub ending: Ending,
    pub stdout: Capture,
    pub stderr: Capture,
}

pub enum Ending {
    /// With what the script reported on its way.
    Exited { code: i32, reports: Vec<String> },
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
    pub async fn run(&self, permit: &Permit) -> Result<Acted<Finished>> {
        let command: &Command =
            permit.plan().command().ok_or_else(|| Code::UnknownError.error("this permit holds no command"))?;
        let host = self.host(permit);
        let mut body = script::guard(permit.facts(), permit.facts().steps(&permit.plan().routes));
        if let Some(cwd) = &command.cwd {
            body += &format!("cd -P {} 2>/dev/null || {}\n", quote(cwd), script::give_up("no-cwd"));
        }
        body += &command.sent;
        let script = Script {
            body,
            stdin: command.stdin.as_deref(),
            sudo_stages: command.sudo_stages,
            is_tame: command.is_tame,
            is_file_tool: false,
        };
        let limit = permit.server().result_bytes;
        let (mut stdout, mut stderr) = (Capture::new(limit), Capture::new(limit));
        let ending = host.execute(permit, &script, &mut Output { stdout: &mut stdout, stderr: &mut stderr }).await?;
        if ending.reported("stale") {
            return host.settle_by_shell(permit).await.map(Acted::Stale);
        }
        Ok(Acted::Done(Finished { ending, stdout, stderr }))
    }
}

impl Host {
    /// An error means that nothing was sent.
    pub(super) async fn execute(&self, terms: &Terms, script: &Script<'_>, output: &mut Output<'_>) -> Result<Ending> {
        let server = terms.server();
        let password = if script.sudo_stages > 0 { login::sudo_password(terms, &self.redactor).await? } else { None };
        let mut worker = self.pool.worker(terms).await?;
        terms.confirm()?;
        let keeps_worker = script.is_tame && server.reuse_shells;
        let text = script.text(server, &worker.marker, keeps_worker);
        let followed = tokio::select! {
            biased;
            why = terms.killed() => Err(why),
            followed = follow(&mut worker, text, password.as_ref(), output) => Ok(followed),
        };
        let ending = match followed {
            Ok(Some(ending)) => ending,
            Ok(None) => return Err(too_much_output()),
            Err(why) => Ending::Stopped { why, confirmed: self.kill(&mut worker, output).await },
        };
        if keeps_worker && matches!(ending, Ending::Exited { .. }) {
            self.pool.release(worker);
        } else {
            worker.flush(output);
        }
        Ok(ending)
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
                _ if reports.len() < 64 => reports.push(report),
                _ => {}
            },
        }
        if let Some(code) = code.filter(|_| stderr_ended) {
            return Some(Ending::Exited { code, reports });
        }
    }
}

pub(super) fn too_much_output() -> Error {
    Code::LimitExceeded
        .error(format!(
            "a glob or tree holds more than can be judged ({} entries); nothing ran",
            crate::facts::MAX_ENTRIES
        ))
        .hint("Name a smaller folder or a narrower pattern.")
}
