//! Keys that this release shares with release 0.1.0.

use tidegate::Quota;

use crate::old_node::{OldNode, wait_micros};
use crate::relay::Relay;
use crate::scripts::ALL;
use crate::{limiter, ms};

/// One key is left to old nodes, and another is served by old and new ones at random. Two quotas
/// take turns, so each release reads the other's carry too.
#[tokio::test]
async fn old_and_new_nodes_share_a_key_and_answer_as_old_nodes_alone() {
    let relay = Relay::start();
    let quotas = [Quota::per_second(20), Quota::new(50, ms(5_000))];
    for (algorithm, limit) in ALL.into_iter().enumerate() {
        let mut old = quotas.map(|quota| OldNode::new(&relay, algorithm, quota));
        let new = quotas.map(|quota| limiter(&relay.store, limit(quota)));
        let (mut rng, mut now, mut grants) = (fastrand::Rng::with_seed(7), 0, 0);
        for step in 0..200 {
            now += rng.u64(..150_000);
            relay.set_micros(now);
            let (plan, n) = (usize::from(step > 100 && rng.u8(..3) == 0), rng.u64(1..8));
            let expected = old[plan].take("alone", n);
            // Release 0.1.0 stretches a leaky bucket's queue under a slower quota, and this one does not.
            let differs = algorithm == 1 && plan == 1;
            let wait = match rng.bool() || differs {
                true => old[plan].take("shared", n),
                false => wait_micros(&new[plan].try_acquire("shared", n).await),
            };
            assert_eq!(wait, expected, "algorithm {algorithm}, step {step}");
            grants += u32::from(wait == 0);
        }
        assert!((10..190).contains(&grants), "algorithm {algorithm}: {grants} grants");
    }
}

/// This release leaves an expiry alone while it would not change.
#[tokio::test]
async fn a_key_expires_in_the_millisecond_that_release_0_1_gave_it() {
    let relay = Relay::start();
    let mut connection = redis::Client::open(relay.server.url()).unwrap().get_connection().unwrap();
    let quota = Quota::new(50, ms(10));
    for (algorithm, tag) in ["tb", "lb", "fw", "sw", "sl"].into_iter().enumerate() {
        let (mut old, new) =
            (OldNode::new(&relay, algorithm, quota), limiter(&relay.store, ALL[algorithm](quota)));
        let (mut rng, mut now) = (fastrand::Rng::with_seed(3), 0);
        for step in 0..80 {
            now += rng.u64(..8) * 100;
            relay.set_micros(now);
            assert_eq!(wait_micros(&new.try_acquire("new", 1).await), old.take("old", 1));
            let mut lives = redis::pipe();
            for key in ["old", "new", "old"] {
                lives.cmd("PTTL").arg(format!("tidegate:v1:{{api:{key}}}:{tag}0"));
            }
            let (before, own, after): (i64, i64, i64) = lives.query(&mut connection).unwrap();
            assert!(after > 0 && (after..=before).contains(&own), "{tag}, step {step}");
        }
    }
}
