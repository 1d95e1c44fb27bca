//! The rate that waiters and streams really get, on real timers.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tidegate::{LeakyBucket, Limiter, Quota, Throttled, TokenBucket, Wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use crate::load::cases::Setting;
use crate::page::{Outcome, Page, Table, counted, grouped, label};

const SETTLE: Duration = Duration::from_millis(200);
const WATCH: Duration = Duration::from_millis(1_300);

/// Grants per second, and the share of one core that the process uses, once waiters have settled.
fn watch(granted: &AtomicU64) -> (f64, f64) {
    thread::sleep(SETTLE);
    let (cpu, start, before) = (ProcessTime::now(), Instant::now(), granted.load(Relaxed));
    thread::sleep(WATCH);
    let (grants, seconds) = (granted.load(Relaxed) - before, start.elapsed().as_secs_f64());
    (grants as f64 / seconds, cpu.elapsed().as_secs_f64() / seconds)
}

fn blocking(threads: usize, limiter: &dyn Limiter) -> (f64, f64) {
    let (granted, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    limiter.acquire(1).unwrap();
                    granted.fetch_add(1, Relaxed);
                }
            });
        }
        let seen = watch(&granted);
        is_over.store(true, Relaxed);
        seen
    })
}

/// Spawns tasks that each run `wait_in_a_loop`, until the runtime is dropped.
fn spawning<F>(tasks: usize, wait_in_a_loop: impl Fn(Arc<AtomicU64>) -> F) -> (f64, f64)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (runtime, granted) = (Runtime::new().unwrap(), Arc::new(AtomicU64::new(0)));
    for _ in 0..tasks {
        runtime.spawn(wait_in_a_loop(granted.clone()));
    }
    watch(&granted)
}

fn our_tasks(tasks: usize, limiter: &Arc<dyn Limiter>) -> (f64, f64) {
    spawning(tasks, |granted| {
        let limiter = limiter.clone();
        async move {
            loop {
                limiter.acquire_async(1).await.unwrap();
                granted.fetch_add(1, Relaxed);
            }
        }
    })
}

fn governor_tasks(tasks: usize, at: Setting) -> (f64, f64) {
    let limiter = Arc::new(governor::RateLimiter::direct(at.governor()));
    spawning(tasks, |granted| {
        let limiter = limiter.clone();
        async move {
            loop {
                limiter.until_ready().await;
                granted.fetch_add(1, Relaxed);
            }
        }
    })
}

pub fn waiters(page: &Page) -> Outcome {
    let heads = ["limiter", "waiters", "limit per second", "share granted", "share of a core"];
    let mut table = Table::new(2, &heads);
    let mut row = |name: &str, waiters: String, at: Setting, (rate, cpu): (f64, f64)| {
        let share = format!("{:.2}%", 100.0 * rate / f64::from(at.per_second));
        let cpu = format!("{:.1}%", 100.0 * cpu);
        table.row(&[label(name), waiters, grouped(at.per_second.into()), share, cpu]);
    };
    let (fast, slow) = (Setting::full(50_000, 1), Setting::full(1_000, 1));
    let limiters: [(&str, Arc<dyn Limiter>); 2] = [
        ("TokenBucket", Arc::new(TokenBucket::new(fast.bucket()))),
        ("LeakyBucket", Arc::new(LeakyBucket::new(fast.bucket()))),
    ];
    for (name, limiter) in &limiters {
        for threads in [1, 16] {
            row(name, counted(threads, "thread"), fast, blocking(threads, limiter));
        }
        for tasks in [1, 10_000] {
            row(name, counted(tasks, "task"), fast, our_tasks(tasks, limiter));
        }
    }
    for tasks in [1, 10_000] {
        row("governor", counted(tasks, "task"), fast, governor_tasks(tasks, fast));
    }
    let limiter: Arc<dyn Limiter> = Arc::new(TokenBucket::new(slow.bucket()));
    row("TokenBucket", counted(10_000, "task"), slow, our_tasks(10_000, &limiter));
    row("governor", counted(10_000, "task"), slow, governor_tasks(10_000, slow));
    page.put("waiting", &table.0)
}

/// The share of `per_second` that an empty bucket lets `transfer` move, in buffers of 64 KiB.
fn stream<T>(
    per_second: u64,
    inner: T,
    mut transfer: impl FnMut(&mut Throttled<T, TokenBucket>, &mut [u8]) -> io::Result<()>,
) -> Outcome<String> {
    let mut buffer = vec![0; 64 << 10];
    let quota = Quota::per_second(per_second).burst(per_second / 100);
    let mut stream = Throttled::new(inner, TokenBucket::builder(quota).initial(0).build()?);
    let (start, mut moved) = (Instant::now(), 0);
    while start.elapsed() < WATCH {
        transfer(&mut stream, &mut buffer)?;
        moved += buffer.len();
    }
    Ok(format!("{:.2}%", 100.0 * moved as f64 / start.elapsed().as_secs_f64() / per_second as f64))
}

pub fn streams(page: &Page) -> Outcome {
    let runtime = Runtime::new()?;
    let mut table = Table::new(1, &["limit", "`Read`", "`Write`", "`AsyncRead`", "`AsyncWrite`"]);
    for (name, rate) in [("1 MiB/s", 1 << 20), ("600 MB/s", 600_000_000)] {
        table.row(&[
            name.into(),
            stream(rate, io::repeat(0), Read::read_exact)?,
            stream(rate, io::sink(), |stream, buffer| Write::write_all(stream, buffer))?,
            stream(rate, tokio::io::repeat(0), |stream, buffer| {
                runtime.block_on(stream.read_exact(buffer)).map(drop)
            })?,
            stream(rate, tokio::io::sink(), |stream, buffer| {
                runtime.block_on(stream.write_all(buffer))
            })?,
        ]);
    }
    page.put("streams", &table.0)
}
