//! The logins that no agent asks for. They pass the gate as calls of `connection`.

use std::sync::Arc;

use serde_json::Value;

use super::Gateway;
use crate::config::Server;
use crate::facts::Facts;
use crate::gate::{Admission, Call, Caller, Round};
use crate::plan::Request;
use crate::ssh::Finding;

fn own_call(caller: Caller, server: &Server) -> Call {
    let args =
        [("action", "connect"), ("connectionName", &server.name)].map(|(name, value)| (name.to_owned(), value.into()));
    Call::new(caller, "connection".to_owned(), args.into_iter().collect(), Default::default())
}

impl Gateway {
    /// Logs in to the agent's servers that have `pre_connect`.
    pub async fn pre_connect(self: &Arc<Self>, agents: &[&str]) {
        let policy = self.gate.policy();
        let connect = async |server: &Arc<Server>| {
            let has_it = |name: &&&str| policy.config.agent(name).is_ok_and(|agent| agent.may_use(server));
            let Some(agent) = agents.iter().find(has_it) else { return };
            let reply = self.call(&mut own_call(Caller::new(agent, "sshgate pre_connect".to_owned()), server)).await;
            if reply.error.is_some() {
                tracing::warn!("pre_connect of {} failed: {}", server.name, reply.fields["message"]);
            }
        };
        futures::future::join_all(policy.config.servers.iter().filter(|server| server.pre_connect).map(connect)).await;
    }

    /// For `sshgate doctor`.
    pub async fn diagnose(&self, caller: Caller, server: &Arc<Server>) -> Vec<Finding> {
        let (policy, mut call) = (self.gate.policy(), own_call(caller, server));
        let admit = async {
            let (agent, facts) = (policy.config.agent(&call.caller.agent)?, Facts::default());
            let plan = Request::parse(&call.tool, (*call.args).clone())?.plan(&policy, server, &facts)?;
            match self
                .gate
                .admit(
                    &mut call,
                    Round { policy: &policy, agent, server, plan, facts, is_provisional: false, holds_inputs: true },
                )
                .await?
            {
                Admission::Act(permit) => Ok(permit),
                Admission::Look(_) => Err(super::restless()),
            }
        };
        let mut findings = match admit.await {
            Ok(permit) => self.executor.diagnose(&permit).await,
            Err(error) => vec![("policy", Err(error))],
        };
        for error in findings.iter_mut().filter_map(|(_, found)| found.as_mut().err()) {
            error.message = self.gate.redactor.text(&error.message).into_owned();
        }
        let told = findings.iter().map(|(check, found)| {
            ((*check).to_owned(), found.as_ref().unwrap_or_else(|error| &error.message).as_str().into())
        });
        self.conclude(&call, Some(&server.name), Ok(Value::Object(told.collect())));
        findings
    }
}
