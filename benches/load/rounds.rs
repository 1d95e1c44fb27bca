//! Compares limiters on a noisy machine: short runs in turn, and the median of each round's ratio.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::load::Scenario;

const TURN: Duration = Duration::from_millis(20);

/// One case at one number of threads.
pub struct Figure {
    pub millions_per_second: f64,
    /// To governor in the same round: the lower quartile, the median and the upper quartile.
    pub ratio: [f64; 3],
    pub grants_per_second: f64,
}

pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// A figure for each of the scenario's cases. A first round warms up, and is left out.
pub fn compare(scenario: &Scenario, threads: usize, rounds: usize) -> Vec<Figure> {
    let mut order: Vec<_> = (0..scenario.cases.len()).collect();
    let mut runs = vec![Vec::new(); order.len()];
    for _ in 0..=rounds {
        fastrand::shuffle(&mut order);
        for &case in &order {
            let start = OnceLock::new();
            let more = || start.get_or_init(Instant::now).elapsed() < TURN;
            let run = scenario.run(&scenario.cases[case], threads, &more);
            runs[case].push([run.calls, run.granted].map(|n| n as f64 / run.time.as_secs_f64()));
        }
    }
    let figure = |own: &Vec<[f64; 2]>| Figure {
        millions_per_second: quartiles(own[1..].iter().map(|run| run[0] / 1e6))[1],
        ratio: quartiles(own.iter().zip(&runs[0]).skip(1).map(|(own, peer)| own[0] / peer[0])),
        grants_per_second: quartiles(own[1..].iter().map(|run| run[1]))[1],
    };
    let figures: Vec<_> = runs.iter().map(figure).collect();
    for (case, figure) in scenario.cases.iter().zip(&figures) {
        let due = f64::from(scenario.overloaded_at.unwrap_or(0));
        assert!(
            due < 1_000.0
                || figure.grants_per_second > due.min(figure.millions_per_second * 1e6) / 4.0,
            "{}/{}/{threads} granted only {:.0} a second",
            scenario.name,
            case.name,
            figure.grants_per_second
        );
    }
    figures
}
