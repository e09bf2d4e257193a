//! An amount that the requests to all models draw on.

use std::cmp::Ordering;
use std::convert::Infallible;

use oda_chat::Text;

use super::gate::{Gate, Load, Verdict};
use super::wait::{Wait, announced};
use crate::model::{ModelError, Progress};

pub(crate) struct Budget {
    total: u64,
    /// What is kept for users who hold little.
    reserve: u64,
    gate: Gate<()>,
}

/// Part of a budget, until it is dropped.
pub(crate) struct Lease {
    budget: &'static Budget,
    user: Text,
    amount: u64,
}

impl Budget {
    pub(crate) fn new(total: u64, reserve: u64) -> Self {
        debug_assert!(reserve < total);
        Self { total, reserve, gate: Gate::new(()) }
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    fn admit(&self, load: Load) -> Verdict<()> {
        load.fits(self.total, self.reserve).then_some(()).ok_or(None)
    }

    /// Takes `amount`, if that needs no waiting.
    pub(crate) fn try_lease(&'static self, user: &Text, amount: u64) -> Option<Lease> {
        self.gate.try_enter(user, amount, |(), load| self.admit(load))?;
        Some(Lease { budget: self, user: user.clone(), amount })
    }

    /// Waits for `amount`, or for all that one user can have if that is less. It fails if `progress`
    /// has withdrawn the request meanwhile.
    pub(crate) async fn lease(
        &'static self,
        user: &Text,
        amount: u64,
        progress: &mut dyn Progress,
    ) -> Result<Lease, ModelError> {
        let amount = amount.min(self.total - self.reserve);
        if let Some(lease) = self.try_lease(user, amount) {
            return Ok(lease);
        }
        progress.queued();
        let turn = async {
            self.gate.enter(user, amount, 0, |(), load| self.admit(load)).await;
            Lease { budget: self, user: user.clone(), amount }
        };
        let why = || Ok::<_, Infallible>(Wait::Busy);
        // Boxed, so that a request that does not wait does not carry its size.
        let Ok(lease) = Box::pin(announced(turn, progress, why)).await;
        progress.dequeued().map(|()| lease)
    }
}

impl Lease {
    /// Replaces the guess with what is really used, even if that overdraws the budget.
    pub(crate) fn settle(&mut self, amount: u64) {
        let (gate, before) = (&self.budget.gate, std::mem::replace(&mut self.amount, amount));
        match amount.cmp(&before) {
            Ordering::Less => gate.leave(&self.user, before - amount),
            Ordering::Equal => {}
            Ordering::Greater => gate.overdraw(&self.user, amount - before),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.settle(0);
    }
}
