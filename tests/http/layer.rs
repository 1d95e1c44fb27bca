//! Keys, costs, plans and modes.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::{FutureExt, future::join_all};
use http::request::Parts;
use http::{Request, Response};
use tidegate::clock::{ManualClock, TokioClock};
use tidegate::http::{Key, Outcome, RateLimitLayer};
use tidegate::{LeakyBucket, Limiter, Quota, SlidingLog};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};

use crate::support::*;

fn by_api_key(quota: &str) -> RateLimitLayer {
    RateLimitLayer::keyed(keyed::<str>(quota), Key::header("X-Api-Key").unwrap())
}

fn number(request: &Parts) -> u64 {
    request.uri.query().unwrap().parse().unwrap()
}

/// Records each decision's outcome and delay in milliseconds.
fn recorded(layer: RateLimitLayer) -> (Router, impl Fn() -> Vec<(&'static str, u128)>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = log.clone();
    let layer = layer.on_decision(move |_, decision| {
        writer.lock().unwrap().push((decision.outcome().as_str(), decision.delay().as_millis()));
    });
    (routes().layer(layer), move || log.lock().unwrap().clone())
}

#[tokio::test]
async fn any_limiter_serves() {
    let sharded = builder("2/s").sharded().shards(4).build().unwrap();
    let log = SlidingLog::builder(Quota::per_second(2)).clock(ManualClock::new()).build().unwrap();
    let erased: Arc<dyn Limiter> = Arc::new(log);
    for layer in [RateLimitLayer::new(sharded), RateLimitLayer::new(erased)] {
        assert_eq!(codes(&routes().layer(layer), 3, "/", &[]).await, [200, 200, 429]);
    }
}

#[tokio::test]
async fn each_header_value_has_a_limit_that_its_owner_can_reset() {
    let limiter = Arc::new(keyed::<str>("1/s"));
    let app = routes().layer(RateLimitLayer::keyed(limiter.clone(), Key::header("key").unwrap()));
    assert_eq!(codes(&app, 2, "/", &[("key", "a")]).await, [200, 429]);
    assert_eq!(codes(&app, 2, "/", &[("key", "b")]).await, [200, 429]);
    limiter.reset("a");
    assert_eq!(codes(&app, 2, "/", &[("key", "a")]).await, [200, 429]);
}

#[tokio::test]
async fn a_missing_empty_repeated_or_long_key_is_a_400_that_names_the_header() {
    let (app, long) = (routes().layer(by_api_key("1/s")), "k".repeat(16 * 1024 + 1));
    for values in [&[][..], &[""], &["a", "b"], &[&long]] {
        let headers: Vec<_> = values.iter().map(|value| ("x-api-key", *value)).collect();
        let response = call(&app, "/", &headers).await;
        assert_eq!(response.status(), 400);
        assert!(response.body().contains("`x-api-key`"));
        assert_eq!(header(&response, "ratelimit-error"), Some(response.body().trim()));
    }
    assert_eq!(codes(&app, 1, "/", &[("x-api-key", "a")]).await, [200]);
    assert_eq!(codes(&app, 1, "/", &[("x-api-key", &long[1..])]).await, [200]);
}

#[tokio::test]
async fn a_route_is_its_pattern() {
    let app = routes().layer(RateLimitLayer::keyed(keyed::<str>("1/s"), Key::route()));
    for (path, code) in [("/status/201", 201), ("/status/202", 429), ("/a", 200), ("/b", 429)] {
        assert_eq!(call(&app, path, &[]).await.status(), code, "{path}");
    }
}

#[tokio::test]
async fn a_closure_can_give_any_key() {
    let key = Key::from_fn("a query", |request| Some(request.uri.query()?.to_lowercase()));
    let app = routes().layer(RateLimitLayer::keyed(keyed::<str>("1/s"), key));
    for (path, code) in [("/?a", 200), ("/?A", 429), ("/?b", 200), ("/", 400)] {
        assert_eq!(call(&app, path, &[]).await.status(), code, "{path}");
    }
}

#[tokio::test]
async fn a_request_takes_its_cost_and_a_refusal_takes_nothing() {
    let app = routes().layer(global("10/s").cost(number));
    for (path, code) in [("/?7", 200), ("/?4", 429), ("/?3", 200), ("/?1", 429), ("/?0", 200)] {
        assert_eq!(call(&app, path, &[]).await.status(), code, "{path}");
    }
}

#[tokio::test]
async fn a_clone_with_other_settings_shares_the_limit() {
    let layer = global("3/s");
    assert_eq!(codes(&routes().layer(layer.clone().cost(|_| 2)), 1, "/", &[]).await, [200]);
    assert_eq!(codes(&routes().layer(layer), 2, "/", &[]).await, [200, 429]);
}

#[tokio::test]
async fn plans_are_picked_for_each_request() {
    let limiter = builder("1/s").keyed::<str>().plan("pro", Quota::per_second(2)).build().unwrap();
    let plan = |request: &Parts| request.uri.query().map(str::to_owned);
    let app = routes().layer(RateLimitLayer::keyed(limiter, Key::path()).plan(plan));
    assert_eq!(codes(&app, 3, "/a", &[]).await, [200, 429, 429]);
    assert_eq!(codes(&app, 3, "/b?pro", &[]).await, [200, 200, 429]);
    for (app, cause) in [(app, "\"gold\""), (routes().layer(global("1/s").plan(plan)), "keyed")] {
        let response = call(&app, "/c?gold", &[]).await;
        assert!(response.status() == 500 && response.body().contains(cause), "{response:?}");
    }
}

#[tokio::test]
async fn an_exempt_request_needs_no_key_and_spends_nothing() {
    let (app, log) = recorded(by_api_key("1/s").exempt(|request| request.uri == "/health"));
    assert_eq!(header(&call(&app, "/health", &[]).await, "ratelimit"), None);
    assert_eq!(codes(&app, 1, "/health", &[("x-api-key", "a")]).await, [200]);
    assert_eq!(codes(&app, 2, "/", &[("x-api-key", "a")]).await, [200, 429]);
    assert_eq!(log(), [("exempt", 0), ("exempt", 0), ("granted", 0), ("refused", 0)]);
}

#[tokio::test]
async fn an_estimate_is_settled_before_the_headers_are_written() {
    let actual =
        |response: &http::response::Parts| u64::from(response.status.as_u16()).checked_sub(201);
    let app = routes().layer(by_api_key("20/s").cost(|_| 5).settle(actual));
    for (path, left) in [("/status/202", "a=19;"), ("/", "a=14;"), ("/status/209", "a=6;")] {
        let response = call(&app, path, &[("x-api-key", "a")]).await;
        assert!(header(&response, "ratelimit").unwrap().contains(left), "{response:?}");
    }
}

#[tokio::test]
async fn a_login_can_count_only_failures() {
    let app =
        routes().layer(global("2/h").settle(|response| Some((response.status == 401).into())));
    assert_eq!(codes(&app, 5, "/", &[]).await, [200; 5]);
    assert_eq!(codes(&app, 3, "/status/401", &[]).await, [401, 401, 429]);
}

#[tokio::test]
async fn an_inner_refusal_spends_nothing_outside_but_a_missing_key_does() {
    let outer = Arc::new(builder("10/s").build().unwrap());
    let app = routes().layer(by_api_key("1/s")).layer(RateLimitLayer::new(outer.clone()));
    assert_eq!(codes(&app, 3, "/", &[("x-api-key", "a")]).await, [200, 429, 429]);
    assert_eq!(outer.status().remaining(), 9);
    assert_eq!(codes(&app, 1, "/", &[]).await, [400]);
    assert_eq!(outer.status().remaining(), 8);
}

#[tokio::test]
async fn shadow_mode_reports_and_changes_nothing() {
    let (app, log) = recorded(by_api_key("1/h").delay(Duration::MAX).shadow(true));
    for headers in [&[("x-api-key", "a")][..], &[("x-api-key", "a")], &[]] {
        let response = call(&app, "/", headers).await;
        assert_eq!((response.body().as_str(), header(&response, "ratelimit")), ("ok", None));
    }
    assert_eq!(log(), [("granted", 0), ("refused", 0), ("missing_key", 0)]);
}

#[tokio::test]
async fn a_refusal_can_be_replaced() {
    let layer = global("0/s").respond(|request, decision, usual| {
        assert!(matches!(decision.outcome(), Outcome::Refused(_)));
        usual.map(|_| Body::from(format!("{} is closed", request.uri)))
    });
    let response = call(&routes().layer(layer), "/shop", &[]).await;
    assert_eq!((response.status().as_u16(), response.body().as_str()), (429, "/shop is closed"));
    assert!(header(&response, "ratelimit").is_some());
}

fn pacer(max_delay_millis: u64) -> RateLimitLayer {
    let limiter = LeakyBucket::builder(Quota::per_second(10)).clock(TokioClock::new()).build();
    RateLimitLayer::new(limiter.unwrap()).delay(Duration::from_millis(max_delay_millis))
}

#[tokio::test(start_paused = true)]
async fn delay_mode_queues_in_order_up_to_its_bound() {
    let ((app, log), start) = (recorded(pacer(350)), Instant::now());
    let timed =
        async |_| (call(&app, "/", &[]).await.status().as_u16(), start.elapsed().as_millis());
    let served = join_all((0..6).map(timed)).await;
    assert_eq!(served, [(200, 0), (200, 100), (200, 200), (200, 300), (429, 0), (429, 0)]);
    assert_eq!(log().last(), Some(&("granted", 300)));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gives_up_leaves_the_queue() {
    let (app, log) = recorded(pacer(1000));
    call(&app, "/", &[]).await;
    for _ in 0..20 {
        assert!(call(&app, "/", &[]).now_or_never().is_none());
    }
    call(&app, "/", &[]).await;
    assert_eq!(log(), [("granted", 0), ("granted", 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_request_calls_the_service_that_was_ready() {
    let inner = tower::service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    // This panics if it is called without having been polled ready.
    let mut service = pacer(1000).layer(tower::limit::ConcurrencyLimit::new(inner, 1));
    for _ in 0..3 {
        let response = service.ready().await.unwrap().call(Request::new(())).await;
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn polling_ready_spends_nothing_and_an_inner_error_comes_through() {
    let inner = tower::service_fn(async |_: Request<()>| Err::<Response<()>, _>("broken"));
    let mut service = global("1/s").layer(inner);
    for _ in 0..3 {
        ServiceExt::<Request<()>>::ready(&mut service).await.unwrap();
    }
    assert_eq!(service.call(Request::new(())).await.unwrap_err(), "broken");
    assert_eq!(service.call(Request::new(())).await.unwrap().status(), 429);
}
