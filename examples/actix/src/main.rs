//! An actix-web server with a limit for each client address, and the same headers as the tower layer.
//!
//! `cargo run -p tidegate-actix-example`

use std::net::IpAddr;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorInternalServerError;
use actix_web::middleware::{Next, from_fn};
use actix_web::{App, HttpResponse, HttpServer, Result, web};
use tidegate::http::{ClientIp, Dialect};
use tidegate::{Keyed, Quota, TokenBucket, WhenFull};

type PerAddress = web::Data<Keyed<TokenBucket, IpAddr>>;

async fn limit(
    limiter: PerAddress,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>> {
    // This groups IPv6 clients by /64.
    let client =
        ClientIp::new().resolve(request.peer_addr().map(|peer| peer.ip()), &<_>::default());
    let client = client.ok_or_else(|| ErrorInternalServerError("no peer address"))?;
    let (verdict, status) = limiter.try_acquire_with_status(&client, 1);
    let mut response = match verdict {
        Ok(_) => next.call(request).await?.map_into_boxed_body(),
        Err(denied) => {
            request.into_response(HttpResponse::TooManyRequests().body(denied.to_string()))
        }
    };
    // A handler's own 429 must not be told that there is room.
    if verdict.is_err() || response.status() != 429 {
        let headers = Dialect::default().headers("default", status, 1, verdict.err());
        // actix-web has its own version of the header types.
        for (name, value) in &headers.map_err(ErrorInternalServerError)? {
            let name = name.as_str().parse().map_err(ErrorInternalServerError)?;
            response.headers_mut().insert(name, value.as_bytes().try_into()?);
        }
    }
    Ok(response)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // It is built outside the closure, so that all the workers share it.
    let limiter = TokenBucket::builder(Quota::per_second(50)).keyed().when_full(WhenFull::Evict);
    let limiter = PerAddress::new(limiter.build()?);
    let app = move || {
        let hello = web::to(async || "hello\n");
        App::new().app_data(limiter.clone()).wrap(from_fn(limit)).default_service(hello)
    };
    let server = HttpServer::new(app).bind("127.0.0.1:3000")?;
    println!("listening on {}", server.addrs()[0]);
    Ok(actix_web::rt::System::new().block_on(async { server.run().await })?)
}

#[cfg(test)]
mod tests {
    use actix_web::test::{TestRequest, call_service, init_service};

    use super::*;

    #[test]
    fn each_address_has_a_limit_and_the_layers_headers() {
        actix_web::rt::System::new().block_on(async {
            let limiter = TokenBucket::builder(Quota::per_day(2)).keyed().build().unwrap();
            let app = App::new()
                .app_data(PerAddress::new(limiter))
                .wrap(from_fn(limit))
                .route("/", web::to(HttpResponse::Ok))
                .route("/busy", web::to(HttpResponse::TooManyRequests));
            let app = init_service(app).await;
            for (peer, path, code, left) in [
                ("[2001:db8::1]:1", "/", 200, Some("a=1")),
                ("[2001:db8::2]:2", "/", 200, Some("a=0")),
                ("[2001:db8::3]:3", "/", 429, Some("a=0")),
                ("192.0.2.1:1", "/busy", 429, None),
                ("192.0.2.2:1", "/", 200, Some("a=1")),
            ] {
                let request = TestRequest::with_uri(path).peer_addr(peer.parse().unwrap());
                let response = call_service(&app, request.to_request()).await;
                let header = |name| Some(response.headers().get(name)?.to_str().unwrap());
                assert_eq!(response.status(), code);
                assert_eq!(header("ratelimit").and_then(|text| text.split(';').nth(1)), left);
                assert_eq!(header("ratelimit-policy"), left.and(Some(r#""default";q=2;w=86400"#)));
                assert_eq!(header("retry-after").is_some(), code == 429 && left.is_some());
            }
        });
    }
}
