//! What the headers say.

use http::Response;
use tidegate::clock::ManualClock;
use tidegate::http::{Dialect, RateLimitLayer};
use tidegate::{Combined, LeakyBucket, Quota};

use crate::support::*;

const DIALECTS: [Dialect; 4] =
    [Dialect::Draft12, Dialect::Draft11, Dialect::Draft6, Dialect::XRateLimit];

/// The headers about limits, in order of name.
fn described(response: &Response<String>) -> String {
    let is_ours = |name: &str| name.contains("ratelimit") || name == "retry-after";
    let ours = response.headers().iter().filter(|(name, _)| is_ours(name.as_str()));
    let mut lines: Vec<_> =
        ours.map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    lines.sort();
    lines.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join(" | ")
}

async fn first(layer: RateLimitLayer) -> String {
    described(&call(&routes().layer(layer), "/", &[]).await)
}

#[tokio::test]
async fn each_dialect_has_its_own_form() {
    let forms = [
        r#"ratelimit: "api";a=19;w=6 | ratelimit-policy: "api";q=200;w=60"#,
        r#"ratelimit: "api";r=19;t=6 | ratelimit-policy: "api";q=200;w=60"#,
        "ratelimit-limit: 20 | ratelimit-policy: 200;w=60 | ratelimit-remaining: 19 | ratelimit-reset: 1",
        "x-ratelimit-limit: 20 | x-ratelimit-remaining: 19 | x-ratelimit-reset: 1",
        "",
    ];
    for (dialect, form) in DIALECTS.into_iter().chain([Dialect::None]).zip(forms) {
        let layer = global("200/min burst 20").name("api").unwrap().dialect(dialect);
        assert_eq!(first(layer).await, form);
    }
}

#[tokio::test]
async fn retry_after_is_rounded_up_and_is_the_window() {
    for (quota, seconds) in [("5/s", 1), ("5/5s", 1), ("5/5001ms", 2), ("5/h", 720)] {
        let limiter = builder(quota).initial(0).build().unwrap();
        let text = first(RateLimitLayer::new(limiter)).await;
        assert!(text.starts_with(&format!(r#"ratelimit: "default";a=0;w={seconds} |"#)), "{text}");
        assert!(text.ends_with(&format!("retry-after: {seconds}")), "{text}");
    }
}

#[tokio::test]
async fn a_cost_that_can_never_fit_has_no_retry_after() {
    let response = call(&routes().layer(global("5/s").cost(|_| 6)), "/", &[]).await;
    assert_eq!((response.status().as_u16(), header(&response, "retry-after")), (429, None));
}

#[tokio::test]
async fn the_policy_is_scaled_to_whole_seconds() {
    assert!(first(global("5/100ms")).await.ends_with(";q=50;w=1"));
    assert!(first(global("3/1500ms")).await.ends_with(";q=4;w=2"));
}

#[tokio::test]
async fn numbers_of_every_size_are_exact_up_to_fifteen_digits() {
    for limit in (0..=16).flat_map(|power| [10_u64.pow(power), 10_u64.pow(power) + 1]) {
        let limiter =
            tidegate::FixedWindow::new(Quota::new(limit, std::time::Duration::from_secs(1 << 30)));
        let layer = RateLimitLayer::new(limiter).name(&"n".repeat(64)).unwrap();
        let shown = |number: u64| number.min(999_999_999_999_999);
        let text = first(layer.clone().dialect(Dialect::XRateLimit)).await;
        let (limit, left) = (shown(limit), shown(limit - 1));
        assert!(
            text.contains(&format!("limit: {limit} | x-ratelimit-remaining: {left} ")),
            "{text}"
        );
        assert!(first(layer).await.contains(&format!(";q={limit};")));
    }
}

#[tokio::test]
async fn no_limit_has_no_headers() {
    assert_eq!(first(global("unlimited")).await, "");
}

#[tokio::test]
async fn error_responses_have_headers_too() {
    let response = call(&routes().layer(global("5/s")), "/status/404", &[]).await;
    assert_eq!(header(&response, "ratelimit"), Some(r#""default";a=4;w=1"#));
}

#[tokio::test]
async fn a_handlers_429_and_a_last_redirect_are_not_contradicted() {
    let app = routes().layer(global("3/s"));
    assert_eq!(described(&call(&app, "/status/429", &[]).await), "");
    assert!(described(&call(&app, "/status/302", &[]).await).contains("a=1"));
    assert_eq!(described(&call(&app, "/status/302", &[]).await), "");
}

#[tokio::test]
async fn a_refusal_by_a_pacer_does_not_offer_its_queue() {
    let pacer = LeakyBucket::builder(Quota::per_second(10)).clock(ManualClock::new()).build();
    let layer = RateLimitLayer::new(pacer.unwrap());
    first(layer.clone()).await;
    assert!(first(layer).await.contains(";a=0;"));
}

#[tokio::test]
async fn stacked_layers_describe_the_tightest_limit_in_either_order() {
    // The second pair runs out together, and then the longer wait is the one to tell.
    for (tight, loose) in [("2/min", "100/s"), ("1/min", "1/s")] {
        for (dialect, order) in
            DIALECTS.into_iter().flat_map(|d| [(d, [tight, loose]), (d, [loose, tight])])
        {
            let [inner, outer] = order.map(|quota| global(quota).dialect(dialect));
            let stacked = routes().layer(inner).layer(outer);
            let alone = routes().layer(global(tight).dialect(dialect));
            for _ in 0..if loose == "100/s" { 4 } else { 1 } {
                let (stacked, alone) =
                    (call(&stacked, "/", &[]).await, call(&alone, "/", &[]).await);
                assert_eq!(described(&stacked), described(&alone), "{order:?}");
            }
        }
    }
}

#[tokio::test]
async fn combined_limits_describe_the_one_that_refused() {
    let limits = ["100/s", "2/min"].map(|quota| builder(quota).build().unwrap());
    let layer = RateLimitLayer::new(Combined::new(<(_, _)>::from(limits)));
    let alone = global("2/min");
    for _ in 0..3 {
        assert_eq!(first(layer.clone()).await, first(alone.clone()).await);
    }
}

#[test]
fn a_name_that_could_break_a_header_is_refused() {
    for name in ["a\"b", "a;a=9", "a\r\nb", "é", "", &"n".repeat(65)] {
        assert!(global("1/s").name(name).unwrap_err().to_string().contains("name"), "{name}");
    }
}

#[tokio::test]
async fn a_redirect_that_empties_one_layer_is_not_described_by_another() {
    for dialect in DIALECTS {
        for order in [["1/min", "100/s"], ["100/s", "1/min"]] {
            let [inner, outer] = order.map(|quota| global(quota).dialect(dialect));
            let response = call(&routes().layer(inner).layer(outer), "/status/302", &[]).await;
            assert_eq!(described(&response), "", "{dialect:?} {order:?}");
        }
    }
}

#[tokio::test]
async fn a_refusal_in_delay_mode_describes_the_limit_that_refused() {
    let [hourly, brief] = ["10/h", "9/s"].map(|quota| builder(quota).build().unwrap());
    let layer = RateLimitLayer::new(tidegate::Combined::new((hourly, brief))).cost(|_| 6);
    let app = routes().layer(layer.delay(std::time::Duration::from_secs(1)));
    call(&app, "/", &[]).await;
    let response = call(&app, "/", &[]).await;
    assert_eq!(header(&response, "ratelimit-policy"), Some("\"default\";q=10;w=3600"));
}
