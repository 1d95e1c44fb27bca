//! The order in which callers wait.
//!
//! Waiters hold no permits. Only the front one of each line asks the limiter and keeps a timer, so a
//! cancelled waiter has nothing to give back, and a permit causes one wake-up. Decisions never
//! touch the lock here. The exception is a line of threads that lags behind its permits: there a few
//! are woken at once, and each takes its own if there is enough for those ahead too.
//!
//! A future can be kept and never polled again, as the read of a stream is after a timeout. So each
//! waiter says when it will next ask, and is passed over if it misses that, or does not answer a call
//! to the front. It has its old place back as soon as it does ask. The second waiter watches for that,
//! and any other notices when it arrives, when its own turn should have come, or at a rare check.

use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::sync::{Arc, PoisonError};
use std::task::Waker;

use crate::base::sync::{AtomicU64, Mutex, Ordering, fence};

/// How late a waiter can be before it is passed over.
pub(crate) const GRACE_NANOS: u64 = 100_000_000;
/// A second waiter that is not due to ask within this time is woken with the front, to watch it.
const SOON_NANOS: u64 = 10 * GRACE_NANOS;
/// How many threads behind the front are woken with it, in a line that lags.
const ROUSED: usize = 3;

/// A limiter's queues, one for each key that has waiters.
#[derive(Debug, Default)]
pub(crate) struct WaitQueues {
    /// How many queues there are, so that callers can skip the lock when there is none.
    count: AtomicU64,
    all: Mutex<All>,
}

#[derive(Debug, Default)]
struct All {
    queues: BTreeMap<u64, Line>,
    next_ticket: u64,
    /// Departures until empty queues are next cleared away.
    until_tidy: usize,
}

#[derive(Debug, Default)]
struct Line {
    /// By ticket number.
    waiters: BTreeMap<u64, Entry>,
    /// The permits that all waiters want.
    wanted: u128,
    lateness: Lateness,
    /// The clock when a waiter last asked.
    seen_nanos: u64,
}

#[derive(Debug)]
struct Entry {
    waker: Waker,
    plan: usize,
    n: u64,
    /// When it will ask again at the latest. `None` if it is sure to, and is never passed over.
    back_nanos: Option<u64>,
    /// Whether it has been woken as the front since it last asked.
    is_called: bool,
}

/// How late the last timer fired. The next callers come that much later than they would have, so
/// the line remembers it for a while, even when empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lateness {
    pub(crate) nanos: u64,
    pub(crate) until_nanos: u64,
}

/// A place in a line. Dropping it leaves the line.
#[derive(Debug)]
pub(crate) struct Ticket {
    queues: Arc<WaitQueues>,
    key: u64,
    number: u64,
    plan: usize,
    n: u64,
    /// The holder's latest reading of the clock.
    pub(crate) now_nanos: u64,
    /// What to tell the next callers.
    pub(crate) lateness: Option<Lateness>,
    /// Whether the holder is a thread whose permits were there before it woke.
    pub(crate) lags: bool,
}

/// Where a waiter stands.
pub(crate) enum Standing {
    Front,
    /// For the second waiter, the time is when the front could be passed over.
    Behind {
        watch_nanos: u64,
    },
}

/// What the waiters before a ticket's holder still want.
pub(crate) struct Ahead {
    pub(crate) permits: u64,
    /// If not, what is enough under the holder's plan says nothing about theirs.
    pub(crate) on_same_plan: bool,
}

/// What a new waiter finds.
pub(crate) struct Arrival {
    pub(crate) ticket: Ticket,
    pub(crate) permits_ahead: u64,
    pub(crate) late_nanos: u64,
}

impl WaitQueues {
    /// A panic under the lock can only come from a waker's `clone` or `drop`, and breaks nothing.
    fn lock(&self) -> impl DerefMut<Target = All> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }

    pub(crate) fn join(self: &Arc<Self>, key: u64, plan: usize, n: u64, now_nanos: u64) -> Arrival {
        let mut all = self.lock();
        let number = all.next_ticket;
        all.next_ticket += 1;
        let line = all.queues.entry(key).or_default();
        let to_wake = line.pass_over(now_nanos, number);
        let permits_ahead = u64::try_from(line.wanted).unwrap_or(u64::MAX);
        let late_nanos =
            if now_nanos < line.lateness.until_nanos { line.lateness.nanos } else { 0 };
        line.insert(number, plan, n, Waker::noop());
        self.count.store(all.queues.len() as u64, Ordering::Relaxed);
        drop(all);
        to_wake.into_iter().for_each(Waker::wake);
        // Pairs with the fence in `wake_where`: this waiter sees the permits, or that thread sees it.
        fence(Ordering::SeqCst);
        let ticket = Ticket {
            queues: self.clone(),
            key,
            number,
            plan,
            n,
            now_nanos,
            lateness: None,
            lags: false,
        };
        Arrival { ticket, permits_ahead, late_nanos }
    }

    /// Has the front waiter for `key` ask again.
    pub(crate) fn wake(&self, key: u64) {
        self.wake_where(|all| all.queues.get_mut(&key).map(Line::call_front).into_iter().flatten());
    }

    /// Has the front waiter of every line ask again.
    pub(crate) fn wake_all(&self) {
        self.wake_where(|all| {
            all.queues.values_mut().flat_map(Line::call_front).collect::<Vec<_>>()
        });
    }

    fn wake_where<W: IntoIterator<Item = Waker>>(&self, fronts: impl FnOnce(&mut All) -> W) {
        fence(Ordering::SeqCst);
        if !self.is_empty() {
            let fronts = fronts(&mut self.lock());
            fronts.into_iter().for_each(Waker::wake);
        }
    }
}

impl Line {
    /// Gives back the entry that it replaces. Dropping a waker can drop its task, and with it another
    /// ticket, so entries are dropped only after the lock.
    fn insert(&mut self, number: u64, plan: usize, n: u64, waker: &Waker) -> Option<Entry> {
        let entry = Entry { waker: waker.clone(), plan, n, back_nanos: None, is_called: false };
        let replaced = self.waiters.insert(number, entry);
        self.wanted += if replaced.is_none() { n.into() } else { 0 };
        replaced
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        self.waiters.remove(&number).inspect(|entry| self.wanted -= u128::from(entry.n))
    }

    /// When the front is overdue. A call does not know the time, so it counts from the first look.
    fn overdue_nanos(&mut self, now_nanos: u64) -> Option<u64> {
        let front = self.waiters.values_mut().next()?;
        let back_nanos = front.back_nanos.as_mut()?;
        if front.is_called {
            *back_nanos = now_nanos.min(*back_nanos);
        }
        Some(back_nanos.saturating_add(GRACE_NANOS))
    }

    /// Removes overdue fronts for the waiter `number`, and gives those to wake. The overdue are among
    /// them, in case they are only slow, and have no timer left.
    fn pass_over(&mut self, now_nanos: u64, number: u64) -> Vec<Waker> {
        self.seen_nanos = now_nanos;
        let mut to_wake = Vec::new();
        while self.overdue_nanos(now_nanos).is_some_and(|overdue| overdue <= now_nanos) {
            let front = self.waiters.keys().next().copied();
            to_wake.extend(front.and_then(|front| self.remove(front)).map(|entry| entry.waker));
        }
        if !to_wake.is_empty() && !self.is_front(number) {
            to_wake.extend(self.call_front());
        }
        to_wake
    }

    /// Gives those to wake: the front, and the second if the front needs watching.
    fn call_front(&mut self) -> impl Iterator<Item = Waker> + use<> {
        let front = self.waiters.values_mut().next().map(|front| {
            front.is_called = true;
            front.waker.clone()
        });
        front.into_iter().chain(self.watcher())
    }

    /// The second waiter, if the front needs watching and it would not look soon by itself.
    fn watcher(&self) -> Option<Waker> {
        let soon_nanos = self.seen_nanos.saturating_add(SOON_NANOS);
        let mut waiters = self.waiters.values();
        let (front, second) = (waiters.next()?, waiters.next()?);
        (front.back_nanos.is_some() && second.back_nanos.is_none_or(|back| back > soon_nanos))
            .then(|| second.waker.clone())
    }

    /// The next blocked threads. Waking one can take longer than earning a permit, so one after
    /// another they would never catch up.
    fn rouse(&self) -> [Option<Waker>; ROUSED] {
        let mut next = self.waiters.values().skip(1);
        [(); ROUSED].map(|()| {
            next.next().filter(|entry| entry.back_nanos.is_none()).map(|entry| entry.waker.clone())
        })
    }

    fn is_front(&self, number: u64) -> bool {
        self.waiters.first_key_value().is_some_and(|(&first, _)| first == number)
    }

    fn is_needed(&self, now_nanos: u64) -> bool {
        !self.waiters.is_empty() || now_nanos < self.lateness.until_nanos
    }
}

impl Ticket {
    /// Leaves `waker` to be woken, and passes over the overdue.
    pub(crate) fn register(&self, waker: &Waker) -> Standing {
        let mut all = self.queues.lock();
        let line = all.queues.entry(self.key).or_default();
        let replaced = line.insert(self.number, self.plan, self.n, waker);
        let to_wake = line.pass_over(self.now_nanos, self.number);
        let standing = match line.waiters.keys().take(2).position(|&number| number == self.number) {
            Some(0) => Standing::Front,
            second => {
                let overdue = second.and(line.overdue_nanos(self.now_nanos));
                Standing::Behind { watch_nanos: overdue.unwrap_or(u64::MAX) }
            }
        };
        self.queues.count.store(all.queues.len() as u64, Ordering::Relaxed);
        drop(all);
        drop(replaced);
        to_wake.into_iter().for_each(Waker::wake);
        standing
    }

    /// Says when the holder will ask again at the latest.
    pub(crate) fn promise(&self, back_nanos: u64) {
        let mut all = self.queues.lock();
        if let Some(entry) =
            all.queues.get_mut(&self.key).and_then(|line| line.waiters.get_mut(&self.number))
        {
            entry.back_nanos = Some(back_nanos);
        }
    }

    pub(crate) fn ahead(&self) -> Ahead {
        let mut all = self.queues.lock();
        let earlier = all.queues.entry(self.key).or_default().waiters.range(..self.number);
        earlier.fold(Ahead { permits: 0, on_same_plan: true }, |ahead, (_, entry)| Ahead {
            permits: ahead.permits.saturating_add(entry.n),
            on_same_plan: ahead.on_same_plan && entry.plan == self.plan,
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut all = self.queues.lock();
        let line = all.queues.entry(self.key).or_default();
        let was_front = line.is_front(self.number);
        let was_second = line.waiters.keys().nth(1) == Some(&self.number);
        let entry = line.remove(self.number);
        line.lateness = self.lateness.unwrap_or(line.lateness);
        let next = was_front.then(|| line.call_front());
        let watcher = was_second.then(|| line.watcher()).flatten();
        let roused = if self.lags { line.rouse() } else { Default::default() };
        if !line.is_needed(self.now_nanos) {
            all.queues.remove(&self.key);
        }
        if all.until_tidy == 0 {
            all.queues.retain(|_, line| line.is_needed(self.now_nanos));
            all.until_tidy = all.queues.len() + 1;
        }
        all.until_tidy -= 1;
        self.queues.count.store(all.queues.len() as u64, Ordering::Relaxed);
        drop(all);
        drop(entry);
        let others = roused.into_iter().flatten().chain(watcher);
        next.into_iter().flatten().chain(others).for_each(Waker::wake);
    }
}
