//! Prints each limiter's speed as a ratio to governor's, from runs that take turns.
//!
//! ```text
//! cargo bench --bench ratios -- granting/TokenBucket/ granting/Sharded --threads 1,2
//! ```

use clap::Parser;

mod load;
#[path = "load/rounds.rs"]
mod rounds;

#[derive(Parser)]
struct Args {
    /// Run the cases whose `scenario/limiter/` contains one of these [default: all]
    filters: Vec<String>,
    /// Numbers of threads [default: from 1 to four times the cores]
    #[arg(long, value_delimiter = ',', default_values_t = load::thread_counts(), hide_default_value = true)]
    threads: Vec<usize>,
    /// Turns of 20 ms for each case
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Set by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    if !args.bench {
        return println!("ratios: nothing is measured without --bench");
    }
    println!("{:<48} {:>7} {:>9} {:>7}  quartiles", "case", "threads", "million/s", "ratio");
    for mut scenario in load::cases::scenarios().into_iter().chain(load::keyed::scenarios()) {
        let is_wanted = |name: &str| {
            let id = format!("{}/{name}/", scenario.name);
            args.filters.is_empty() || args.filters.iter().any(|filter| id.contains(filter))
        };
        if !scenario.cases.iter().any(|case| is_wanted(case.name)) {
            continue;
        }
        scenario.cases.retain(|case| case.name == "governor" || is_wanted(case.name));
        for &threads in &args.threads {
            let figures = rounds::compare(&scenario, threads, args.rounds.into());
            for (case, figure) in scenario.cases.iter().zip(figures) {
                let id = format!("{}/{}", scenario.name, case.name);
                let (speed, [low, ratio, high]) = (figure.millions_per_second, figure.ratio);
                println!("{id:<48} {threads:>7} {speed:>9.1} {ratio:>6.2}x  {low:.2}-{high:.2}");
            }
            println!();
        }
    }
}
