//! One tool call, from its arrival to its reply.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::asking::JointAsk;
use super::{Answer, Ask, Progress};
use crate::config::{Agent, Config};
use crate::error::Result;
use crate::text::random_hex;

/// Who is calling.
#[derive(Debug, Clone)]
pub struct Caller {
    pub agent: String,
    pub client: String,
    pub conversation: String,
    /// Fires when the conversation ends.
    pub hung_up: CancellationToken,
}

impl Caller {
    /// Starts a conversation.
    pub fn new(agent: &str, client: String) -> Self {
        Self { agent: agent.to_owned(), client, conversation: random_hex(6), hung_up: CancellationToken::new() }
    }
}

pub struct Call {
    pub id: String,
    pub caller: Caller,
    pub tool: String,
    /// Shared, since a call on many servers is forked for each.
    pub args: Arc<Map<String, Value>>,
    pub cancelled: CancellationToken,
    /// The client's answer to an earlier ask, with that ask's token.
    pub answer: Option<(String, Answer)>,
    /// Set by the gate when the call ends as a pending ask.
    pub pending: Option<Ask>,
    pub progress: watch::Sender<Progress>,
    /// When its time limit starts.
    pub began: Instant,
    /// Its last decision gave a permit, so it is owed an outcome.
    pub(super) has_permit: bool,
    /// The servers for which the log has a refusal of it, also from its forks.
    pub(super) refused_on: Arc<Mutex<HashSet<String>>>,
    /// Set only by `sshgate lock --kill`, whose own lock must not stop it.
    pub passes_locks: bool,
    pub(super) joint: Option<Arc<JointAsk>>,
}

impl Call {
    pub fn new(caller: Caller, tool: String, args: Map<String, Value>, cancelled: CancellationToken) -> Self {
        Self {
            id: random_hex(8),
            caller,
            tool,
            args: args.into(),
            cancelled,
            answer: None,
            pending: None,
            progress: watch::Sender::default(),
            began: Instant::now(),
            has_permit: false,
            refused_on: Arc::default(),
            passes_locks: false,
            joint: None,
        }
    }

    pub fn agent<'a>(&self, config: &'a Config) -> Result<&'a Agent> {
        if self.passes_locks {
            Ok(config.agents.stand_in(&self.caller.agent))
        } else {
            config.agent(&self.caller.agent)
        }
    }

    /// The same call, for one of its servers.
    pub fn fork(&self) -> Self {
        let fresh = Self::new(self.caller.clone(), self.tool.clone(), Map::new(), self.cancelled.clone());
        Self {
            id: self.id.clone(),
            args: self.args.clone(),
            answer: self.answer.clone(),
            refused_on: self.refused_on.clone(),
            ..fresh
        }
    }

    pub fn has_permit(&self) -> bool {
        self.has_permit
    }

    pub fn is_refused_on(&self, server: &str) -> bool {
        self.refused_on.lock().contains(server)
    }

    /// Lets it use the answer that `whole` got for all its servers.
    pub fn share_answer(&mut self, whole: &Self) {
        self.joint = whole.joint.clone();
    }
}
