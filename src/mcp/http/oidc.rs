//! Checks a JWT against the keys of the company's OIDC provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::Value;

use super::claims::{self, Person, invalid};
use super::front::{Refusal, refuse};
use crate::config::Oidc;
use crate::text::{excerpt, one_line};
use crate::web;

/// After this long the keys are fetched again, so that a withdrawn one stops counting.
const KEY_LIFETIME: Duration = Duration::from_secs(300);
/// A token can name any key, so it may cause a fetch only this often.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
/// How far the provider's clock may be ahead.
const SKEW_SECONDS: u64 = 60;
/// Of the provider's answers, and of its keys, each of which a token that names none is tried with.
const MAX_ANSWER_BYTES: usize = 512 * 1024;
const MAX_KEYS: usize = 100;

#[derive(Default)]
pub struct Provider {
    known: Mutex<Option<Arc<Keys>>>,
    /// When the last fetch ended.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

struct Keys {
    issuer: String,
    fetched: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Provider {
    pub async fn verify(&self, token: &str, oidc: &Oidc) -> Result<Person, Refusal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| invalid("it is no signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&oidc.issuer]);
        validation.set_audience(&[&oidc.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        // The leeway is for `nbf` alone.
        (validation.validate_nbf, validation.leeway) = (true, SKEW_SECONDS);
        validation.reject_tokens_expiring_in_less_than = SKEW_SECONDS;

        let keys = self.keys(&oidc.issuer, &header.kid).await?;
        let mut result = Err(invalid("the provider has no such key"));
        for key in keys.named(&header.kid) {
            result = result.or_else(|_| jsonwebtoken::decode::<Value>(token, key, &validation).map_err(invalid));
        }
        claims::person(&result?.claims, header.typ.as_deref(), oidc)
    }

    /// While the provider is down, the keys from before stay in use.
    async fn keys(&self, issuer: &str, id: &Option<String>) -> Result<Arc<Keys>, Refusal> {
        let known = || self.known.lock().clone().filter(|keys| keys.issuer == issuer);
        let has_key = known().filter(|keys| keys.named(id).next().is_some());
        let fetching = match &has_key {
            Some(keys) if keys.fetched.elapsed() < KEY_LIFETIME => None,
            Some(_) => self.fetching.try_lock().ok(),
            None => Some(self.fetching.lock().await),
        };
        if let Some(mut ended) = fetching.filter(|ended| ended.is_none_or(|ended| ended.elapsed() > FETCH_PAUSE)) {
            match Keys::fetch(issuer).await {
                Ok(keys) => *self.known.lock() = Some(keys.into()),
                Err(why) => tracing::warn!("the OIDC provider's keys cannot be fetched: {why}"),
            }
            *ended = Some(Instant::now());
        }
        known().map_or_else(|| refuse(StatusCode::SERVICE_UNAVAILABLE, "the OIDC provider cannot be reached"), Ok)
    }
}

impl Keys {
    async fn fetch(issuer: &str) -> Result<Self, String> {
        let discovery = get(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
        if discovery["issuer"] != issuer {
            let name = discovery["issuer"].to_string();
            return Err(format!("it calls itself {}; `oidc.issuer` has to be exactly that", excerpt(&name)));
        }
        let set = get(discovery["jwks_uri"].as_str().unwrap_or_default()).await?;
        // A set may hold keys of other kinds and for other uses. A shared secret would be no secret there.
        let usable = |key: &Value| {
            let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature).then_some((jwk.common.key_id, key))
        };
        let keys: Vec<_> = set["keys"].as_array().into_iter().flatten().filter_map(usable).take(MAX_KEYS).collect();
        if keys.is_empty() {
            return Err("its answer holds no key that signs".to_owned());
        }
        Ok(Self { issuer: issuer.to_owned(), fetched: Instant::now(), keys })
    }

    fn named<'a>(&'a self, id: &'a Option<String>) -> impl Iterator<Item = &'a DecodingKey> {
        self.keys.iter().filter(move |(own, _)| id.is_none() || own == id).map(|(_, key)| key)
    }
}

async fn get(address: &str) -> Result<Value, String> {
    let url = address.parse().ok().filter(web::is_private);
    let url = url.ok_or_else(|| format!("`{}` is no https:// URL", one_line(&excerpt(address))))?;
    let response = web::client(&url)?.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let (mut response, mut body) = (response.map_err(web::explain)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(web::explain)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(format!("its answer is longer than {MAX_ANSWER_BYTES} bytes"));
        }
    }
    serde_json::from_slice(&body).map_err(|error| format!("its answer is no JSON: {error}"))
}
