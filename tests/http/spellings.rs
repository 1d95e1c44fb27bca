//! One client has one key, however its requests and its proxies spell it.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use tidegate::http::{ClientIp, Key, RateLimitLayer};

use crate::support::*;

/// Whether a request spends from the limit that is stored under `key`.
async fn spends(from: Key<str>, key: &str, path: &str, headers: &[(&str, &str)]) -> bool {
    let limiter = Arc::new(keyed::<str>("1/s"));
    let app = routes().layer(RateLimitLayer::keyed(limiter.clone(), from));
    assert_eq!(call(&app, path, headers).await.status(), 200);
    limiter.status(key).remaining() == 0
}

#[tokio::test]
async fn equal_paths_share_the_key_of_the_usual_spelling() {
    for (usual, others) in [
        ("/fruit/plum", &["/fruit/%70lum", "/fruit/./plum", "/a/../fruit/b/%2e%2E/plum"][..]),
        ("/", &["/..", "/a/..", "/./", "/%2e"]),
        ("/a/", &["/a/.", "/a/b/.."]),
        ("/caf%C3%A9", &["/caf%c3%a9", "/café"]),
        ("/a%2Fb", &["/a%2fb"]),
        ("/~%7Bx%7D", &["/%7e{x}"]),
        ("/100%25", &["/100%"]),
        ("/.well-known/a..b/...", &[]),
        ("/a:b@c;d=e,f+g//h", &[]),
    ] {
        for path in others.iter().chain([&usual]) {
            assert!(spends(Key::path(), usual, path, &[]).await, "{path}");
        }
    }
    for (key, path) in [("/a/b", "/a%2Fb"), ("/p", "/%2570"), ("/a", "/A"), ("/a/b", "/a//b")] {
        assert!(!spends(Key::path(), key, path, &[]).await, "{path}");
    }
}

#[tokio::test]
async fn a_path_is_shortened_after_it_is_normalized() {
    let padded = format!("{}/plum", "/.".repeat(600));
    assert!(spends(Key::path(), "/plum", &padded, &[]).await);
}

#[tokio::test]
async fn equal_credentials_share_the_key_of_the_usual_spelling() {
    for name in ["authorization", "proxy-authorization"] {
        let spends =
            async |key, value| spends(Key::header(name).unwrap(), key, "/", &[(name, value)]).await;
        for (usual, others) in [
            ("Bearer aBc", &["bearer aBc", "BEARER   aBc", " Bearer\taBc "][..]),
            ("Basic YTpi==", &["basic YTpi=="]),
            ("DPoP x", &["dpop x"]),
            ("Token a=\"1\", b=\"x,y\"", &["token B = \"x,\\y\",,A=1"]),
            ("sk-AbC", &[]),
        ] {
            for value in others.iter().chain([&usual]) {
                assert!(spends(usual, value).await, "{value}");
            }
        }
        assert!(!spends("Bearer abc", "Bearer ABC").await);
    }
    assert!(spends(Key::header("key").unwrap(), "bearer  a", "/", &[("key", "bearer  a")]).await);
}

#[tokio::test]
async fn equal_hosts_share_a_limit() {
    let app =
        routes().layer(RateLimitLayer::keyed(keyed::<str>("1/s"), Key::header("host").unwrap()));
    assert_eq!(codes(&app, 1, "/", &[]).await, [200]);
    let by_uri = http::Request::get("https://LocalHost:443/").body(axum::body::Body::empty());
    assert_eq!(tower::ServiceExt::oneshot(app, by_uri.unwrap()).await.unwrap().status(), 429);
}

#[tokio::test]
async fn long_tokens_that_differ_at_the_end_have_their_own_limits() {
    let key = Key::header("authorization").unwrap();
    let app = routes().layer(RateLimitLayer::keyed(keyed::<str>("1/s"), key));
    for last in ['a', 'b'] {
        let token = format!("Bearer {}{last}", "x".repeat(1400));
        assert_eq!(codes(&app, 2, "/", &[("authorization", &token)]).await, [200, 429]);
    }
}

fn client(name: &'static str, lines: &[&str]) -> IpAddr {
    let client_ip = ClientIp::new().trust("10.0.0.0/8").unwrap().header(name).unwrap();
    let mut headers = HeaderMap::new();
    lines.iter().for_each(|line| _ = headers.append(name, line.parse().unwrap()));
    client_ip.ipv6_prefix(128).unwrap().resolve(Some([10, 0, 0, 1].into()), &headers).unwrap()
}

#[test]
fn what_proxies_really_send_names_the_client() {
    let (cloudfront, list) = ("cloudfront-viewer-address", "x-forwarded-for");
    for (name, lines, expected) in [
        (cloudfront, &["2001:db8:a:b::7:50123"][..], "2001:db8:a:b::7"),
        (cloudfront, &["2001:db8:a:b::7:443"], "2001:db8:a:b::7"),
        (cloudfront, &["2001:db8::a:b:c:d:443"], "2001:db8::a:b:c:d"),
        (cloudfront, &["192.0.2.7:443"], "192.0.2.7"),
        (cloudfront, &["[2001:db8::7]:443"], "2001:db8::7"),
        (list, &["2001:db8:1:2:3:4:5:6:443"], "2001:db8:1:2:3:4:5:6"),
        (list, &["2001:db8::7:443"], "2001:db8::7:443"),
        (list, &["fe80::1%eth0"], "fe80::1"),
        (list, &["[fe80::1%25eth0]:80"], "fe80::1"),
        (list, &["9.9.9.9, 192.0.2.7,"], "192.0.2.7"),
        (list, &["192.0.2.7 , ,\t,10.0.0.2", ""], "192.0.2.7"),
        ("forwarded", &["for=192.0.2.7;;proto=https;, ,for=10.0.0.2,"], "192.0.2.7"),
    ] {
        assert_eq!(client(name, lines), expected.parse::<IpAddr>().unwrap(), "{lines:?}");
    }
}
