//! More callers than a healthy server can answer in time, and lines of waiters that meet an outage.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use futures_util::future::{join, join_all, try_join_all};
use tidegate::Quota;
use tidegate::redis::{Limit, Outage, RedisLimiter, Store, StoreBuilder};
use tokio::time::sleep;

use crate::lag::Trial;
use crate::recovery::form;
use crate::server::{Server, free_port};
use crate::{PATIENCE, eventually, ms, store, yearly};

const HOURLY: Limit = Limit::token_bucket(Quota::per_hour(100));

fn limiter(store: &Store, limit: Limit, outage: Outage) -> RedisLimiter {
    RedisLimiter::builder(store, "api", limit).on_outage(outage).build().unwrap()
}

fn hasty(trial: &Trial, server: &Server, deadline_millis: u64) -> Store {
    trial.store(Store::builder(&server.url()), deadline_millis)
}

async fn first_answer(limiter: &RedisLimiter) {
    eventually("an answer", async || limiter.status("k").await.is_ok()).await;
}

/// Starts `callers` calls at once. The store's deadline is to be short for so many.
async fn a_crowd_is_not_an_outage(trial: &Trial, callers: usize, store: &Store) -> Option<()> {
    let admitting = limiter(store, HOURLY, Outage::Admit);
    let (key, start) = (fastrand::u64(..).to_le_bytes(), Instant::now());
    let call = |limiter: RedisLimiter| async move { limiter.try_acquire(key, 1).await };
    let calls: Vec<_> = (0..callers).map(|_| tokio::spawn(call(admitting.clone()))).collect();
    let (mut granted, mut admitted) = (0, 0);
    for call in calls {
        match call.await.unwrap() {
            Ok(grant) if grant.is_degraded() => admitted += 1,
            Ok(_) => granted += 1,
            Err(error) if error.denied().is_some() => {}
            Err(error) => assert!(error.to_string().contains("overloaded"), "{error}"),
        }
    }
    // The bucket earns a permit every 36 seconds, which a loaded machine can take.
    assert!(granted <= 100 + start.elapsed().as_secs() / 36, "{granted}");
    trial.check(granted > 0 && admitted == 0, format!("{granted} granted, {admitted} admitted"))?;
    let calm = admitting.try_acquire("calm", 1).await;
    trial.check(calm.is_ok_and(|grant| !grant.is_degraded()), "no answer after the crowd")
}

#[tokio::test]
async fn a_crowd_that_comes_before_the_connection_is_not_an_outage() {
    Trial::run(75, async |trial| {
        let server = trial.server();
        a_crowd_is_not_an_outage(trial, 10_000, &hasty(trial, &server, 300)).await
    })
    .await;
}

#[tokio::test]
async fn a_crowd_that_comes_before_the_primary_is_known_is_not_an_outage() {
    let members = [(); 2].map(|()| Server::with(free_port(), "cluster-enabled yes"));
    let primary = Server::start();
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port);
    let sentinel = Server::with(free_port(), &monitor);
    let crowd = async |name, store: StoreBuilder| {
        println!("{name}");
        Trial::run(75, async |trial| {
            members.iter().chain([&primary, &sentinel]).for_each(|server| trial.watch(server));
            a_crowd_is_not_an_outage(trial, 30_000, &trial.store(store.clone(), 300)).await
        })
        .await;
    };
    // This comes first, since a Cluster's servers take no calls in their first two seconds.
    crowd("sentinel", Store::builder("main").sentinels([sentinel.url()])).await;
    form(&members, members[1].port).await;
    let seed = Store::builder(&members[0].url());
    crowd("redirected", seed.clone()).await;
    crowd("listed", seed.cluster_nodes([members[1].url()])).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crowd_that_meets_a_flushed_script_on_several_threads_is_not_an_outage() {
    Trial::run(75, async |trial| {
        let server = trial.server();
        let store = hasty(trial, &server, 300);
        first_answer(&limiter(&store, HOURLY, Outage::Refuse)).await;
        server.run("SCRIPT FLUSH");
        a_crowd_is_not_an_outage(trial, 30_000, &store).await
    })
    .await;
}

#[tokio::test]
async fn a_runtime_that_is_held_up_past_the_deadline_is_not_an_outage() {
    Trial::run(100, async |trial| {
        let server = trial.server();
        let admitting = limiter(&hasty(trial, &server, 200), HOURLY, Outage::Admit);
        let hog = async { std::thread::sleep(trial.ms(300)) };
        let (grant, ()) = join(admitting.try_acquire("k", 1), hog).await;
        trial.check(grant.is_ok_and(|grant| !grant.is_degraded()), "Redis did not decide")
    })
    .await;
}

#[tokio::test]
async fn a_crowd_at_a_frozen_server_is_an_outage() {
    Trial::run(10, async |trial| {
        let server = trial.server();
        let admitting = limiter(&hasty(trial, &server, 100), HOURLY, Outage::Admit);
        first_answer(&admitting).await;
        server.freeze(true);
        let verdicts = join_all((0..2_000).map(|_| admitting.try_acquire("k", 1))).await;
        assert!(verdicts.iter().flatten().all(|grant| grant.is_degraded()));
        trial.check(verdicts.iter().all(Result::is_ok), "it was taken for an overload")
    })
    .await;
}

#[tokio::test]
async fn a_crowd_that_never_rests_gets_the_answers_that_the_server_works_on() {
    const PERMITS: u64 = 1_000_000;
    Trial::run(25, async |trial| {
        let (server, limit) = (trial.server(), Limit::fixed_window(yearly(PERMITS)));
        let api = limiter(&hasty(trial, &server, 100), limit, Outage::Refuse);
        first_answer(&api).await;
        let (answers, end) = (Arc::new(AtomicU64::new(0)), Instant::now() + trial.ms(5_000));
        let call = |_| {
            let (api, answers) = (api.clone(), answers.clone());
            tokio::spawn(async move {
                while answers.load(SeqCst) < 3_000 && Instant::now() < end {
                    answers.fetch_add(api.try_acquire("k", 1).await.is_ok().into(), SeqCst);
                }
            })
        };
        try_join_all((0..10_000).map(call)).await.unwrap();
        let status = crate::limiter(&store(&server.url()), limit).status("k").await.unwrap();
        let (answers, charged) = (answers.load(SeqCst), PERMITS - status.remaining());
        let holds = answers >= 3_000 && charged <= 2 * answers;
        trial.check(holds, format!("{answers} answers for {charged} scripts"))
    })
    .await;
}

#[tokio::test]
async fn a_crowd_of_waiters_is_served_whole_with_one_script_each() {
    let roomy = Limit::token_bucket(Quota::per_second(1_000_000));
    for keys in [1, 6_000] {
        Trial::run(125, async |trial| {
            let server = trial.server();
            let bucket = limiter(&hasty(trial, &server, 500), roomy, Outage::Refuse);
            let wait = |key: usize| {
                let (bucket, key) = (bucket.clone(), (key % keys).to_string());
                tokio::spawn(async move { bucket.acquire(key, 1).await })
            };
            let verdicts = join_all((0..6_000).map(wait)).await;
            let failure = verdicts.into_iter().find_map(|verdict| verdict.unwrap().err());
            trial.check(failure.is_none(), format!("{failure:?}"))?;
            assert!(server.query::<String>("INFO commandstats").contains("time:calls=6000,"));
            Some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_caller_that_has_gone_or_is_out_of_time_takes_no_place() {
    let (server, limit) = (Server::start(), Limit::sliding_window(Quota::per_day(9_000)));
    let hasty = Store::builder(&server.url()).deadline(ms(500)).build().unwrap();
    let api = limiter(&hasty, limit, Outage::Refuse);
    first_answer(&api).await;
    server.freeze(true);
    let mut gone = Box::pin(join_all((0..3_000).map(|_| api.acquire("k", 1))));
    let late = join_all((0..3_000).map(|_| api.try_acquire("k", 1)));
    futures_util::future::select(&mut gone, Box::pin(late)).await;
    drop(gone);
    server.freeze(false);
    first_answer(&api).await;
    let status = crate::limiter(&store(&server.url()), limit).status("k").await.unwrap();
    // This deadline has 1,250 places, which were taken before anything was known to be wrong.
    assert!(status.remaining() >= 9_000 - 1_250);
}

#[tokio::test]
async fn an_outage_decides_only_for_the_waiters_that_fall_due() {
    let with = async |trial: &Trial, limit: Limit, outage| {
        let server = trial.server();
        let limiter = limiter(&hasty(trial, &server, 100), limit, outage);
        first_answer(&limiter).await;
        let wait = |line: RedisLimiter| tokio::spawn(async move { line.acquire("k", 1).await });
        // The first hundred form the line, which the rest then join without asking Redis.
        let start = Instant::now();
        let mut waiters: Vec<_> = (0..100).map(|_| wait(limiter.clone())).collect();
        let served = async || waiters.iter().filter(|waiter| waiter.is_finished()).count() > 25;
        eventually("a line", served).await;
        waiters.extend((100..3_000).map(|_| wait(limiter.clone())));
        sleep(trial.ms(100)).await;
        server.freeze(true);
        sleep(trial.ms(400)).await;
        server.freeze(false);
        first_answer(&limiter).await;

        let done = waiters.iter().filter(|waiter| waiter.is_finished()).count();
        let due = start.elapsed().div_duration_f64(trial.ms(1)) as usize + 150;
        waiters.iter().for_each(|waiter| waiter.abort());
        trial.check(done <= due, format!("{limit:?}: {done} have left the line, of {due} due"))
    };
    let cases = [
        (Limit::token_bucket as fn(Quota) -> Limit, 1, Outage::Refuse),
        (Limit::sliding_log, 10, Outage::Admit),
        (Limit::token_bucket, 10, Outage::Local { nodes: 1 }),
    ];
    for (limit, burst, outage) in cases {
        let limit = |trial: &Trial| limit(Quota::new(burst, trial.ms(burst)));
        Trial::run(25, async |trial| with(trial, limit(trial), outage).await).await;
    }
}

#[tokio::test]
async fn a_sleeping_waiter_outlasts_an_outage_and_is_served_by_redis() {
    let wait = async |trial: &Trial, outage| {
        let (server, limit) = (trial.server(), Limit::sliding_log(Quota::per_hour(1)));
        let patient = crate::limiter(&store(&server.url()), limit);
        patient.try_acquire("k", 1).await.unwrap();
        let log = limiter(&hasty(trial, &server, 200), limit, outage);
        first_answer(&log).await;
        let front = log.clone();
        let waiter = tokio::spawn(async move { front.acquire("k", 1).await });
        for _ in 0..10 {
            tokio::task::yield_now().await;
            first_answer(&log).await;
        }
        // The waiter asks again each second.
        server.freeze(true);
        sleep(ms(1_000) + trial.ms(500)).await;
        trial.check(!waiter.is_finished(), format!("{outage:?} ended the wait"))?;
        server.freeze(false);
        // A request that timed out must run before the reset, or it takes the permit.
        first_answer(&log).await;
        patient.reset("k").await.unwrap();
        let served = tokio::time::timeout(trial.ms(5_000), waiter).await;
        trial.check(served.is_ok(), "the waiter was not served")?;
        assert!(!served.unwrap().unwrap().unwrap().is_degraded());
        Some(())
    };
    let policies = [Outage::Refuse, Outage::Admit, Outage::Local { nodes: 1 }];
    join_all(policies.map(|it| Trial::run(50, async move |trial| wait(trial, it).await))).await;
}

#[tokio::test]
async fn a_line_in_an_outage_keeps_the_pace_of_the_limit_that_formed_it() {
    let mut server = Server::start();
    let daily = Limit::token_bucket(Quota::per_day(1_000));
    let builder = RedisLimiter::builder(&store(&server.url()), "api", daily);
    let builder = builder.and(Limit::sliding_log(Quota::new(1, ms(200))));
    let api = builder.on_outage(Outage::Admit).build().unwrap();
    let wait = |api: RedisLimiter| async move { api.acquire_timeout("k", 1, ms(60_000)).await };
    let waiters: Vec<_> = (0..6).map(|_| tokio::spawn(wait(api.clone()))).collect();
    eventually("a line", async || waiters[1].is_finished()).await;
    server.kill();
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_wait_for_the_local_share_ends_with_the_outage() {
    let wait = async |limit: fn(Quota) -> Limit| {
        let mut server = Server::start();
        let api = limiter(&store(&server.url()), limit(yearly(8)), Outage::Local { nodes: 8 });
        server.kill();
        assert!(api.try_acquire("k", 1).await.unwrap().is_degraded());
        let front = api.clone();
        let waiter = tokio::spawn(async move { front.acquire("k", 1).await });
        sleep(ms(50)).await;
        assert!(!waiter.is_finished(), "{api:?}");
        server.revive();
        eventually("an answer from Redis", async || waiter.is_finished()).await;
        assert!(!waiter.await.unwrap().unwrap().is_degraded(), "{api:?}");
    };
    join_all(crate::scripts::ALL.map(wait)).await;
}

#[tokio::test]
async fn a_full_local_share_passes_new_keys_and_still_holds_a_hog() {
    let mut server = Server::start();
    server.kill();
    for limit in crate::scripts::ALL {
        let store = Store::builder(&server.url()).deadline(PATIENCE).local_max_keys(64);
        let limit = limit(yearly(20));
        let builder = RedisLimiter::builder(&store.build().unwrap(), "api", limit);
        let local = builder.on_outage(Outage::Local { nodes: 4 }).build().unwrap();
        let mut hogged = 0;
        for key in 0..1_000 {
            hogged += usize::from(local.try_acquire("hog", 1).await.is_ok());
            hogged += usize::from(local.try_acquire("hog", 1).await.is_ok());
            assert!(local.try_acquire(key.to_string(), 1).await.unwrap().is_degraded());
        }
        assert!((1..=5).contains(&hogged), "{limit:?}: {hogged}");
        // The table is as small as was asked, so most early keys have been forgotten.
        let mut forgotten = 0;
        for key in 0..100 {
            let (verdict, status) = local.try_acquire_with_status(key.to_string(), 1).await;
            let fresh = status.is_some_and(|status| status.remaining() + 1 == status.limit());
            forgotten += usize::from(verdict.is_ok() && fresh);
        }
        assert!(forgotten > 50, "{limit:?}: {forgotten}");
    }
}
