//! How often a sharded bucket goes to its shared word, seen from outside.
//!
//! A grant from a lease reads no clock, and every attempt on the shared word reads it once: a grant,
//! a refusal, a prepayment, a recall, or the retry of a lost race. So a clock that counts its
//! readings counts the visits.

use std::cell::Cell;

use tidegate::clock::{Clock, DefaultClock};
use tidegate::{Limiter, TokenBucket};

use crate::load::cases::{self, PLAIN, Setting};
use crate::load::{Case, Load, Scenario, cores, fresh_calls, together};
use crate::page::{Outcome, Page, Table, counted, grouped};
use crate::rounds::compare;

const SHARDS: usize = 64;
const CALLS_EACH: u64 = 250_000;

thread_local!(static READINGS: Cell<u64> = const { Cell::new(0) });

struct Counting(DefaultClock);

impl Clock for Counting {
    fn now_nanos(&self) -> u64 {
        READINGS.set(READINGS.get() + 1);
        self.0.now_nanos()
    }
}

fn visits_per_decision(at: Setting) -> f64 {
    let builder = TokenBucket::builder(at.bucket()).clock(Counting(DefaultClock::new()));
    let limiter = builder.sharded().shards(SHARDS).build().unwrap();
    let readings = together(SHARDS, || {
        assert_eq!((|_| limiter.try_acquire(1)).decide(fresh_calls(), CALLS_EACH), CALLS_EACH);
        READINGS.get()
    });
    readings.iter().sum::<u64>() as f64 / (SHARDS as u64 * CALLS_EACH) as f64
}

pub fn report(page: &Page) -> Outcome {
    let measured = format!("speed against plain, {}", counted(cores(), "thread"));
    let heads = ["burst", "decisions per visit", &measured, "projected ceiling, million/s"];
    let mut table = Table::new(0, &heads);
    for burst in [10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000, 100_000_000] {
        let at = Setting::full(1_000_000_000, burst);
        let decisions_per_visit = visits_per_decision(at).recip();
        let cases = vec![
            Case::new(PLAIN.0, move || PLAIN.1(at)),
            Case::new("64 shards", move || cases::sharded(at, SHARDS)),
        ];
        let figures =
            compare(&Scenario { name: "sharing", overloaded_at: None, cases }, cores(), 9);
        table.row(&[
            grouped(burst.into()),
            format!("{decisions_per_visit:.1}"),
            format!("{:.2}x", figures[1].ratio[1]),
            grouped((figures[0].millions_per_second * decisions_per_visit) as u64),
        ]);
    }
    page.put("sharing", &table.0)
}
