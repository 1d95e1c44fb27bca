//! Which requests are for one host, and which hosts are remembered.

use http::Request;
use tidegate::Quota;
use tidegate::http::client::PaceLayer;

use crate::support::{Mock, URL, get, pass, unlimited};

async fn is_one_host(first: Request<()>, second: Request<()>) -> bool {
    let mock = Mock::new(unlimited(1));
    mock.spawn(first);
    mock.spawn(second);
    pass(5_000).await;
    mock.sent() == 1
}

#[tokio::test(start_paused = true)]
async fn equal_spellings_are_one_host() {
    for (a, b) in [
        (URL, "http://API.Test/other?query"),
        (URL, "http://api.test./"),
        (URL, "http://api.test:80/"),
        (URL, "http://api.test:/"),
        (URL, "https://user:word@api.test:443/"),
        ("http://api.test:8080/", "http://api.test:08080/"),
        ("http://[2001:db8::a]/", "http://[2001:DB8:0:0:0:0:0:000A]:80/"),
        ("http://192.0.2.1/", "http://[::ffff:192.0.2.1]/"),
        ("/a", "/b"),
    ] {
        assert!(is_one_host(get(a), get(b)).await, "{a} and {b}");
    }
    let by_header = Request::get("/").header("host", "API.test:80").body(()).unwrap();
    assert!(is_one_host(get(URL), by_header).await);
    for other in ["http://api.test:8080/", "http://www.api.test/", "http://api.test@b.test/", "/"] {
        assert!(!is_one_host(get(URL), get(other)).await, "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn clones_of_a_layer_share_their_hosts() {
    let layer = unlimited(8);
    Mock::told(layer.clone(), 429, &[("retry-after", "60")]).await;
    let other = Mock::new(layer);
    other.start(1).await;
    assert_eq!(other.sent(), 0);
}

async fn visit(mock: &Mock, hosts: std::ops::Range<u32>) {
    for host in hosts {
        mock.spawn(get(&format!("http://{host}.test/")));
        pass(1).await;
        mock.answer(mock.sent() - 1, 200, &[("ratelimit", "api;a=9;w=999")]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_than_max_hosts_are_remembered() {
    let mock = Mock::new(PaceLayer::new(Quota::per_hour(1), 1).unwrap().max_hosts(8));
    visit(&mock, 0..200).await;
    // A host that is remembered has no permit left. The newest are asked first, before any is forgotten.
    (0..200).rev().for_each(|host| _ = mock.spawn(get(&format!("http://{host}.test/"))));
    pass(1).await;
    assert!((4..=8).contains(&(400 - mock.sent())), "{}", mock.sent());
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_hosts_does_not_end_a_pause_or_lift_a_cap() {
    let mock = Mock::told(unlimited(1).max_hosts(8), 429, &[("retry-after", "60")]).await;
    mock.spawn(get("http://busy.test/"));
    visit(&mock, 0..200).await;
    mock.spawn(get("http://busy.test/"));
    mock.start(1).await;
    pass(5_000).await;
    assert_eq!(mock.sent(), 202);
}
