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
            let wait = match rng.bool() {
                true => old[plan].take("shared", n),
                false => wait_micros(&new[plan].try_acquire("shared", n).await),
            };
            assert_eq!(wait, expected, "algorithm {algorithm}, step {step}");
            grants += u32::from(wait == 0);
        }
        assert!((10..190).contains(&grants), "algorithm {algorithm}: {grants} grants");
    }
}
