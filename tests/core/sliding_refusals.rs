//! A sliding window remembers where its last refusal found its wait. That must never change an answer.

use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::*;

use crate::support::*;

#[test]
fn refusals_of_mixed_sizes_get_exact_waits_with_any_number_of_slots() {
    const LIMIT: u64 = 300;
    for slots in [1, 3, 10, 1_000, 4_000] {
        let (clock, slot) = (ManualClock::new(), ms(1));
        let period = slot * slots;
        let builder = SlidingWindow::builder(Quota::new(LIMIT, period)).slots(slots as usize);
        let limiter = builder.clock(clock.clone()).build().unwrap();
        let mut rng = fastrand::Rng::with_seed(slots.into());
        // When each permit that still counts expires, soonest first.
        let (mut expiries, mut refusals) = (Vec::<Duration>::new(), 0);
        for _ in 0..3_000 {
            clock.advance(period.mul_f64(rng.f64() / 200.0));
            let (now, n) = (clock.now(), rng.choice([1, 1, 2, 7, 40, LIMIT as usize]).unwrap());
            expiries.retain(|&expiry| expiry > now);
            for _ in 0..2 {
                let wait = limiter.try_acquire(n as u64).err().and_then(|no| no.retry_after());
                let last_in_the_way = (expiries.len() + n).checked_sub(LIMIT as usize + 1);
                assert_eq!(wait, last_in_the_way.map(|index| expiries[index] - now));
                match wait {
                    Some(_) => refusals += 1,
                    None => expiries.extend([ms(now.as_millis() as u64) + slot + period].repeat(n)),
                }
            }
        }
        assert!(refusals > 1_000);
    }
}
