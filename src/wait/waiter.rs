//! One caller's wait, apart from how it sleeps.

use std::task::Waker;
use std::time::Duration;

use crate::base::{Denied, Permit, Request, nanos};
use crate::limiter::Limiter;
use crate::queue::{Ahead, Arrival, GRACE_NANOS, Lateness, Standing, Ticket};

/// The most lateness that is made up for. After a longer stall the time is lost, so that waiters do
/// not come out in a flood.
const MOST_LATE_NANOS: u64 = 25_000_000;
/// The latest first check. A turn can come far sooner than foreseen, as when a pause ends, and only
/// the first two waiters are told.
const FIRST_CHECK_NANOS: u64 = 10_000_000_000;

pub(crate) enum Step {
    Done(Result<Permit, Denied>),
    /// At the front: ask again at this time on the limiter's clock, or when woken.
    Sleep {
        until_nanos: u64,
    },
    /// Behind others: ask again when woken, or after this long.
    Queue {
        timeout: Duration,
    },
}

#[derive(Debug)]
pub(crate) struct Waiter {
    n: u64,
    timeout_nanos: u64,
    /// Whether the caller might stop asking without leaving the line, as a future can.
    pub(crate) may_lapse: bool,
    place: Option<Place>,
}

#[derive(Debug)]
struct Place {
    ticket: Ticket,
    /// When the caller would have come, had the last timer been exact.
    since_nanos: u64,
    deadline_nanos: u64,
    /// When the front waiter's permits are due.
    alarm_nanos: u64,
    /// When to make sure that the line still moves: at first, a little after this waiter's turn should
    /// have come, unless that is far off.
    check_nanos: u64,
    /// Whether this is a thread that was behind others when it last asked.
    is_queued_thread: bool,
}

impl Waiter {
    pub(crate) fn new(n: u64, timeout: Duration) -> Self {
        Self { n, timeout_nanos: nanos(timeout), may_lapse: false, place: None }
    }

    /// Goes as far as it can without sleeping. Once done, the waiter is out of the line.
    pub(crate) fn step(&mut self, limiter: &(impl Limiter + ?Sized), waker: &Waker) -> Step {
        let step = match self.place.as_mut() {
            Some(place) => place.step(limiter, self.n, waker),
            None => match self.arrive(limiter) {
                Ok(place) => self.place.insert(place).step(limiter, self.n, waker),
                Err(verdict) => Step::Done(verdict),
            },
        };
        match (&step, &mut self.place) {
            (Step::Done(_), _) => self.place = None,
            (Step::Sleep { .. }, Some(place)) if self.may_lapse => {
                place.ticket.promise(place.alarm_nanos)
            }
            (Step::Queue { .. }, Some(place)) if self.may_lapse => {
                place.ticket.promise(place.check_nanos)
            }
            (_, Some(place)) => place.is_queued_thread = matches!(step, Step::Queue { .. }),
            (_, None) => {}
        }
        step
    }

    /// Joins the line, or gives the answer if there is nothing to wait for.
    fn arrive(&self, limiter: &(impl Limiter + ?Sized)) -> Result<Place, Result<Permit, Denied>> {
        let wait_site = limiter.wait_site();
        if wait_site.queues.is_empty() || self.n == 0 {
            match limiter.try_acquire(self.n) {
                Err(denied) if can_wait(denied, self.timeout_nanos) => {}
                verdict => return Err(verdict),
            }
        }
        let now = wait_site.clock.now_nanos();
        let Arrival { ticket, permits_ahead, late_nanos } =
            wait_site.queues.join(wait_site.key, wait_site.plan, self.n, now);
        let since_nanos = now.saturating_sub(late_nanos);
        let mut check_nanos = now.saturating_add(2 * GRACE_NANOS);
        if permits_ahead > 0 {
            let request = Request { late_nanos, ..Request::peek(self.n, permits_ahead) };
            match limiter.decide(request).verdict {
                Err(denied) if !can_wait(denied, self.timeout_nanos) => return Err(Err(denied)),
                Err(denied) => check_nanos = check_nanos.saturating_add(denied.wait_nanos),
                Ok(_) => {}
            }
        }
        let check_nanos = check_nanos.min(now.saturating_add(FIRST_CHECK_NANOS));
        let deadline_nanos = now.saturating_add(self.timeout_nanos);
        let (alarm_nanos, is_queued_thread) = (u64::MAX, false);
        Ok(Place {
            ticket,
            since_nanos,
            deadline_nanos,
            alarm_nanos,
            check_nanos,
            is_queued_thread,
        })
    }
}

fn can_wait(denied: Denied, time_left_nanos: u64) -> bool {
    denied.retry_after().is_some() && denied.wait_nanos <= time_left_nanos
}

impl Place {
    fn step(&mut self, limiter: &(impl Limiter + ?Sized), n: u64, waker: &Waker) -> Step {
        let wait_site = limiter.wait_site();
        // Before asking, so that a refund or a new quota that comes just after is not missed.
        self.ticket.now_nanos = wait_site.clock.now_nanos();
        let (now, standing) = (self.ticket.now_nanos, self.ticket.register(waker));
        let is_timed = self.deadline_nanos < u64::MAX;
        let time_left = if is_timed { self.deadline_nanos.saturating_sub(now) } else { u64::MAX };
        let late_nanos = now.saturating_sub(self.since_nanos).min(MOST_LATE_NANOS);
        let ask = |request| limiter.decide(Request { late_nanos, ..request }).verdict;
        if let Standing::Behind { watch_nanos } = standing {
            // A thread that is awake need not wait for those ahead to wake, if there is enough for all.
            if self.is_queued_thread
                && let Ahead { permits: ahead, on_same_plan: true } = self.ticket.ahead()
                && ask(Request { ahead_in_all: true, ..Request::peek(n, ahead.saturating_add(n)) })
                    .is_ok()
                && let Ok(permit) = ask(Request::take(n))
            {
                return self.leave_lagging(permit, late_nanos);
            }
            if time_left == 0 {
                let request = Request::peek(n, self.ticket.ahead().permits);
                let denied = limiter.decide(request).verdict.err();
                return Step::Done(Err(denied.unwrap_or(Denied::after(1))));
            }
            if now >= self.check_nanos {
                // The checks thin out, so that a line that is held up for long stays cheap.
                let waited = now.saturating_sub(self.since_nanos);
                self.check_nanos = now.saturating_add(GRACE_NANOS.max(waited / 2));
            }
            let time_left = time_left.min(watch_nanos.saturating_sub(now));
            return Step::Queue {
                timeout: Duration::from_nanos(time_left.min(self.check_nanos - now)),
            };
        }
        if let Some(late) = now.checked_sub(self.alarm_nanos) {
            self.pass_on(late);
        }
        match ask(Request::take(n)) {
            Err(denied) if can_wait(denied, time_left) => {
                self.alarm_nanos =
                    now.saturating_add(denied.wait_nanos.min(wait_site.recheck_nanos));
                Step::Sleep { until_nanos: self.alarm_nanos }
            }
            Ok(permit) if self.is_queued_thread => self.leave_lagging(permit, late_nanos),
            verdict => Step::Done(verdict),
        }
    }

    /// For a thread whose permits were there before it woke: wake-ups are what holds the line up.
    fn leave_lagging(&mut self, permit: Permit, late_nanos: u64) -> Step {
        self.ticket.lags = true;
        self.pass_on(late_nanos);
        Step::Done(Ok(permit))
    }

    /// Has the next callers count from this much earlier.
    fn pass_on(&mut self, late_nanos: u64) {
        let until_nanos = self.ticket.now_nanos.saturating_add(MOST_LATE_NANOS);
        self.ticket.lateness =
            Some(Lateness { nanos: late_nanos.min(MOST_LATE_NANOS), until_nanos });
    }
}
