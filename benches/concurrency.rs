//! Prints the speed of entering and leaving as a ratio to tokio's `Semaphore`, from runs that take turns.
//!
//! ```text
//! cargo bench --bench concurrency
//! ```

use std::sync::Arc;

use load::{Case, Scenario, load};
use tidegate::{ConcurrencyLimiter, Priority};
use tokio::sync::Semaphore;

#[allow(dead_code, reason = "the rate limiters' cases come with the harness")]
mod load;
#[allow(dead_code, reason = "every call here is a grant")]
#[path = "load/rounds.rs"]
mod rounds;

const LIMIT: u64 = 1_000;
const ROUNDS: usize = 31;

/// Whether the call entered. The guard escapes before it is dropped, so none of it is optimized out.
fn enter_and_leave<G, E>(entered: Result<G, E>) -> bool {
    std::hint::black_box(&entered).is_ok()
}

fn cases() -> Vec<Case> {
    vec![
        Case::new("tokio Semaphore", || {
            let semaphore = Semaphore::new(LIMIT as usize);
            load(move |_| enter_and_leave(semaphore.try_acquire()))
        }),
        Case::new("fixed", || {
            let limiter = ConcurrencyLimiter::new(LIMIT);
            load(move |_| enter_and_leave(limiter.try_enter(1)))
        }),
        Case::new("fixed, low priority", || {
            let limiter = ConcurrencyLimiter::new(LIMIT);
            load(move |_| enter_and_leave(limiter.priority(Priority::Low).try_enter(1)))
        }),
        Case::new("fixed, owned guard", || {
            let limiter = Arc::new(ConcurrencyLimiter::new(LIMIT));
            load(move |_| enter_and_leave(limiter.try_enter_owned(1)))
        }),
        Case::new("adaptive", || {
            let limiter = ConcurrencyLimiter::builder(LIMIT).adaptive().build().unwrap();
            load(move |_| enter_and_leave(limiter.try_enter(1)))
        }),
        Case::new("a cap for each of 1,000 keys", || {
            let caps = ConcurrencyLimiter::builder(LIMIT).keyed().max_keys(2_000).build().unwrap();
            load(move |call| enter_and_leave(caps.try_enter(&(call % 1_000), 1)))
        }),
    ]
}

fn main() {
    // `cargo bench` passes this, and `cargo test` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("concurrency: nothing is measured without --bench");
    }
    let scenario = Scenario { name: "entering", overloaded_at: None, cases: cases() };
    println!("{:<30} {:>7} {:>9} {:>7}  quartiles", "case", "threads", "million/s", "ratio");
    for threads in [1, 2] {
        for (case, figure) in scenario.cases.iter().zip(rounds::compare(&scenario, threads, ROUNDS))
        {
            let (name, speed, [low, ratio, high]) =
                (case.name, figure.millions_per_second, figure.ratio);
            println!("{name:<30} {threads:>7} {speed:>9.1} {ratio:>6.2}x  {low:.2}-{high:.2}");
        }
        println!();
    }
}
