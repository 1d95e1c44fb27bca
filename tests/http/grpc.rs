//! A tonic client against a tonic server, whose one service echoes an empty message.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll};

use tidegate::Limiter;
use tidegate::http::{ClientIp, Key, RateLimitLayer};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::BoxFuture;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic::{Code, Request, Response, Status};
use tower::{Layer, Service};

use crate::support::*;

#[derive(Clone, Copy)]
struct Echo;

impl Codec for Echo {
    type Encode = ();
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Echo {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf<'_>) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for Echo {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, _: &mut DecodeBuf<'_>) -> Result<Option<()>, Status> {
        Ok(Some(()))
    }
}

impl tonic::server::NamedService for Echo {
    const NAME: &str = "test.Echo";
}

impl Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let method = tower::service_fn(async |_: Request<()>| Ok(Response::new(())));
        Box::pin(async move { Ok(tonic::server::Grpc::new(Self).unary(method, request).await) })
    }
}

async fn serve_behind(layer: RateLimitLayer) -> SocketAddr {
    let (listener, address) = listen().await;
    let router = Server::builder().layer(layer).add_service(Echo);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
    address
}

async fn rpc(server: SocketAddr, path: &'static str) -> Result<Response<()>, Status> {
    let channel = Channel::from_shared(format!("http://{server}")).unwrap().connect().await;
    let mut client = tonic::client::Grpc::new(channel.unwrap());
    client.ready().await.unwrap();
    client.unary(Request::new(()), path.parse().unwrap(), Echo).await
}

fn pushback(status: &Status) -> &str {
    status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap()
}

#[tokio::test]
async fn a_refusal_is_resource_exhausted_with_the_wait_rounded_up() {
    let layer = RateLimitLayer::keyed(keyed::<IpAddr>("3/s burst 1"), Key::ip(ClientIp::new()));
    let server = serve_behind(layer).await;
    let granted = rpc(server, "/test.Echo/A").await.unwrap();
    assert_eq!(granted.metadata().get("ratelimit").unwrap(), r#""default";a=0;w=1"#);
    let status = rpc(server, "/test.Echo/A").await.unwrap_err();
    assert_eq!((status.code(), pushback(&status)), (Code::ResourceExhausted, "334"));
    assert!(status.message().starts_with("rate limit exceeded"));
}

#[tokio::test]
async fn pushback_is_negative_for_never_and_clamped_for_long() {
    let never = serve_behind(global("0/s")).await;
    assert_eq!(pushback(&rpc(never, "/test.Echo/A").await.unwrap_err()), "-1");
    let long = serve_behind(global("1 per 100 days")).await;
    rpc(long, "/test.Echo/A").await.unwrap();
    assert_eq!(pushback(&rpc(long, "/test.Echo/A").await.unwrap_err()), "2147483647");
}

#[tokio::test]
async fn one_service_can_be_limited_by_method() {
    let (listener, server) = listen().await;
    let limited = RateLimitLayer::keyed(keyed::<str>("1/s"), Key::path()).layer(Echo);
    let router = Server::builder().add_service(limited);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
    assert!(rpc(server, "/test.Echo/A").await.is_ok());
    assert!(rpc(server, "/test.Echo/B").await.is_ok());
    assert_eq!(rpc(server, "/test.Echo/A").await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn other_rejections_have_their_own_codes_and_messages() {
    let key = Key::from_fn("a 100% naïve key", |_| None::<u8>);
    let server = serve_behind(RateLimitLayer::keyed(keyed::<u8>("1/s"), key)).await;
    let status = rpc(server, "/test.Echo/A").await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert_eq!(status.message(), "the request needs a 100% naïve key");
}

#[test]
fn a_denial_converts_to_a_status() {
    let status =
        Status::from(builder("1/2s").initial(0).build().unwrap().try_acquire(1).unwrap_err());
    assert_eq!((status.code(), pushback(&status)), (Code::ResourceExhausted, "2000"));
}
