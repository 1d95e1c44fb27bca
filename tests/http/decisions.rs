//! What hooks learn, and what clients and logs do not.

use std::sync::{Arc, Mutex};

use tidegate::Quota;
use tidegate::http::{ClientIp, Decision, Key, RateLimitLayer};

use crate::support::*;

/// What `sha256sum` prints for `abc`.
pub const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// What `read` makes of the decision on a request with the key `abc`, and the response.
pub async fn seen<T: Send + 'static>(
    layer: RateLimitLayer,
    path: &str,
    read: fn(&Decision<'_>) -> T,
) -> (T, http::Response<String>) {
    let slot = Arc::new(Mutex::new(None));
    let writer = slot.clone();
    let layer = layer.on_decision(move |_, made| *writer.lock().unwrap() = Some(read(made)));
    let headers = [("key", "abc"), ("x-forwarded-for", "192.0.2.7")];
    let response = call(&routes().layer(layer), path, &headers).await;
    let seen = slot.lock().unwrap().take().unwrap();
    (seen, response)
}

fn by(key: Key<str>) -> RateLimitLayer {
    RateLimitLayer::keyed(keyed::<str>("0/s"), key)
}

#[tokio::test]
async fn a_key_is_shown_as_its_digest_unless_it_is_public() {
    let closure = || Key::from_fn("a key", |_| Some("abc".to_owned()));
    let ip = Key::ip(ClientIp::new().trust_hops(1));
    for (layer, expected) in [
        (by(Key::header("key").unwrap()), Some(ABC)),
        (by(Key::header("key").unwrap().public()), Some("abc")),
        (RateLimitLayer::keyed(keyed::<str>("0/s"), closure()), Some(ABC)),
        (RateLimitLayer::keyed((keyed::<str>("0/s"), keyed::<str>("1/s")), closure()), Some(ABC)),
        (RateLimitLayer::keyed(keyed::<str>("0/s"), closure().public()), Some("abc")),
        (RateLimitLayer::keyed(keyed::<std::net::IpAddr>("0/s"), ip), Some("192.0.2.7")),
        (by(Key::path()), Some("/plum")),
        (by(Key::header("absent").unwrap()), None),
        (by(Key::path()).exempt(|_| true), None),
        (global("0/s"), None),
    ] {
        assert_eq!(seen(layer, "/%70lum", |made| made.key()).await.0.as_deref(), expected);
    }
}

#[tokio::test]
async fn a_logged_decision_has_the_plan_and_not_the_secret() {
    let layer = by(Key::header("key").unwrap()).plan(|_| Some("default"));
    let (line, _) = seen(layer, "/", |made| format!("{made:?}")).await;
    assert!(line.contains(ABC) && !line.contains("abc"), "{line}");
    assert!(line.contains("plan: Some(\"default\")"), "{line}");
}

#[tokio::test]
async fn only_the_hook_learns_the_names_of_other_plans() {
    let limiter = builder("1/s").keyed::<str>().plan("acme-deal", Quota::per_second(9)).build();
    let layer = RateLimitLayer::keyed(limiter.unwrap(), Key::path()).plan(|_| Some("gold"));
    let (error, response) = seen(layer, "/", |made| made.error().unwrap().to_owned()).await;
    assert!(error.contains("acme-deal"), "{error}");
    assert_eq!(response.status(), 500);
    assert!(!format!("{response:?}").contains("acme-deal"), "{response:?}");
}
