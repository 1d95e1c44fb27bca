//! Feeds a layer's decisions to `metrics` and `tracing`, and tries a limit out in shadow mode.
//!
//! `cargo run --features axum --example observe`

use axum::{Router, body::Body, routing::get};
use http::{Request, request::Parts};
use tidegate::http::{Decision, Key, Outcome, RateLimitLayer};
use tidegate::{Quota, TokenBucket};
use tower::ServiceExt;

/// The metrics go to whichever recorder the application installs, such as a Prometheus exporter.
fn observe(request: &Parts, decision: &Decision<'_>) {
    let (limit, outcome) = (decision.name(), decision.outcome().as_str());
    metrics::counter!("rate_limit_requests", "limit" => limit.to_owned(), "outcome" => outcome)
        .increment(1);
    metrics::histogram!("rate_limit_delay_seconds", "limit" => limit.to_owned())
        .record(decision.delay());

    let (path, shadow) = (request.uri.path(), decision.is_shadow());
    match decision.outcome() {
        Outcome::Granted | Outcome::Exempt => tracing::debug!(limit, path, outcome),
        Outcome::Refused(denied) => {
            // A key that may be a secret comes as its digest, so this line is safe to keep.
            let (key, plan) = (decision.key(), decision.plan());
            tracing::info!(limit, path, shadow, key, plan, "{denied}");
        }
        _ => tracing::warn!(limit, path, shadow, outcome, error = decision.error()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).init();
    let limit = |name, per_minute| {
        let limiter = TokenBucket::builder(Quota::per_minute(per_minute)).keyed::<str>().build()?;
        RateLimitLayer::keyed(limiter, Key::header("x-api-key")?).on_decision(observe).name(name)
    };
    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .layer(limit("proposed", 2)?.shadow(true))
        .layer(limit("current", 4)?);

    for _ in 0..5 {
        let request = Request::get("/").header("x-api-key", "a secret").body(Body::empty())?;
        let response = app.clone().oneshot(request).await?;
        tracing::info!(status = %response.status());
    }
    Ok(())
}
