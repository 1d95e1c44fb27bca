//! Checks on the real clock, with more threads than cores, that no limiter grants too many.
//!
//! ```text
//! cargo run --release --example soak -- --seconds 600
//! ```
//!
//! The limiters live through the whole run and take turns under load, every other time with refunds.
//! Each grant is logged with a clock reading before and after it. A span counts only the grants that
//! lie wholly inside it, so a stalled thread cannot cause a false alarm. Every span within a turn is
//! checked, and then the log is dropped, which bounds the memory.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::error::Error;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use tidegate::clock::{Clock, DefaultClock};
use tidegate::{
    Algorithm, Builder, ConfigError, FixedWindow, LeakyBucket, Limiter, Quota, Shardable,
    SlidingLog, SlidingWindow, SmoothLimiter, TokenBucket,
};

const PERIOD_NANOS: u64 = 10_000_000;
const TURN_NANOS: u64 = 20 * PERIOD_NANOS;
/// Large enough for shards to lease, and small enough to be used up.
const PERMITS: u64 = 10_000;
const PERMITS_PER_KEY: u64 = 50;
const MAX_KEYS: usize = 16;
const LARGEST_COST: u64 = 3;
/// A processor may read its counter a little out of order, so brackets are widened by this much.
const MARGIN_NANOS: u64 = 1_000;

/// Checks on the real clock that no limiter grants too many.
#[derive(Parser)]
struct Args {
    /// How long to run. Every limiter has at least two turns
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// [default: four times the cores]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1_024))]
    threads: Option<u16>,
}

/// Permits that were granted, and not refunded, at some instant from `before` to `after`.
#[derive(Clone, Copy)]
struct Grant {
    key: u64,
    n: u64,
    before: u64,
    after: u64,
}

/// What a limiter of so many permits per period promises.
#[derive(Clone, Copy)]
enum Promise {
    /// No span holds more than it earns, plus a burst that is this function of the permits.
    Burst(fn(u64) -> u64),
    EachWindow,
    EachPeriod,
}

impl Promise {
    /// The permits in the worst span, and the most that there may be. A refund whose grant came before
    /// the span loosens a bucket's bound, and at most `in_flight` permits are ever between the two.
    fn judge(self, grants: &mut [Grant], permits: u64, in_flight: u64) -> (u64, u64) {
        match self {
            Self::Burst(burst) => (worst_burst(grants, permits), burst(permits) + in_flight),
            Self::EachWindow => (fullest_window(grants), permits),
            Self::EachPeriod => (fullest_period(grants), permits),
        }
    }
}

/// The most by which any span's grants exceed what it earns.
///
/// Take each grant as a job that can start at `before`, is due at `after`, and is worked off at the
/// rate. Doing the most urgent job first is optimal, so its greatest lateness is the worst span's excess.
fn worst_burst(grants: &mut [Grant], permits: u64) -> u64 {
    // In these units, both time and work are whole numbers.
    let time = |nanos: u64| u128::from(nanos) * u128::from(permits);
    grants.sort_unstable_by_key(|grant| grant.before);
    let (mut jobs, mut worst) = (BinaryHeap::new(), 0);
    for (index, grant) in grants.iter().enumerate() {
        jobs.push(Reverse((time(grant.after), u128::from(grant.n * PERIOD_NANOS))));
        let mut now = time(grant.before);
        let next_start = grants.get(index + 1).map_or(u128::MAX, |next| time(next.before));
        while let Some(Reverse((due, work))) = jobs.pop() {
            if now + work > next_start {
                jobs.push(Reverse((due, now + work - next_start)));
                break;
            }
            now += work;
            worst = worst.max(now.saturating_sub(due));
        }
    }
    worst.div_ceil(PERIOD_NANOS.into()) as u64
}

fn fullest_window(grants: &[Grant]) -> u64 {
    let mut windows = HashMap::new();
    for grant in grants.iter().filter(|g| g.before / PERIOD_NANOS == g.after / PERIOD_NANOS) {
        *windows.entry(grant.before / PERIOD_NANOS).or_default() += grant.n;
    }
    windows.into_values().max().unwrap_or(0)
}

/// A grant is inside the periods that end after its `after`, and no later than a period past its `before`.
fn fullest_period(grants: &[Grant]) -> u64 {
    let brief = grants.iter().filter(|grant| grant.after < grant.before + PERIOD_NANOS);
    let mut steps: Vec<_> = brief
        .flat_map(|g| [(g.after, g.n as i64), (g.before + PERIOD_NANOS, -(g.n as i64))])
        .collect();
    steps.sort_unstable();
    let totals = steps.iter().scan(0, |total, step| {
        *total += step.1;
        Some(*total as u64)
    });
    totals.max().unwrap_or(0)
}

/// Lends the limiter for a key to a visitor.
type Visit = Box<dyn Fn(u64, &mut dyn FnMut(&dyn Limiter)) + Sync>;
type SetQuota = Box<dyn Fn(Quota) -> Result<(), ConfigError> + Sync>;

struct Subject {
    name: String,
    promise: Promise,
    is_keyed: bool,
    visit: Visit,
    set_quota: Option<SetQuota>,
}

fn quota(permits: u64) -> Quota {
    Quota::new(permits, Duration::from_nanos(PERIOD_NANOS))
}

impl Subject {
    fn new(name: String, promise: Promise, limiter: impl Limiter + 'static) -> Self {
        let visit: Visit = Box::new(move |_, visitor| visitor(&limiter));
        Self { name, promise, is_keyed: false, visit, set_quota: None }
    }

    fn sharded<T: Shardable + 'static>(
        name: &str,
        builder: fn(Quota) -> Builder<T>,
        promise: Promise,
    ) -> Result<Self, ConfigError> {
        let limiter = builder(quota(PERMITS)).sharded().shards(4).build()?;
        Ok(Self::new(format!("Sharded<{name}>"), promise, limiter))
    }

    /// Plain, adjustable, keyed, and both.
    fn forms<T: Algorithm + 'static>(
        name: &str,
        builder: fn(Quota) -> Builder<T>,
        promise: Promise,
    ) -> Result<[Self; 4], ConfigError> {
        let (whole, per_key) = (|| builder(quota(PERMITS)), || builder(quota(PERMITS_PER_KEY)));
        let adjustable = Arc::new(whole().adjustable().build()?);
        let keyed = per_key().keyed().max_keys(MAX_KEYS).build()?;
        let both = Arc::new(per_key().adjustable().keyed().max_keys(MAX_KEYS).build()?);
        let (changed, both_changed) = (adjustable.clone(), both.clone());
        Ok([
            Self::new(name.into(), promise, whole().build()?),
            Self {
                set_quota: Some(Box::new(move |quota| changed.set_quota(quota))),
                ..Self::new(format!("Adjustable<{name}>"), promise, adjustable)
            },
            Self {
                name: format!("Keyed<{name}>"),
                promise,
                is_keyed: true,
                visit: Box::new(move |key, visitor| visitor(&keyed.key(&key))),
                set_quota: None,
            },
            Self {
                name: format!("Keyed<Adjustable<{name}>>"),
                promise,
                is_keyed: true,
                visit: Box::new(move |key, visitor| visitor(&both.key(&key))),
                set_quota: Some(Box::new(move |quota| both_changed.set_quota(quota))),
            },
        ])
    }

    fn permits(&self) -> u64 {
        if self.is_keyed { PERMITS_PER_KEY } else { PERMITS }
    }

    /// One thread's part of a turn: its grants, and how many calls it made.
    fn load(&self, clock: &DefaultClock, start: u64, refunds: bool) -> (Vec<Grant>, u64) {
        let (mut random, mut grants, mut calls) = (fastrand::Rng::new(), Vec::new(), 0);
        loop {
            let before = clock.now_nanos();
            if before >= start + TURN_NANOS {
                return (grants, calls);
            }
            // All threads slacken together now and then, so that limiters fill and keys go idle.
            if fastrand::Rng::with_seed(before / (PERIOD_NANOS * 7 / 10)).u8(..4) == 0 {
                thread::sleep(Duration::from_micros(random.u64(..5_000)));
                continue;
            }
            // The quota flips between two values, and the bound is that of the larger.
            if let Some(set_quota) = &self.set_quota
                && random.u16(..2_000) == 0
            {
                set_quota(quota(self.permits() * random.u64(9..=10) / 10)).unwrap();
                continue;
            }
            // A drifting range of keys, which in some periods outnumber the slots.
            let keys = MAX_KEYS as u64 / 2 * (1 + before / (3 * PERIOD_NANOS) % 6);
            let key =
                if self.is_keyed { before / (PERIOD_NANOS / 2) + random.u64(..keys) } else { 0 };
            let n = random.u64(1..=LARGEST_COST);
            calls += 1;
            (self.visit)(key, &mut |limiter| match limiter.try_acquire(n) {
                Ok(permit) if refunds && random.u8(..8) == 0 => limiter.refund(permit),
                Ok(_) => {
                    let after = clock.now_nanos() + MARGIN_NANOS;
                    grants.push(Grant {
                        key,
                        n,
                        before: before.saturating_sub(MARGIN_NANOS),
                        after,
                    });
                }
                Err(_) => {}
            });
        }
    }

    fn take_turn(&self, threads: u64, refunds: bool, tally: &mut Tally) {
        let clock = DefaultClock::new();
        let start = clock.now_nanos();
        let mut grants = Vec::new();
        thread::scope(|scope| {
            let load = || self.load(&clock, start, refunds);
            for worker in (0..threads).map(|_| scope.spawn(load)).collect::<Vec<_>>() {
                let (own, calls) = worker.join().unwrap();
                grants.extend(own);
                tally.calls += calls;
            }
        });
        tally.grants += grants.len();
        grants.sort_unstable_by_key(|grant| grant.key);
        let in_flight = if refunds { threads * LARGEST_COST } else { 0 };
        for grants in grants.chunk_by_mut(|a, b| a.key == b.key) {
            let (seen, most) = self.promise.judge(grants, self.permits(), in_flight);
            tally.closest = tally.closest.max(seen as f64 / most as f64);
            if seen > most {
                tally.violations += 1;
                let (name, key) = (&self.name, grants[0].key);
                eprintln!(
                    "{name}: {seen} where {most} are allowed (key {key}, refunds: {refunds})"
                );
            }
        }
    }
}

#[derive(Clone, Default)]
struct Tally {
    calls: u64,
    grants: usize,
    /// The worst span, as a share of its bound.
    closest: f64,
    violations: u64,
}

fn subjects() -> Result<Vec<Subject>, ConfigError> {
    use Promise::{Burst, EachPeriod, EachWindow};
    let bucket = Burst(|permits| permits);
    let one_request = Burst(|_| LARGEST_COST);
    let one_second = Burst(|permits| permits * (1_000_000_000 / PERIOD_NANOS) + LARGEST_COST);
    let forms = [
        Subject::forms("TokenBucket", TokenBucket::builder, bucket)?,
        Subject::forms("LeakyBucket", LeakyBucket::builder, one_request)?,
        Subject::forms("SmoothLimiter", SmoothLimiter::builder, one_second)?,
        Subject::forms("FixedWindow", FixedWindow::builder, EachWindow)?,
        Subject::forms("SlidingWindow", SlidingWindow::builder, EachPeriod)?,
        Subject::forms("SlidingLog", SlidingLog::builder, EachPeriod)?,
    ];
    let sharded = [
        Subject::sharded("TokenBucket", TokenBucket::builder, bucket)?,
        Subject::sharded("FixedWindow", FixedWindow::builder, EachWindow)?,
        Subject::sharded("SlidingWindow", SlidingWindow::builder, EachPeriod)?,
    ];
    Ok(forms.into_iter().flatten().chain(sharded).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let args = Args::parse();
    let cores = thread::available_parallelism()?.get() as u64;
    let threads = args.threads.map_or(4 * cores, u64::from);
    let subjects = subjects()?;
    let mut tallies = vec![Tally::default(); subjects.len()];
    println!("soaking {} limiters from {threads} threads for {} s", subjects.len(), args.seconds);

    let start = Instant::now();
    let has_time =
        |&turn: &usize| turn < 2 * subjects.len() || start.elapsed().as_secs() < args.seconds;
    for turn in (0..).take_while(has_time) {
        let (pass, index) = (turn / subjects.len(), turn % subjects.len());
        subjects[index].take_turn(threads, pass % 2 == 1, &mut tallies[index]);
    }

    println!("{:34}{:>12}{:>12}{:>22}", "", "calls", "grants", "worst span / bound");
    for (subject, Tally { calls, grants, closest, .. }) in subjects.iter().zip(&tallies) {
        println!("{:34}{calls:>12}{grants:>12}{:>21.2}%", subject.name, 100.0 * closest);
    }
    let violations: u64 = tallies.iter().map(|tally| tally.violations).sum();
    if violations > 0 {
        return Err(format!("{violations} violations").into());
    }
    if tallies.iter().any(|tally| tally.grants == 0) {
        return Err("a limiter granted nothing, so it was not checked".into());
    }
    println!("no violation in {:.0?}", start.elapsed());
    Ok(())
}

#[test]
fn the_checks_find_the_worst_of_all_spans() {
    const STEP: u64 = PERIOD_NANOS / 10;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let grant = |_| {
            let before = random.u64(..30) * STEP;
            let after = before + random.u64(..4).pow(2) * 2 * STEP;
            Grant { key: 0, n: random.u64(1..=LARGEST_COST), before, after }
        };
        let grants: Vec<_> = (0..25).map(grant).collect();
        let inside = |from: u64, to: u64| -> u64 {
            grants.iter().filter(|g| from <= g.before && g.after <= to).map(|g| g.n).sum()
        };
        let period_from = |from: u64| inside(from, from + PERIOD_NANOS - 1);
        // At ten permits in a period, a step earns one.
        let spans = (0..50).flat_map(|from| (from..50).map(move |to| (from, to)));
        let excess =
            |(from, to): (u64, u64)| inside(from * STEP, to * STEP).saturating_sub(to - from);

        assert_eq!(Some(worst_burst(&mut grants.clone(), 10)), spans.map(excess).max());
        assert_eq!(Some(fullest_period(&grants)), (0..30).map(|i| period_from(i * STEP)).max());
        assert_eq!(
            Some(fullest_window(&grants)),
            (0..3).map(|i| period_from(i * PERIOD_NANOS)).max()
        );
    }
}
