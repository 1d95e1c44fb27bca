//! Measures everything on `docs/benchmarks.md`, and with `--write` puts it on the page.
//!
//! ```text
//! cargo bench --features tokio --bench report -- --write
//! ```

use clap::{Parser, ValueEnum};

mod chart;
mod flood;
mod latency;
#[path = "../load/mod.rs"]
mod load;
mod memory;
mod page;
#[path = "../load/rounds.rs"]
mod rounds;
mod sharing;
mod throughput;
mod waiting;

use page::Page;

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Replace the tables and charts in docs/, and do not only print
    #[arg(long)]
    write: bool,
    /// Set by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Throughput,
    Keyed,
    Flood,
    Latency,
    KeyedLatency,
    KeyedTails,
    Memory,
    FalseRefusals,
    Sharing,
    Waiting,
    Streams,
}

fn main() -> page::Outcome {
    let args = Args::parse();
    if !args.bench {
        println!("report: nothing is measured without --bench");
        return Ok(());
    }
    let page = Page { is_written: args.write };
    page.put("machine", &page::machine()?)?;
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Throughput => throughput::unkeyed(&page),
            Part::Keyed => throughput::keyed(&page),
            Part::Flood => flood::report(&page),
            Part::KeyedTails => latency::keyed_tails(&page),
            Part::Latency => latency::unkeyed(&page),
            Part::KeyedLatency => latency::keyed(&page),
            Part::Memory => memory::report(&page),
            Part::FalseRefusals => throughput::false_refusals(&page),
            Part::Sharing => sharing::report(&page),
            Part::Waiting => waiting::waiters(&page),
            Part::Streams => waiting::streams(&page),
        }?;
    }
    Ok(())
}
