//! A thread that sees a manual clock's new time also sees what its mover did before.

use std::time::Duration;

use crate::base::Clock;
use crate::manual::ManualClock;
use crate::race::Race;
use crate::steps::Step;
use crate::sync::{AtomicU64, Ordering};

type World = (ManualClock, AtomicU64);

#[test]
fn each_way_to_move_the_clock_publishes_earlier_work() {
    let movers: [fn(&ManualClock); 3] = [
        |clock| clock.advance(Duration::from_nanos(1)),
        |clock| clock.set(Duration::from_nanos(1)),
        |clock| clock.park_until(1),
    ];
    for mover in movers {
        let work_and_move = Step::new("work and move", move |(clock, work): &World| {
            work.store(1, Ordering::Relaxed);
            mover(clock);
            0
        });
        let read = Step::new("read", |(clock, _): &World| clock.now_nanos());
        let look = Step::new("look", |(_, work): &World| work.load(Ordering::Relaxed));
        Race::on(World::default).thread([work_and_move]).thread([read, look]).assert_atomic();
    }
}
