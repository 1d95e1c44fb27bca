//! 200 jobs on 8 connections against the server's layer, by a client that is not told the quota.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tidegate::clock::TokioClock;
use tidegate::http::{Dialect, RateLimitLayer};
use tidegate::{
    FixedWindow, LeakyBucket, Limiter, Quota, SlidingLog, SlidingWindow, SmoothLimiter, TokenBucket,
};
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
    time_against(RateLimitLayer::new(limiter), dialect, longest).await
}

async fn time_against(layer: RateLimitLayer, dialect: Dialect, longest: u64) -> Duration {
    let handler = service_fn(|_| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let server = layer.dialect(dialect).layer(handler);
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
    assert_within_a_tenth(make!(SlidingWindow), &["20/s", "30/10s", "10/min", "100/min"]).await;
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
async fn with_no_burst_each_request_costs_one_more_round_trip() {
    // The round trip is 11 ms on average, and tokio's timers add up to 1 ms.
    for (make, text) in [(make!(TokenBucket) as Make, "20/s burst 1"), (make!(LeakyBucket), "20/s")]
    {
        let quota = text.parse().unwrap();
        let least = least_time(make(quota), 10).await;
        for dialect in DIALECTS {
            let taken = paced_time(make(quota), dialect, 10).await;
            println!("{text}, {dialect:?}: {taken:?} against {least:?}");
            assert!(
                taken <= least + Duration::from_millis(200 * 13),
                "{text}: {taken:?}, {least:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pacer_is_sent_no_more_than_its_delay_can_hold() {
    let make: Make = make!(LeakyBucket);
    for (millis, dialect) in [20, 120, 500].into_iter().flat_map(|m| DIALECTS.map(|d| (m, d))) {
        let layer = RateLimitLayer::new(make(Quota::per_second(20)));
        let taken = time_against(layer.delay(Duration::from_millis(millis)), dialect, 10).await;
        println!("a delay of {millis} ms, {dialect:?}: {taken:?}");
        assert!(taken < Duration::from_secs(13), "{millis} ms, {dialect:?}: {taken:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_brief_limit_does_not_cut_short_the_wait_for_another() {
    let make: Make = make!(TokenBucket);
    for (slow, dialect) in ["1/s", "1/700ms"].into_iter().flat_map(|q| DIALECTS.map(|d| (q, d))) {
        let limiters = [slow, "20/s burst 1"].map(|quota| make(quota.parse().unwrap()));
        let layer = RateLimitLayer::new(<(_, _)>::from(limiters));
        time_against(layer.costs(["slow", "brief"], |_| [1, 1]).unwrap(), dialect, 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pacer_refuses_nothing_if_its_first_answer_comes_within_a_second() {
    for make in [make!(LeakyBucket) as Make, make!(SmoothLimiter)] {
        for (quota, longest) in [("1/s", 10), ("3/250ms", 100), ("20/s", 490)] {
            for dialect in DIALECTS {
                paced_time(make(quota.parse().unwrap()), dialect, longest).await;
            }
        }
    }
}
