//! Every scenario on every server.

use crate::scenarios::{Cell, SCENARIOS, Scenario, Score};
use crate::server::SHAPES;

/// Prints each run that misses, and then each scenario's worst figures.
pub fn judge(workers: &[u16], millis: &[u16], seeds: u64, most_calls: f64) {
    let row = |scenario| {
        let run = |cell: Cell| {
            let score @ Score { served, work, latency } = cell.run(most_calls);
            if !score.passes() {
                let (name, seed) = (name(&cell), cell.seed);
                println!(
                    "miss: {scenario:?}, {name}, seed {seed}: served {served:.4}, work {work:.3}, latency {latency:.2}"
                );
            }
            (cell, score)
        };
        let runs: Vec<_> = cells(scenario, workers, millis, seeds).into_iter().map(run).collect();
        let worst = |badness: fn(&Score) -> f64| {
            runs.iter()
                .max_by(|a, b| badness(&a.1).total_cmp(&badness(&b.1)))
                .expect("the grid has cells")
        };
        let share = |share: f64, cell| {
            if share == 1.0 { "".into() } else { format!("{:.1}% ({})", 100.0 * share, name(cell)) }
        };
        let (served, work, latency) =
            (worst(|s| -s.served), worst(|s| -s.work), worst(|s| s.latency));
        format!(
            "| {scenario:?} | {} of {} | {} | {} | {:.2} ({}) |",
            runs.iter().filter(|run| run.1.passes()).count(),
            runs.len(),
            share(served.1.served, &served.0),
            share(work.1.work, &work.0),
            latency.1.latency,
            name(&latency.0),
        )
    };
    let rows = std::thread::scope(|scope| {
        SCENARIOS.map(|scenario| scope.spawn(move || row(scenario))).map(|row| row.join().unwrap())
    });
    println!("\n| scenario | runs that pass | least served | least work | most latency |");
    println!("|---|---|---|---|---|\n{}", rows.join("\n"));
}

fn cells(scenario: Scenario, workers: &[u16], millis: &[u16], seeds: u64) -> Vec<Cell> {
    let mut cells = Vec::new();
    for &workers in workers {
        for &millis in millis {
            for shape in SHAPES {
                // No two runs share a seed, or cells that differ only in their time scale would be one test.
                let first = seeds * (u64::from(workers) * 100_000 + u64::from(millis)) * 10
                    + seeds * scenario as u64;
                let (workers, service_seconds) = (workers.into(), f64::from(millis) / 1e3);
                cells.extend((first..first + seeds).map(|seed| Cell {
                    scenario,
                    workers,
                    service_seconds,
                    shape,
                    seed,
                }));
            }
        }
    }
    cells
}

fn name(cell: &Cell) -> String {
    format!("{} workers, {} ms, {:?}", cell.workers, cell.service_seconds * 1e3, cell.shape)
}
