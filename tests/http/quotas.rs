//! A quota for each key, and a flood of addresses.

use std::net::SocketAddr;
use std::time::Duration;

use http::request::Parts;
use tidegate::Quota;
use tidegate::http::{ClientIp, Key, RateLimitLayer};
use tower::{Layer, Service};

use crate::costs::left;
use crate::decisions::seen;
use crate::support::*;

/// So many a day as the query says. Any other query is an impossible quota.
fn asked(request: &Parts) -> Option<Quota> {
    Some(request.uri.query()?.parse().map_or(Quota::new(1, Duration::ZERO), Quota::per_day))
}

/// Checks a layer by path whose default quota is 5 a day, in any store.
pub async fn follows_the_quota(layer: RateLimitLayer) {
    let layer = layer.quota(asked).cost(|_| 2);
    let app = routes().layer(layer.settle(|response| (response.status == 201).then_some(30)));
    assert_eq!(left(&app, "/a?3").await, (200, vec![1]));
    assert_eq!(left(&app, "/a?3").await, (429, vec![1]));
    assert_eq!(call(&app, "/a?never", &[]).await.status(), 500);
    assert_eq!(left(&app, "/a?100").await, (200, vec![96]));
    assert_eq!(left(&app, "/b").await, (200, vec![3]));
    assert_eq!(left(&app, "/status/201?100").await, (201, vec![70]));
}

#[tokio::test]
async fn each_key_has_the_quota_that_comes_with_its_request() {
    let limiter = builder("5/day").keyed::<str>().per_key_quotas().max_keys(64).build().unwrap();
    follows_the_quota(RateLimitLayer::keyed(limiter, Key::path())).await;
}

#[tokio::test]
async fn a_limiter_that_takes_no_quotas_tells_the_hook_why() {
    let plain = RateLimitLayer::keyed(keyed::<str>("5/day"), Key::path());
    for (layer, advice) in [(plain, "per_key_quotas"), (global("5/day"), "keyed")] {
        let error = |made: &tidegate::http::Decision<'_>| made.error().unwrap().to_owned();
        let (error, response) = seen(layer.quota(asked), "/?9", error).await;
        assert!(response.status() == 500 && error.contains(advice), "{error}");
    }
    let error = global("1/s").quotas(|_| Some([Quota::UNLIMITED; 2])).unwrap_err();
    assert!(error.to_string().contains("2 quotas"));
}

#[tokio::test]
async fn per_ip_groups_peers_as_client_ip_does() {
    let peers =
        ["1.2.3.4:1", "[::ffff:1.2.3.4]:2", "[64:ff9b::102:304]:3", "[2001:db8::7]:4", "[::1]:5"];
    for peer in peers.map(|peer| peer.parse::<SocketAddr>().unwrap()) {
        let expected = ClientIp::new().resolve(Some(peer.ip()), &http::HeaderMap::new()).unwrap();
        let layer = RateLimitLayer::per_ip(Quota::per_day(1))
            .on_decision(move |_, made| assert_eq!(made.key(), Some(expected.to_string())));
        let app = routes().layer(layer).layer(axum::Extension(peer));
        assert_eq!(codes(&app, 2, "/", &[]).await, [200, 429]);
    }
}

#[tokio::test]
async fn a_flood_of_addresses_gets_no_newcomer_refused() {
    let ok = |_| std::future::ready(Ok::<_, std::convert::Infallible>(http::Response::new(())));
    let layer = RateLimitLayer::per_ip(Quota::per_day(1)).dialect(tidegate::http::Dialect::None);
    let mut service = layer.layer(tower::service_fn(ok));
    for address in 0..130_000_u32 {
        let mut request = http::Request::new(());
        request.extensions_mut().insert(SocketAddr::from((address.to_be_bytes(), 80)));
        assert_eq!(service.call(request).await.unwrap().status(), 200, "{address}");
    }
}
