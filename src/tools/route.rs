//! Reads a call, and finds the server or servers that it is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::fleet::Fleet;
use super::{Gateway, job_status, port_forward};
use crate::config::{Agent, Server};
use crate::error::{Code, Error, Result};
use crate::gate::Call;
use crate::plan::{MAX_TARGETS, Request, Scope};
use crate::policy::Policy;

impl Gateway {
    /// Sets `named` to the server, if there is just one.
    pub(super) async fn route(self: &Arc<Self>, call: &mut Call, named: &mut Option<String>) -> Result<Value> {
        let policy = self.gate.policy();
        let admitted = call.agent(&policy.config).and_then(|agent| Ok((agent, self.allowances.take(agent)?)));
        let (agent, _in_flight) = admitted.map_err(|error| self.gate.refuse(call, &policy, None, error))?;
        let received = async {
            let request = Request::parse(&call.tool, Map::clone(&call.args))?;
            let servers = self.servers_for(&request, &policy, agent).await?;
            Ok((request, servers))
        };
        let (request, servers) = received.await.map_err(|error| self.refuse_unread(call, &policy, agent, error))?;
        let fleet = Fleet { gateway: self, request: &request, policy: &policy, agent, servers };
        // Before it is planned, or the refusal could tell of the server's paths and templates.
        if let Some(error) =
            fleet.servers.iter().find_map(|server| agent.check_visible(&server.name, Some(server)).err())
        {
            self.gate.refuse_on_each(call, &policy, &fleet.servers, &error);
            return Err(error);
        }
        match (request.scope(), fleet.servers.as_slice()) {
            (Scope::Jobs { limit }, _) => {
                let (rows, skipped) = Box::pin(list_all(&fleet, call, "jobs")).await?;
                let budget = 2 * fleet.servers[0].result_bytes;
                Ok(with_skipped(job_status::newest(rows, limit, budget), skipped))
            }
            (Scope::Forwards, _) => {
                let (rows, skipped) = Box::pin(list_all(&fleet, call, "forwards")).await?;
                Ok(with_skipped(json!({"forwards": rows}), skipped))
            }
            (_, [server]) if request.targets.is_empty() => {
                self.on_server(call, &request, named.insert(server.name.clone()), None).await
            }
            _ => Box::pin(fleet.run(call)).await.map_err(|error| match error.code {
                Code::PolicyChanged => Code::Busy.error(error.message),
                _ => error,
            }),
        }
    }

    /// Records a call that cannot be read for each of its targets that can.
    fn refuse_unread(&self, call: &mut Call, policy: &Policy, agent: &Agent, error: Error) -> Error {
        let targets = call.args.get("targets").and_then(Value::as_array).into_iter().flatten().take(MAX_TARGETS);
        let picked = targets.filter_map(|target| policy.config.targets(&[target.as_str()?.to_owned()], agent).ok());
        let servers: BTreeMap<&str, &Arc<Server>> = picked.flatten().map(|server| (&*server.name, server)).collect();
        if servers.is_empty() {
            return self.gate.refuse(call, policy, None, error);
        }
        self.gate.refuse_on_each(call, policy, &Vec::from_iter(servers.into_values()), &error);
        error
    }

    /// Never none.
    async fn servers_for<'a>(
        &self,
        request: &Request,
        policy: &'a Policy,
        agent: &'a Agent,
    ) -> Result<Vec<&'a Arc<Server>>> {
        let (config, named) = (&policy.config, request.server.as_deref());
        let mut forwards = self.forwards.of(&agent.name);
        forwards.retain(|forward| named.is_none_or(|named| named == forward.server));
        let mut names: Vec<String> = match request.scope() {
            _ if !request.targets.is_empty() => return config.targets(&request.targets, agent),
            Scope::Job(id) => vec![self.find_job(&agent.name, id).await?.label().server.clone()],
            Scope::Forward(which) => vec![port_forward::pick(forwards, &which)?.server.clone()],
            Scope::Jobs { .. } if named.is_none() => {
                self.jobs_of(&agent.name).await?.iter().map(|found| found.label().server.clone()).collect()
            }
            Scope::Forwards => forwards.iter().map(|forward| forward.server.clone()).collect(),
            _ => Vec::new(),
        };
        if matches!(request.scope(), Scope::Jobs { .. } | Scope::Forwards) {
            names.retain(|name| {
                config.named(name).is_some_and(|server| agent.check_visible(name, Some(server)).is_ok())
            });
        }
        match names.is_empty() {
            true => Ok(vec![config.server(named, agent)?]),
            false => config.targets(&names, agent),
        }
    }
}

/// The rows under `field` from every server that gives them, and the servers that do not. Fails if none does.
async fn list_all(fleet: &Fleet<'_>, call: &Call, field: &str) -> Result<(Vec<Value>, Vec<Value>)> {
    let (mut rows, mut skipped, mut failure) = (Vec::new(), Vec::new(), None);
    for (mut reply, server) in fleet.ask_each(call).await.into_iter().zip(&fleet.servers) {
        match reply.fields.get_mut(field) {
            Some(Value::Array(found)) => rows.append(found),
            _ => {
                skipped.push(json!({"server": server.name, "why": reply.fields["message"]}));
                failure = reply.into_error();
            }
        }
    }
    failure.filter(|_| skipped.len() == fleet.servers.len()).map_or(Ok((rows, skipped)), Err)
}

fn with_skipped(mut result: Value, skipped: Vec<Value>) -> Value {
    if !skipped.is_empty() {
        result["skipped"] = skipped.into();
    }
    result
}
