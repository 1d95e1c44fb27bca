//! Overloads a server on loopback without a limit, with a fixed one that suits it, and with an adaptive one.
//!
//! ```text
//! cargo run --example overload --features axum
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tidegate::http::ConcurrencyLayer;
use tidegate::{ConcurrencyLimiter, Priority};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The server can do about 400 calls a second.
const WORKERS: usize = 8;
const SERVICE: Duration = Duration::from_millis(20);
/// The clients would like to make about 1,200.
const CLIENTS: u64 = 300;
const MEAN_PAUSE: Duration = Duration::from_millis(250);
const MEASURING: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    println!("{WORKERS} workers, {SERVICE:?} a call, {CLIENTS} clients and a health check\n");
    println!(
        "{:<10} {:>9} {:>7} {:>13} {:>22}",
        "limit", "served/s", "shed/s", "mean latency", "health checks passed"
    );
    measure("none", server(), Duration::from_secs(1)).await?;

    let fixed = layer(Arc::new(ConcurrencyLimiter::new(14)));
    measure("fixed", server().layer(fixed), Duration::from_secs(1)).await?;

    let limiter = Arc::new(ConcurrencyLimiter::builder(100_000).adaptive().build()?);
    // The limit takes about 2,000 calls to settle.
    measure("adaptive", server().layer(layer(limiter.clone())), Duration::from_secs(5)).await?;
    println!("\nThe adaptive limit ended at {}.", limiter.limit());
    Ok(())
}

fn layer(limiter: Arc<ConcurrencyLimiter>) -> ConcurrencyLayer {
    ConcurrencyLayer::new(limiter).priority(|request| {
        if request.uri == "/health" { Priority::High } else { Priority::Medium }
    })
}

/// Every call needs one of a few workers, as it might a connection to a database.
fn server() -> Router {
    let workers = Arc::new(Semaphore::new(WORKERS));
    Router::new().fallback(async move || {
        let _worker = workers.acquire().await;
        sleep(SERVICE).await;
    })
}

async fn measure(name: &str, app: Router, settling: Duration) -> Outcome<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, from) = (listener.local_addr()?, Instant::now() + settling);
    let server = tokio::spawn(axum::serve(listener, app).into_future());
    let health = tokio::spawn(client(address, "/health", from, CLIENTS));
    let clients: JoinSet<_> = (0..CLIENTS).map(|seed| client(address, "/", from, seed)).collect();
    let calls = clients.join_all().await.into_iter().collect::<Outcome<Vec<_>>>()?.concat();
    let checks = health.await??;
    server.abort();

    let served: Vec<_> = calls.iter().flatten().collect();
    let per_second = |count: usize| count as f64 / MEASURING.as_secs_f64();
    let latency = served.iter().copied().sum::<Duration>() / served.len().max(1) as u32;
    let passed = checks.iter().flatten().filter(|latency| **latency < 10 * SERVICE).count();
    println!(
        "{name:<10} {:>9.0} {:>7.0} {latency:>13.0?} {:>22}",
        per_second(served.len()),
        per_second(calls.len() - served.len()),
        format!("{passed} of {} in {:?}", checks.len(), 10 * SERVICE),
    );
    Ok(())
}

/// Calls with random pauses. For each call that ends while measuring, it gives the latency, or `None`
/// if the call was shed.
async fn client(
    address: SocketAddr,
    path: &str,
    from: Instant,
    seed: u64,
) -> Outcome<Vec<Option<Duration>>> {
    let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut pause = || sleep(MEAN_PAUSE.mul_f64(2.0 * random.f64()));
    // All at once, the clients would overflow the listener's backlog.
    pause().await;
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    while Instant::now() < from + MEASURING {
        let (request, start) = (http::Request::get(path).body(Body::empty())?, Instant::now());
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        body.collect().await?;
        if (from..from + MEASURING).contains(&Instant::now()) {
            calls.push(head.status.is_success().then(|| start.elapsed()));
        }
        pause().await;
    }
    Ok(calls)
}
