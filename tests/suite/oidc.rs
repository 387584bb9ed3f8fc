//! People who log in with a JWT. A small web server stands in for their provider.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::lab::*;

struct Provider {
    site: Website,
    key: EncodingKey,
    key_id: String,
}

fn new_key(gateway: &Gateway) -> EncodingKey {
    gateway.sh("openssl genrsa 2048 | openssl rsa -traditional -outform DER -out signing.der");
    EncodingKey::from_rsa_der(&std::fs::read(gateway.path("signing.der")).unwrap())
}

impl Provider {
    fn trusted_by(gateway: &Gateway) -> Self {
        Self::trusted_with(gateway, "")
    }

    /// `settings` go into `[oidc]`.
    fn trusted_with(gateway: &Gateway, settings: &str) -> Self {
        let mut provider = Self { site: Website::start(), key: new_key(gateway), key_id: String::new() };
        let issuer = &provider.site.origin;
        let discovery = json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")});
        provider.site.pages.lock().unwrap().insert("/.well-known/openid-configuration".to_owned(), discovery);
        let agent = "[[agent]]\nname = 'sre'\noidc_groups = ['sre']\ngroups = ['ops']\nservers = ['*']";
        gateway.edit_config(|config| {
            format!("{config}\n[oidc]\nissuer = '{issuer}'\naudience = 'gate'\n{settings}\n{agent}")
        });
        provider.publish("first");
        provider
    }

    fn publish(&mut self, key_id: &str) {
        let mut jwk = json!(Jwk::from_encoding_key(&self.key, Algorithm::RS256).unwrap());
        (jwk["kid"], self.key_id) = (key_id.into(), key_id.to_owned());
        let others = [json!({"kty": "unheard of"}), json!({"kty": "oct", "kid": key_id, "k": "c2hhcmVk"})];
        self.site.pages.lock().unwrap().insert("/keys".to_owned(), json!({"keys": [others[0], others[1], jwk]}));
    }

    fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({"iss": self.site.origin, "aud": ["gate"], "exp": now() + 600, "sub": "u1", "groups": ["x", "sre"]});
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }

    fn sign(&self, algorithm: Algorithm, key: &EncodingKey, changes: Value) -> String {
        let mut header = Header::new(algorithm);
        header.kid = Some(self.key_id.clone());
        jsonwebtoken::encode(&header, &self.claims(changes), key).unwrap()
    }

    fn token(&self, changes: Value) -> String {
        self.sign(Algorithm::RS256, &self.key, changes)
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

#[test]
fn only_a_signed_current_token_for_this_gateway_and_a_listed_group_gets_in() {
    let gateway = Gateway::offline("");
    let (mut provider, served) = (Provider::trusted_by(&gateway), gateway.serve_http());
    let challenge = served.get("/mcp").headers["www-authenticate"].to_str().unwrap().to_owned();
    let metadata = served.get(challenge.split('"').nth(1).unwrap().strip_prefix(&served.origin).unwrap()).json();
    assert_eq!(metadata["resource"], format!("{}/mcp", served.origin));
    assert_eq!(metadata["authorization_servers"], json!([provider.site.origin]));

    let encoded = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let unsigned = format!("{}.{}.", encoded(json!({"alg": "none"})), encoded(provider.claims(json!({}))));
    let wrong_claims = [
        json!({"exp": now() - 2}),
        json!({"exp": null}),
        json!({"nbf": now() + 300}),
        json!({"aud": "another"}),
        json!({"aud": null}),
        json!({"iss": "https://another.example"}),
        json!({"iss": null}),
        json!({"sub": null}),
        json!({"sub": "a\nb"}),
        json!({"auth_time": now(), "amr": ["pwd"]}),
    ];
    let forged = [
        unsigned,
        provider.sign(Algorithm::RS256, &new_key(&gateway), json!({})),
        provider.sign(Algorithm::HS256, &EncodingKey::from_secret(b"shared").unwrap(), json!({})),
    ];
    for (place, token) in wrong_claims.map(|claims| provider.token(claims)).iter().chain(&forged).enumerate() {
        assert_eq!(served.bare(token).hello().status, 401, "token {place}");
    }
    assert_eq!(served.bare(&provider.token(json!({"groups": ["dev"]}))).hello().status, 403);
    served.session(&provider.token(json!({"nbf": now() + 5}))).call("list-servers", json!({})).ok();
    assert_eq!(gateway.records("decision").len(), 1);

    let old = provider.token(json!({}));
    provider.key = new_key(&gateway);
    provider.publish("second");
    eventually("the new key to count", || served.bare(&provider.token(json!({}))).hello().status == 200);
    assert_eq!(served.bare(&old).hello().status, 401);
}

#[test]
fn each_person_is_an_agent_of_their_own_under_their_groups_rules() {
    let host = Host::start();
    let gateway = Gateway::on(&host, WRITER);
    let rule = r#"forbid (principal == Agent::"sre", action == Action::"write", resource) when { principal.groups.contains("ops") };"#;
    gateway.write("rules/own.cedar", rule);
    let (provider, served) = (Provider::trusted_by(&gateway), gateway.serve_http());
    let [mut one, mut other] = ["u1", "../u2"].map(|sub| served.session(&provider.token(json!({"sub": sub}))));
    one.run("touch f").fails("POLICY_DENIED");
    let job = one.call("execute-command", json!({"command": "sleep 821", "wait": 0})).running();
    other.call("job-status", json!({"job": job})).fails("NOT_FOUND");
    other.call("list-servers", json!({})).says("data/sre%2F%2E%2E%2Fu2");

    one.headers.insert("authorization", format!("Bearer {}", provider.token(json!({"sub": "u1", "jti": "refreshed"}))));
    one.run("true").stdout();
    gateway.cli(&["lock", "--agent", "sre/u1"]).exits(0);
    one.run("true").fails("LOCKED");
    other.run("true").stdout();
    gateway.cli(&["lock", "--agent", "sre"]).exits(0);
    other.run("true").fails("LOCKED");
    gateway.cli(&["audit", "log", "--agent", "sre/u1"]).says("sleep 821");
    other.headers.insert("mcp-session-id", one.headers["mcp-session-id"].clone());
    assert_eq!(other.request("tools/list", json!({})).status, 404);
}

#[test]
fn only_an_access_token_with_the_scopes_and_a_verified_address_gets_in() {
    let gateway = Gateway::offline("");
    let provider = Provider::trusted_with(&gateway, "scopes = ['openid', 'api://gate/use']\nuser_claim = 'email'");
    let served = gateway.serve_http();
    for (changes, status) in [
        (json!({}), 200),
        (json!({"scope": "openid api://gate/useless"}), 403),
        (json!({"scope": null}), 403),
        (json!({"email_verified": null}), 401),
        (json!({"email_verified": false}), 401),
        (json!({"email_verified": "false"}), 401),
        (json!({"at_hash": "x", "nonce": "n"}), 401),
        // Keycloak
        (json!({"typ": "Bearer", "azp": "client", "aud": ["gate", "account"]}), 200),
        (json!({"typ": "ID", "azp": "client"}), 401),
        (json!({"typ": "Refresh"}), 401),
        // Entra
        (json!({"scope": null, "scp": "use", "tid": "t", "ver": "2.0", "azp": "client", "aud": "gate"}), 200),
        (json!({"scope": null, "tid": "t", "ver": "2.0", "aud": "gate"}), 401),
    ] {
        let mut claims = json!({"scope": "profile api://gate/use", "email": "a@example.com", "email_verified": true});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let answer = served.bare(&provider.token(claims)).hello();
        assert_eq!(answer.status, status, "{changes}: {}", answer.text);
        assert!(status != 403 || answer.headers["www-authenticate"].to_str().unwrap().contains("insufficient_scope"));
    }
}

#[test]
fn the_known_keys_outlast_a_bad_answer_of_the_provider() {
    let gateway = Gateway::offline("");
    let (mut provider, served) = (Provider::trusted_by(&gateway), gateway.serve_http());
    let good = provider.token(json!({}));
    assert_eq!(served.bare(&good).hello().status, 200);
    provider.key_id = "unheard of".to_owned();
    for answer in [json!({"error": "slow down"}), json!({"keys": []}), json!({"keys": ["x".repeat(40_000_000)]})] {
        provider.site.pages.lock().unwrap().insert("/keys".to_owned(), answer);
        // A token that names an unknown key makes it fetch, but only every two seconds.
        std::thread::sleep(std::time::Duration::from_millis(2100));
        assert_eq!(served.bare(&provider.token(json!({}))).hello().status, 401);
        assert_eq!(served.bare(&good).hello().status, 200);
    }
    assert!(megabytes(&served.process, "VmHWM") < 80);
}
