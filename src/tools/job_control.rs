//! `job-control`

use std::time::Duration;

use serde_json::{Value, json};

use super::Gateway;
use super::job_status::{Found, describe};
use crate::error::{Code, Result};
use crate::gate::Permit;
use crate::jobs::{Job, State};
use crate::plan::Kill;
use crate::ssh::Killed;

/// How long a job takes to notice that its processes are gone, at most.
const SETTLING: Duration = Duration::from_secs(5);

pub async fn kill(gateway: &Gateway, permit: &Permit, agent: &str, id: &str, mut kill: Kill) -> Result<Value> {
    let found = gateway.find_job(agent, id).await?;
    // KILL would end sudo and leave its command, to which sudo can pass TERM.
    if found.label().uses_sudo && kill.signal == "KILL" {
        kill = Kill { signal: "TERM", grace: kill.grace.max(Duration::from_millis(500)), force: true };
    }
    let (killed, mut fields) = match &found {
        Found::Own(job) => (kill_own(gateway, permit, job, kill).await?, describe(&job.label, &job.standing(), None)),
        Found::Background(note) => {
            let killed = gateway.executor.kill_job(permit, id, None, kill).await?;
            (Some(killed), gateway.look_at(permit, &[note], Duration::ZERO, None).await?.pop().unwrap_or_default())
        }
    };
    let (signal, message) = match killed {
        None => return Ok(fields),
        Some(Killed::Already) => (None, "it had ended already".to_owned()),
        Some(Killed::Alive) if fields["state"] != json!(State::Running) => (
            Some(kill.signal),
            format!("{} ended its line, but some process goes on; another kill reaches it", kill.signal),
        ),
        Some(Killed::Alive) => (Some(kill.signal), format!("it was sent {} and goes on", kill.signal)),
        Some(Killed::BySignal) => (Some(kill.signal), format!("{} ended it", kill.signal)),
        Some(Killed::ByKill) => (Some("KILL"), format!("it outlasted {} and its grace, so KILL ended it", kill.signal)),
        Some(Killed::Left) => (Some("KILL"), "some process of it survived KILL".to_owned()),
    };
    if let Some(signal) = signal {
        (fields["signal"], fields["forced"]) = (signal.into(), (signal != kill.signal).into());
    }
    if matches!(killed, Some(Killed::BySignal | Killed::ByKill)) && kill.force {
        fields["killConfirmed"] = true.into();
    }
    if killed == Some(Killed::Left) {
        fields["killConfirmed"] = false.into();
    }
    if fields.get("message").is_none() {
        fields["message"] = message.into();
    }
    Ok(fields)
}

/// Nothing if it was stopped as a timeout would stop it, so that its own end says how that went.
async fn kill_own(gateway: &Gateway, permit: &Permit, job: &Job, kill: Kill) -> Result<Option<Killed>> {
    // A line that has ended may have left processes behind, but one that survived a kill can no longer be told.
    let live = job.live.as_ref().filter(|live| live.is_traceable());
    if !job.is_running() && (live.is_none() || job.standing().fields.contains_key("killConfirmed")) {
        return Ok(Some(Killed::Already));
    }
    let mut noted = job.killed.lock().await;
    *noted = match live {
        Some(live) => match gateway.executor.kill_job(permit, &job.label.id, Some(live), kill).await {
            Err(error) if error.code == Code::Busy && kill.force && job.is_running() => None,
            killed => Some(killed?),
        },
        None => None,
    };
    let killed = *noted;
    drop(noted);
    if matches!(killed, None | Some(Killed::Left)) {
        job.stop.cancel();
    }
    job.wait(if killed == Some(Killed::Alive) { Duration::from_millis(10) } else { SETTLING }).await;
    if !job.is_running() {
        job.finish(job.standing().after(killed));
    }
    Ok(killed)
}

pub async fn forget(gateway: &Gateway, permit: &Permit, agent: &str, id: &str) -> Result<Value> {
    let found = gateway.find_job(agent, id).await?;
    let state = match &found {
        Found::Own(job) => json!(job.standing().state),
        Found::Background(note) => {
            gateway.look_at(permit, &[note], Duration::ZERO, None).await?.pop().unwrap_or_default()["state"].take()
        }
    };
    if state == json!(State::Running) {
        return Err(Code::InvalidArgument.error("the job is still running").hint("Kill it first."));
    }
    match &found {
        Found::Own(_) => gateway.jobs.forget(id),
        Found::Background(note) => {
            gateway.executor.remove_job(permit, id).await?;
            gateway.notes.remove(note).await?;
        }
    }
    Ok(json!({"job": id, "state": state, "forgotten": true}))
}
