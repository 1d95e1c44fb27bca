//! Functions that return a future, and waits under paused time.

use std::future::{poll_fn, ready};
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use tidegate::{Denied, rate_limit};
use tokio::time::Instant;

type Reply = Pin<Box<dyn Future<Output = usize>>>;

/// The first call passes. The second is pending, where a blocking wait would hang for an hour.
async fn assert_waits_an_hour<F: Future<Output = usize>>(mut call: impl FnMut() -> F) {
    assert_eq!(call().await, 3);
    let (start, mut second) = (Instant::now(), pin!(call()));
    assert!(second.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(second.await, 3);
    assert!((3_000..3_700).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_function_that_returns_a_future_waits_without_blocking() {
    #[rate_limit("1/h", wait, key = name)]
    fn let_first(name: String) -> impl Future<Output = usize> + Send + 'static {
        let moved = name;
        async move { moved.len() }
    }
    #[rate_limit("1/h", wait)]
    fn passed_on(name: &str) -> impl Future<Output = usize> + Unpin + use<> {
        ready(name.len())
    }
    #[rate_limit("1/h", wait)]
    fn returns_early(name: &str) -> Pin<Box<dyn Future<Output = usize> + Send + '_>> {
        if name.len() == 3 {
            return Box::pin(async move { name.len() });
        }
        Box::pin(ready(0))
    }
    #[rate_limit("1/h", wait)]
    fn boxed(name: &str) -> BoxFuture<'static, usize> {
        ready(name.len()).boxed()
    }
    #[rate_limit("1/h", wait)]
    fn aliased(name: &str) -> Reply {
        match name.len() {
            0 => Box::pin(ready(0)),
            len => Box::pin(async move { len }),
        }
    }
    struct Counter(usize);
    impl Counter {
        #[rate_limit("1/h", wait)]
        fn borrows(&mut self) -> impl Future<Output = usize> {
            let count = &mut self.0;
            async move { std::mem::take(count) }
        }
    }

    assert_waits_an_hour(|| let_first("ada".into())).await;
    assert_waits_an_hour(|| passed_on("ada")).await;
    assert_waits_an_hour(|| returns_early("ada")).await;
    assert_waits_an_hour(|| boxed("ada")).await;
    assert_waits_an_hour(|| aliased("ada")).await;
    assert_waits_an_hour(|| async { Counter(3).borrows().await }).await;
}

#[tokio::test]
async fn a_returned_future_yields_the_refusal() {
    #[rate_limit("1/day")]
    fn refuses(calls: &mut u32) -> impl Future<Output = Result<(), Denied>> + use<> {
        *calls += 1;
        ready(Ok(()))
    }
    #[rate_limit("1/day", wait = Duration::from_secs(1))]
    fn times_out(polls: &AtomicU32) -> BoxFuture<'_, Result<u32, Denied>> {
        let step = 1;
        Box::pin(async move { Ok(polls.fetch_add(step, Relaxed)) })
    }

    let (mut calls, polls) = (0, AtomicU32::new(0));
    assert!(refuses(&mut calls).await.is_ok() && refuses(&mut calls).await.is_err());
    assert!(times_out(&polls).await.is_ok() && times_out(&polls).await.is_err());
    assert_eq!((calls, polls.into_inner()), (1, 1));
}

#[test]
#[expect(deprecated, reason = "this warning is what the test checks")]
fn a_future_that_cannot_wait_gets_a_warning() {
    #[rate_limit("1/s", wait)]
    fn named() -> std::future::Ready<u8> {
        ready(7)
    }
    assert_eq!(named().into_inner(), 7);
}

#[test]
fn a_wait_under_paused_time_takes_a_few_polls_in_each_runtime() {
    #[rate_limit("1/s", wait)]
    async fn call() {}

    for _ in 0..3 {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            for _ in 0..20 {
                let (mut polls, mut call) = (0, pin!(call()));
                let counted = poll_fn(|cx| {
                    polls += 1;
                    call.as_mut().poll(cx)
                });
                counted.await;
                assert!(polls <= 4, "{polls} polls");
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_that_sleep_together_keep_the_rate_in_paused_time() {
    #[rate_limit("1/h", wait)]
    async fn call(start: Instant) -> u64 {
        (start.elapsed().as_secs() + 600) / 3_600
    }

    let start = Instant::now();
    assert_eq!(join_all([start; 5].map(call)).await, [0, 1, 2, 3, 4]);
}
