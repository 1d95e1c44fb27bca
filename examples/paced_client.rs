//! A client that keeps to a server's limit without being told it.
//!
//! It starts a server on loopback that takes 10 requests a second, and hands 32 jobs at once to a client
//! that is set ten times too fast. The server's headers slow it down, and no job is refused.
//!
//! ```text
//! cargo run --example paced_client --features axum,client
//! ```

use std::net::SocketAddr;
use std::time::Instant;

use axum::{BoxError, Router, body::Body, routing::get};
use futures_util::future::try_join_all;
use http::Request;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tidegate::http::{RateLimitLayer, client::PaceLayer};
use tidegate::{Quota, TokenBucket};
use tokio::net::TcpListener;
use tower::{ServiceBuilder, ServiceExt};

const JOBS: usize = 32;

async fn start_server() -> Result<SocketAddr, BoxError> {
    let limit = RateLimitLayer::new(TokenBucket::new(Quota::per_second(10)));
    let app = Router::new().route("/", get(async || "done")).layer(limit);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = &format!("http://{}/", start_server().await?);
    let client = &ServiceBuilder::new()
        .layer(PaceLayer::new(Quota::per_second(100), 4)?)
        .service(Client::builder(TokioExecutor::new()).build_http());

    let start = Instant::now();
    try_join_all((0..JOBS).map(async |job| {
        let response = client.clone().oneshot(Request::get(url).body(Body::empty())?).await?;
        println!("{:5.2} s  job {job:2}  {}", start.elapsed().as_secs_f64(), response.status());
        Ok::<_, BoxError>(())
    }))
    .await?;
    println!("{JOBS} jobs done in {:.2?}", start.elapsed());
    Ok(())
}
