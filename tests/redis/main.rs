//! The Redis limiter against private `redis-server` processes on loopback.
//!
//! Set `REDIS_SERVER` to test another program, such as `valkey-server`.

mod calendar;
mod clock_steps;
mod costs;
mod crowds;
mod deploys;
mod faults;
mod fleet;
mod long_logs;
mod mixes;
mod network;
mod old_node;
mod outages;
mod quotas;
mod recovery;
mod relay;
mod rights;
mod scripts;
mod server;
mod settling;
mod tenants;
mod topologies;

use std::time::{Duration, Instant};

use tidegate::redis::{Limit, RedisLimiter, Store};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A store with a deadline that a loaded machine does not miss.
fn store(url: &str) -> Store {
    Store::builder(url).deadline(ms(5_000)).build().unwrap()
}

fn limiter(store: &Store, limit: Limit) -> RedisLimiter {
    RedisLimiter::builder(store, "api", limit).build().unwrap()
}

/// A runtime that runs only inside `block_on`.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Waits for something that has to happen, and returns how long it took.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < ms(60_000), "never happened: {what}");
        tokio::time::sleep(ms(10)).await;
    }
    start.elapsed()
}
