//! Limiters that stand still, and clients.

use std::hash::Hash;
use std::net::SocketAddr;

use axum::body::Body;
use axum::{Router, routing::any};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tidegate::clock::ManualClock;
use tidegate::http::RateLimitLayer;
use tidegate::{Builder, Keyed, TokenBucket};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

pub type Bucket = TokenBucket<ManualClock>;

pub fn builder(quota: &str) -> Builder<Bucket> {
    TokenBucket::builder(quota.parse().unwrap()).clock(ManualClock::new())
}

pub fn global(quota: &str) -> RateLimitLayer {
    RateLimitLayer::new(builder(quota).build().unwrap())
}

pub fn keyed<K: Hash + ?Sized>(quota: &str) -> Keyed<Bucket, K> {
    builder(quota).keyed().max_keys(64).build().unwrap()
}

/// Answers `/status/N` with that status, and everything else with 200.
pub fn routes() -> Router {
    let status = async |axum::extract::Path(code)| http::StatusCode::from_u16(code).unwrap();
    Router::new().route("/status/{code}", any(status)).fallback(async || "ok")
}

pub fn request(path: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let request = Request::get(path).header("host", "localhost");
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    request.body(Body::empty()).unwrap()
}

pub async fn call(app: &Router, path: &str, headers: &[(&str, &str)]) -> Response<String> {
    read(app.clone().oneshot(request(path, headers)).await.unwrap()).await
}

/// The statuses of `count` calls in a row.
pub async fn codes(app: &Router, count: usize, path: &str, headers: &[(&str, &str)]) -> Vec<u16> {
    let mut codes = Vec::new();
    for _ in 0..count {
        codes.push(call(app, path, headers).await.status().as_u16());
    }
    codes
}

pub fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    assert!(response.headers().get_all(name).iter().count() <= 1, "{name} is repeated");
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves `app` on loopback until the test's runtime ends.
pub async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    address
}

/// One request on a connection of its own.
pub async fn fetch(server: SocketAddr, path: &str, headers: &[(&str, &str)]) -> Response<String> {
    let stream = TokioIo::new(TcpStream::connect(server).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    read(sender.send_request(request(path, headers)).await.unwrap().map(Body::new)).await
}

async fn read(response: Response<Body>) -> Response<String> {
    let (head, body) = response.into_parts();
    let bytes = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(bytes.into()).unwrap())
}
