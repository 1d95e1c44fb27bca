//! Lets one request of each key at a time ask Redis again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OwnedMutexGuard;

type Turnstile = Arc<tokio::sync::Mutex<()>>;

/// For each key that has waiters, its turnstile and their number.
#[derive(Default)]
pub(super) struct Turnstiles(Mutex<HashMap<String, (Turnstile, usize)>>);

impl Turnstiles {
    /// Waits until the key's earlier waiters have left.
    pub(super) async fn enter<'a>(&'a self, key: &'a str) -> Waiter<'a> {
        let turnstile = {
            let mut keys = self.lock();
            let (turnstile, waiters) = keys.entry(key.to_owned()).or_default();
            *waiters += 1;
            turnstile.clone()
        };
        let mut waiter = Waiter { turnstiles: self, key, turn: None };
        waiter.turn = Some(turnstile.lock_owned().await);
        waiter
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Turnstile, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request at a turnstile. The last to leave takes the key out of the table.
pub(super) struct Waiter<'a> {
    turnstiles: &'a Turnstiles,
    key: &'a str,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut keys = self.turnstiles.lock();
        let (_, waiters) = keys.get_mut(self.key).expect("a key stays while it has waiters");
        *waiters -= 1;
        if *waiters == 0 {
            keys.remove(self.key);
        }
    }
}
