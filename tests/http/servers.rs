//! Real clients against axum and hyper, on loopback.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};

use axum::{Router, routing::get};
use http::{Request, Response};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tidegate::Quota;
use tidegate::http::{ClientIp, Key, RateLimitLayer};
use tower::ServiceBuilder;

use crate::support::*;

fn by_ip(quota: &str, client_ip: ClientIp) -> RateLimitLayer {
    RateLimitLayer::keyed(keyed::<IpAddr>(quota), Key::ip(client_ip))
}

async fn forwarded_for(server: SocketAddr, hops: &str) -> u16 {
    fetch(server, "/", &[("x-forwarded-for", hops)]).await.status().as_u16()
}

#[tokio::test]
async fn routes_and_connections_share_one_limit() {
    let ok = || get(async || "ok").post(async || "ok");
    let app = Router::new().route("/a", ok()).route("/b", ok()).layer(global("5/s"));
    let server = serve(app).await;
    let calls = ["/a", "/b"].repeat(10).into_iter().map(|path| fetch(server, path, &[]));
    let responses = futures_util::future::join_all(calls).await;
    let count = |code: u16| responses.iter().filter(|response| response.status() == code).count();
    assert_eq!((count(200), count(429)), (5, 15));
}

#[tokio::test]
async fn one_line_limits_each_peer() {
    let server = serve(routes().layer(RateLimitLayer::per_ip(Quota::per_day(1)))).await;
    assert_eq!(fetch(server, "/", &[]).await.body(), "ok");
    let refusal = fetch(server, "/", &[]).await;
    assert_eq!(refusal.status(), 429);
    assert!(refusal.body().starts_with("rate limit exceeded; retry after"));
    assert_eq!(header(&refusal, "cache-control"), Some("no-store"));
}

#[tokio::test]
async fn a_new_forwarded_value_on_each_request_is_still_one_client() {
    let direct = serve(routes().layer(by_ip("2/s", ClientIp::new()))).await;
    let proxied = by_ip("2/s", ClientIp::new().trust("127.0.0.1").unwrap());
    let proxied = serve(routes().layer(proxied)).await;
    for (n, code) in [200, 200, 429, 429].into_iter().enumerate() {
        assert_eq!(forwarded_for(direct, &format!("192.0.2.{n}")).await, code);
        assert_eq!(forwarded_for(proxied, &format!("192.0.2.{n}, 198.51.100.1")).await, code);
    }
    assert_eq!(forwarded_for(proxied, "198.51.100.2").await, 200);
}

#[tokio::test]
async fn spellings_of_one_address_share_its_limit() {
    let server = serve(routes().layer(by_ip("1/s", ClientIp::new().trust_hops(1)))).await;
    assert_eq!(forwarded_for(server, "::ffff:1.2.3.4").await, 200);
    assert_eq!(forwarded_for(server, "::ffff:102:304").await, 429);
    assert_eq!(forwarded_for(server, "1.2.3.4:80").await, 429);
    assert_eq!(forwarded_for(server, "::ffff:1.2.3.5").await, 200);
}

#[tokio::test]
async fn a_server_that_records_no_peer_is_told_how_to() {
    let (listener, server) = listen().await;
    tokio::spawn(
        axum::serve(listener, routes().layer(by_ip("1/s", ClientIp::new()))).into_future(),
    );
    let response = fetch(server, "/", &[]).await;
    assert_eq!(response.status(), 500);
    assert!(response.body().contains("into_make_service_with_connect_info"));
}

#[tokio::test]
async fn hyper_keeps_its_own_body_and_error_types() {
    let (listener, server) = listen().await;
    let layer = by_ip("1/s", ClientIp::new());
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .map_request(move |mut request: Request<hyper::body::Incoming>| {
                    request.extensions_mut().insert(peer);
                    request
                })
                .layer(layer.clone())
                .service_fn(async |_| Ok::<_, Infallible>(Response::new("ok".to_owned())));
            let http = hyper::server::conn::http1::Builder::new();
            let service = TowerToHyperService::new(service);
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    assert_eq!(fetch(server, "/", &[]).await.body(), "ok");
    let refusal = fetch(server, "/", &[]).await;
    assert_eq!(refusal.status(), 429);
    assert_eq!(refusal.body(), "rate limit exceeded; retry after 1s\n");
}
