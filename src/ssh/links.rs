//! One host's connections, and the room for channels on them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection::Connection;
use super::login::Dialer;
use super::pipe::{Pipe, Refusal, Start};
use crate::config::Login;
use crate::error::{Code, Result};

const MAX_LINKS: usize = 4;

/// OpenSSH's `MaxSessions`. A host that allows fewer says so by refusing.
const USUAL_CHANNELS: usize = 10;

/// A refusal may only mean that a closed channel's process has not exited yet, so it is soon forgotten.
const REFUSAL_MEMORY: Duration = Duration::from_secs(1);

/// How long a call waits for room before another connection is worth its login.
const PATIENCE: Duration = Duration::from_millis(100);

const EXTRA_LINK_BACKOFF: Duration = Duration::from_secs(30);

/// After each failed login the next one waits twice as long, between these.
const RETRY_BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(4)];

/// How long a closed channel is counted against the host's limit, at most.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

pub struct Links {
    pub server: String,
    pub login: Login,
    pub dialer: Arc<Dialer>,
    state: Mutex<State>,
    freed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    links: Vec<Arc<Link>>,
    /// All callers wait for the same login, so that a refused password is sent once.
    dialing: Option<Shared<BoxFuture<'static, Result<()>>>>,
    failed_at: Option<Instant>,
    /// How many logins in a row have failed, not counting those stopped by a host key.
    failures: u32,
    has_connected: bool,
    /// The system's ssh was refused. It would send a password from askpass again.
    awaits_person: bool,
}

struct Link {
    connection: Arc<Connection>,
    room: Mutex<Room>,
}

#[derive(Default)]
struct Room {
    used: usize,
    /// When the host last refused a channel, and how many it had then.
    refusal: Option<(Instant, usize)>,
    /// Since when each channel that is being set up has waited.
    unanswered: Vec<Instant>,
    is_retired: bool,
    /// The last shell that was started ended without a word.
    has_lost_shell: bool,
}

/// Room for one channel, given back when dropped.
pub struct Slot {
    link: Arc<Link>,
    freed: Arc<Notify>,
    unanswered_since: Option<Instant>,
    refusal: Option<Refusal>,
    /// Unset for a shadow.
    is_counted: bool,
}

impl Links {
    pub fn new(server: &str, login: &Login, dialer: Arc<Dialer>) -> Self {
        Self { server: server.to_owned(), login: login.clone(), dialer, state: Mutex::default(), freed: Arc::default() }
    }

    /// For commands, on a usual host.
    pub fn most_channels(login: &Login) -> usize {
        (USUAL_CHANNELS - 1) * if login.uses_openssh || login.is_explicit { 1 } else { MAX_LINKS }
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().links.iter().any(|link| link.is_usable())
    }

    pub fn state(&self) -> &'static str {
        let is_connected = self.is_connected();
        match &*self.state.lock() {
            _ if is_connected => "connected",
            State { dialing: Some(_), .. } => "connecting",
            State { has_connected: true, .. } => "lost",
            _ => "disconnected",
        }
    }

    pub fn user(&self) -> Option<String> {
        self.state.lock().links.first().map(|link| link.connection.account.user.clone())
    }

    pub fn needs_person(&self) -> bool {
        self.state.lock().links.iter().any(|link| link.is_usable() && !link.connection.is_unattended)
    }

    /// Logs in if need be. `is_deliberate` is for the `connection` tool.
    pub async fn connection(self: &Arc<Self>, is_deliberate: bool) -> Result<Arc<Connection>> {
        loop {
            let login = {
                let mut state = self.state.lock();
                state.links.retain(|link| link.is_usable());
                if let Some(link) = state.links.first() {
                    return Ok(link.connection.clone());
                }
                if state.dialing.is_none() && (self.login.is_explicit || state.awaits_person) && !is_deliberate {
                    let what = if state.has_connected { "the connection was lost" } else { "it is not connected" };
                    let error = match state.awaits_person {
                        true => Code::SshAuthenticationMissing
                            .error("the last login was refused, and is not repeated unasked"),
                        false => {
                            Code::SshConnectionFailed.error(format!("{what}, and this server never logs in by itself"))
                        }
                    };
                    return Err(error.retriable(false).hint("Call `connection` with the action `connect`."));
                }
                state.dialing.get_or_insert_with(|| self.dial()).clone()
            };
            login.await?;
        }
    }

    /// Whether the host allows so few channels that an idle one is in the way.
    pub fn is_cramped(&self) -> bool {
        self.state.lock().links.iter().any(|link| link.room.lock().refusal.is_some_and(|(_, count)| count <= 2))
    }

    /// Waits for room, leaving `spare` channels of each connection to others. `make_room` is called while there is none.
    pub async fn reserve(self: &Arc<Self>, spare: usize, make_room: impl Fn()) -> Result<Slot> {
        let began = Instant::now();
        loop {
            let freed = self.freed.notified();
            let has_link = {
                let mut state = self.state.lock();
                state.links.retain(|link| link.is_usable());
                if let Some(link) = state.links.iter().find(|link| link.take_room(spare)) {
                    return Ok(Slot::new(link, &self.freed, true));
                }
                if state.dialing.is_none() && self.may_grow(&state) && began.elapsed() >= PATIENCE {
                    state.dialing = Some(self.dial());
                }
                !state.links.is_empty()
            };
            if has_link {
                make_room();
                let _ = tokio::time::timeout(PATIENCE, freed).await;
            } else {
                self.connection(false).await?;
            }
        }
    }

    fn may_grow(&self, state: &State) -> bool {
        (1..MAX_LINKS).contains(&state.links.len())
            && !self.login.is_explicit
            && state.links.iter().all(|link| link.connection.is_unattended)
            && state.failed_at.is_none_or(|failed| failed.elapsed() > EXTRA_LINK_BACKOFF)
    }

    /// Whether the host has refused channels, and no further connection can make up for that.
    pub fn is_exhausted(&self) -> bool {
        let state = self.state.lock();
        !self.may_grow(&state) && state.links.iter().any(|link| link.room.lock().refusal.is_some())
    }

    /// A host that has left a new channel unanswered for this long may be gone without a word, so
    /// later calls get a fresh connection. What already runs on the old one is left to its own limits.
    pub fn retire_silent(&self, silence: Duration) {
        for link in &self.state.lock().links {
            let mut room = link.room.lock();
            room.is_retired |= room.unanswered.iter().any(|since| since.elapsed() >= silence);
        }
    }

    pub fn retire_all(&self) {
        self.state.lock().links.drain(..).for_each(|link| link.room.lock().is_retired = true);
    }

    /// The login runs by itself, so that it survives the call that started it.
    fn dial(self: &Arc<Self>) -> Shared<BoxFuture<'static, Result<()>>> {
        let links = self.clone();
        let task = tokio::spawn(async move {
            let retry_at = {
                let state = links.state.lock();
                let pause = RETRY_BACKOFF[0] * (1 << state.failures.saturating_sub(1).min(8));
                state.failed_at.filter(|_| state.failures > 0).map(|failed| failed + pause.min(RETRY_BACKOFF[1]))
            };
            if let Some(moment) = retry_at {
                tokio::time::sleep_until(moment).await;
            }
            let connected = links.dialer.connect(&links.server, &links.login).await;
            tracing::debug!(
                "connecting to {}: {:?}",
                links.server,
                connected.as_ref().map(drop).map_err(|error| error.code)
            );
            let mut state = links.state.lock();
            (state.dialing, state.failed_at) = (None, connected.is_err().then(Instant::now));
            state.awaits_person = links.login.uses_openssh
                && connected.as_ref().is_err_and(|error| error.code == Code::SshAuthenticationMissing);
            let counts = connected
                .as_ref()
                .is_err_and(|error| !matches!(error.code, Code::HostKeyUnknown | Code::HostKeyChanged));
            state.failures = if counts { state.failures + 1 } else { 0 };
            state.links.push(Arc::new(Link { connection: connected?, room: Mutex::default() }));
            state.has_connected = true;
            links.freed.notify_waiters();
            Ok(())
        });
        task.map(|joined| joined.unwrap_or_else(|error| Err(Code::SshConnectionFailed.error(error.to_string()))))
            .boxed()
            .shared()
    }
}

impl Link {
    fn is_usable(&self) -> bool {
        !self.connection.is_closed() && !self.room.lock().is_retired
    }

    fn take_room(&self, spare: usize) -> bool {
        let mut room = self.room.lock();
        let learnt =
            room.refusal.filter(|(when, count)| when.elapsed() < if *count == 0 { PATIENCE } else { REFUSAL_MEMORY });
        let has_room = room.used < learnt.map_or(usize::MAX, |(_, count)| count).min(USUAL_CHANNELS - spare);
        room.used += usize::from(has_room);
        has_room
    }
}

impl Slot {
    fn new(link: &Arc<Link>, freed: &Arc<Notify>, is_counted: bool) -> Self {
        Self { link: link.clone(), freed: freed.clone(), unanswered_since: None, refusal: None, is_counted }
    }

    /// Tells how the connection stands, and takes no room.
    pub fn shadow(&self) -> Self {
        Self::new(&self.link, &self.freed, false)
    }

    /// Nothing if the host has no room after all. The channel counts as unanswered until [`Self::answered`].
    pub async fn open(&mut self, start: Start<'_>) -> Result<Option<Pipe>> {
        self.link.room.lock().unanswered.push(*self.unanswered_since.insert(Instant::now()));
        match Pipe::open(&self.link.connection, start).await {
            Ok(Some((pipe, refusal))) => {
                self.refusal = Some(refusal);
                Ok(Some(pipe))
            }
            Ok(None) => {
                self.note_refusal();
                Ok(None)
            }
            Err(error) => {
                self.link.room.lock().is_retired = true;
                Err(Code::SshConnectionFailed
                    .error(format!("the connection was lost before anything was sent: {error}")))
            }
        }
    }

    /// For a channel that has closed early: whether the host had no room for it after all.
    pub fn was_refused(&mut self) -> bool {
        self.refusal.take().is_some_and(|refusal| refusal.has_come()).then(|| self.note_refusal()).is_some()
    }

    fn note_refusal(&self) {
        let mut room = self.link.room.lock();
        room.refusal = Some((Instant::now(), room.used - 1));
    }

    /// The room is given back once the host has let go of the channel.
    pub fn close(self, pipe: Pipe) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(tokio::time::timeout(CLOSE_WAIT, pipe.close().map(|()| drop(self))));
        }
    }

    pub fn has_sh(&self) -> bool {
        self.link.connection.has_sh.load(Ordering::Relaxed)
    }

    /// Dropbear can take the end of an earlier channel's process for that of a new one, so once is no failure.
    pub fn may_retry_shell(&self) -> bool {
        let mut room = self.link.room.lock();
        room.has_lost_shell = !room.has_lost_shell;
        room.has_lost_shell
    }

    pub fn found_sh(&self) {
        self.link.room.lock().has_lost_shell = false;
        self.link.connection.has_sh.store(true, Ordering::Relaxed);
    }

    /// Room on the same connection, if there is some right now.
    pub fn sibling(&self) -> Option<Self> {
        self.link.take_room(0).then(|| Self::new(&self.link, &self.freed, true))
    }

    pub async fn next_sibling(&self) -> Self {
        loop {
            let freed = self.freed.notified();
            match self.sibling() {
                Some(slot) => return slot,
                None => freed.await,
            }
        }
    }

    pub fn shares_link(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.link, &other.link)
    }

    pub fn answered(&mut self) {
        self.link.connection.has_opened.cancel();
        let mut room = self.link.room.lock();
        if let Some(place) =
            self.unanswered_since.take().and_then(|since| room.unanswered.iter().position(|other| *other == since))
        {
            room.unanswered.swap_remove(place);
        }
    }

    pub fn is_usable(&self) -> bool {
        self.link.is_usable()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.answered();
        self.link.room.lock().used -= usize::from(self.is_counted);
        self.freed.notify_waiters();
    }
}
