//! One host's open channels: its warm workers, its SFTP session, and the calls that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::links::Links;
use super::sftp::Session;
use super::worker::Worker;
use crate::config::Server;
use crate::error::{Code, Error, Result};
use crate::gate::Terms;
use crate::redact::Redactor;

/// A host that takes longer than this over a new channel, while a call times out, is taken for gone.
const SILENCE: Duration = Duration::from_millis(900);

pub struct Pool {
    pub links: Arc<Links>,
    workers: Mutex<Workers>,
    sftp: tokio::sync::Mutex<Option<Arc<Session>>>,
}

#[derive(Default)]
struct Workers {
    idle: Vec<Worker>,
    waiting: VecDeque<oneshot::Sender<Worker>>,
}

impl Pool {
    pub fn new(server: &Server, redactor: Arc<Redactor>) -> Self {
        Self {
            links: Arc::new(Links::new(&server.name, &server.login, redactor)),
            workers: Mutex::default(),
            sftp: Default::default(),
        }
    }

    pub async fn worker(self: &Arc<Self>, terms: &Terms) -> Result<Worker> {
        let waited =
            terms.unless_stopped("waiting for a connection or a free channel; nothing ran", self.next_worker()).await;
        waited.map_err(|error| self.after_waiting(error))
    }

    pub async fn sftp(&self, terms: &Terms) -> Result<Arc<Session>> {
        let waited = terms.unless_stopped("waiting for a connection or a free channel", self.session()).await;
        waited.map_err(|error| self.after_waiting(error))
    }

    /// Hands a worker to the call that has waited longest, or keeps it warm.
    pub fn release(&self, mut worker: Worker) {
        let mut workers = self.workers.lock();
        while let Some(waiter) = workers.waiting.pop_front() {
            match waiter.send(worker) {
                Ok(()) => return,
                Err(unwanted) => worker = unwanted,
            }
        }
        workers.idle.push(worker);
    }

    /// Takes whichever comes first: a worker that another call is done with, or a new one.
    async fn next_worker(self: &Arc<Self>) -> Result<Worker> {
        loop {
            let (sender, mut released) = oneshot::channel();
            {
                let mut workers = self.workers.lock();
                while let Some(mut worker) = workers.idle.pop() {
                    if worker.is_ready() {
                        return Ok(worker);
                    }
                }
                workers.waiting.retain(|waiter| !waiter.is_closed());
                workers.waiting.push_back(sender);
            }
            let mut worker = loop {
                tokio::select! {
                    biased;
                    Ok(worker) = &mut released => break worker,
                    started = self.start_worker() => started?,
                }
            };
            if worker.is_ready() {
                return Ok(worker);
            }
        }
    }

    /// Once it has room, the start runs by itself, so the worker is not lost if its caller is served first.
    async fn start_worker(self: &Arc<Self>) -> Result<()> {
        let close_unused_sftp = || {
            drop(self.sftp.try_lock().map(|mut session| {
                session.take_if(|session| Arc::strong_count(session) == 1 && self.links.is_cramped())
            }))
        };
        let slot = self.links.reserve(1, close_unused_sftp).await?;
        let pool = self.clone();
        let start = tokio::spawn(async move {
            let worker = pool.within_ready_time("a shell", Worker::start(slot)).await?;
            worker.into_iter().for_each(|worker| pool.release(worker));
            Ok(())
        });
        start.await.unwrap_or_else(|error| Err(Code::UnknownError.error(error.to_string())))
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut kept = self.sftp.lock().await;
        loop {
            if let Some(session) = kept.as_ref().filter(|session| session.is_usable()) {
                return Ok(session.clone());
            }
            *kept = None;
            let slot = self.links.reserve(0, || drop(self.workers.lock().idle.pop())).await?;
            *kept = self.within_ready_time("SFTP", Session::start(slot)).await?.map(Arc::new);
        }
    }

    async fn within_ready_time<T>(&self, what: &str, start: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.links.login.shell_ready_timeout;
        tokio::pin!(start);
        tokio::time::timeout(limit, &mut start).await.unwrap_or_else(|_| {
            self.links.retire_silent(limit.min(SILENCE) / 2);
            let message = format!("the host did not start {what} within {} s, so nothing ran", limit.as_secs_f64());
            Err(Code::SshConnectionTimeout
                .error(message)
                .hint("The connection may be dead, or the login's rc file may wait for input."))
        })
    }

    fn after_waiting(&self, error: Error) -> Error {
        if matches!(error.code, Code::CommandTimeout | Code::OperationTimeout) {
            self.links.retire_silent(SILENCE);
        }
        error
    }
}
