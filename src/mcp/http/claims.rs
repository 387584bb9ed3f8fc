//! What a JWT with a good signature has to say besides.

use hyper::StatusCode;
use serde_json::Value;

use super::front::Refusal;
use crate::config::Oidc;

const MAX_NAME_BYTES: usize = 120;

/// These ask the provider for an ID or a refresh token, and access tokens need not repeat them.
const PROVIDERS_OWN_SCOPES: [&str; 4] = ["openid", "profile", "email", "offline_access"];

pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
}

pub fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, format!("the token is not valid: {why}"))
}

/// `kind` is the `typ` of the token's header.
pub fn person(claims: &Value, kind: Option<&str>, oidc: &Oidc) -> Result<Person, Refusal> {
    if !is_access_token(claims, kind) {
        return Err(invalid("it is an ID token, or of another kind that is no access token"));
    }
    let user_claim = oidc.user_claim.as_deref().unwrap_or("sub");
    let is_plain = |name: &&str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(crate::text::is_unseen);
    let name = claims[user_claim].as_str().filter(is_plain);
    let name = name.ok_or_else(|| invalid(format!("it has no usable `{user_claim}`")))?;
    // Cognito writes it as a string.
    if user_claim == "email" && claims["email_verified"] != true && claims["email_verified"] != "true" {
        return Err(invalid(
            "its email is not verified. If the provider never says so, `user_claim` has to name an id",
        ));
    }
    if let Some(missing) = oidc.scopes.iter().find(|scope| !has_scope(claims, scope)) {
        let refusal = Refusal::new(StatusCode::FORBIDDEN, format!("the token lacks the scope `{missing}`"));
        return Err(Refusal { lacks_scope: true, ..refusal });
    }
    let groups_claim = oidc.groups_claim.as_deref().unwrap_or("groups");
    let nested = || groups_claim.split('.').fold(claims, |claims, name| &claims[name]);
    let groups = texts(claims.get(groups_claim).unwrap_or_else(nested));
    Ok(Person { name: name.to_owned(), groups: groups.map(str::to_owned).collect() })
}

/// Few providers mark one as RFC 9068 says, so the others are told by what their other tokens hold.
fn is_access_token(claims: &Value, kind: Option<&str>) -> bool {
    let has = |names: &[&str]| names.iter().any(|name| claims.get(name).is_some());
    let kind = kind.unwrap_or("jwt").to_lowercase();
    // Keycloak names the kind in `typ`, and Cognito in `token_use`.
    let named = claims["typ"].as_str().or(claims["token_use"].as_str()).map(str::to_lowercase);
    // Entra's access tokens name their client, and its ID tokens need not hold a nonce.
    let is_entras_id_token = has(&["tid"]) && has(&["ver"]) && !has(&["azp", "appid"]);
    match (kind.trim_start_matches("application/"), named.as_deref()) {
        ("at+jwt", _) => true,
        (other, _) if other.ends_with("+jwt") => false,
        (_, Some(named)) => matches!(named, "bearer" | "access"),
        _ if has(&["at_hash", "c_hash", "events"]) => false,
        _ if has(&["scope", "scp"]) => true,
        _ if has(&["nonce"]) || is_entras_id_token => false,
        // These tell of a login, and the others of the client that a token was issued to.
        _ => !has(&["auth_time", "amr", "sid"]) || has(&["client_id", "cid", "appid", "tid"]),
    }
}

fn has_scope(claims: &Value, wanted: &str) -> bool {
    let holds = |claim: &str, scope: &str| texts(&claims[claim]).flat_map(str::split_whitespace).any(|it| it == scope);
    // Entra is asked for `api://ID/use`, and writes `use`. With `.default` it chooses the scopes itself.
    let short = wanted.rsplit('/').next().unwrap_or(wanted);
    PROVIDERS_OWN_SCOPES.contains(&wanted)
        || holds("scope", wanted)
        || holds("scp", wanted)
        || holds("scp", short)
        || (short == ".default" && ["scp", "roles"].iter().any(|claim| claims.get(claim).is_some()))
}

/// A claim may hold one text or a list of them.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().flat_map(Value::as_str)
}
