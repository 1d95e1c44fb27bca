//! Puts a limiter under load from several threads, and checks its verdicts.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

pub mod cases;
pub mod keyed;

/// The calls between two looks at whether to stop.
pub const BATCH: u64 = 4_096;

/// A limiter with a loop compiled for it alone.
pub trait Load: Send + Sync {
    /// Makes the calls numbered from `first`, and counts the grants.
    fn decide(&self, first: u64, calls: u64) -> u64;
}

pub trait Verdict {
    fn is_grant(&self) -> bool;
}

impl Verdict for bool {
    fn is_grant(&self) -> bool {
        *self
    }
}

impl<T, E> Verdict for Result<T, E> {
    fn is_grant(&self) -> bool {
        self.is_ok()
    }
}

/// The one loop that every limiter runs in. The whole answer escapes, so none of it is optimized out.
impl<V: Verdict, F: Fn(u64) -> V + Send + Sync> Load for F {
    fn decide(&self, first: u64, calls: u64) -> u64 {
        let mut granted = 0;
        for call in first..first + calls {
            let verdict = self(call);
            granted += u64::from(black_box(&verdict).is_grant());
        }
        granted
    }
}

/// Keeps a limiter's words off the cache lines of everything else.
pub fn load<V: Verdict>(call: impl Fn(u64) -> V + Send + Sync + 'static) -> Arc<dyn Load> {
    #[repr(align(128))]
    struct Apart<F>(F);

    impl<F: Load> Load for Apart<F> {
        fn decide(&self, first: u64, calls: u64) -> u64 {
            self.0.decide(first, calls)
        }
    }
    Arc::new(Apart(call))
}

/// The start of a range of call numbers that nobody has used. The upper half tells threads apart.
pub fn fresh_calls() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed) << 32
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// From one thread to four times the cores, doubling, with the number of cores itself.
pub fn thread_counts() -> Vec<usize> {
    let doubling = (0..).map(|power| 1 << power).take_while(|&threads| threads < 4 * cores());
    let mut counts: Vec<_> = doubling.chain([cores(), 4 * cores()]).collect();
    counts.sort_unstable();
    counts.dedup();
    counts
}

/// Runs `work` on each thread, once all of them are up. They spin and do not sleep meanwhile, so
/// that they are already spread over the cores.
pub fn together<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let up = AtomicUsize::new(0);
    let start_and_work = || {
        up.fetch_add(1, Relaxed);
        while up.load(Relaxed) < threads {
            thread::yield_now();
        }
        work()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(start_and_work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub calls: u64,
    pub granted: u64,
    /// From the first thread's first call to the last thread's last.
    pub time: Duration,
}

/// Calls in batches for as long as `more` says so, and at least once on each thread.
pub fn run(load: &dyn Load, threads: usize, more: &(dyn Fn() -> bool + Sync)) -> Run {
    let runs = together(threads, || {
        let (first, start) = (fresh_calls(), Instant::now());
        let (mut calls, mut granted) = (0, 0);
        while calls == 0 || more() {
            granted += load.decide(first + calls, BATCH);
            calls += BATCH;
        }
        (calls, granted, start, Instant::now())
    });
    let start = runs.iter().map(|run| run.2).min().unwrap();
    Run {
        calls: runs.iter().map(|run| run.0).sum(),
        granted: runs.iter().map(|run| run.1).sum(),
        time: runs.iter().map(|run| run.3).max().unwrap() - start,
    }
}

/// Limiters that face the same traffic. The first is governor, which the others are compared with.
pub struct Scenario {
    pub name: &'static str,
    /// The permits a second that reach an emptied limiter, or `None` if every call should pass.
    pub overloaded_at: Option<u32>,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: &'static str,
    /// Gives the limiter in the state that the scenario starts from.
    pub prepare: Box<dyn Fn() -> Arc<dyn Load>>,
}

impl Case {
    pub fn new(name: &'static str, prepare: impl Fn() -> Arc<dyn Load> + 'static) -> Self {
        Self { name, prepare: Box::new(prepare) }
    }
}

impl Scenario {
    /// Runs a case, and panics unless its verdicts were those that the scenario is named for.
    pub fn run(&self, case: &Case, threads: usize, more: &(dyn Fn() -> bool + Sync)) -> Run {
        let born = Instant::now();
        let run = run(&*(case.prepare)(), threads, more);
        let as_named = match self.overloaded_at {
            None => run.granted == run.calls,
            // Some peers refill in steps of a millisecond, or run a little fast.
            Some(rate) => {
                let earned = f64::from(rate) * (born.elapsed().as_secs_f64() + 0.001);
                run.granted as f64 <= 1.01 * earned + 1.0
            }
        };
        assert!(as_named, "{}/{}/{threads} gave the wrong verdicts: {run:?}", self.name, case.name);
        run
    }
}
