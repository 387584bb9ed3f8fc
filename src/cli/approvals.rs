//! `sshgate approvals …`

use clap::Subcommand;

use super::{Status, print, record, say, say_json};
use crate::config::{Origin, Storage};
use crate::error::SetupError;
use crate::gate::{Answer, Approvals, Ask};
use crate::platform;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Show the asks that wait for an answer
    List,
    /// Let the call run once, when the agent repeats it
    Approve {
        id: String,
    },
    Deny {
        id: String,
    },
}

pub async fn run(command: Command, config: &Origin, json: bool) -> Result<Status, SetupError> {
    let storage = Storage::load(config)?;
    let store = Store::new(&storage, Default::default());
    let approvals = Approvals(store.clone());
    let (id, approve) = match command {
        Command::List => return list(approvals.list().await?, json),
        Command::Approve { id } => (id, true),
        Command::Deny { id } => (id, false),
    };
    let answer = Answer { approve, by: platform::operator(), via: "terminal" };
    let answered = approvals.answer(&id, &answer, |event| record(&storage, event).map_err(std::io::Error::other)).await;
    store.ship(&storage).await;
    let Some(ask) = answered? else {
        say!(
            "there is no ask {id}; it may have expired, been used, or been voided by a lock or by a change to its inputs"
        );
        return Ok(Status::Failed);
    };
    print(&ask.question());
    say!("{} {id}", if approve { "approved" } else { "denied" });
    Ok(Status::Fine)
}

fn list(mut asks: Vec<Ask>, json: bool) -> Result<Status, SetupError> {
    asks.retain(|ask| ask.note.answer.is_none());
    if json {
        say_json(&asks.iter().map(Ask::describe).collect::<Vec<_>>());
    } else if asks.is_empty() {
        say!("nothing waits for approval");
    } else {
        asks.iter()
            .for_each(|ask| print(&format!("{}  expires {:.0}\n{}\n", ask.note.id, ask.expires, ask.question())));
    }
    Ok(Status::Fine)
}
