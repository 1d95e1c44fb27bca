//! The sequence lock alone, and the swap of a rule over one that only counts.

use crate::base::{Clock, ConfigError, Denied, Quota, Receipt, Request};
use crate::clock::DefaultClock;
use crate::race::Race;
use crate::rule::{Gauge, NoRing, Options, Outcome, Pack, Rule, State};
use crate::steps::Step;
use crate::versioned::{RuleCell, SeqLock};

/// Both words hold the version.
fn write(version: u64) -> Step<SeqLock<2>> {
    Step::new(format!("write {version}"), move |lock: &SeqLock<2>| {
        lock.write(version, [version; 2]);
        0
    })
}

#[test]
fn a_sequence_lock_gives_whole_values_or_none() {
    let read = Step::new("is torn", |lock: &SeqLock<2>| {
        lock.read(|words| words.collect::<Vec<_>>())
            .is_some_and(|(words, version)| words != [version; 2])
            .into()
    });
    Race::on(SeqLock::new)
        .before([write(1)])
        .thread([write(2), write(3)])
        .thread([read])
        .assert_always(|outcome| outcome.total() == 0);
}

/// Grants its limit and never earns anything back. A permit costs `limit` units, so a cost that is
/// added under the wrong rule shows.
#[derive(Clone, Copy)]
struct Counting(u64);

impl Pack for Counting {
    fn pack(self, put: &mut impl FnMut(u64)) {
        put(self.0);
    }

    fn unpack(take: &mut impl FnMut() -> u64) -> Self {
        Self(take())
    }
}

impl Rule for Counting {
    type Ring = NoRing;

    fn new(quota: Quota, _: &Options) -> Result<Self, ConfigError> {
        Ok(Self(quota.permits()))
    }

    fn limit(&self) -> u64 {
        self.0
    }

    fn decide<S: State>(
        &self,
        state: &S,
        _: &impl Clock,
        request: Request,
    ) -> Result<Outcome, S::Stale> {
        loop {
            let head = state.head()?;
            assert_eq!(head % self.0, 0, "the head is in another rule's units");
            if head / self.0 + request.n > self.0 {
                return Ok((Err(Denied::NEVER), Gauge::default()));
            }
            if state.swap_head(head, head + request.n * self.0) {
                return Ok((Ok(Receipt::new(request.n, 0)), Gauge::default()));
            }
        }
    }

    fn credit<S: State>(
        &self,
        state: &S,
        _: &impl Clock,
        _: &Receipt,
        n: u64,
    ) -> Result<(), S::Stale> {
        loop {
            let head = state.head()?;
            if state.swap_head(head, head - n * self.0) {
                return Ok(());
            }
        }
    }

    fn convert<S: State>(&self, old: &Self, _: &S, head: u64, _: u64) -> Result<u64, S::Stale> {
        Ok(head / old.0 * self.0)
    }
}

type Cell = RuleCell<Counting>;

fn cell() -> Race<Cell> {
    let drain = Step::new("drain", |cell: &Cell| (0..20).map(|_| take_from(cell, 1)).sum());
    Race::on(|| RuleCell::new(Quota::per_second(3), Options::DEFAULT).unwrap())
        .before([take(1)])
        .after([drain])
}

fn take_from(cell: &Cell, n: u64) -> u64 {
    let (clock, request) = (&DefaultClock, Request::take(n));
    let decision =
        cell.decide_quickly(clock, request).unwrap_or_else(|| cell.decide(clock, request));
    decision.verdict.map_or(0, |permit| permit.count())
}

fn take(n: u64) -> Step<Cell> {
    Step::new(format!("take {n}"), move |cell| take_from(cell, n))
}

fn set(permits: u64) -> Step<Cell> {
    let set = move |cell: &Cell| {
        cell.set_quota(&DefaultClock, Quota::per_second(permits)).map(|()| 0).unwrap()
    };
    Step::new(format!("set {permits}"), set).may_wait()
}

#[test]
fn a_swap_races_a_grant() {
    cell().thread([take(2)]).thread([set(2)]).assert_atomic();
}

#[test]
fn a_swap_races_a_request_that_only_the_new_rule_can_grant() {
    cell().thread([take(4)]).thread([set(5)]).assert_atomic();
}

#[test]
fn a_swap_races_a_refund() {
    let refund = Step::new("refund", |cell: &Cell| {
        cell.credit(&DefaultClock, &Receipt::new(1, 0), 1);
        0
    });
    cell().thread([refund]).thread([set(5)]).assert_atomic();
}

#[test]
fn two_swaps_race() {
    cell().thread([set(5)]).thread([set(7)]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_stalls_across_two_swaps() {
    cell().thread([take(1)]).thread([set(5), set(7)]).bounded(4).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_policy_that_is_not_yet_in_force_answers_nothing() {
    cell().thread([take(4), take(1)]).thread([set(5), set(0)]).bounded(3).assert_atomic();
}
