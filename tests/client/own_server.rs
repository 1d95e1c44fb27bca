//! 200 jobs on 8 connections against the server's layer, by a client that is not told the quota.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tidegate::clock::TokioClock;
use tidegate::http::{Dialect, RateLimitLayer};
use tidegate::{FixedWindow, Limiter, Quota, SlidingLog, SlidingWindow, TokenBucket};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{URL, pass, unlimited};

const DIALECTS: [Dialect; 4] =
    [Dialect::Draft12, Dialect::Draft11, Dialect::Draft6, Dialect::XRateLimit];

type Make = fn(Quota) -> Arc<dyn Limiter>;

macro_rules! make {
    ($algorithm:ident) => {
        |quota| Arc::new($algorithm::builder(quota).clock(TokioClock::new()).build().unwrap())
    };
}

/// The milliseconds to the server and back, which vary so that requests and responses are reordered.
fn trip(job: u64, longest: u64) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(job);
    (random.u64(1..=longest), random.u64(1..=longest))
}

async fn run_jobs<F: Future<Output = ()>>(work: impl Fn(u64) -> F) -> Duration {
    let (start, next) = (Instant::now(), Cell::new(0));
    join_all((0..8).map(|_| async {
        while next.get() < 200 {
            work(next.replace(next.get() + 1)).await;
        }
    }))
    .await;
    start.elapsed()
}

/// The time that a client would take if each request reached the server just as its permit did.
async fn least_time(limiter: Arc<dyn Limiter>, longest: u64) -> Duration {
    let limiter = &limiter;
    run_jobs(|job| async move {
        let (there, back) = trip(job, longest);
        pass(there).await;
        while let Err(denied) = limiter.try_acquire(1) {
            sleep(denied.retry_after().unwrap()).await;
        }
        pass(back).await;
    })
    .await
}

/// The time that the layer takes. No request may be refused, not even before the first response.
async fn paced_time(limiter: Arc<dyn Limiter>, dialect: Dialect, longest: u64) -> Duration {
    let handler = service_fn(|_| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let server = RateLimitLayer::new(limiter).dialect(dialect).layer(handler);
    let client = unlimited(8).layer(service_fn(move |request: Request<u64>| {
        let (server, (there, back)) = (server.clone(), trip(*request.body(), longest));
        async move {
            pass(there).await;
            let response = server.oneshot(request).await;
            pass(back).await;
            response
        }
    }));
    let client = &client;
    run_jobs(|job| async move {
        let response = client.clone().oneshot(Request::get(URL).body(job).unwrap()).await.unwrap();
        assert_eq!(response.status(), 200, "job {job}, {dialect:?}");
    })
    .await
}

async fn assert_within_a_tenth(make: Make, quotas: &[&str]) {
    let mut slow = Vec::new();
    for text in quotas {
        let quota = text.parse().unwrap();
        let least = least_time(make(quota), 10).await;
        for dialect in DIALECTS {
            let ratio = paced_time(make(quota), dialect, 10).await.div_duration_f64(least);
            println!("{text}, {dialect:?}: {ratio:.3} times {least:?}");
            slow.extend((ratio > 1.1).then_some((text, dialect, ratio)));
        }
    }
    assert!(slow.is_empty(), "{slow:?}");
}

#[tokio::test(start_paused = true)]
async fn a_token_bucket_is_used_in_full_with_no_refusal() {
    let quotas =
        ["10/s", "50/s", "10/s burst 15", "20/s burst 5", "100/s burst 20", "45/min", "150/min"];
    assert_within_a_tenth(make!(TokenBucket), &quotas).await;
}

#[tokio::test(start_paused = true)]
async fn a_fixed_window_is_used_in_full_with_no_refusal() {
    assert_within_a_tenth(make!(FixedWindow), &["10/s", "20/s", "30/10s", "100/min"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_sliding_window_is_used_in_full_with_no_refusal() {
    assert_within_a_tenth(make!(SlidingWindow), &["30/10s", "10/min", "100/min"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_sliding_log_is_used_in_full_with_no_refusal() {
    assert_within_a_tenth(make!(SlidingLog), &["10/s", "20/s", "30/10s", "100/min"]).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_refused_with_tiny_limits_or_a_slow_network() {
    let makes: [Make; 4] =
        [make!(TokenBucket), make!(FixedWindow), make!(SlidingWindow), make!(SlidingLog)];
    for make in makes {
        for (quota, longest) in [("1/s", 10), ("3/250ms", 100), ("20/s", 2_000)] {
            for dialect in DIALECTS {
                paced_time(make(quota.parse().unwrap()), dialect, longest).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_stop_costs_at_most_a_second_and_two_round_trips() {
    let cases: [(Make, &str, u64); 2] =
        [(make!(SlidingWindow), "20/s", 9), (make!(TokenBucket), "20/s burst 1", 199)];
    for (make, text, stops) in cases {
        let quota = text.parse().unwrap();
        let least = least_time(make(quota), 10).await;
        let taken = paced_time(make(quota), Dialect::Draft12, 10).await;
        println!("{text}: {taken:?} against {least:?}");
        assert!(
            taken <= least + Duration::from_millis(stops * (1_000 + 2 * 20)),
            "{text}: {taken:?}, {least:?}"
        );
    }
}
