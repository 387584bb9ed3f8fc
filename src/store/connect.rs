//! Reads a connection URL as libpq does, and finds the writable primary among its hosts.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use percent_encoding::percent_decode_str;
use regex::Regex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::Secret;
use crate::endpoint::Endpoint;
use crate::redact::Redactor;
use crate::web::causes;

/// How long one host has before the next is tried beside it, and how long in all.
const HEAD_START: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_millis(2500);

/// During an outage, a program that prints the URL is run only this often.
const PROGRAM_PAUSE: Duration = Duration::from_secs(2);

/// One `key=value` of a connection string, or else a word that the library is to complain of.
static SETTING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\w+\s*=\s*(?:'(?:\\.|[^\\'])*'|(?:\\.|\S)*)|\S+").expect("valid"));

pub struct Connector {
    url: Secret,
    redactor: Arc<Redactor>,
    fetched: tokio::sync::Mutex<Option<(Instant, SecretString)>>,
}

/// The files that the URL names, which the library does not know of.
#[derive(Default)]
struct Certificates {
    authority: Option<String>,
    own: Option<String>,
    key: Option<String>,
}

impl Connector {
    pub fn new(url: Secret, redactor: Arc<Redactor>) -> Self {
        Self { url, redactor, fetched: Default::default() }
    }

    /// The URL is read anew, since its password may have been rotated.
    pub async fn connect(&self) -> Result<Client, String> {
        let (config, certificates) =
            parse(self.url().await?.expose_secret()).map_err(|why| format!("`store.url` {why}"))?;
        if let Some(password) = config.get_password() {
            self.redactor.add_secret(&String::from_utf8_lossy(password).as_ref().into());
        }
        let tls = (config.get_ssl_mode() != SslMode::Disable).then(|| certificates.tls()).transpose()?;
        let count = config.get_hosts().len().max(config.get_hostaddrs().len());
        let mut tries: FuturesUnordered<_> = (0..count).map(|place| try_host(&config, place, tls.clone())).collect();
        let mut failures = Vec::new();
        while let Some(tried) = tries.next().await {
            match tried {
                Ok(client) => return Ok(client),
                Err(why) => failures.push(why),
            }
        }
        Err(if failures.is_empty() { "`store.url` names no host".to_owned() } else { failures.join("; ") })
    }

    async fn url(&self) -> Result<SecretString, String> {
        let mut fetched = self.fetched.lock().await;
        let is_program = matches!(self.url, Secret::Command { .. });
        if let Some((_, url)) = fetched.as_ref().filter(|(at, _)| is_program && at.elapsed() < PROGRAM_PAUSE) {
            return Ok(url.clone());
        }
        let url = self.url.fetch().await.map_err(|why| format!("`store.url` is not available: {why}"))?;
        Ok(fetched.insert((Instant::now(), url)).1.clone())
    }
}

fn parse(url: &str) -> Result<(Config, Certificates), String> {
    let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
    // A password may hold a question mark.
    let query = url.find('@').map_or(url.find('?'), |at| url[at..].find('?').map(|mark| at + mark));
    let (start, settings, separator) = match (is_url, query) {
        (true, Some(mark)) => (&url[..=mark], url[mark + 1..].split('&').collect(), "&"),
        (true, None) => (url, Vec::new(), "&"),
        (false, _) => ("", SETTING.find_iter(url).map(|setting| setting.as_str()).collect(), " "),
    };
    let (mut kept, mut certificates) = (Vec::new(), Certificates::default());
    for setting in settings {
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let (key, value) = (key.trim(), value.trim().trim_matches('\''));
        let file =
            || Some(if is_url { percent_decode_str(value).decode_utf8_lossy() } else { value.into() }.into_owned());
        match (key, value) {
            // The certificate and its name are always checked.
            ("sslmode", "verify-ca" | "verify-full") => kept.push("sslmode=require"),
            ("sslrootcert", "system") | ("sslmode", "allow") | ("gssencmode", "disable" | "prefer") => {}
            ("client_encoding" | "fallback_application_name" | "sslcompression" | "sslsni", _) => {}
            ("sslrootcert", _) => certificates.authority = file(),
            ("sslcert", _) => certificates.own = file(),
            ("sslkey", _) => certificates.key = file(),
            ("target_session_attrs", "any" | "read-write" | "primary") => {}
            ("target_session_attrs", _) => {
                return Err(
                    "has a target_session_attrs that asks for a standby, which may not know of a lock".to_owned()
                );
            }
            ("passfile" | "service" | "sslpassword" | "sslcrl" | "sslcrldir" | "gssencmode" | "require_auth", _) => {
                return Err(format!(
                    "has `{key}`, which is not supported; `url = {{ file = … }}` keeps a password apart"
                ));
            }
            _ => kept.push(setting),
        }
    }
    let parsed = format!("{start}{}", kept.join(separator)).parse::<Config>();
    let mut config = parsed.map_err(|error| format!("cannot be read: {}", causes(&error)))?;
    let is_here =
        |host: &Host| !matches!(host, Host::Tcp(name) if !Endpoint { host: name.clone(), port: 0 }.is_loopback());
    let is_local = config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
    // With `prefer`, anyone on the way could turn TLS off, and then lift locks and approve asks.
    if config.get_ssl_mode() == SslMode::Prefer {
        let wants_tls = !is_local || certificates.authority.is_some() || certificates.own.is_some();
        config.ssl_mode(if wants_tls { SslMode::Require } else { SslMode::Disable });
    }
    Ok((config, certificates))
}

impl Certificates {
    fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = match &self.authority {
            None => builder.with_platform_verifier().map_err(|error| error.to_string())?,
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(read_certificates("sslrootcert", path)?);
                builder.with_root_certificates(roots)
            }
        };
        let config = match (&self.own, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(own), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("sslkey {key}: {error}"))?;
                let chain = read_certificates("sslcert", own)?;
                builder.with_client_auth_cert(chain, key).map_err(|error| format!("sslcert {own}: {error}"))?
            }
            _ => return Err("`store.url` needs both sslcert and sslkey, or neither".to_owned()),
        };
        Ok(MakeRustlsConnect::new(config))
    }
}

fn read_certificates(key: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match read {
        Ok(certificates) if certificates.is_empty() => Err(format!("{key} {path} holds no certificate")),
        read => read.map_err(|error| format!("{key} {path}: {error}")),
    }
}

/// The library would try the hosts one after another, and wait for ever on one that says nothing.
async fn try_host(all: &Config, place: usize, tls: Option<MakeRustlsConnect>) -> Result<Client, String> {
    let (config, name) = one_host(all, place);
    let delay = HEAD_START * place.min(6) as u32;
    let connect = async {
        tokio::time::sleep(delay).await;
        let (client, connection): (_, BoxFuture<_>) = match tls {
            Some(tls) => config.connect(tls).await.map(|(client, connection)| (client, Box::pin(connection) as _))?,
            None => config.connect(NoTls).await.map(|(client, connection)| (client, Box::pin(connection) as _))?,
        };
        tokio::spawn(connection);
        Ok::<_, tokio_postgres::Error>(client)
    };
    let tried = tokio::time::timeout(PATIENCE, connect).await.map_err(|_| format!("{name}: no answer"))?;
    tried.map_err(|error| match causes(&error) {
        why if why.contains("UnknownIssuer") => format!("{name}: {why}; name its authority with sslrootcert"),
        why if why.contains("CaUsedAsEndEntity") || why.contains("UnsupportedCertVersion") => {
            format!("{name}: its certificate has to be X.509 version 3, with a subjectAltName and without CA:TRUE")
        }
        why if why.contains("does not allow writes") => format!("{name}: it is a standby, or else read-only"),
        why => format!("{name}: {why}"),
    })
}

/// With what to call it.
fn one_host(all: &Config, place: usize) -> (Config, String) {
    let mut one = Config::new();
    one.target_session_attrs(TargetSessionAttrs::ReadWrite)
        .application_name(all.get_application_name().unwrap_or("sshgate"))
        .keepalives_idle(all.get_keepalives_idle().min(Duration::from_secs(30)))
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        // So that another address of the same name still gets its turn.
        .connect_timeout(PATIENCE / 2);
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    let address = all.get_hostaddrs().get(place);
    address.map(|address| one.hostaddr(*address));
    let host = match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => name.clone(),
        #[cfg(unix)]
        Some(Host::Unix(folder)) => folder.to_string_lossy().into_owned(),
        None => address.map(ToString::to_string).unwrap_or_default(),
    };
    let port = all.get_ports().get(place).or(all.get_ports().first()).copied().unwrap_or(5432);
    one.host(&host).port(port);
    (one, format!("{host}:{port}"))
}
