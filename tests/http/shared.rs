//! Costs, metering and secret keys over a private `redis-server`.

use std::time::Duration;

use axum::Router;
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
    let server = server::Server::start();
    let limiter = bucket(&server, "10/day").and(Limit::token_bucket(Quota::per_day(1000)));
    let layer = RateLimitLayer::keyed(limiter.build().unwrap(), Key::path());
    takes_all_or_nothing_and_settles_alone(priced(layer)).await;
}

#[tokio::test]
async fn each_key_has_the_quota_that_comes_with_its_request() {
    let server = server::Server::start();
    let limiter = bucket(&server, "5/day").build().unwrap();
    crate::quotas::follows_the_quota(RateLimitLayer::keyed(limiter, Key::path())).await;
}

#[tokio::test]
async fn a_request_with_several_costs_can_wait() {
    let server = server::Server::start();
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
    let server = server::Server::start();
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
    let server = server::Server::start();
    let limiter = bucket(&server, "1/day").digest_keys().build().unwrap();
    let layer = RateLimitLayer::keyed(limiter, Key::header("key").unwrap());
    assert_eq!(seen(layer, "/", |made| made.key()).await.0.unwrap(), ABC);
    let stored = stored_keys(&server);
    assert!(stored.contains(ABC) && !stored.contains("abc"), "{stored}");
}

#[tokio::test]
async fn long_tokens_have_their_own_limits() {
    let server = server::Server::start();
    let limiter = bucket(&server, "1/day").build().unwrap();
    let app = routes().layer(RateLimitLayer::keyed(limiter, Key::header("key").unwrap()));
    for (length, last) in [(1400, 'a'), (1400, 'b'), (16 * 1024 - 1, 'a')] {
        let token = format!("{}{last}", "x".repeat(length));
        assert_eq!(codes(&app, 2, "/", &[("key", &token)]).await, [200, 429]);
    }
}
