//! One node of a fleet, taking all it can from a token bucket that the fleet shares.
//!
//! Start several at once. Together they are granted at most `burst + rate * seconds`.
//!
//! ```text
//! cargo run --release --features redis --example fleet -- --redis redis://127.0.0.1 --quota 100/s --seconds 3
//! ```

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tidegate::Quota;
use tidegate::redis::{Error, Limit, RedisLimiter, Store};

/// Hammers one token bucket in Redis, and prints how many permits it got.
#[derive(Parser)]
struct Args {
    /// A server, or any server of a Cluster, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    redis: String,
    /// The whole fleet's quota
    #[arg(long, default_value = "100/s")]
    quota: Quota,
    /// How long to run
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Nodes with the same key share one bucket
    #[arg(long, default_value = "shared")]
    key: String,
    /// Prepay batches of up to this many permits
    #[arg(long, value_name = "PERMITS")]
    lease: Option<u64>,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.trim().parse()?)?)
}

async fn run(args: Args) -> Result<(), Error> {
    let store = Store::open(&args.redis)?;
    let mut builder = RedisLimiter::builder(&store, "fleet", Limit::token_bucket(args.quota));
    if let Some(batch) = args.lease {
        builder = builder.lease(batch);
    }
    let limiter = builder.build()?;
    store.check().await?;

    let (mut granted, mut refused, mut unanswered) = (0u64, 0u64, 0u64);
    let start = Instant::now();
    while start.elapsed() < args.seconds {
        match limiter.try_acquire(&args.key, 1).await {
            Ok(_) => granted += 1,
            Err(Error::Denied { .. }) => refused += 1,
            Err(Error::Unavailable(_)) => unanswered += 1,
            Err(error) => return Err(error),
        }
    }
    if let Some(cause) = store.last_failure() {
        eprintln!("{unanswered} calls got no answer. {cause}");
    }
    println!("refused {refused}");
    println!("granted {granted}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Args::parse()).await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
