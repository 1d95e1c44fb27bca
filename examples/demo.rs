//! Loads each limiter from every core, and shows what it granted against what its quota allows.
//!
//! ```text
//! cargo run --release -p demo
//! ```

use std::error::Error;
use std::thread;
use std::time::Duration;

use tidegate::clock::{Clock, DefaultClock};
use tidegate::{
    FixedWindow, LeakyBucket, Limiter, Quota, SlidingLog, SlidingWindow, SmoothLimiter, TokenBucket,
};

const LOAD_NANOS: u64 = 400_000_000;

struct Demo {
    clock: DefaultClock,
    threads: usize,
}

impl Demo {
    /// `allowed` gives the most that may be granted between two readings of the clock.
    fn load<L: Limiter, E: Error + 'static>(
        &self,
        name: &str,
        build: impl FnOnce() -> Result<L, E>,
        allowed: impl Fn(u64, u64) -> u64,
    ) -> Result<(), Box<dyn Error>> {
        let start = self.clock.now_nanos();
        let limiter = build()?;
        let call_without_rest = || {
            let (mut calls, mut granted) = (0, 0);
            while self.clock.now_nanos() < start + LOAD_NANOS {
                granted += (0..1_000).filter(|_| limiter.try_acquire(1).is_ok()).count() as u64;
                calls += 1_000;
            }
            (calls, granted)
        };
        let (calls, granted) = thread::scope(|scope| {
            let all: Vec<_> = (0..self.threads).map(|_| scope.spawn(call_without_rest)).collect();
            let counts = all.into_iter().map(|thread| thread.join().unwrap());
            counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
        });
        let end = self.clock.now_nanos();

        let allowed = allowed(start, end);
        let millions = calls as f64 * 1e3 / (end - start) as f64;
        let refused = calls - granted;
        println!("{name:<24}{granted:>11}{allowed:>11}{refused:>11}{millions:>12.1} million");
        if granted > allowed {
            return Err(format!("{name} granted more than its quota allows").into());
        }
        Ok(())
    }
}

fn heading(title: &str) {
    println!("\n{title}");
    println!("{:24}{:>11}{:>11}{:>11}{:>20}", "", "granted", "allowed", "refused", "decisions/s");
}

fn main() -> Result<(), Box<dyn Error>> {
    let demo = Demo { clock: DefaultClock::new(), threads: thread::available_parallelism()?.get() };
    println!("{} threads call each limiter without rest, for 0.4 s.", demo.threads);
    if cfg!(debug_assertions) {
        println!("This is a debug build. Add --release to see the real speed.");
    }

    heading("Under the quota: a billion a second, with a burst of 10 million");
    let quota = Quota::per_second(1_000_000_000).burst(10_000_000);
    let bucket = |start, end| quota.burst_size() + (end - start);
    demo.load("TokenBucket", || TokenBucket::builder(quota).build(), bucket)?;
    demo.load("Sharded<TokenBucket>", || TokenBucket::builder(quota).sharded().build(), bucket)?;

    heading("Overloaded: 9,000 in 90 ms");
    let (permits, period) = (9_000, 90_000_000);
    let quota = Quota::new(permits, Duration::from_nanos(period));
    let earned = |start: u64, end: u64| (end - start) * permits / period;
    let bucket = |start, end| permits + earned(start, end);
    let paced = |start, end| 1 + earned(start, end);
    let fixed = |start, end| permits * (end / period - start / period + 1);
    let sliding = |start, end| permits * ((end - start) / period + 1);
    demo.load("TokenBucket", || TokenBucket::builder(quota).build(), bucket)?;
    demo.load("Sharded<TokenBucket>", || TokenBucket::builder(quota).sharded().build(), bucket)?;
    demo.load("LeakyBucket", || LeakyBucket::builder(quota).build(), paced)?;
    demo.load("SmoothLimiter", || SmoothLimiter::builder(quota).build(), paced)?;
    demo.load("FixedWindow", || FixedWindow::builder(quota).build(), fixed)?;
    demo.load("SlidingWindow", || SlidingWindow::builder(quota).build(), sliding)?;
    demo.load("SlidingLog", || SlidingLog::builder(quota).build(), sliding)
}
