//! Who sent a request.

use hyper::StatusCode;

use super::claims::Person;
use super::front::{Refusal, refuse};
use super::oidc::Provider;
use crate::config::Config;

pub struct Identity {
    pub agent: String,
    proof: Proof,
}

enum Proof {
    TokenHash(Option<String>),
    Person(Person),
}

impl Identity {
    /// Whether a reload has left its way in.
    pub fn holds_under(&self, config: &Config) -> bool {
        match &self.proof {
            Proof::TokenHash(hash) => config.agent(&self.agent).is_ok_and(|agent| agent.token_hash() == hash.as_ref()),
            Proof::Person(Person { name, groups }) => {
                config.agents.for_person(name, groups).as_ref() == Some(&self.agent)
            }
        }
    }

    /// The same for all of a person's tokens, which come and go.
    pub fn key(&self) -> (String, Option<String>) {
        (self.agent.clone(), if let Proof::TokenHash(hash) = &self.proof { hash.clone() } else { None })
    }
}

pub fn bearer(authorization: Option<&str>) -> Option<&str> {
    let (kind, token) = authorization?.split_once(' ')?;
    kind.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub async fn find(authorization: Option<&str>, config: &Config, provider: &Provider) -> Result<Identity, Refusal> {
    let Some(token) = bearer(authorization) else {
        return refuse(StatusCode::UNAUTHORIZED, "send a token in the header `Authorization: Bearer …`");
    };
    if let Some(agent) = config.agents.with_token(token) {
        return Ok(Identity { agent: agent.name.clone(), proof: Proof::TokenHash(agent.token_hash().cloned()) });
    }
    let Some(oidc) = config.oidc.as_ref().filter(|_| token.contains('.')) else {
        return refuse(StatusCode::UNAUTHORIZED, "no agent has this token");
    };
    let person = provider.verify(token, oidc).await?;
    match config.agents.for_person(&person.name, &person.groups) {
        Some(agent) => Ok(Identity { agent, proof: Proof::Person(person) }),
        None => refuse(StatusCode::FORBIDDEN, "the token is valid, but no agent lists its user or one of its groups"),
    }
}
