//! Costs, metering and secret keys over a private `redis-server`.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tidegate::Quota;
use tidegate::http::{Key, RateLimitLayer};
use tidegate::redis::{Limit, RedisBuilder, RedisLimiter, Store};
use tower::ServiceExt;

use crate::costs::{left, priced, takes_all_or_nothing_and_settles_alone};
use crate::decisions::{ABC, seen};
use crate::support::*;

#[allow(dead_code, clippy::duplicate_mod, reason = "other tests use the rest")]
#[path = "../redis/server.rs"]
mod server;

/// `redis.rs` has a copy of that module, which hands out the same ports. These are above its range.
fn start() -> server::Server {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 30_000 + std::process::id() % 100 * 25 + TAKEN.fetch_add(1, Ordering::Relaxed);
    let mut ports = std::iter::repeat_with(|| next() as u16);
    server::Server::with(
        ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap(),
        "",
    )
}

fn bucket(server: &server::Server, quota: &str) -> RedisBuilder {
    let store = Store::builder(&server.url()).deadline(Duration::from_secs(10)).build().unwrap();
    RedisLimiter::builder(&store, "api", Limit::token_bucket(quota.parse().unwrap()))
}

/// The names of all keys in the server.
fn stored_keys(server: &server::Server) -> String {
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    redis::cmd("KEYS").arg("*").query::<Vec<String>>(&mut connection).unwrap().join(" ")
}

#[tokio::test]
async fn a_request_takes_each_cost_or_none() {
    let server = start();
    let limiter = bucket(&server, "10/day").and(Limit::token_bucket(Quota::per_day(1000)));
    let layer = RateLimitLayer::keyed(limiter.build().unwrap(), Key::path());
    takes_all_or_nothing_and_settles_alone(priced(layer)).await;
}

#[tokio::test]
async fn each_key_has_the_quota_that_comes_with_its_request() {
    let server = start();
    let limiter = bucket(&server, "5/day").build().unwrap();
    crate::quotas::follows_the_quota(RateLimitLayer::keyed(limiter, Key::path())).await;
}

#[tokio::test]
async fn a_request_with_several_costs_can_wait() {
    let server = start();
    let limiter =
        bucket(&server, "2/day").and(Limit::token_bucket(Quota::per_second(1000).burst(100)));
    let layer = priced(RateLimitLayer::new(limiter.build().unwrap()));
    let app = routes().layer(layer.delay(Duration::from_secs(30)));
    for code in [200, 200, 429] {
        assert_eq!(left(&app, "/?100").await.0, code);
    }
}

#[tokio::test]
async fn a_body_that_is_dropped_outside_the_runtime_is_settled() {
    let server = start();
    let limiter = bucket(&server, "100/day").build().unwrap();
    let layer = RateLimitLayer::new(limiter.clone()).cost(|_| 10).metered();
    let app = Router::new().fallback(crate::metered::complete).layer(layer);
    let mut body = app.oneshot(request("/abc", &[])).await.unwrap().into_body();
    body.frame().await;
    std::thread::spawn(move || drop(body)).join().unwrap();
    let settled = async { while limiter.status("").await.unwrap().remaining() != 99 {} };
    tokio::time::timeout(Duration::from_secs(30), settled).await.unwrap();
}

#[tokio::test]
async fn a_secret_reaches_neither_redis_nor_the_hook() {
    let server = start();
    let limiter = bucket(&server, "1/day").digest_keys().build().unwrap();
    let layer = RateLimitLayer::keyed(limiter, Key::header("key").unwrap());
    assert_eq!(seen(layer, "/", |made| made.key()).await.0.unwrap(), ABC);
    let stored = stored_keys(&server);
    assert!(stored.contains(ABC) && !stored.contains("abc"), "{stored}");
}

#[tokio::test]
async fn long_tokens_have_their_own_limits() {
    let server = start();
    let limiter = bucket(&server, "1/day").build().unwrap();
    let app = routes().layer(RateLimitLayer::keyed(limiter, Key::header("key").unwrap()));
    for (length, last) in [(1400, 'a'), (1400, 'b'), (16 * 1024 - 1, 'a')] {
        let token = format!("{}{last}", "x".repeat(length));
        assert_eq!(codes(&app, 2, "/", &[("key", &token)]).await, [200, 429]);
    }
}

#[tokio::test]
async fn a_crowd_that_waits_with_several_costs_does_not_poll_redis() {
    let server = start();
    let limiter = bucket(&server, "40/s burst 1").and(Limit::token_bucket(Quota::per_day(1000)));
    let layer = priced(RateLimitLayer::new(limiter.build().unwrap()));
    let app = routes().layer(layer.delay(Duration::from_secs(60)));
    let answers = join_all((0..60).map(|_| left(&app, "/?1"))).await;
    assert!(answers.iter().all(|(code, _)| *code == 200));

    let stats: String = server.query("INFO commandstats");
    let calls = stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap();
    assert!(calls.parse::<u32>().unwrap() <= 5 * 60, "{calls} scripts");
}

#[tokio::test]
async fn a_pacer_says_that_its_queue_is_not_on_offer() {
    let server = start();
    let store = Store::builder(&server.url()).deadline(Duration::from_secs(10)).build().unwrap();
    let pacer = RedisLimiter::builder(&store, "api", Limit::leaky_bucket(Quota::per_second(10)));
    let response =
        call(&routes().layer(RateLimitLayer::new(pacer.build().unwrap())), "/", &[]).await;
    assert_eq!(header(&response, "ratelimit-exact"), Some("0;ms=100"));
}
