//! Judges the adaptive limit on a grid of simulated servers and on generated ones, and plots it beside
//! other limiters.
//!
//! ```text
//! cargo run --release --manifest-path benches/overload/Cargo.toml -- --plot docs/concurrency.svg
//! ```

use std::error::Error;
use std::path::PathBuf;

use clap::Parser;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/concurrency/generated.rs"]
mod generated;
mod grid;
mod peers;
mod plot;
#[path = "../../../tests/concurrency/scenarios.rs"]
mod scenarios;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/concurrency/server.rs"]
mod server;
mod survey;

#[derive(Parser)]
struct Args {
    /// Runs of each cell; 0 leaves the grid out
    #[arg(long, default_value_t = 2)]
    seeds: u64,
    /// Sizes of the pool
    #[arg(long, value_delimiter = ',', default_values_t = [6, 24, 200, 1_500], value_parser = clap::value_parser!(u16).range(1..))]
    workers: Vec<u16>,
    /// Mean service times, in milliseconds
    #[arg(long, value_delimiter = ',', default_values_t = [4, 20, 100, 5_000], value_parser = clap::value_parser!(u16).range(1..))]
    millis: Vec<u16>,
    /// Cut each stretch short at this many calls, which leaves a fast server less time to settle
    #[arg(long, default_value_t = 300_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    most_calls: u64,
    /// How many servers to generate
    #[arg(long, default_value_t = 800)]
    generated: u32,
    /// Leave out a generated overload that takes more calls than this to settle
    #[arg(long, default_value_t = 100_000)]
    most_settling: u64,
    /// The first of their seeds. The constants were chosen on seeds below the default
    #[arg(long, default_value_t = 5_000_000)]
    first_seed: u32,
    /// Also write the plot to this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let args = Args::parse();
    if let Some(path) = &args.plot {
        plot::draw(path, &peers::compare())?;
    }
    if args.seeds > 0 {
        grid::judge(&args.workers, &args.millis, args.seeds, args.most_calls as f64);
    }
    if args.generated > 0 {
        let first = u64::from(args.first_seed);
        survey::judge(first..first + u64::from(args.generated), args.most_settling as f64);
    }
    Ok(())
}
