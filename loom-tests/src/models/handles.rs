//! A handle opens, refills and closes its lease while others use the limiter.
//!
//! The races that have a bound here are searched whole, in parts, in `lease_parts`.
//!
//! The limit is 800 for each shard, so a shard leases four permits and a handle two. There is a place
//! for as many handles as there are shards. Two quick calls on a handle open its lease.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use crate::base::Quota;
use crate::clock::CheapClock;
use crate::limiter::{Builder, FixedWindow, SlidingWindow, TokenBucket};
use crate::race::{Outcome, Race};
use crate::sharded::{LocalHandle, Shardable, Sharded};
use crate::steps::*;

const LATER_MS: u64 = 2_000;

struct Workers<T: Shardable + 'static> {
    /// Never dropped with the run, which would touch its atomics after it has ended.
    handles: [Mutex<Option<ManuallyDrop<LocalHandle<'static, T>>>>; 2],
    limiter: Arc<Sharded<T>>,
}

fn workers<T: Shardable + 'static>(builder: Builder<T>, shards: u64) -> Workers<T> {
    let limiter = Arc::new(builder.sharded().shards(shards as usize).build().unwrap());
    // SAFETY: the handles are reachable only through the struct that keeps the limiter alive.
    let borrowed = unsafe { &*Arc::as_ptr(&limiter) };
    Workers { handles: [(); 2].map(|()| Some(ManuallyDrop::new(borrowed.local())).into()), limiter }
}

fn local<T: Shardable + 'static>(index: usize, n: u64) -> Step<Workers<T>> {
    Step::new(format!("handle {index}: take {n}"), move |workers: &Workers<T>| {
        let mut handle = workers.handles[index].lock().unwrap().take().unwrap();
        let granted = handle.try_acquire(n).map_or(0, |permit| permit.count());
        *workers.handles[index].lock().unwrap() = Some(handle);
        granted
    })
}

fn drop_handle<T: Shardable + 'static>(index: usize) -> Step<Workers<T>> {
    Step::new(format!("drop handle {index}"), move |workers: &Workers<T>| {
        let handle = workers.handles[index].lock().unwrap().take();
        drop(handle.map(ManuallyDrop::into_inner));
        0
    })
}

fn shared<T: Shardable + 'static>(step: Step<Arc<Sharded<T>>>) -> Step<Workers<T>> {
    step.on("limiter", |workers: &Workers<T>| Box::new(workers.limiter.clone()))
}

fn exactly(left: u64) -> impl Fn(&Outcome) -> bool {
    move |outcome| outcome.total() == left
}

fn nearly(limit: u64) -> impl Fn(&Outcome) -> bool {
    move |outcome| (limit - limit / 100..=limit).contains(&outcome.total())
}

macro_rules! handle_models {
    ($($algorithm:ident: $type:ty = $builder:expr,)*) => {$(
        mod $algorithm {
            use super::*;

            /// Each handle has taken one permit, so its next call opens a lease.
            fn race(shards: u64) -> Race<Workers<$type>> {
                Race::on(move || workers($builder(Quota::per_second(800 * shards)), shards))
                    .before([local(0, 1), local(1, 1)])
            }

            fn drop_all_and_drain() -> [Step<Workers<$type>>; 3] {
                [drop_handle(0), drop_handle(1), shared(drain())]
            }

            /// The rest of the limit, and then whatever handle 0 still grants.
            fn drain_all() -> [Step<Workers<$type>>; 4] {
                [shared(drain()), local(0, 1), local(0, 1), local(0, 1)]
            }

            #[test]
            fn open_and_open() {
                race(1)
                    .thread([local(0, 1)])
                    .thread([local(1, 1)])
                    // There is a place for one, so only two permits are stranded.
                    .after([shared(drain())])
                    .bounded(2)
                    .assert_always(exactly(796));
            }

            #[test]
            fn open_and_grant() {
                race(1)
                    .thread([local(0, 1)])
                    .thread([shared(take(796))])
                    .after(drop_all_and_drain())
                    .assert_always(exactly(798));
            }

            #[test]
            fn open_and_a_shards_opening() {
                race(1)
                    .before([shared(take(1))])
                    .thread([local(0, 1)])
                    .thread([shared(take(1))])
                    .after(drop_all_and_drain())
                    .bounded(2)
                    .assert_always(exactly(797));
            }

            #[test]
            fn open_and_expiry() {
                race(1)
                    .thread([local(0, 1).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS), shared(take(797))])
                    .after(drain_all())
                    .bounded(2)
                    .assert_always(nearly(800));
            }

            #[test]
            fn refill_and_expiry() {
                race(1)
                    .before([local(0, 1), local(0, 2)])
                    .thread([local(0, 1).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS)])
                    .after(drain_all())
                    .assert_always(nearly(800));
            }

            #[test]
            fn refill_and_grant() {
                race(1)
                    .before([local(0, 1), local(0, 2)])
                    .thread([local(0, 1)])
                    .thread([shared(take(793))])
                    .after(drop_all_and_drain())
                    .assert_always(exactly(795));
            }

            #[test]
            fn refill_and_refund() {
                race(1)
                    .before([shared(take_as("old", 10)), local(0, 1), local(0, 2)])
                    .thread([local(0, 1)])
                    .thread([shared(refund("old"))])
                    .after(drop_all_and_drain())
                    .assert_always(exactly(795));
            }

            #[test]
            fn close_and_grant() {
                race(1)
                    .before([local(0, 1)])
                    .thread([drop_handle(0)])
                    .thread([shared(take(797))])
                    .after(drop_all_and_drain())
                    .assert_always(exactly(797));
            }

            #[test]
            fn close_and_open() {
                race(1)
                    .before([local(0, 1)])
                    .thread([drop_handle(0)])
                    .thread([local(1, 1)])
                    .after(drop_all_and_drain())
                    .assert_always(exactly(797));
            }

            #[test]
            fn close_and_close() {
                race(2)
                    .before([local(0, 1), local(1, 1)])
                    .thread([drop_handle(0)])
                    .thread([drop_handle(1)])
                    .after([shared(drain())])
                    .assert_atomic();
            }

            #[test]
            fn an_old_lease_is_spent_and_closed_beside_a_full_limiter() {
                let race = race(1)
                    .before([local(0, 1), advance_ms(LATER_MS)])
                    .thread([local(0, 2), drop_handle(0)])
                    .thread([shared(take(800))])
                    .after([shared(drain())]);
                // In a sliding window both threads also rotate, which is too much to search whole.
                let race = if stringify!($algorithm) == "sliding" { race.bounded(2) } else { race };
                race.assert_always(nearly(800));
            }
        }
    )*};
}

handle_models! {
    bucket: TokenBucket = TokenBucket::builder,
    cheap_clock: TokenBucket<CheapClock> = |quota| TokenBucket::builder(quota).clock(CheapClock),
    fixed: FixedWindow = FixedWindow::builder,
    sliding: SlidingWindow = |quota| SlidingWindow::builder(quota).slots(1),
}
