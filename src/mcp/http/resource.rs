//! The gateway as an OAuth resource (RFC 9728): its address, and where a client gets a token for it.

use serde_json::{Value, json};

use crate::config::Config;

const METADATA: &str = "/.well-known/oauth-protected-resource";

pub enum Page {
    Mcp,
    Metadata,
}

/// The path that `[http] url` puts in front of `/mcp`.
fn prefix(config: &Config) -> &str {
    let path = config.http.url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
    path.strip_suffix("/mcp").unwrap_or(path)
}

/// A proxy in front may have taken the prefix off, or not.
pub fn page(path: &str, config: &Config) -> Option<Page> {
    let prefix = prefix(config);
    let is_mcp = |path: &str| path == "/mcp" || path.strip_prefix(prefix) == Some("/mcp");
    let path = path.trim_end_matches('/');
    match path.strip_prefix(METADATA).or_else(|| path.strip_prefix(prefix)?.strip_prefix(METADATA)) {
        Some(rest) => (rest.is_empty() || rest == prefix || is_mcp(rest)).then_some(Page::Metadata),
        None => is_mcp(path).then_some(Page::Mcp),
    }
}

pub fn metadata(origin: &str, config: &Config) -> Value {
    let resource = format!("{origin}{}/mcp", prefix(config));
    let mut fields = json!({"resource": resource, "resource_name": "sshgate", "bearer_methods_supported": ["header"]});
    if let Some(oidc) = &config.oidc {
        fields["authorization_servers"] = json!([oidc.issuer]);
        if !oidc.scopes.is_empty() {
            fields["scopes_supported"] = json!(oidc.scopes);
        }
    }
    fields
}

/// The value of `WWW-Authenticate`. `error` is one of RFC 6750's.
pub fn challenge(origin: &str, config: &Config, error: Option<&str>) -> String {
    let mut challenge = format!(r#"Bearer resource_metadata="{origin}{METADATA}{}/mcp""#, prefix(config));
    challenge.extend(error.map(|error| format!(r#", error="{error}""#)));
    let scopes = config.oidc.as_ref().map(|oidc| oidc.scopes.join(" ")).filter(|scopes| !scopes.is_empty());
    challenge.extend(scopes.map(|scopes| format!(r#", scope="{scopes}""#)));
    challenge
}
