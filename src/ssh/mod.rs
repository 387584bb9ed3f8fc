//! The executor. Every way to a host takes a permit, and works from the plan in it. Only the operator's
//! `trust` greets a host without one.

mod acl;
mod capture;
mod command;
mod connection;
mod doctor;
mod forward;
mod frames;
mod job;
mod links;
mod login;
mod look;
mod pipe;
mod pool;
mod quick_write;
mod raw;
pub mod scan;
mod script;
mod sftp;
mod sh;
mod spool;
mod survey;
mod worker;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

pub use acl::kept_mode;
pub use command::Ending;
pub use connection::Stream;
pub use doctor::Finding;
pub use forward::Forwarder;
pub use job::{HostJob, Killed, RETENTION};
pub use login::{Dialer, Offer, Route, entries_for, fingerprint};
pub use sftp::{Files, OpenFile};
pub use spool::{Live, Span, Wanted};
pub use survey::{Answer, Sudo};

use crate::config::{Config, Server};
use crate::error::Result;
use crate::facts::Facts;
use crate::gate::{LookPermit, Permit, Terms};
use crate::redact::Redactor;
use pool::Pool;

/// For each server.
const MOST_CLOSING: usize = 2;

/// What came of acting on a permit.
pub enum Acted<T> {
    Done(T),
    /// The host's paths are not as they were judged, so nothing was done. These are the facts to judge by.
    Stale(Facts),
}

pub struct Executor {
    hosts: Mutex<HashMap<String, Arc<Host>>>,
    /// Those that were disconnected while calls still used them.
    closing: Mutex<Vec<(String, Weak<Host>)>>,
    redactor: Arc<Redactor>,
    dialer: Arc<Dialer>,
}

struct Host {
    pool: Arc<Pool>,
    redactor: Arc<Redactor>,
    /// The login home behind each `command_template`, and behind none.
    homes: Mutex<HashMap<Option<String>, String>>,
    used_at: Mutex<Instant>,
    /// The agents that have called `connect`, and not `disconnect` since.
    holders: Mutex<HashSet<String>>,
    /// As of the last `connect`.
    platform: Mutex<Option<String>>,
    sftp_habits: Mutex<quick_write::Habits>,
}

impl Executor {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self {
            hosts: Mutex::default(),
            closing: Mutex::default(),
            dialer: Arc::new(Dialer::new(redactor.clone())),
            redactor,
        }
    }

    /// `connected`, `connecting`, `lost` or `disconnected`.
    pub fn state(&self, server: &Server) -> &'static str {
        self.hosts.lock().get(&server.name).map_or("disconnected", |host| host.pool.links.state())
    }

    pub fn most_channels(server: &Server) -> usize {
        links::Links::most_channels(&server.login)
    }

    pub fn known_platform(&self, server: &Server) -> Option<String> {
        self.hosts.lock().get(&server.name)?.platform.lock().clone()
    }

    /// The account that it is logged in to, which the ssh config may have chosen.
    pub fn known_user(&self, server: &Server) -> Option<String> {
        let connected = self.hosts.lock().get(&server.name).and_then(|host| host.pool.links.user());
        connected.or_else(|| server.login.username.clone())
    }

    /// Lets go of the connections that nothing has used for their `idle_timeout`, unless a new login would need a person.
    pub fn close_idle(&self) {
        self.hosts.lock().retain(|_, host| {
            let links = &host.pool.links;
            if Arc::strong_count(host) > 1 {
                *host.used_at.lock() = Instant::now();
            }
            links.login.idle_timeout.is_none_or(|limit| host.used_at.lock().elapsed() < limit) || links.needs_person()
        });
    }

    /// The one deliberate login.
    pub async fn connect(&self, permit: &Permit, agent: &str) -> Result<()> {
        let host = self.host(permit);
        permit.confirm()?;
        permit.unless_stopped("logging in", host.pool.links.connection(true)).await?;
        host.holders.lock().insert(agent.to_owned());
        Ok(())
    }

    /// The connections close once no other agent holds them, and the calls that use them have ended.
    pub fn disconnect(&self, permit: &Permit, agent: &str) {
        let host = self.host(permit);
        let mut holders = host.holders.lock();
        holders.remove(agent);
        let mut closing = self.closing.lock();
        closing.retain(|(_, host)| host.strong_count() > 0);
        // Each new login would get connections of its own beside those that calls still use.
        let name = &permit.server().name;
        if holders.is_empty() && closing.iter().filter(|(other, _)| other == name).count() < MOST_CLOSING {
            closing.extend(self.hosts.lock().remove(name).map(|host| (name.clone(), Arc::downgrade(&host))));
        }
    }

    /// The login home, if an earlier call has learnt it. Commands see it from inside any `command_template`.
    pub fn known_home(&self, server: &Server, for_command: bool) -> Option<String> {
        let host = self.hosts.lock().get(&server.name).filter(|host| host.pool.links.login == server.login).cloned()?;
        host.homes.lock().get(&home_key(server, for_command)).cloned()
    }

    /// Lets go of the connections to servers that were removed or that log in differently now.
    pub fn keep_only(&self, config: &Config) {
        let logins: HashMap<_, _> = config.servers.iter().map(|server| (&server.name, &server.login)).collect();
        self.hosts.lock().retain(|name, host| logins.get(name) == Some(&&host.pool.links.login));
    }

    /// Answers the plan's questions, and checks its paths.
    pub async fn look(&self, permit: &LookPermit, facts: Facts, state_dir: &std::path::Path) -> Result<Facts> {
        let host = self.host(permit);
        let for_command = permit.plan().command().is_some();
        let facts = if for_command {
            host.look_by_shell(permit).await?
        } else {
            Files::look(host.clone(), permit, facts, state_dir).await?
        };
        host.homes.lock().extend(facts.home.clone().map(|home| (home_key(permit.server(), for_command), home)));
        Ok(facts)
    }

    fn host(&self, terms: &Terms) -> Arc<Host> {
        let server = terms.server();
        let mut hosts = self.hosts.lock();
        if let Some(host) = hosts.get(&server.name).filter(|host| host.pool.links.login == server.login) {
            *host.used_at.lock() = Instant::now();
            return host.clone();
        }
        let pool = Arc::new(Pool::new(server, self.dialer.clone()));
        let host = Arc::new(Host {
            pool,
            redactor: self.redactor.clone(),
            homes: Mutex::default(),
            platform: Mutex::default(),
            sftp_habits: Mutex::default(),
            holders: Mutex::default(),
            used_at: Mutex::new(Instant::now()),
        });
        hosts.insert(server.name.clone(), host.clone());
        host
    }
}

fn home_key(server: &Server, for_command: bool) -> Option<String> {
    server.command_template.clone().filter(|_| for_command)
}
