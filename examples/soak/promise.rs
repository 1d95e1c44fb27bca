//! Finding the worst span in a log of grants.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

pub const PERIOD_NANOS: u64 = 10_000_000;
pub const LARGEST_COST: u64 = 3;

/// Permits that were granted, and not refunded, at some instant from `before` to `after`.
#[derive(Clone, Copy)]
pub struct Grant {
    pub key: u64,
    pub n: u64,
    pub before: u64,
    pub after: u64,
}

/// What a limiter of so many permits per period promises.
#[derive(Clone, Copy)]
pub enum Promise {
    /// No span holds more than it earns, plus a burst that is this function of the permits.
    Burst(fn(u64) -> u64),
    EachWindow,
    EachPeriod,
}

impl Promise {
    /// The permits in the worst span, and the most that there may be. A refund whose grant came before
    /// the span loosens a bucket's bound, and at most `in_flight` permits are ever between the two.
    pub fn judge(self, grants: &mut [Grant], permits: u64, in_flight: u64) -> (u64, u64) {
        match self {
            Self::Burst(burst) => (worst_burst(grants, permits), burst(permits) + in_flight),
            Self::EachWindow => (fullest_window(grants), permits),
            Self::EachPeriod => (fullest_period(grants), permits),
        }
    }
}

/// The most by which any span's grants exceed what it earns.
///
/// Take each grant as a job that can start at `before`, is due at `after`, and is worked off at the
/// rate. Doing the most urgent job first is optimal, so its greatest lateness is the worst span's excess.
fn worst_burst(grants: &mut [Grant], permits: u64) -> u64 {
    // In these units, both time and work are whole numbers.
    let time = |nanos: u64| u128::from(nanos) * u128::from(permits);
    grants.sort_unstable_by_key(|grant| grant.before);
    let (mut jobs, mut worst) = (BinaryHeap::new(), 0);
    for (index, grant) in grants.iter().enumerate() {
        jobs.push(Reverse((time(grant.after), u128::from(grant.n * PERIOD_NANOS))));
        let mut now = time(grant.before);
        let next_start = grants.get(index + 1).map_or(u128::MAX, |next| time(next.before));
        while let Some(Reverse((due, work))) = jobs.pop() {
            if now + work > next_start {
                jobs.push(Reverse((due, now + work - next_start)));
                break;
            }
            now += work;
            worst = worst.max(now.saturating_sub(due));
        }
    }
    worst.div_ceil(PERIOD_NANOS.into()) as u64
}

fn fullest_window(grants: &[Grant]) -> u64 {
    let mut windows = HashMap::new();
    for grant in grants.iter().filter(|g| g.before / PERIOD_NANOS == g.after / PERIOD_NANOS) {
        *windows.entry(grant.before / PERIOD_NANOS).or_default() += grant.n;
    }
    windows.into_values().max().unwrap_or(0)
}

/// A grant is inside the periods that end after its `after`, and no later than a period past its `before`.
fn fullest_period(grants: &[Grant]) -> u64 {
    let brief = grants.iter().filter(|grant| grant.after < grant.before + PERIOD_NANOS);
    let mut steps: Vec<_> = brief
        .flat_map(|g| [(g.after, g.n as i64), (g.before + PERIOD_NANOS, -(g.n as i64))])
        .collect();
    steps.sort_unstable();
    let totals = steps.iter().scan(0, |total, step| {
        *total += step.1;
        Some(*total as u64)
    });
    totals.max().unwrap_or(0)
}

#[test]
fn the_checks_find_the_worst_of_all_spans() {
    const STEP: u64 = PERIOD_NANOS / 10;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let grant = |_| {
            let before = random.u64(..30) * STEP;
            let after = before + random.u64(..4).pow(2) * 2 * STEP;
            Grant { key: 0, n: random.u64(1..=LARGEST_COST), before, after }
        };
        let grants: Vec<_> = (0..25).map(grant).collect();
        let inside = |from: u64, to: u64| -> u64 {
            grants.iter().filter(|g| from <= g.before && g.after <= to).map(|g| g.n).sum()
        };
        let period_from = |from: u64| inside(from, from + PERIOD_NANOS - 1);
        // At ten permits in a period, a step earns one.
        let spans = (0..50).flat_map(|from| (from..50).map(move |to| (from, to)));
        let excess =
            |(from, to): (u64, u64)| inside(from * STEP, to * STEP).saturating_sub(to - from);

        assert_eq!(Some(worst_burst(&mut grants.clone(), 10)), spans.map(excess).max());
        assert_eq!(Some(fullest_period(&grants)), (0..30).map(|i| period_from(i * STEP)).max());
        assert_eq!(
            Some(fullest_window(&grants)),
            (0..3).map(|i| period_from(i * PERIOD_NANOS)).max()
        );
    }
}
