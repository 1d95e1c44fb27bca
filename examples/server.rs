//! An axum server that answers 429 to any client address past its limit.
//!
//! `cargo run --release --features axum --example server -- --listen 127.0.0.1:3000 --quota 50/s`

use std::net::{IpAddr, SocketAddr};

use axum::{Router, ServiceExt, extract::Request, routing::get};
use clap::Parser;
use tidegate::http::{ClientIp, Key, RateLimitLayer};
use tidegate::{Quota, TokenBucket, WhenFull};
use tower::Layer;

#[derive(Parser)]
struct Args {
    /// The address to serve on.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: String,
    /// The limit for each client address, such as `50/s` or `1000 per minute, burst 20`.
    #[arg(long, default_value = "50/s")]
    quota: Quota,
    /// Leave the layer out, to measure what it costs.
    #[arg(long)]
    bare: bool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    let app = Router::new().route("/", get(async || "hello\n"));
    // In a flood of addresses, forgetting a light one is better than refusing an innocent one.
    let limiter =
        TokenBucket::builder(args.quota).keyed::<IpAddr>().when_full(WhenFull::Evict).build()?;
    let limit = RateLimitLayer::keyed(limiter, Key::ip(ClientIp::new()));

    let listener = tokio::net::TcpListener::bind(&args.listen).await?;
    println!("listening on {}", listener.local_addr()?);
    if args.bare {
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    } else {
        // `app.layer(limit)` works too, but has axum box each route and its future once more.
        let app = limit.layer(app.with_state::<()>(()));
        let app = ServiceExt::<Request>::into_make_service_with_connect_info::<SocketAddr>(app);
        axum::serve(listener, app).await?;
    }
    Ok(())
}
