//! Feeds a layer's decisions to `metrics` and `tracing`, and tries a limit out in shadow mode.
//!
//! `cargo run --features axum --example observe`

use axum::{Router, body::Body, routing::get};
use http::{Request, request::Parts};
use tidegate::http::{Decision, Outcome, RateLimitLayer};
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
        Outcome::Refused(denied) => tracing::info!(limit, path, shadow, "{denied}"),
        _ => tracing::warn!(limit, path, shadow, outcome, error = decision.error()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).init();
    let limit = |per_minute| {
        RateLimitLayer::new(TokenBucket::new(Quota::per_minute(per_minute))).on_decision(observe)
    };
    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .layer(limit(2).name("proposed")?.shadow(true))
        .layer(limit(4).name("current")?);

    for _ in 0..5 {
        let response = app.clone().oneshot(Request::new(Body::empty())).await?;
        tracing::info!(status = %response.status());
    }
    Ok(())
}
