//! `#[rate_limit]`.
//!
//! A function's own limiter runs on the real clock, so refusals are tested with quotas of a day.

mod compile_errors;
mod futures;
mod stacked;

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::extract::Path;
use axum::{Router, body::Body, response::Response, routing::get};
use tidegate::clock::{ManualClock, TokioClock};
use tidegate::{Denied, Keyed, Limiter, Quota, TokenBucket, rate_limit};
use tower::ServiceExt;

#[test]
fn each_function_has_one_limit_and_a_refusal_skips_its_body() {
    #[rate_limit("2 per day")]
    fn count<T>(calls: &mut u32, _: T) -> Result<(), Denied> {
        *calls += 1;
        Ok(())
    }
    #[rate_limit("2 per day")]
    fn other() -> Result<u8, Box<dyn Error>> {
        Ok(7)
    }

    let mut calls = 0;
    assert!(count(&mut calls, 'a').is_ok() && count(&mut calls, "b").is_ok());
    assert!(count(&mut calls, 3).unwrap_err().retry_after() > Some(Duration::from_secs(40_000)));
    assert_eq!(calls, 2);
    assert_eq!([other().ok(), other().ok()], [Some(7); 2]);
    assert!(other().unwrap_err().is::<Denied>());
}

#[test]
fn a_key_is_borrowed_and_arguments_keep_their_names() {
    #[rate_limit("3/day", key = (&limiter, denied), cost = quota, max_keys = 16,)]
    fn send(limiter: String, denied: u8, quota: u64) -> Result<String, Denied> {
        Ok(limiter)
    }

    assert_eq!(send("a".into(), 1, 2).unwrap(), "a");
    assert!(send("a".into(), 1, 2).is_err());
    assert!(send("a".into(), 2, 2).is_ok() && send("b".into(), 1, 2).is_ok());
}

#[test]
fn the_algorithm_can_be_chosen() {
    #[rate_limit("2/day", algorithm = LeakyBucket)]
    fn paced() -> Result<(), Denied> {
        Ok(())
    }
    #[rate_limit("2/day", algorithm = SlidingLog, key = user)]
    fn logged(user: &str) -> Result<(), Denied> {
        Ok(())
    }

    assert!(paced().is_ok() && paced().is_err());
    assert!(logged("a").is_ok() && logged("a").is_ok());
    assert!(logged("a").unwrap_err().retry_after() > Some(Duration::from_secs(80_000)));
}

#[test]
fn functions_can_share_a_named_limiter() {
    static SHARED: LazyLock<TokenBucket> = LazyLock::new(|| TokenBucket::new(Quota::per_day(2)));
    #[rate_limit(limiter = SHARED)]
    fn read() -> Result<(), Denied> {
        Ok(())
    }
    #[rate_limit(limiter = SHARED)]
    fn write() -> Result<(), Denied> {
        Ok(())
    }

    assert!(read().is_ok() && write().is_ok());
    assert!(read().is_err() && write().is_err());
}

#[test]
fn methods_can_use_their_own_fields() {
    struct Client {
        all: Arc<dyn Limiter>,
        users: Keyed<TokenBucket<ManualClock>, str>,
    }
    impl Client {
        #[rate_limit(limiter = self.all, wait = Duration::from_secs(1), cost = n)]
        fn fetch(&mut self, n: u64) -> Result<(), Denied> {
            Ok(())
        }
        #[rate_limit(limiter = self.users, key = user)]
        fn greet(&self, user: &str) -> Result<(), Denied> {
            Ok(())
        }
    }

    let clock = ManualClock::new();
    let builder = || TokenBucket::builder(Quota::per_second(1).burst(2)).clock(clock.clone());
    let (all, users) = (Arc::new(builder().build().unwrap()), builder().keyed().build().unwrap());
    let mut client = Client { all, users };
    assert_eq!([2, 2, 1].map(|n| client.fetch(n).is_ok()), [true, false, true]);
    assert_eq!(clock.now(), Duration::from_secs(1));
    assert_eq!(
        ["a", "a", "a", "b"].map(|user| client.greet(user).is_ok()),
        [true, true, false, true]
    );
}

#[tokio::test]
async fn a_function_that_only_waits_can_return_anything() {
    #[rate_limit("100/s burst 1", wait)]
    fn blocking() {}
    #[rate_limit("100/s burst 1", wait, key = id)]
    async fn sleeping(id: u8) -> impl Into<u64> {
        id
    }

    // Eleven calls are ten intervals apart, less the 25 ms by which a late timer is made up for.
    let start = Instant::now();
    (0..11).for_each(|_| blocking());
    assert!(start.elapsed() >= Duration::from_millis(70));
    let start = Instant::now();
    for _ in 0..11 {
        assert_eq!(tokio::spawn(sleeping(3)).await.unwrap().into(), 3);
    }
    assert!(start.elapsed() >= Duration::from_millis(70));
}

#[tokio::test(start_paused = true)]
async fn async_functions_and_async_traits_wait_without_blocking() {
    struct Api(TokenBucket<TokioClock>);
    #[tonic::async_trait]
    trait Greeter {
        async fn greet(&self, n: u64) -> Result<(), tonic::Status>;
    }
    #[tonic::async_trait]
    impl Greeter for Api {
        #[rate_limit(limiter = self.0, wait, cost = n)]
        async fn greet(&self, n: u64) -> Result<(), tonic::Status> {
            Ok(())
        }
    }
    #[rate_limit(limiter = api.0, wait)]
    async fn plain(api: &Api) -> Result<(), Denied> {
        Ok(())
    }

    let api =
        Api(TokenBucket::builder(Quota::per_hour(1)).clock(TokioClock::new()).build().unwrap());
    let start = tokio::time::Instant::now();
    assert!(api.greet(1).await.is_ok() && api.greet(1).await.is_ok() && plain(&api).await.is_ok());
    assert_eq!(start.elapsed().as_secs(), 7200);
    assert_eq!(api.greet(2).await.unwrap_err().code(), tonic::Code::ResourceExhausted);
}

#[tokio::test]
async fn an_axum_handler_answers_429() {
    #[rate_limit("1/day", key = user)]
    async fn denied(Path(user): Path<String>) -> Result<String, Denied> {
        Ok(user)
    }
    #[rate_limit("1/day")]
    async fn any_error() -> axum::response::Result<impl axum::response::IntoResponse> {
        Ok("ok")
    }
    #[rate_limit("1/day")]
    async fn response() -> Response {
        Response::default()
    }
    #[rate_limit("1/day")]
    async fn code() -> Result<(), http::StatusCode> {
        Ok(())
    }

    let app = Router::new().route("/a/{user}", get(denied)).route("/b", get(any_error));
    let app = app.route("/c", get(response)).route("/d", get(code));
    for path in ["/a/ada", "/a/bo", "/b", "/c", "/d"] {
        let call = || app.clone().oneshot(http::Request::get(path).body(Body::empty()).unwrap());
        assert_eq!(call().await.unwrap().status(), 200, "{path}");
        let refusal = call().await.unwrap();
        assert_eq!(refusal.status(), 429, "{path}");
        assert_eq!(refusal.headers().contains_key("retry-after"), path != "/d");
    }
}
