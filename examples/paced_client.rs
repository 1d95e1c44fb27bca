//! A client that paces its requests, and backs off when the server says so.
//!
//! It starts a server on loopback that takes 10 requests a second. Four workers share one pacer, which
//! is set too fast. A 429 pauses all of them for its `Retry-After`, and slows the pace.
//!
//! ```text
//! cargo run --example paced_client
//! ```

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header::RETRY_AFTER};
use axum::response::IntoResponse;
use axum::{Router, routing::get};
use tidegate::{Adjustable, LeakyBucket, Limiter, Quota, SlidingLog, Wait};
use tokio::net::TcpListener;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const WORKERS: usize = 4;
const JOBS: usize = 32;

/// Sends one job, as often as it takes.
fn send(
    job: usize,
    server: SocketAddr,
    pacer: &Adjustable<LeakyBucket>,
    start: Instant,
) -> Outcome {
    loop {
        pacer.acquire(1)?;
        let pace = pacer.status().quota().permits();
        let refusal = request(server)?;
        let seconds = start.elapsed().as_secs_f64();
        let Some(retry_after) = refusal else {
            println!("{seconds:5.2} s  job {job:2}  200");
            return Ok(());
        };
        // From the pace that this request went at, so that two refusals at once slow it only once.
        let slower = Quota::per_second((pace * 2 / 5).max(1));
        pacer.pause_for(retry_after);
        pacer.set_quota(slower)?;
        println!("{seconds:5.2} s  job {job:2}  429, pausing for {retry_after:?}, then {slower}");
    }
}

/// Makes a request, and gives its `Retry-After` if it was refused.
fn request(server: SocketAddr) -> Outcome<Option<Duration>> {
    let (mut socket, mut response) = (TcpStream::connect(server)?, String::new());
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut response)?;
    let retry_after = response.lines().find_map(|line| line.strip_prefix("retry-after: "));
    match (response.split(' ').nth(1), retry_after) {
        (Some("200"), _) => Ok(None),
        (Some("429"), Some(seconds)) => Ok(Some(Duration::from_secs(seconds.parse()?))),
        _ => Err(format!("unexpected response: {response:?}").into()),
    }
}

async fn start_server() -> io::Result<SocketAddr> {
    let limiter = Arc::new(SlidingLog::new(Quota::per_second(10)));
    let answer = move || async move {
        let Err(denied) = limiter.try_acquire(1) else { return StatusCode::OK.into_response() };
        let seconds = denied.retry_after().unwrap_or_default().as_secs_f64().ceil();
        (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds.to_string())]).into_response()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(answer))).into_future());
    Ok(address)
}

fn main() -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    let server = runtime.block_on(start_server())?;

    let pacer = &LeakyBucket::builder(Quota::per_second(20)).adjustable().build()?;
    let start = Instant::now();
    thread::scope(|scope| {
        let work = |worker| {
            let mut jobs = (worker..JOBS).step_by(WORKERS);
            scope.spawn(move || jobs.try_for_each(|job| send(job, server, pacer, start)))
        };
        let workers: Vec<_> = (0..WORKERS).map(work).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })?;
    println!("{JOBS} jobs done in {:.2?}", start.elapsed());
    Ok(())
}
