//! `execute-command` and `run-template`.

use serde_json::{Map, Value};

use super::Gateway;
use crate::effect::Effect;
use crate::error::{Code, Error, Result};
use crate::gate::Permit;
use crate::plan::Command;
use crate::redact::Redactor;
use crate::ssh::{Acted, Ending, Finished};
use crate::text::excerpt;

pub async fn run(gateway: &Gateway, permit: &Permit, command: &Command) -> Result<Acted<Value>> {
    let began = std::time::Instant::now();
    let finished = match gateway.executor.run(permit).await? {
        Acted::Done(finished) => finished,
        Acted::Stale(facts) => return Ok(Acted::Stale(facts)),
    };
    let mut fields = output(&finished, &gateway.gate.redactor);
    fields.insert("durationMs".to_owned(), (began.elapsed().as_millis() as u64).into());
    let stderr = fields.get("stderr").and_then(Value::as_str).unwrap_or_default();
    let mut error = match &finished.ending {
        ending if ending.reported("no-cwd") => {
            let cwd = excerpt(command.cwd.as_deref().unwrap_or_default());
            return Err(Code::NotFound
                .error(format!("the working directory {cwd} does not exist or cannot be entered, so nothing ran")));
        }
        ending @ Ending::Exited { code, .. } => {
            match sudo_refusal(ending, stderr, permit.server().sudo_password.is_some()) {
                Some(refusal) => refusal,
                None => {
                    let is_opaque = permit.plan().effects.iter().any(Effect::is_opaque);
                    if *code != 0 && is_opaque && command.sudo_stages == 0 && stderr.contains("sudo: ") {
                        let hint =
                            "sudo inside an opaque line gets no password. Use literal words, or the `sudo` argument.";
                        fields.insert("hint".to_owned(), hint.into());
                    }
                    fields.shift_insert(0, "exitCode".to_owned(), (*code).into());
                    return Ok(Acted::Done(fields.into()));
                }
            }
        }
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

fn output(finished: &Finished, redactor: &Redactor) -> Map<String, Value> {
    let mut fields = Map::from_iter([("truncated".to_owned(), false.into())]);
    for (name, stream) in [("stdout", &finished.stdout), ("stderr", &finished.stderr)] {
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
    // Only where sudoers mixes rules with and without a password does sudo's own message have to decide.
    let needs_password = ending.reported("may-need-password") && stderr.lines().any(|line| line.starts_with("sudo: "));
    let (why, hint) = if ending.reported("no-sudo") {
        ("sudo is not installed on the host", "Try it without sudo.".to_owned())
    } else if ending.reported("wrong-password") {
        ("sudo did not accept the configured password", "The owner has to correct sudo_password.".to_owned())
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
