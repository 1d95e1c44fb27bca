//! The way of a request through one host's cap, limits and pace.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{Request, Response};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use super::headers::Answer;
use super::ledger::{Ledger, Sent};
use crate::base::{ConfigError, Quota};
use crate::clock::TokioClock;
use crate::concurrency::{ConcurrencyLimiter, Guard, Priority};
use crate::limiter::{Limiter, TokenBucket};
use crate::wait::Wait;

pub(super) struct Host {
    slots: Arc<ConcurrencyLimiter>,
    /// Held by the request that goes next. The others with a slot wait for it in order of arrival.
    front: tokio::sync::Mutex<()>,
    pace: TokenBucket<TokioClock>,
    ledger: Mutex<Ledger>,
    /// Tells the request at the front that the ledger has changed.
    changed: Notify,
}

/// A place under the cap. It keeps its host from being forgotten, which would start the count again.
pub(super) struct Slot {
    _guard: Guard<Arc<ConcurrencyLimiter>>,
    _host: Arc<Host>,
}

impl Host {
    pub(super) fn new(quota: Quota, max_in_flight: u64) -> Result<Self, ConfigError> {
        let clock = TokioClock::new();
        let slots = ConcurrencyLimiter::builder(max_in_flight).max_waiters(usize::MAX).clock(clock);
        Ok(Self {
            slots: Arc::new(slots.build()?),
            front: tokio::sync::Mutex::new(()),
            pace: TokenBucket::builder(quota).clock(clock).build()?,
            ledger: Mutex::new(Ledger::new(Instant::now())),
            changed: Notify::new(),
        })
    }

    /// Sends `request` as soon as it may go, and takes in what the response says.
    pub(super) async fn call<S, B, R>(
        self: Arc<Self>,
        inner: S,
        request: Request<B>,
        max_pause: Duration,
    ) -> Result<(Response<R>, Slot), S::Error>
    where
        S: Service<Request<B>, Response = Response<R>> + Clone,
    {
        let mut entry = Entry::new(&self);
        let guard = self.slots.priority_owned(Priority::High).enter_async(1, Duration::MAX).await;
        let guard = guard.expect("the cap is not zero, and the wait and the queue have no bound");
        let slot = Slot { _guard: guard, _host: self.clone() };

        let front = self.front.lock().await;
        // The permit comes last. Taken before any other wait, permits would be used in a bunch after it.
        let mut service = loop {
            self.until_open().await;
            // A ready service may have reserved something, so it is not kept through a pause.
            let mut service = inner.clone();
            poll_fn(|cx| service.poll_ready(cx)).await?;
            let permit = self.pace.acquire_async(1).await.expect("the quota is not zero");
            entry.sent = self.ledger().send(Instant::now());
            if entry.sent.is_some() {
                break service;
            }
            self.pace.refund(permit);
        };
        let response = service.call(request);
        drop(front);

        let response = response.await?;
        entry.answer = Answer::read(response.status(), response.headers(), max_pause);
        // The ledger must have the answer before the slot lets another request in.
        drop(entry);
        Ok((response, slot))
    }

    /// How much it would matter to forget this host: whether it is paused, and until when it is limited.
    pub(super) fn worth(&self, now: Instant) -> (bool, Instant) {
        let (ledger, refilled) = (self.ledger(), now + self.pace.status().reset_after());
        (ledger.closed_until(now).is_some(), refilled.max(ledger.expires().unwrap_or(now)))
    }

    async fn until_open(&self) {
        loop {
            let Some(until) = self.ledger().closed_until(Instant::now()) else { return };
            // `notify_one` is stored if nobody waits yet, so a change since the line above is not missed.
            _ = timeout_at(until, self.changed.notified()).await;
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request in the ledger. Dropping it takes the request out, however that ended.
struct Entry<'a> {
    host: &'a Host,
    sent: Option<Sent>,
    answer: Answer,
}

impl<'a> Entry<'a> {
    fn new(host: &'a Host) -> Self {
        host.ledger().join();
        Self { host, sent: None, answer: Answer::default() }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        match &self.sent {
            Some(sent) => self.host.ledger().end(sent, &mut self.answer, Instant::now()),
            None => self.host.ledger().leave(),
        }
        self.host.changed.notify_one();
    }
}
