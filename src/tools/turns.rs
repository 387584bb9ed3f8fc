//! Keeps calls that could undermine each other's judgement out of one root at the same time.
//!
//! A call that can make or move links has its root to itself, or it could swap a path of another call
//! between the check and the use. And while an approved call runs, nothing may change its inputs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Gateway;
use crate::config::Server;
use crate::error::{Code, Error, Result};
use crate::facts::Facts;
use crate::gate::Terms;
use crate::jobs::Claim;
use crate::plan::Plan;

/// A job may hold its inputs for hours, so a call does not wait for that as long as it could.
const INPUT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Turns {
    claims: Mutex<Vec<Arc<Claim>>>,
    released: Notify,
}

/// One call's place among the others, held from its first permit to its end.
pub struct Turn {
    turns: Arc<Turns>,
    claim: Option<Arc<Claim>>,
}

fn is_doubtful(facts: &Facts) -> bool {
    !facts.listings.is_empty() || !facts.examined.is_empty()
}

impl Turns {
    async fn take(&self, wanted: &Arc<Claim>) -> Result<()> {
        let deadline = tokio::time::Instant::now() + INPUT_PATIENCE;
        loop {
            let released = self.released.notified();
            let is_about_inputs = {
                let mut claims = self.claims.lock();
                let Some(rival) = claims.iter().find(|claim| claim.conflicts_with(wanted)) else {
                    claims.push(wanted.clone());
                    return Ok(());
                };
                !(rival.is_exclusive || wanted.is_exclusive)
            };
            if !is_about_inputs {
                released.await;
            } else if tokio::time::timeout_at(deadline, released).await.is_err() {
                return Err(in_the_way(wanted, "another call or job").hint("Try again once that has ended."));
            }
        }
    }
}

/// A background job cannot be waited for, since nothing tells when it ends.
async fn check_background_jobs(wanted: &Claim, terms: &Terms, gateway: &Gateway) -> Result<()> {
    let rivals = gateway.still_running(terms, |note| note.blocks(wanted, terms.server())).await?;
    match rivals.iter().find(|note| note.label.agent == terms.agent()) {
        Some(own) => {
            Err(in_the_way(wanted, &format!("background {}", own.label.id)).hint("Try again once that job has ended."))
        }
        None if !rivals.is_empty() => Err(in_the_way(wanted, "other work").hint("Try again later.")),
        None => Ok(()),
    }
}

fn in_the_way(wanted: &Claim, rival: &str) -> Error {
    Code::Busy.error(match wanted {
        Claim { is_exclusive: true, .. } => format!("it can move links in a root that {rival} uses; nothing ran"),
        Claim { holds_inputs: true, .. } => {
            format!("it needs approval, and {rival} uses the root that holds its inputs; nothing ran")
        }
        _ => format!("it changes a root that has to stay as it is while {rival} runs; nothing ran"),
    })
}

impl Turn {
    pub fn new(turns: &Arc<Turns>) -> Self {
        Self { turns: turns.clone(), claim: None }
    }

    /// For a job, which holds the place until it ends.
    pub fn hand_over(&mut self) -> Self {
        Self { turns: self.turns.clone(), claim: self.claim.take() }
    }

    pub fn claim(&self) -> Claim {
        self.claim.as_deref().cloned().unwrap_or_default()
    }

    /// Whether the facts were gathered while another call could still move links in the plan's roots.
    pub fn outdates(&self, facts: &Facts, plan: &Plan, server: &Server) -> bool {
        is_doubtful(facts) && !self.includes(&Claim { changes: false, ..Claim::of(plan, server, false) })
    }

    pub fn holds_inputs(&self, plan: &Plan, server: &Server) -> bool {
        plan.inputs.paths.is_empty() || self.includes(&Claim::of(plan, server, true))
    }

    fn includes(&self, wanted: &Claim) -> bool {
        wanted.roots.is_empty() || self.claim.as_ref().is_some_and(|held| held.includes(wanted))
    }

    /// Waits until the permit's roots are free. If what the host said before that may have changed
    /// meanwhile, returns the facts that are still safe to plan by.
    pub async fn cover(&mut self, terms: &Terms, gateway: &Gateway) -> Result<Option<Facts>> {
        let mut wanted = Claim::of(terms.plan(), terms.server(), terms.is_asked());
        if self.includes(&wanted) {
            return Ok(None);
        }
        // Nothing is held while waiting, so two calls cannot wait for each other.
        if let Some(held) = self.release() {
            wanted.widen(&held);
        }
        let wanted = Arc::new(wanted);
        terms
            .unless_stopped("waiting for another call in the same root; nothing ran", self.turns.take(&wanted))
            .await?;
        self.claim = Some(wanted.clone());
        if wanted.is_exclusive || wanted.changes || wanted.holds_inputs {
            Box::pin(check_background_jobs(&wanted, terms, gateway)).await?;
        }
        let facts = terms.facts();
        Ok(is_doubtful(facts).then(|| Facts {
            home: facts.home.clone(),
            is_bsd: facts.is_bsd,
            links: facts.links.clone(),
            ..Facts::default()
        }))
    }

    fn release(&mut self) -> Option<Arc<Claim>> {
        let held = self.claim.take()?;
        self.turns.claims.lock().retain(|claim| !Arc::ptr_eq(claim, &held));
        self.turns.released.notify_waiters();
        Some(held)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.release();
    }
}
