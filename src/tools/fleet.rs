//! A call on several servers. All are judged first; then reads run at once, and changes host by host.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{Gateway, MAX_ROUNDS, Reply, restless, status};
use crate::config::{Agent, Server};
use crate::effect::Decision;
use crate::error::{Code, Error, Result};
use crate::facts::Facts;
use crate::gate::{Admission, Call, Round};
use crate::jobs::Job;
use crate::plan::{Request, Stream};
use crate::policy::Policy;

const AT_ONCE: usize = 256;

/// For the plans of all servers together, which are held at once.
const MAX_PLAN_BYTES: usize = 32 * 1024 * 1024;

/// How many servers' worth of output one result holds.
const FULL_ANSWERS: usize = 4;

/// One call with `targets`, under one policy.
pub struct Fleet<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub request: &'a Request,
    pub policy: &'a Policy,
    pub agent: &'a Agent,
    pub servers: Vec<&'a Arc<Server>>,
}

impl<'a> Fleet<'a> {
    /// A call that is refused as a whole is recorded for each of its servers.
    pub async fn run(&self, call: &mut Call) -> Result<Value> {
        let result = self.attempt(call).await;
        if let Err(error) = &result {
            self.gateway.gate.refuse_on_each(call, self.policy, &self.servers, error);
        }
        result
    }

    async fn attempt(&self, call: &mut Call) -> Result<Value> {
        let known = self.servers.iter().map(|server| (*server, self.gateway.known_facts(self.request, server)));
        let (rounds, decision) = self.judge_all(call, known.collect()).await?;
        let only_reads = rounds.iter().all(|round| round.plan.command().is_none_or(|command| command.only_reads));
        let replies = match (only_reads, decision) {
            // Each goes its own way, so that a host that is down delays no other.
            (true, Decision::Allow) => self.at_once(rounds.iter().map(|_| (call.fork(), Ok(None))).collect()).await,
            (false, _) if rounds.len() > 1 && rounds[0].plan.handover.background => {
                return Err(Code::InvalidArgument
                    .error("a change runs host by host, so it cannot be in the background on several")
                    .hint("Start it on one at a time."));
            }
            _ => self.in_concert(call, only_reads).await?,
        };
        Ok(self.grouped(replies))
    }

    /// Asks each server for one result, in the order of `servers`.
    pub async fn ask_each(&self, call: &Call) -> Vec<Reply> {
        self.at_once(self.servers.iter().map(|_| (call.fork(), Ok(None))).collect()).await
    }

    /// Fails, on the record, if any server's plan is denied.
    async fn judge_all(
        &self,
        call: &mut Call,
        known: Vec<(&'a Arc<Server>, Facts)>,
    ) -> Result<(Vec<Round<'a>>, Decision)> {
        let (mut rounds, mut strictest, mut refusal) = (Vec::new(), Decision::Allow, None);
        let mut weight = 0;
        for (server, facts) in known {
            let judge = async {
                let mut round = self.round(call, server, facts)?;
                match self.gateway.gate.judge(call, &mut round).decision {
                    Decision::Deny => Err(self.gateway.gate.admit(call, round).await.err().unwrap_or_else(restless)),
                    decision => Ok((round, decision)),
                }
            };
            match judge.await {
                // The others would cost as much.
                Err(error) if error.code == Code::LimitExceeded => return Err(on_all(server, error)),
                Err(error) => drop(refusal.get_or_insert(on_all(server, error))),
                Ok((round, decision)) => {
                    weight += round.plan.weight;
                    strictest = strictest.max(decision);
                    rounds.push(round);
                }
            }
            check_weight(weight)?;
            tokio::task::coop::consume_budget().await;
        }
        refusal.map_or(Ok((rounds, strictest)), Err)
    }

    fn round(&self, call: &mut Call, server: &'a Arc<Server>, facts: Facts) -> Result<Round<'a>> {
        let plan = self.gateway.plan(call, self.request, self.policy, server, &facts)?;
        Ok(Round {
            policy: self.policy,
            agent: self.agent,
            server,
            plan,
            facts,
            is_provisional: false,
            holds_inputs: true,
        })
    }

    /// Nothing runs until every host's facts are judged, and any approval is given.
    async fn in_concert(&self, call: &mut Call, only_reads: bool) -> Result<Vec<Reply>> {
        let gathering: Vec<_> = self.servers.iter().map(|server| self.gather(call.fork(), server)).collect();
        let mut parts: Vec<(Call, Result<Option<Facts>>)> =
            futures::stream::iter(gathering).buffered(AT_ONCE).collect().await;
        if let Err(error) = self.clear(call, &parts, only_reads).await {
            for ((fork, _), server) in parts.iter().zip(&self.servers) {
                self.gateway.conclude(fork, Some(&server.name), Err(error.clone()));
            }
            return Err(error);
        }
        parts.iter_mut().for_each(|(fork, _)| fork.share_answer(call));
        if only_reads {
            return Ok(self.at_once(parts).await);
        }
        let (mut replies, mut failed) = (Vec::new(), None);
        for ((fork, facts), server) in parts.into_iter().zip(&self.servers) {
            let stopped = |why: &String| Code::Cancelled.error(format!("not run, because {why}")).with("skipped", true);
            let facts = failed.as_ref().map_or(facts, |why| Err(stopped(why)));
            let reply = self.one((fork, facts), server).await;
            if reply.fields["state"] == "running" {
                failed = Some(format!("it is still running on {}", server.name));
            } else if reply.error.is_some() || reply.fields.get("exitCode").is_some_and(|code| *code != 0) {
                failed.get_or_insert_with(|| format!("it failed on {}", server.name));
            }
            replies.push(reply);
        }
        Ok(replies)
    }

    async fn gather(&self, mut call: Call, server: &'a Arc<Server>) -> (Call, Result<Option<Facts>>) {
        call.began = Instant::now();
        let gather = async {
            let mut facts = self.gateway.known_facts(self.request, server);
            for _ in 0..MAX_ROUNDS {
                let mut round = self.round(&mut call, server, facts)?;
                if self.gateway.gate.judge(&call, &mut round).decision == Decision::Ask {
                    round.plan.prepare_approval(&round.facts);
                }
                if round.plan.questions.is_empty() && round.facts.unexamined(&round.plan.routes).is_empty() {
                    return Ok(Some(round.facts));
                }
                let admitted = self.gateway.gate.admit(&mut call, Round { is_provisional: true, ..round }).await?;
                let Admission::Look(permit) = admitted else { break };
                facts = self.gateway.look(permit).await?;
            }
            Err(restless())
        };
        let facts = gather.await;
        (call, facts)
    }

    /// Judges the gathered facts, and gets one approval for all that need it.
    async fn clear(&self, call: &mut Call, parts: &[(Call, Result<Option<Facts>>)], only_reads: bool) -> Result<()> {
        let mut known = Vec::new();
        for ((_, facts), server) in parts.iter().zip(&self.servers) {
            match facts {
                Ok(facts) => known.push((*server, facts.clone().unwrap_or_default())),
                Err(error) if only_reads && error.detail("decision").is_none() && error.code != Code::PolicyChanged => {
                }
                Err(error) => return Err(on_all(server, error.clone())),
            }
        }
        let (mut rounds, decision) = self.judge_all(call, known).await?;
        let gate = &self.gateway.gate;
        if decision == Decision::Allow {
            return Ok(());
        }
        if gate.ask_jointly(call, &mut rounds).await? {
            return Ok(());
        }
        let mut refusal = restless();
        for mut round in rounds {
            if gate.judge(call, &mut round).decision == Decision::Ask {
                refusal = gate.admit(call, round).await.err().unwrap_or(refusal);
            }
        }
        Err(refusal)
    }

    async fn at_once(&self, parts: Vec<(Call, Result<Option<Facts>>)>) -> Vec<Reply> {
        let mut work = Vec::new();
        for (place, (part, server)) in parts.into_iter().zip(&self.servers).enumerate() {
            work.push(async move { (place, self.one(part, server).await) });
        }
        let mut replies: Vec<_> = futures::stream::iter(work).buffer_unordered(AT_ONCE).collect().await;
        replies.sort_by_key(|(place, _)| *place);
        replies.into_iter().map(|(_, reply)| reply).collect()
    }

    async fn one(&self, (mut call, facts): (Call, Result<Option<Facts>>), server: &Server) -> Reply {
        call.began = Instant::now();
        let result = match facts {
            Ok(facts) => self.gateway.on_server(&mut call, self.request, &server.name, facts).await,
            Err(error) if call.has_permit() || call.is_refused_on(&server.name) => Err(error),
            Err(error) => {
                Err(self.gateway.gate.refuse(&mut call, self.policy, Some((server, &Facts::default())), error))
            }
        };
        self.gateway.conclude(&call, Some(&server.name), result)
    }

    fn grouped(&self, replies: Vec<Reply>) -> Value {
        let jobs = self.gateway.jobs.of(&self.agent.name);
        let is_status = self.request.tool.name == "server-status";
        let (mut places, mut groups) = (std::collections::HashMap::new(), Vec::<(Vec<&str>, Vec<Value>)>::new());
        for (reply, server) in replies.into_iter().zip(&self.servers) {
            let likeness = if is_status && reply.error.is_none() {
                status::likeness(&reply.fields)
            } else {
                likeness(&reply.fields, &jobs)
            };
            let place = *places.entry(likeness).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Default::default);
            groups[place].0.push(&server.name);
            groups[place].1.push(reply.fields);
        }
        let limit = self.servers.iter().map(|server| server.result_bytes).max().unwrap_or(0);
        let share = (limit * FULL_ANSWERS / groups.len().max(1)).max(256);
        let is_crowded = groups.len() > FULL_ANSWERS;
        let result = |(servers, answers): (Vec<&str>, Vec<Value>)| {
            let mut result = Map::from_iter([("servers".to_owned(), json!(servers))]);
            result.extend(if is_status { status::merged(&answers) } else { merged(&servers, &answers) });
            if is_crowded {
                shorten_output(&mut result, share);
            }
            Value::Object(result)
        };
        json!({"results": groups.into_iter().map(result).collect::<Vec<_>>()})
    }
}

fn check_weight(weight: usize) -> Result<()> {
    if weight <= MAX_PLAN_BYTES {
        return Ok(());
    }
    Err(Code::LimitExceeded.error("it is too large to judge for so many servers at once").hint("Name fewer targets."))
}

fn on_all(server: &Server, error: Error) -> Error {
    let message = format!("on {}, {}; nothing ran on any target", server.name, error.message);
    Error { message, ..error }.with("connectionName", server.name.as_str())
}

/// Output that was cut is compared whole.
fn likeness(answer: &Value, jobs: &[Arc<Job>]) -> String {
    let whole = answer.get("job").map(|id| {
        let live = jobs.iter().find(|job| *id == job.label.id).and_then(|job| job.live.as_ref());
        live.map_or_else(
            || if answer["truncated"] == true { id.clone() } else { Value::Null },
            |live| json!(live.digests()),
        )
    });
    let fields = answer.as_object().into_iter().flatten();
    json!([fields.filter(|(name, _)| !matches!(name.as_str(), "durationMs" | "job")).collect::<Vec<_>>(), whole])
        .to_string()
}

/// With the longest duration, and each server's job.
fn merged(servers: &[&str], answers: &[Value]) -> Map<String, Value> {
    let slowest = answers.iter().max_by_key(|answer| answer["durationMs"].as_u64());
    let mut fields = slowest.and_then(Value::as_object).cloned().unwrap_or_default();
    if servers.len() > 1 && fields.shift_remove("job").is_some() {
        let jobs = servers.iter().zip(answers).map(|(server, answer)| ((*server).to_owned(), answer["job"].clone()));
        fields.insert("jobs".to_owned(), jobs.collect::<Map<_, _>>().into());
    }
    fields
}

fn shorten_output(fields: &mut Map<String, Value>, limit: usize) {
    for name in Stream::BOTH.map(Stream::name) {
        if let Some(Value::String(text)) =
            fields.get_mut(name).filter(|text| text.as_str().is_some_and(|text| text.len() > limit))
        {
            let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
            text.replace_range(head..tail, "\n[… left out; job-status has each server's output …]\n");
            fields.insert("truncated".to_owned(), true.into());
        }
    }
}
