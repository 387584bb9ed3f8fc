//! `execute-command` and `run-template`.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::{Map, Value};

use super::{Gateway, Step, handover, job_status};
use crate::config::Profile;
use crate::effect::Effect;
use crate::error::{Code, Error, Result};
use crate::gate::Permit;
use crate::jobs::{Claim, End, Job, Note, State};
use crate::plan::Stream;
use crate::redact::Redactor;
use crate::ssh::{Acted, Ending, Live};
use crate::text::excerpt;

pub async fn run(gateway: &Arc<Gateway>, mut permit: Permit, step: &mut Step<'_>) -> Result<Acted<Value>> {
    let handover = permit.plan().handover;
    let shown = permit.plan().command().map_or("", |command| &command.shown);
    let (shown, live) =
        (gateway.gate.redactor.narrowly(shown).into_owned(), Live::new(step.server, &gateway.state_dir));
    let stop = if handover.is_possible() && !handover.background { &gateway.closing } else { &step.call.cancelled };
    let job = Arc::new(Job::new(step.call, &mut permit, &shown, Some(live), stop.child_token()));
    if handover.background {
        return Box::pin(start_in_background(gateway, &permit, step, &job)).await;
    }
    let place =
        if handover.is_possible() { Some(Box::pin(gateway.take_job_place(&permit, step)).await?) } else { None };
    let (own_gateway, own_job) = (gateway.clone(), job.clone());
    let work = async move {
        let _place = place;
        follow(&own_gateway, &permit, &own_job).await
    };
    let due = async {
        match &job.live {
            Some(live) if handover.is_possible() => handover::due(handover, live).await,
            _ => std::future::pending().await,
        }
    };
    gateway.work_until(due, step, job.clone(), work.boxed()).await
}

/// The note comes first, so that no job runs without one.
async fn start_in_background(gateway: &Gateway, permit: &Permit, step: &Step<'_>, job: &Job) -> Result<Acted<Value>> {
    let (label, notes) = (&job.label, &gateway.notes);
    let note = Note {
        label: label.clone(),
        added: step.server.added.clone(),
        cap: step.server.max_output_bytes,
        deadline: label.started + permit.lifetime(),
        claim: if step.server.profile == Profile::Unrestricted { Claim::default() } else { step.turn.claim() },
        end: None,
    };
    gateway.save_if_room(&note, permit, step).await?;
    let unstarted = match follow(gateway, permit, job).await {
        Ok(Acted::Done(fields)) if fields["exitCode"] == 0 => {
            return Ok(Acted::Done(job_status::describe(label, &End::new(State::Running), None)));
        }
        Ok(Acted::Done(fields)) => {
            let said = fields["stderr"].as_str().unwrap_or_default().trim();
            Err(Code::CommandExecutionError.error(format!("the job did not start: {}", excerpt(said))))
        }
        // It was sent, so it may be running.
        Err(error) if error.code != Code::SudoRefused && error.details.contains_key("stdout") => {
            return Err(error.with("job", label.id.as_str()));
        }
        other => other,
    };
    notes.remove(&note).await?;
    unstarted
}

async fn follow(gateway: &Gateway, permit: &Permit, job: &Job) -> Result<Acted<Value>> {
    let (Some(command), Some(live)) = (permit.plan().command(), &job.live) else {
        return Err(Code::UnknownError.error("this permit holds no command"));
    };
    let began = std::time::Instant::now();
    let ending = match gateway.executor.run(permit, &job.label.id, live).await? {
        Acted::Done(ending) => ending,
        Acted::Stale(facts) => return Ok(Acted::Stale(facts)),
    };
    let mut fields = output(live, &gateway.gate.redactor);
    fields.insert("durationMs".to_owned(), (began.elapsed().as_millis() as u64).into());
    let stderr = fields.get("stderr").and_then(Value::as_str).unwrap_or_default();
    let mut error = match &ending {
        ending if ending.reported("no-cwd") => {
            let cwd = excerpt(command.cwd.as_deref().unwrap_or_default());
            return Err(Code::NotFound
                .error(format!("the working directory {cwd} does not exist or cannot be entered, so nothing ran")));
        }
        ending @ Ending::Exited { code, .. } => {
            match sudo_refusal(ending, stderr, permit.server().sudo_password.is_some()) {
                Some(refusal) => refusal,
                None => {
                    let limit_hint = (*code != 0 && command.only_reads && lacks_memory(stderr))
                        .then_some("A stage that only reads gets no more than the server's memory_limit.");
                    let is_opaque = permit.plan().effects.iter().any(Effect::is_opaque);
                    if *code != 0 && is_opaque && command.sudo_stages == 0 && is_from_sudo(stderr) {
                        let hint =
                            "sudo inside an opaque line gets no password. Use literal words, or the `sudo` argument.";
                        fields.insert("hint".to_owned(), hint.into());
                    }
                    fields.extend(limit_hint.map(|hint| ("hint".to_owned(), hint.into())));
                    fields.shift_insert(0, "exitCode".to_owned(), (*code).into());
                    return Ok(Acted::Done(fields.into()));
                }
            }
        }
        Ending::Prompted => return Ok(Acted::Done(fields.into())),
        Ending::Stopped { why, confirmed } => {
            let kill = if *confirmed {
                "and killed; none of its processes is left"
            } else {
                "but the kill is unconfirmed: it may still be running"
            };
            let error = why.error(permit, kill).with("killConfirmed", *confirmed);
            let is_safe_to_repeat = error.retriable && command.only_reads;
            error.retriable(is_safe_to_repeat)
        }
        Ending::Lost { is_link } => {
            let what = if *is_link { "the connection was lost" } else { "the host closed the command's shell" };
            let message = format!(
                "{what} after the command was sent; it may have run in part or in full, and the kill is unconfirmed"
            );
            Code::OutcomeUnknown.error(message).hint("It is not sent again. Look at the host before you repeat it.")
        }
    };
    error.details.extend(fields);
    Err(error)
}

fn output(live: &Live, redactor: &Redactor) -> Map<String, Value> {
    let mut fields = Map::from_iter([("truncated".to_owned(), false.into())]);
    for stream in Stream::BOTH {
        let (name, stream) = (stream.name(), &live.spool(stream).capture);
        let captured = stream.finish(redactor);
        if captured.is_cut {
            fields.extend([
                ("truncated".to_owned(), true.into()),
                (format!("{name}Bytes"), stream.bytes.into()),
                (format!("{name}Lines"), stream.lines().into()),
            ]);
        }
        if captured.is_lossy {
            fields.insert("invalidUtf8Replaced".to_owned(), true.into());
        }
        fields.insert(name.to_owned(), captured.text.into());
    }
    fields
}

fn sudo_refusal(ending: &Ending, stderr: &str, has_password: bool) -> Option<Error> {
    const NEEDS_RULE: &str = "The host's sudoers needs a line for this exact command";
    // Only where sudo's list of rules is mixed or withheld does its own message have to decide.
    let needs_password = ending.reported("may-need-password") && is_from_sudo(stderr);
    let (why, hint) = if ending.reported("no-sudo") {
        ("sudo is not installed on the host", "Try it without sudo.".to_owned())
    } else if ending.reported("wrong-password") {
        ("sudo did not accept the configured password", "The owner has to correct sudo_password.".to_owned())
    } else if ending.reported("forgets-password") {
        let hint = "With sudo-rs, the host's sudoers needs a timestamp_timeout above 0, or NOPASSWD for this command.";
        ("sudo took the password, and at once asked for it again", hint.to_owned())
    } else if ending.reported("refused") && has_password {
        ("sudo refused to run the command", format!("{NEEDS_RULE}."))
    } else if ending.reported("refused") || needs_password {
        (
            "sudo refused to run the command without a password",
            format!("{NEEDS_RULE} with NOPASSWD, or the config a sudo_password."),
        )
    } else {
        return None;
    };
    Some(Code::SudoRefused.error(why).hint(hint))
}

fn is_from_sudo(stderr: &str) -> bool {
    stderr.lines().any(|line| line.starts_with("sudo: ") || line.starts_with("sudo-rs: "))
}

fn lacks_memory(stderr: &str) -> bool {
    let stderr = stderr.to_lowercase();
    ["out of memory", "memory exhausted", "allocate"].iter().any(|words| stderr.contains(words))
}
