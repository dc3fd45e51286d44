//! An error on its way from the work that failed to the program.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Scope;
use crate::Error;

/// Work that depends on failed work gets a clone of its failure. So whichever future reports it, the [`Scope`]s learn
/// that the program has seen it.
#[derive(Clone)]
pub(crate) struct Failure {
    error: Error,
    /// The numbers under which scopes have noted it. A queue's event stands for every failure since the last.
    causes: BTreeSet<u64>,
}

impl Failure {
    /// A failure that ends the jobs of `scopes` with the error `if_unseen`, unless the program sees it first.
    #[cold]
    pub(crate) fn noted(error: Error, if_unseen: Error, scopes: &[Arc<Scope>]) -> Box<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let mut causes = BTreeSet::new();
        for scope in scopes {
            scope.note_failure(number, if_unseen.clone());
            causes.insert(number);
        }
        Box::new(Self { error, causes })
    }

    pub(crate) fn error(&self) -> &Error {
        &self.error
    }

    /// Makes it stand for `other` too. The error stays.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.causes.extend(&other.causes);
    }

    #[cold]
    pub(crate) fn mark_seen(&self) {
        if !self.causes.is_empty() {
            Scope::forget_failures(&self.causes);
        }
    }
}

/// A failure that no scope notes: that of a gate, or of a message, which fails its job even if it is seen.
impl From<Error> for Box<Failure> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(Failure { error, causes: BTreeSet::new() })
    }
}
