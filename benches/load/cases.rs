//! The limiters without keys, ours and the peers', each set to one rate and burst.

use std::cell::Cell;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidegate::clock::{Clock, CoarseClock, DefaultClock};
use tidegate::{
    FixedWindow, LeakyBucket, Limiter, LocalHandle, Quota, Sharded, SlidingLog, SlidingWindow,
    SmoothLimiter, TokenBucket,
};

use super::{Case, Load, Scenario, Verdict, cores, load};

const COARSE_STEP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Setting {
    pub per_second: u32,
    pub burst: u32,
    /// Whether the burst is spent before the load starts.
    pub emptied: bool,
}

impl Setting {
    pub const fn full(per_second: u32, burst: u32) -> Self {
        Self { per_second, burst, emptied: false }
    }

    const fn empty(per_second: u32, burst: u32) -> Self {
        Self { per_second, burst, emptied: true }
    }

    pub fn bucket(self) -> Quota {
        Quota::per_second(self.per_second.into()).burst(self.burst.into())
    }

    /// All but the same rate, with no whole number of nanoseconds between permits.
    fn uneven_bucket(self) -> Quota {
        Quota::new(3 * u64::from(self.per_second), Duration::new(3, 1)).burst(self.burst.into())
    }

    /// The same rate, with a window that holds the burst.
    fn window(self) -> Quota {
        Quota::new(self.burst.into(), Duration::from_secs(self.burst.into()) / self.per_second)
    }

    pub fn governor(self) -> governor::Quota {
        governor::Quota::per_second(non_zero(self.per_second)).allow_burst(non_zero(self.burst))
    }

    fn initial(self) -> u32 {
        if self.emptied { 0 } else { self.burst }
    }
}

pub fn non_zero(n: u32) -> NonZeroU32 {
    NonZeroU32::new(n).unwrap()
}

pub type Entry = (&'static str, fn(Setting) -> Arc<dyn Load>);

pub const GOVERNOR: Entry =
    ("governor", |at| governor(at, governor::clock::QuantaClock::default()));
pub const PLAIN: Entry = ("TokenBucket", |at| ours(at, TokenBucket::new(at.bucket())));
pub const SHARDED: Entry = ("Sharded<TokenBucket>", |at| sharded(at, cores()));

/// Each thread makes its handle at its first call, and drops it when it ends.
pub const HANDLES: Entry = ("LocalHandle", |at| {
    struct Handles(&'static Sharded<TokenBucket>);

    impl Load for Handles {
        fn decide(&self, _: u64, calls: u64) -> u64 {
            thread_local!(static HANDLE: Cell<Option<LocalHandle<'static, TokenBucket>>> = Cell::default());
            // A worker has its handle in a local variable.
            let mut handle = HANDLE.take().unwrap_or_else(|| self.0.local());
            let mut granted = 0;
            for _ in 0..calls {
                granted += u64::from(black_box(&handle.try_acquire(1)).is_grant());
            }
            HANDLE.set(Some(handle));
            granted
        }
    }
    Arc::new(Handles(Box::leak(Box::new(
        TokenBucket::builder(at.bucket()).sharded().build().unwrap(),
    ))))
});

pub const BUCKETS: &[Entry] = &[
    GOVERNOR,
    PLAIN,
    SHARDED,
    ("ratelimit", ratelimit),
    ("better-bucket", better_bucket),
    ("ratelock", ratelock),
    ("leaky-bucket", leaky_bucket),
    ("gardal", gardal),
    ("mutex bucket", mutex_bucket),
];

const OTHER_KINDS: &[Entry] = &[
    ("TokenBucket, uneven interval", |at| ours(at, TokenBucket::new(at.uneven_bucket()))),
    ("Adjustable<TokenBucket>", |at| {
        ours(at, TokenBucket::builder(at.bucket()).adjustable().build().unwrap())
    }),
    ("FixedWindow", |at| ours(at, FixedWindow::new(at.window()))),
    ("SlidingWindow, 10 slots", |at| sliding_window(at, 10)),
    ("SlidingWindow, 1000 slots", |at| sliding_window(at, 1_000)),
    ("SlidingLog", |at| {
        ours(at, SlidingLog::new(Setting { burst: at.burst.min(1 << 16), ..at }.window()))
    }),
    ("Sharded<FixedWindow>", |at| {
        ours(at, FixedWindow::builder(at.window()).sharded().build().unwrap())
    }),
    ("Sharded<SlidingWindow>", |at| {
        ours(at, SlidingWindow::builder(at.window()).sharded().build().unwrap())
    }),
];

const GRANTING_ONLY: &[Entry] = &[
    HANDLES,
    // A shaper has no slack, so it is called as shapers are: with leave to queue.
    ("LeakyBucket", |at| {
        let limiter = LeakyBucket::new(at.bucket());
        load(move |_| limiter.reserve(1, Duration::from_secs(1)))
    }),
    ("SmoothLimiter", |at| {
        let limiter = SmoothLimiter::new(at.bucket());
        load(move |_| limiter.reserve(1, Duration::from_secs(1)))
    }),
    ("ratelock, a limit per thread", |at| {
        let limiter =
            ratelock::ShardedRateLimiter::<_, 256>::new(at.burst.into(), at.per_second.into());
        load(move |call| limiter.allow_by_hash(call >> 32))
    }),
    ("floor: the loop alone", |_| load(|_| Ok::<_, ()>(0_u64))),
    ("floor: one clock read", |_| {
        let clock = DefaultClock::new();
        load(move |_| Ok::<_, ()>(clock.now_nanos()))
    }),
    ("floor: one private CAS", |_| {
        thread_local!(static WORD: AtomicU64 = const { AtomicU64::new(0) });
        load(|_| {
            WORD.with(|word| {
                let old = word.load(Ordering::Acquire);
                word.compare_exchange(old, old + 1, Ordering::AcqRel, Ordering::Acquire)
            })
        })
    }),
];

const REFUSING_ONLY: &[Entry] = &[
    ("Sharded<TokenBucket>, 64 shards", |at| sharded(at, 64)),
    ("TokenBucket, coarse clock", |at| {
        let clock = CoarseClock::start(COARSE_STEP).unwrap();
        ours(at, TokenBucket::builder(at.bucket()).clock(clock).build().unwrap())
    }),
    ("governor, upkeep clock", |at| {
        use governor::clock::{Clock, QuantaUpkeepClock};
        let clock = QuantaUpkeepClock::from_interval(COARSE_STEP).unwrap();
        // Until its thread has run, it shows the time at which the last such clock stopped.
        let stale = clock.now();
        while clock.now() == stale {
            std::thread::yield_now();
        }
        governor(at, clock)
    }),
];

pub const GRANTING: Setting = Setting::full(1_000_000_000, 1_000_000_000);

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, at: Setting, entries: &[&[Entry]]| Scenario {
        name,
        overloaded_at: at.emptied.then_some(at.per_second),
        cases: (entries.concat().into_iter())
            .map(|(name, build)| Case::new(name, move || build(at)))
            .collect(),
    };
    // gardal keeps time in a float whose steps are 238 ns, and at this rate it refuses nothing.
    let fine_grained: Vec<_> =
        BUCKETS.iter().copied().filter(|entry| entry.0 != "gardal").collect();
    vec![
        scenario("granting", GRANTING, &[BUCKETS, OTHER_KINDS, GRANTING_ONLY]),
        scenario("refusing", Setting::empty(1, 1_000_000), &[BUCKETS, REFUSING_ONLY, OTHER_KINDS]),
        scenario("saturated-100k", Setting::empty(100_000, 1_000), &[BUCKETS]),
        scenario("saturated-10m", Setting::empty(10_000_000, 100_000), &[&fine_grained]),
    ]
}

fn ours(at: Setting, limiter: impl Limiter + 'static) -> Arc<dyn Load> {
    if at.emptied {
        limiter.charge(limiter.status().remaining());
    }
    load(move |_| limiter.try_acquire(1))
}

pub fn sharded(at: Setting, shards: usize) -> Arc<dyn Load> {
    ours(at, TokenBucket::builder(at.bucket()).sharded().shards(shards).build().unwrap())
}

fn sliding_window(at: Setting, slots: usize) -> Arc<dyn Load> {
    ours(at, SlidingWindow::builder(at.window()).slots(slots).build().unwrap())
}

fn governor(
    at: Setting,
    clock: impl governor::clock::Clock + Send + Sync + 'static,
) -> Arc<dyn Load> {
    let limiter = governor::RateLimiter::direct_with_clock(at.governor(), clock);
    if at.emptied {
        assert!(limiter.check_n(non_zero(at.burst)).unwrap().is_ok());
    }
    load(move |_| limiter.check())
}

fn ratelimit(at: Setting) -> Arc<dyn Load> {
    let limiter = ratelimit::Ratelimiter::builder(at.per_second.into())
        .max_tokens(at.burst.into())
        .initial_available(at.initial().into())
        .build()
        .unwrap();
    load(move |_| limiter.try_wait())
}

impl Verdict for better_bucket::Decision {
    fn is_grant(&self) -> bool {
        self.is_allowed()
    }
}

fn better_bucket(at: Setting) -> Arc<dyn Load> {
    let limiter = better_bucket::Bucket::builder()
        .capacity(at.burst)
        .refill(at.per_second, Duration::from_secs(1))
        .initial(at.initial())
        .build()
        .unwrap();
    load(move |_| limiter.acquire(1))
}

fn ratelock(at: Setting) -> Arc<dyn Load> {
    let limiter = ratelock::RateLimiter::new(at.burst.into(), at.per_second.into());
    if at.emptied {
        assert!(limiter.allow_n(at.burst.into()));
    }
    load(move |_| limiter.allow())
}

fn leaky_bucket(at: Setting) -> Arc<dyn Load> {
    let refills_per_second = at.per_second.min(1_000);
    let limiter = leaky_bucket::RateLimiter::builder()
        .max(at.burst as usize)
        .initial(at.initial() as usize)
        .interval(Duration::from_secs(1) / refills_per_second)
        .refill((at.per_second / refills_per_second) as usize)
        .build();
    load(move |_| limiter.try_acquire(1))
}

/// On its precise clock from quanta, as governor is. Its default is the slower one of the system.
fn gardal(at: Setting) -> Arc<dyn Load> {
    let limit = gardal::Limit::per_second_and_burst(non_zero(at.per_second), non_zero(at.burst));
    let limiter = gardal::TokenBucket::with_clock(limit, gardal::QuantaClock);
    limiter.saturating_consume(non_zero(at.burst));
    limiter.add_tokens(at.initial());
    load(move |_| limiter.try_consume_one())
}

/// What one would write by hand: the time at which the bucket is full, behind a lock.
fn mutex_bucket(at: Setting) -> Arc<dyn Load> {
    let clock = DefaultClock::new();
    let cost = u64::from(1_000_000_000 / at.per_second);
    let slack = u64::from(at.burst) * cost;
    let full_at = Mutex::new(clock.now_nanos() + slack - u64::from(at.initial()) * cost);
    load(move |_| {
        let now = clock.now_nanos();
        let mut full_at = full_at.lock().unwrap();
        let next = now.max(*full_at) + cost;
        if next > now + slack {
            return Err(next - now - slack);
        }
        *full_at = next;
        Ok(())
    })
}
