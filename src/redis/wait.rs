//! Waiting for permits.
//!
//! One node's waiters for a key stand in a line, and only its front talks to Redis. On a lone bucket
//! the front reserves, so nodes are served in the order they asked and timers cannot lower the rate.
//! Otherwise it sleeps for `retry_after` and asks again, and those who reach the front after it hold back.
//!
//! An outage decides only for waiters whose turn has come. The line reckons turns from Redis's last
//! word and the quota's rate, so a freeze of 150 ms at 1,000 a second costs about 150 waiters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{Error, Grant, RedisLimiter, Unavailable, unpoisoned};
use crate::base::nanos;
use crate::{Denied, Quota};

/// A waiter leaves the front this long before it is due, so that the next can reserve in time.
const HANDOVER: Duration = Duration::from_millis(20);
/// The front holds the waiters whose permits take this long to earn, up to `MOST_IN_FRONT` of them.
/// With one alone, a fast quota would be served at one waiter for each round trip.
const FRONT_SPAN: Duration = Duration::from_millis(5);
const MOST_IN_FRONT: u32 = 64;
/// The longest sleep without asking again, since a refund or a new quota wakes nobody.
pub(crate) const RECHECK: Duration = Duration::from_secs(1);
/// How often a waiter that is not yet due looks whether Redis is back.
const OUTAGE_POLL: Duration = Duration::from_millis(20);
/// Stands for no timeout.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

type WaitQueues = Mutex<HashMap<Arc<[u8]>, Weak<Line>>>;

#[derive(Default)]
pub(super) struct Queues(Arc<WaitQueues>);

struct Line {
    front: Arc<Semaphore>,
    /// Has a receiver for each waiter at the front that was refused. Later waiters let those finish,
    /// or small requests would take each permit that a larger one is waiting for.
    sleepers: watch::Sender<()>,
    holdup: Mutex<Holdup>,
    /// When the latest waiter to pass through the front was due. It is `None` while the local share
    /// sets the pace, or if Redis has not refused anyone in this line.
    last_turn: Mutex<Option<Instant>>,
    key: Arc<[u8]>,
    queues: Arc<WaitQueues>,
}

/// A waiter's part of the front.
struct Place {
    sleeper: Option<watch::Receiver<()>>,
    /// When this waiter last told the line that it is due.
    due: Option<Instant>,
    _room: OwnedSemaphorePermit,
}

impl Place {
    fn new(room: OwnedSemaphorePermit) -> Self {
        Self { sleeper: None, due: None, _room: room }
    }
}

/// What the front is waiting for.
#[derive(Clone, Copy)]
struct Holdup {
    /// When the front expects to be served. Nobody behind it can be served sooner.
    due: Instant,
    /// Which limit it waits on, and whether that is the local share's.
    index: usize,
    degraded: bool,
}

impl Queues {
    fn find(&self, key: &[u8]) -> Option<Arc<Line>> {
        unpoisoned(self.0.lock()).get(key)?.upgrade()
    }

    /// `index` is the limit that refused, if one did.
    fn join(&self, key: &Arc<[u8]>, index: usize, last_turn: Option<Instant>) -> Arc<Line> {
        let mut queues = unpoisoned(self.0.lock());
        queues.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let line = Arc::new(Line {
                front: Arc::new(Semaphore::new(MOST_IN_FRONT as usize)),
                sleepers: watch::Sender::new(()),
                holdup: Mutex::new(Holdup { due: Instant::now(), index, degraded: false }),
                last_turn: Mutex::new(last_turn),
                key: key.clone(),
                queues: self.0.clone(),
            });
            queues.insert(key.clone(), Arc::downgrade(&line));
            line
        })
    }
}

impl Line {
    /// Waits to be at the front, unless that is known to be after `deadline`.
    async fn reach_front(&self, room: u32, deadline: Instant) -> Result<Place, Error> {
        let free = self.front.clone().try_acquire_many_owned(room).ok();
        let free = match free {
            Some(room) if self.sleepers.is_closed() => return Ok(Place::new(room)),
            free => free,
        };
        if self.holdup().due <= deadline {
            let place = timeout_at(deadline, async {
                let room = match free {
                    Some(room) => room,
                    None => self.front.clone().acquire_many_owned(room).await.ok()?,
                };
                self.sleepers.closed().await;
                Some(Place::new(room))
            });
            if let Ok(Some(place)) = place.await {
                return Ok(place);
            }
        }
        let Holdup { due, index, degraded } = self.holdup();
        let denied = Denied { index, ..Denied::after(nanos(due - Instant::now()).max(1)) };
        Err(Error::Denied { denied, degraded })
    }

    fn holdup(&self) -> Holdup {
        *unpoisoned(self.holdup.lock())
    }

    fn set_last_turn(&self, turn: Option<Instant>) {
        *unpoisoned(self.last_turn.lock()) = turn;
    }

    /// Gives the next turn to a waiter that Redis has not answered, whose permits take `span` to earn.
    fn next_turn(&self, span: Duration) -> Option<Instant> {
        let mut last_turn = unpoisoned(self.last_turn.lock());
        *last_turn = last_turn.map(|turn| turn + span);
        *last_turn
    }

    /// Takes back the turn of a waiter that will not stay for it.
    fn return_turn(&self, span: Duration) {
        let mut last_turn = unpoisoned(self.last_turn.lock());
        *last_turn = last_turn.and_then(|turn| turn.checked_sub(span));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut queues = unpoisoned(self.queues.lock());
        if queues.get(&self.key).is_some_and(|line| line.strong_count() == 0) {
            queues.remove(&self.key);
        }
    }
}

/// One request to Redis on a waiter's behalf. Dropping it refunds a grant that nobody collected.
struct Attempt {
    limiter: RedisLimiter,
    /// For the refund, since a future can be dropped outside its runtime.
    runtime: Handle,
    key: Arc<[u8]>,
    verdict: Option<Result<Grant, Error>>,
    place: Option<Place>,
    line: Option<Arc<Line>>,
}

impl Attempt {
    /// Tells the line that this waiter, if it is at the front, will hold it up for `wait`.
    fn expect(&mut self, wait: Duration, index: usize, degraded: bool) {
        if let (Some(line), Some(place)) = (&self.line, &mut self.place) {
            let due = *place.due.insert(Instant::now() + wait.min(CENTURY));
            *unpoisoned(line.holdup.lock()) = Holdup { due, index, degraded };
        }
    }

    /// Takes that back, or newcomers would be refused for a waiter that has gone.
    fn stop_holding_up(&self) {
        if let (Some(line), Some(place)) = (&self.line, &self.place) {
            let mut holdup = unpoisoned(line.holdup.lock());
            if place.due == Some(holdup.due) {
                holdup.due = Instant::now();
            }
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.stop_holding_up();
        if let Some(Ok(grant)) = self.verdict.take() {
            let (limiter, key) = (self.limiter.clone(), self.key.clone());
            // The next waiter must not reserve behind the grant before it is refunded.
            let front = (self.place.take(), self.line.take());
            self.runtime.spawn(async move {
                let _ = limiter.refund(key, grant).await;
                drop(front);
            });
        }
    }
}

/// How long the quota takes to earn `n` permits.
pub(crate) fn time_to_earn(quota: Quota, n: u64) -> Duration {
    let gap = quota.period().as_secs_f64() / quota.permits() as f64;
    Duration::from_secs_f64((n as f64 * gap).min(CENTURY.as_secs_f64()))
}

/// How much of the front a waiter takes, whose permits take `span` to earn.
fn room_in_front(span: Duration) -> u32 {
    let share = span.div_duration_f64(FRONT_SPAN);
    ((share * f64::from(MOST_IN_FRONT)).ceil() as u32).clamp(1, MOST_IN_FRONT)
}

impl RedisLimiter {
    /// Waits until the key has `n` permits, and takes them. It fails at once if it never can.
    ///
    /// A node serves its waiters in order of arrival, but callers ask side by side until one is
    /// refused, and so do up to 64 waiters whose permits take 5 ms to earn in all. At 1,000 a second
    /// five waiters can thus pass each other; later ones hold back until those are served.
    ///
    /// Dropping the future refunds what it reserved.
    /// One that is kept but no longer polled holds up the node's later waiters for the key.
    ///
    /// During an outage a waiter goes on waiting until its turn would have come, and only then gets
    /// the [`Outage`](super::Outage) policy's answer. On an overloaded node it goes on waiting too.
    pub async fn acquire(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Grant, Error> {
        self.acquire_timeout(key, n, Duration::MAX).await
    }

    /// Like [`acquire`](Self::acquire), but refuses as soon as `timeout` is known to be too short.
    ///
    /// A call to Redis that is under way when the time is up is still waited for.
    pub async fn acquire_timeout(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
        timeout: Duration,
    ) -> Result<Grant, Error> {
        let key = key.as_ref();
        if n == 0 || self.current().plan.never(n).is_some() {
            return self.try_acquire(key, n).await;
        }
        self.check_key(key)?;
        let line = self.shared.queues.find(key);
        if line.is_none() {
            tokio::task::coop::consume_budget().await;
            if let Some((granted @ Ok(_), _)) = self.take_leased(key, n, Duration::ZERO, false) {
                return granted;
            }
        }
        let attempt = Attempt {
            limiter: self.clone(),
            runtime: Handle::current(),
            key: key.into(),
            verdict: None,
            place: None,
            line,
        };
        Box::pin(self.wait(attempt, n, Instant::now() + timeout.min(CENTURY))).await
    }

    async fn wait(&self, mut attempt: Attempt, n: u64, deadline: Instant) -> Result<Grant, Error> {
        // When this waiter is due, once it is at the front and that is known.
        let mut turn = None;
        loop {
            let plan = self.current().plan.clone();
            // A line moves at the pace of the limit that holds it up.
            let index = attempt.line.as_ref().map_or(0, |line| line.holdup().index);
            let span = time_to_earn(plan.rules[index].quota, n);
            if let (Some(line), None) = (&attempt.line, &attempt.place) {
                attempt.place = Some(line.reach_front(room_in_front(span), deadline).await?);
            }
            // While nobody is in line, callers ask side by side, for permits that are all but due.
            let horizon = if attempt.line.is_some() { Duration::MAX } else { HANDOVER };
            let left = deadline - Instant::now();
            let patience = left.min(horizon).min(plan.longest_delay().unwrap_or_default());

            // In a task of its own, so that a grant is refunded even if the waiter has gone by then.
            let asked = tokio::spawn(async move {
                let (verdict, _) = attempt.limiter.take(&attempt.key, n, patience, false).await;
                attempt.verdict = Some(verdict);
                attempt
            });
            attempt = asked.await.map_err(Unavailable::new)?;

            if self.outlast_failure(&mut attempt, &mut turn, span, deadline).await? {
                continue;
            }
            if let Some(Ok(grant)) = &attempt.verdict {
                let (delay, due) = (grant.delay(), Instant::now() + grant.delay());
                if let (Some(line), false) = (&attempt.line, grant.is_degraded()) {
                    line.set_last_turn(Some(due));
                }
                if attempt.line.is_some() && delay > HANDOVER {
                    attempt.expect(delay, 0, grant.is_degraded());
                    sleep_until(due - HANDOVER).await;
                }
                attempt.stop_holding_up();
                (attempt.place, attempt.line) = (None, None);
                if !delay.is_zero() {
                    sleep_until(due).await;
                }
            }
            let (denied, degraded) = match attempt.verdict.take().expect("the task gave a verdict")
            {
                Ok(mut grant) => {
                    // The wait is over, but a refund must still know when the permit was due.
                    grant.waited = true;
                    return Ok(grant);
                }
                Err(Error::Denied { denied, degraded }) => (denied, degraded),
                Err(error) => return Err(error),
            };
            let Some(wait) = denied.retry_after() else {
                return Err(Error::Denied { denied, degraded });
            };
            if wait + patience > left {
                let denied = Denied { wait_nanos: nanos(wait + patience), ..denied };
                return Err(Error::Denied { denied, degraded });
            }
            let due = (!degraded).then(|| Instant::now() + (wait + patience).min(CENTURY));
            match &attempt.line {
                None => {
                    let span = time_to_earn(plan.rules[denied.index].quota, n);
                    let last_turn = due.and_then(|due| due.checked_sub(span));
                    attempt.line =
                        Some(self.shared.queues.join(&attempt.key, denied.index, last_turn));
                }
                Some(line) => {
                    turn = due;
                    line.set_last_turn(due);
                    if let Some(place) = &mut attempt.place {
                        place.sleeper.get_or_insert_with(|| line.sleepers.subscribe());
                    }
                    attempt.expect(wait + patience, denied.index, degraded);
                    sleep(wait.min(RECHECK)).await;
                }
            }
        }
    }

    /// If Redis did not give the attempt's verdict and the waiter can do better by waiting, discards
    /// the verdict, waits, and returns true for the waiter to ask again.
    async fn outlast_failure(
        &self,
        attempt: &mut Attempt,
        turn: &mut Option<Instant>,
        span: Duration,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let offered = match &attempt.verdict {
            // The line lets only a few waiters ask at once, which is what an overload calls for.
            Some(Err(Error::Unavailable(cause))) if !cause.is_outage() => {
                if Instant::now() + OUTAGE_POLL >= deadline {
                    return Ok(false);
                }
                attempt.line.get_or_insert_with(|| self.shared.queues.join(&attempt.key, 0, None));
                if attempt.place.is_some() {
                    sleep(OUTAGE_POLL).await;
                }
                return Ok(true);
            }
            Some(Err(Error::Unavailable(_))) => Instant::now(),
            Some(Ok(grant)) if grant.is_degraded() => Instant::now() + grant.delay(),
            _ => return Ok(false),
        };
        let Some(line) = attempt.line.clone() else { return Ok(false) };
        *turn = turn.or_else(|| line.next_turn(span));
        // A local share is slower than the quota, so a long wait for it could outlast the outage.
        let is_far = offered > Instant::now() + RECHECK;
        let due = turn.filter(|&due| due > offered).or(is_far.then(|| offered - HANDOVER));
        let Some(due) = due else { return Ok(false) };

        let wait = due - Instant::now();
        let failure = match attempt.verdict.take() {
            Some(Err(failure)) => failure,
            early => {
                // Redis did not make this grant, so the refund needs no round trip.
                if let Some(Ok(grant)) = early {
                    self.refund(&attempt.key, grant).await?;
                }
                Error::Denied { denied: Denied::after(nanos(wait).max(1)), degraded: true }
            }
        };
        if due > deadline {
            line.return_turn(span);
            return Err(failure);
        }
        attempt.expect(wait, line.holdup().index, true);
        // Each request that times out may still be charged, so the waiter only reads meanwhile.
        loop {
            sleep_until(due.min(Instant::now() + OUTAGE_POLL)).await;
            if Instant::now() >= due || self.status(&attempt.key).await.is_ok() {
                return Ok(true);
            }
        }
    }
}
