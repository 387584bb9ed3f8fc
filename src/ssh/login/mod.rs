//! From a server's settings to a connection whose every host key is checked and whose user is logged in.

mod auth;
mod desktop;
mod handshake;
mod key_file;
mod known_hosts;
mod openssh;
mod proxy;
mod route;
mod ssh_config;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use russh::client::Handle;
use russh::keys::PublicKey;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

pub use handshake::KeyCheck;
pub use known_hosts::entries_for;
pub use known_hosts::{Trusted, fingerprint};
pub use openssh::Master;
pub use route::Route;

use super::connection::{Account, Carrier, Connection, Listeners, Stream};
use crate::config::{Login, Secret};
use crate::error::{Code, Error, Result};
use crate::gate::Terms;
use crate::redact::Redactor;
use route::Hop;

/// OpenSSH starts to drop connections once ten have not logged in yet.
const LOGINS_AT_ONCE: usize = 8;

pub struct Dialer {
    redactor: Arc<Redactor>,
    doors: Mutex<HashMap<(String, u16), Arc<Semaphore>>>,
    /// By the hash of each password and code, how surely an account has refused it. Sending one again could
    /// lock the account.
    strikes: Mutex<HashMap<String, u8>>,
}

/// A host key that waits for the operator's word.
pub struct Offer {
    pub hop: String,
    pub key: PublicKey,
    pub trusted: Trusted,
    /// It is the server's, not a jump host's.
    pub is_last: bool,
}

/// How far a chain of hops has got.
#[derive(Default)]
struct Chain {
    handles: Vec<Handle<KeyCheck>>,
    helper: Option<proxy::Helper>,
    needs_person: bool,
}

impl Dialer {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, doors: Mutex::default(), strikes: Mutex::default() }
    }

    pub(super) async fn connect(&self, server: &str, login: &Login) -> Result<Arc<Connection>> {
        let route = within_time(login, Route::resolve(login)).await?;
        let address = route.hops.first().map(|hop| (hop.host.clone(), hop.port)).unwrap_or_default();
        let door = self.doors.lock().entry(address).or_insert_with(|| Arc::new(Semaphore::new(LOGINS_AT_ONCE))).clone();
        let turn = door.acquire_owned().await;
        let connection = Arc::new(match login.uses_openssh {
            true => within_time(login, Master::connect(server, login, &route)).await?,
            false => within_time(login, self.log_in(server, login, &route)).await?,
        });
        // sshd counts a login as pending for a moment after it has accepted it.
        let own = connection.clone();
        tokio::spawn(tokio::time::timeout(login.shell_ready_timeout, async move {
            own.await_answer().await;
            drop(turn);
        }));
        Ok(connection)
    }

    pub(super) async fn sudo_password(&self, terms: &Terms) -> Result<Option<SecretString>> {
        let Some(secret) = &terms.server().sudo_password else { return Ok(None) };
        let fetching = fetch("sudo_password", secret, &self.redactor);
        let password = terms.unless_stopped("fetching the sudo password", fetching).await?;
        let problem = if password.expose_secret().contains(['\n', '\r']) {
            "`sudo_password` holds a line break, which sudo cannot take"
        } else if self.strikes.lock().contains_key(&sudo_strike(&terms.server().name, &password)) {
            "sudo refused the password before, and it is not sent again until it changes or the gateway restarts"
        } else {
            return Ok(Some(password));
        };
        Err(Code::SudoRefused.error(problem).hint("The owner has to correct sudo_password."))
    }

    pub(super) fn refuse_sudo_password(&self, server: &str, password: &SecretString) {
        self.strikes.lock().insert(sudo_strike(server, password), auth::REFUSED);
    }

    async fn log_in(&self, server: &str, login: &Login, route: &Route) -> Result<Connection> {
        let (mut chain, listeners, mut account) = (Chain::default(), Listeners::default(), Account::default());
        for (place, hop) in route.hops.iter().enumerate() {
            let is_last = place + 1 == route.hops.len();
            let enter = async {
                let listeners = if is_last { listeners.clone() } else { Listeners::default() };
                let (handle, key) =
                    self.greet(server, login, route, hop, &mut chain, listeners).await.map_err(|it| it.0)?;
                let method = self.enter(handle, hop, &mut chain).await?;
                Ok(Account { user: hop.user.clone(), host_key: key, method })
            };
            account = enter.await.map_err(|error| at_hop(route, place, error))?;
        }
        let carrier =
            Carrier::Builtin { hops: chain.handles, _helper: chain.helper.map(|helper| Box::new(helper) as _) };
        Ok(Connection::new(carrier, listeners, account, !chain.needs_person))
    }

    /// The first key on the way that is not trusted yet, or else a description of the server's. Only jump hosts are logged in to.
    pub async fn first_offer(&self, server: &str, login: &Login) -> Result<Result<Offer, String>> {
        within_time(login, async {
            let (route, mut chain) = (Route::resolve(login).await?, Chain::default());
            for (place, hop) in route.hops.iter().enumerate() {
                let entered = match self.greet(server, login, &route, hop, &mut chain, Listeners::default()).await {
                    Ok((_, key)) if place + 1 == route.hops.len() => return Ok(Err(key)),
                    Ok((handle, _)) => self.enter(handle, hop, &mut chain).await,
                    Err((error, Some(key))) if error.code == Code::HostKeyUnknown => {
                        return Ok(Ok(Offer {
                            hop: hop.to_string(),
                            key,
                            trusted: Trusted::load(server, hop)?,
                            is_last: place + 1 == route.hops.len(),
                        }));
                    }
                    Err((error, _)) => Err(error),
                };
                entered.map_err(|error| at_hop(&route, place, error))?;
            }
            Err(Code::SshConnectionFailed.error("the route is empty"))
        })
        .await
    }

    /// Reaches the next hop and checks its key, which it describes.
    async fn greet(
        &self,
        server: &str,
        login: &Login,
        route: &Route,
        hop: &Hop,
        chain: &mut Chain,
        listeners: Listeners,
    ) -> Result<(Handle<KeyCheck>, String), (Error, Option<PublicKey>)> {
        let reach = async {
            let trusted = Trusted::load(server, hop)?;
            let stream: Stream = match chain.handles.last() {
                Some(before) => super::connection::dial(before, &hop.address()).await?,
                None => proxy::open(&route.entry, hop, &self.redactor, &mut chain.helper).await?,
            };
            Ok((stream, trusted))
        };
        let (stream, trusted) = reach.await.map_err(|error| (error, None))?;
        match (handshake::shake_hands(stream, login, hop, trusted, listeners).await, &mut chain.helper) {
            (Err((error, None)), Some(helper)) if chain.handles.is_empty() => Err((helper.explain(error).await, None)),
            (greeted, _) => greeted,
        }
    }

    async fn enter(&self, mut handle: Handle<KeyCheck>, hop: &Hop, chain: &mut Chain) -> Result<String> {
        let entry = auth::log_in(&mut handle, hop, self).await?;
        chain.needs_person |= entry.needs_person;
        chain.handles.push(handle);
        Ok(entry.method)
    }
}

fn at_hop(route: &Route, place: usize, error: Error) -> Error {
    match route.hops.get(place).filter(|_| place + 1 < route.hops.len()) {
        Some(hop) => Error { message: format!("at the jump host {hop}: {}", error.message), ..error },
        None => error,
    }
}

fn sudo_strike(server: &str, password: &SecretString) -> String {
    crate::text::sha256_hex(format!("sudo {server} {}", password.expose_secret()))
}

async fn fetch(key: &str, secret: &Secret, redactor: &Redactor) -> Result<SecretString> {
    let missing = |why| Code::SshAuthenticationMissing.error(format!("`{key}` is not available: {why}"));
    secret.fetch().await.map_err(missing).inspect(|fetched| redactor.add_secret(fetched))
}

async fn within_time<T>(login: &Login, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(login.connection_timeout, work).await.unwrap_or_else(|_| {
        let (host, seconds) = (login.address().host, login.connection_timeout.as_secs_f64());
        Err(Code::SshConnectionTimeout
            .error(format!("{host} did not complete a login within {seconds} s"))
            .hint("A firewall may drop the packets, or a key may be waiting for a touch."))
    })
}

fn failed(hop: &Hop, error: impl std::fmt::Display) -> Error {
    Code::SshConnectionFailed.error(format!("cannot connect to {}: {error}", hop.address()))
}
