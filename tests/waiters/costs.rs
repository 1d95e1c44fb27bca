//! Waiters cost other callers nothing, and each other little.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ::http::{Request, Response};
use futures_util::FutureExt;
use tidegate::http::{Key, RateLimitLayer};
use tidegate::*;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt};

use crate::support::*;

fn keyed(quota: &str) -> Arc<Keyed<Bucket, u32>> {
    bucket(quota).keyed().max_keys(100_000).build().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn a_limiter_allocates_nothing_for_waiting_until_somebody_waits() {
    let limiter = bucket("2/s").build().unwrap();
    let cost = cost_of(async {
        limiter.refund(limiter.acquire(1).unwrap());
        limiter.acquire_async(2).await.unwrap();
        limiter.acquire_timeout(1, ms(1)).unwrap_err();
    });
    assert_eq!(cost.await.allocations, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_on_one_key_makes_no_other_key_lock_or_allocate() {
    let (keyed, shared) = (keyed("10/h"), bucket("1000000/s").build().unwrap());
    let others = async || {
        for key in (1..5_000).map(|key| keyed.key(&key)) {
            key.refund(key.acquire(1).unwrap());
            key.acquire_async(1).await.unwrap();
            Combined::new((key, &shared)).acquire(1).unwrap();
        }
    };
    others().await;
    let alone = cost_of(others()).await;
    keyed.try_acquire(&0, 10).unwrap();
    let _waiter = join(keyed.key(&0), 1, Duration::MAX);
    assert_eq!(cost_of(others()).await, Cost { allocations: 0, ..alone });
}

#[tokio::test(start_paused = true)]
async fn a_delayed_request_makes_no_other_client_lock_or_allocate() {
    let keyed = bucket("3/h").keyed::<str>().max_keys(10_000).build().unwrap();
    let layer = RateLimitLayer::keyed(keyed, Key::header("key").unwrap()).delay(secs(3_600));
    let inner = tower::service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    let mut service = layer.layer(inner);
    let request = |key: u32| Request::get("/").header("key", key).body(()).unwrap();
    let mut call = |key| {
        let ready = ServiceExt::<Request<()>>::ready(&mut service).now_or_never();
        ready.unwrap().unwrap().call(request(key))
    };
    let mut costs = Vec::new();
    let mut delayed = Vec::new();
    for round in 0..3 {
        if round == 2 {
            delayed.extend((0..4).map(|_| Box::pin(call(0))));
            delayed.retain_mut(|response| response.now_or_never().is_none());
        }
        let others = async {
            for key in 1..1_000 {
                assert_eq!(call(key).await.unwrap().status(), 200);
            }
        };
        costs.push(cost_of(others).await);
    }
    assert_eq!((delayed.len(), &costs[2]), (1, &costs[1]));
}

#[tokio::test(start_paused = true)]
async fn keys_stop_locking_once_a_flood_of_waiters_has_gone() {
    let keyed = keyed("10/s");
    let others = async || (5_000..6_000).for_each(|key| _ = keyed.key(&key).acquire(1).unwrap());
    others().await;
    let before = cost_of(others()).await;
    (0..3_000).for_each(|key| _ = keyed.try_acquire(&key, 10).unwrap());
    let flood: Vec<_> = (0..3_000).map(|key| served_after(keyed.key_owned(&key), 1)).collect();
    // They are served 5 ms late, which their queues remember for a while.
    tokio::task::yield_now().await;
    tokio::time::advance(ms(105)).await;
    for waiter in flood {
        waiter.await;
    }
    // Each needless lock reads the clock. A stripe is swept after one for each queue that it has, and two
    // more. How many rounds that takes depends on the hashes.
    let mut needless = 0;
    loop {
        sleep(secs(1)).await;
        let cost = cost_of(others()).await;
        if cost == before {
            break;
        }
        needless += cost.readings - before.readings;
        assert!(
            cost.readings > before.readings && needless <= 3_000 + 2 * 32,
            "{needless}: {cost:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_behind_a_long_queue_take_a_few_steps_each() {
    const EACH: u64 = 10_000;
    let limiter = Arc::new(bucket("20000/s burst 1").initial(0).adjustable().build().unwrap());
    let wait = |timeout| (0..EACH).map(|_| spawn(limiter.clone(), 1, timeout)).collect::<Vec<_>>();
    let (_untimed, timed) = (wait(Duration::MAX), wait(secs(2)));
    limiter.pause_for(secs(60));
    let cost = cost_of(async {
        for waiter in timed {
            assert_eq!(waiter.await.unwrap().unwrap_err().retry_after(), Some(secs(58)));
        }
    });
    // The first poll, the checks that the queue still moves, and the deadline.
    let Cost { polls, readings, .. } = cost.await;
    assert!(polls <= 5 * 2 * EACH && readings <= 2 * polls, "{polls} polls, {readings} readings");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_times_out_is_told_the_wait_behind_those_still_ahead() {
    let limiter = Arc::new(bucket("1000/s").initial(0).build().unwrap());
    let mut rng = fastrand::Rng::with_seed(3);
    let mut waiters: Vec<_> = (0..3_000)
        .map(|_| {
            let (n, timeout) = (rng.u64(1..4), rng.bool().then(|| ms(rng.u64(10_000..12_000))));
            (n, timeout, spawn(limiter.clone(), n, timeout.unwrap_or(Duration::MAX)))
        })
        .collect();
    // The front is untimed, so that none fails before its deadline.
    let first_untimed = waiters.iter().position(|(_, timeout, _)| timeout.is_none()).unwrap();
    waiters.drain(..first_untimed).for_each(|(.., task)| task.abort());
    limiter.charge(100_000);
    let asked: Vec<_> = waiters.iter().map(|&(n, timeout, _)| (n, timeout)).collect();
    for (place, (n, timeout, task)) in waiters.into_iter().enumerate() {
        let Some(timeout) = timeout else { continue };
        // Those with the same deadline can leave just before this one, or just after.
        let wait = |stays: fn(&Duration, &Duration) -> bool| {
            let ahead =
                asked[..place].iter().filter(|(_, t)| t.is_none_or(|t| stays(&t, &timeout)));
            ms(100_000 + n + ahead.map(|(n, _)| n).sum::<u64>()) - timeout
        };
        let told = task.await.unwrap().unwrap_err().retry_after().unwrap();
        assert!((wait(Duration::gt)..=wait(Duration::ge)).contains(&told), "{place}: {told:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_behind_the_front_wakes_nobody() {
    let limiter = Arc::new(bucket("1/s").initial(0).build().unwrap());
    let first = [(); 2].map(|()| served_after(limiter.clone(), 1));
    let mut rest: Vec<_> = (0..10_000).map(|_| join(limiter.clone(), 1, Duration::MAX)).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut rest);
    sleep(ms(1)).await;
    let cost = cost_of(async {
        drop(rest);
        tokio::task::yield_now().await;
    });
    let cost = cost.await;
    assert_eq!((cost.readings, cost.polls), (0, 0));
    assert_eq!(futures_util::future::join_all(first).await, [secs(1), secs(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_is_small_again_once_nobody_waits() {
    // The runtime allocates the first time that a task yields.
    tokio::task::yield_now().await;
    for late in [0, 5] {
        let limiter = bucket("10/s").initial(0).build().unwrap();
        let before = live_bytes();
        let waiter = join(&limiter, 1, Duration::MAX);
        tokio::time::advance(ms(100 + late)).await;
        waiter.await.unwrap();
        let held = size_of::<TokenBucket>() as isize + live_bytes() - before;
        assert!(held < 256, "{held} bytes after a wait that ended {late} ms late");
    }
}
