//! Waits as futures, on tokio's paused time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidegate::clock::TokioClock;
use tidegate::*;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

type Bucket = Arc<Adjustable<TokenBucket<TokioClock>>>;

fn empty_bucket(quota: Quota) -> Bucket {
    TokenBucket::builder(quota)
        .initial(0)
        .clock(TokioClock::new())
        .adjustable()
        .build()
        .unwrap()
        .into()
}

/// A waiter that has joined the line.
fn join<L: Limiter>(limiter: L, n: u64) -> Acquire<L> {
    let mut waiter = Acquire::new(limiter, n, Duration::MAX);
    assert!((&mut waiter).now_or_never().is_none());
    waiter
}

/// Runs a waiter as a task, and gives how long after now it was served.
fn served_after(waiter: Acquire<Bucket>) -> impl Future<Output = Duration> {
    let start = Instant::now();
    tokio::spawn(waiter.map(move |verdict| verdict.map(|_| start.elapsed())))
        .map(|end| end.unwrap().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_large_request_is_served_in_its_turn() {
    let limiter = empty_bucket(Quota::per_second(10));
    let times = join_all([1, 10, 1, 1].map(|n| served_after(join(limiter.clone(), n)))).await;
    assert_eq!(times, [100, 1_100, 1_200, 1_300].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_permit_wakes_about_one_of_a_thousand_waiters() {
    let (limiter, polls) = (empty_bucket(Quota::per_second(1)), Arc::new(AtomicU64::new(0)));
    let spawn = |_| {
        let (mut waiter, polls) = (join(limiter.clone(), 1), polls.clone());
        tokio::spawn(poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            Pin::new(&mut waiter).poll(cx)
        }))
    };
    let tasks: Vec<_> = (0..1_000).map(spawn).collect();
    sleep(ms(500)).await;
    polls.store(0, Relaxed);
    sleep(secs(1)).await;
    // The one that is served, the next front, and the one that watches it.
    assert_eq!(polls.load(Relaxed), 3);
    assert!(tasks.iter().enumerate().all(|(turn, task)| task.is_finished() == (turn == 0)));
}

#[tokio::test(start_paused = true)]
async fn the_next_waiter_takes_a_cancelled_ones_turn() {
    let limiter = empty_bucket(Quota::per_second(1));
    let first = join(limiter.clone(), 1);
    let second = served_after(join(limiter.clone(), 1));
    sleep(ms(200)).await;
    drop(first);
    assert_eq!(second.await, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_dropped_waiters_leave_no_trace() {
    let limiter = empty_bucket(Quota::per_second(1));
    let mut waiters: Vec<_> = (0..1_000).map(|_| join(limiter.clone(), 1)).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut waiters);
    drop(waiters);
    assert_eq!(served_after(Acquire::new(limiter, 1, secs(1))).await, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_behind_a_long_line_fails_at_once() {
    async fn check<T: Algorithm>(builder: Builder<T>, due: Duration) {
        let limiter = builder.clock(TokioClock::new()).build().unwrap();
        drain(&limiter);
        let (start, line) = (Instant::now(), [(); 4].map(|()| join(&limiter, 1)));
        let denied = limiter.acquire_timeout_async(1, secs(2)).now_or_never().unwrap().unwrap_err();
        assert!(denied.retry_after().unwrap() <= due);
        let (_, last) = tokio::join!(join_all(line), limiter.acquire_timeout_async(1, due));
        assert_eq!((last.is_ok(), start.elapsed()), (true, due));
    }
    let quota = Quota::per_second(2);
    check(TokenBucket::builder(quota), ms(2_500)).await;
    check(LeakyBucket::builder(quota), ms(2_500)).await;
    check(FixedWindow::builder(quota), secs(3)).await;
    check(SlidingWindow::builder(quota), ms(3_150)).await;
    check(SlidingLog::builder(quota), secs(3)).await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_in_the_line_gives_up_at_its_deadline() {
    let limiter = empty_bucket(Quota::per_second(1));
    let (start, _front) = (Instant::now(), served_after(join(limiter.clone(), 1)));
    let mut second = pin!(limiter.acquire_timeout_async(1, secs(3)));
    assert!(second.as_mut().now_or_never().is_none());
    limiter.pause_for(secs(60));
    assert_eq!(second.await.unwrap_err().retry_after(), Some(secs(57)));
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn millisecond_timers_do_not_lower_a_high_rate() {
    for tasks in [1, 100] {
        let builder = LeakyBucket::builder(Quota::per_second(50_000)).clock(TokioClock::new());
        let (pacer, start) = (builder.build().unwrap(), Instant::now());
        let work = || async {
            for _ in 0..10_000 / tasks {
                pacer.acquire_async(1).await.unwrap();
            }
        };
        join_all((0..tasks).map(|_| work())).await;
        assert_eq!(start.elapsed(), ms(200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_those_already_waiting() {
    let limiter = empty_bucket(Quota::per_second(1));
    let waiters = [(); 2].map(|()| served_after(join(limiter.clone(), 1)));
    sleep(ms(500)).await;
    limiter.pause_for(secs(10));
    assert_eq!(join_all(waiters).await, [ms(10_500), ms(11_500)]);
}

#[tokio::test(start_paused = true)]
async fn a_refund_or_a_new_quota_wakes_the_line() {
    let limiter = empty_bucket(Quota::per_day(1));
    let permit = limiter.charge(1);
    let waiter = served_after(join(limiter.clone(), 1));
    sleep(secs(86_400)).await;
    limiter.refund(permit);
    assert_eq!(waiter.await, secs(86_400));

    let waiter = served_after(join(limiter.clone(), 1));
    sleep(secs(1)).await;
    limiter.set_quota(Quota::per_second(1)).unwrap();
    assert!(waiter.await <= secs(2));
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_line_under_a_shared_cap() {
    let builder = |quota| TokenBucket::builder(quota).clock(TokioClock::new());
    let keyed = builder(Quota::per_hour(1)).keyed::<str>().max_keys(8).build().unwrap();
    let global = builder(Quota::per_second(1)).sharded().build().unwrap();
    let (start, limits) = (Instant::now(), |key| Combined::new((keyed.key(key), &global)));
    limits("ada").try_acquire(1).unwrap();
    let again = join(limits("ada"), 1);
    limits("bo").acquire_async(1).await.unwrap();
    assert_eq!(start.elapsed(), secs(1));
    again.await.unwrap();
    assert_eq!(start.elapsed(), secs(3_600));
}

#[tokio::test(start_paused = true)]
async fn waiters_that_are_no_longer_polled_are_passed_over_and_keep_their_place() {
    let limiter = empty_bucket(Quota::per_second(10));
    let [first, _second] = [(); 2].map(|()| join(limiter.clone(), 1));
    assert!(served_after(join(limiter.clone(), 1)).await <= ms(700));
    drain(&limiter);
    let (newer, first) = (served_after(join(limiter.clone(), 1)), served_after(first));
    assert!(first.await < newer.await);
}

#[tokio::test(start_paused = true)]
async fn the_line_for_one_limit_is_not_held_against_another() {
    let global = empty_bucket(Quota::per_second(1_000));
    let (own, _ahead) =
        (TokenBucket::new(Quota::per_minute(1)), served_after(join(global.clone(), 100)));
    assert!(Combined::new((global, own)).acquire_timeout_async(1, secs(5)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_combined_waiter_sleeps_until_a_full_table_has_room() {
    let builder = |quota| TokenBucket::builder(quota).clock(TokioClock::new());
    let keyed = builder(Quota::per_second(1))
        .keyed()
        .max_keys(1)
        .when_full(WhenFull::Refuse)
        .build()
        .unwrap();
    let (global, start) = (builder(Quota::per_second(9)).build().unwrap(), Instant::now());
    assert!([0, 1].iter().all(|key| keyed.try_acquire(key, 1).is_ok()));
    Combined::new((&global, keyed.key(&2))).acquire_async(1).await.unwrap();
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_no_longer_polled_does_not_count_against_a_deadline() {
    let limiter = empty_bucket(Quota::per_second(1).burst(10));
    let _abandoned = join(limiter.clone(), 10);
    sleep(secs(3_600)).await;
    assert!(limiter.acquire_timeout_async(1, ms(500)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_front_that_sleeps_through_the_end_of_a_pause_is_passed_over() {
    for pause in [secs(3_600), Duration::MAX] {
        let limiter = empty_bucket(Quota::per_second(10));
        limiter.pause_for(pause);
        let _abandoned = join(limiter.clone(), 1);
        let waiter = served_after(join(limiter.clone(), 1));
        sleep(secs(5)).await;
        limiter.resume();
        assert_eq!(timeout(secs(7_200), waiter).await, Ok(ms(5_100)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_sleeps_through_an_early_turn_is_passed_over() {
    let limiter = empty_bucket(Quota::per_second(1).burst(1_000));
    let (large, _abandoned) = (join(limiter.clone(), 1_000), join(limiter.clone(), 1));
    let waiter = served_after(join(limiter.clone(), 1));
    sleep(secs(5)).await;
    drop(large);
    assert_eq!(waiter.await, ms(5_100));
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_does_not_put_off_passing_over() {
    for abandoned_is_front in [true, false] {
        let limiter = empty_bucket(Quota::per_second(10));
        let [first, second, third] = [(); 3].map(|()| join(limiter.clone(), 1));
        limiter.pause_for(secs(3_600));
        let (mut abandoned, other) =
            if abandoned_is_front { (first, second) } else { (second, first) };
        assert!((&mut abandoned).now_or_never().is_none());
        let times = join_all([other, third].map(served_after)).await;
        assert!(times.iter().all(|&time| time <= ms(3_600_100)), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_third_waiter_watches_the_front_once_the_second_has_left() {
    let limiter = empty_bucket(Quota::per_second(1).burst(1_000));
    let (_abandoned, large) = (join(limiter.clone(), 1), join(limiter.clone(), 1_000));
    let waiter = served_after(join(limiter.clone(), 1));
    sleep(ms(500)).await;
    drop(large);
    assert_eq!(waiter.await, ms(1_100));
}

#[tokio::test(start_paused = true)]
async fn two_waiters_that_sleep_through_the_end_of_a_pause_are_passed_over() {
    for pause in [secs(3_600), Duration::MAX] {
        let limiter = empty_bucket(Quota::per_second(10));
        limiter.pause_for(pause);
        let _abandoned = [(); 2].map(|()| join(limiter.clone(), 1));
        let waiter = served_after(join(limiter.clone(), 1));
        sleep(secs(5)).await;
        limiter.resume();
        assert_eq!(timeout(secs(7_200), waiter).await, Ok(secs(15)));
    }
}
