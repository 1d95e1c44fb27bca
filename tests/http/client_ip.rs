//! Finding the client behind proxies.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue};
use tidegate::http::ClientIp;

const PROXY: &str = "10.0.0.1";
const XFF: &str = "x-forwarded-for";

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn behind_proxy(header: &str) -> ClientIp {
    ClientIp::new().trust("10.0.0.0/8, fd00::/8").unwrap().header(header).unwrap()
}

fn headers(name: &'static str, lines: &[impl AsRef<[u8]>]) -> HeaderMap {
    let line = |line| (name.parse().unwrap(), HeaderValue::from_bytes(line).unwrap());
    lines.iter().map(AsRef::as_ref).map(line).collect()
}

fn client(name: &'static str, lines: &[impl AsRef<[u8]>]) -> IpAddr {
    behind_proxy(name).resolve(Some(ip(PROXY)), &headers(name, lines)).unwrap()
}

#[test]
fn an_untrusted_peer_is_the_client_whatever_it_claims() {
    for client_ip in [ClientIp::new(), behind_proxy(XFF)] {
        let found = client_ip.resolve(Some(ip("192.0.2.1")), &headers(XFF, &["1.2.3.4"]));
        assert_eq!(found, Some(ip("192.0.2.1")));
        assert_eq!(client_ip.resolve(None, &headers(XFF, &["1.2.3.4"])), None);
    }
}

#[test]
fn the_rightmost_untrusted_hop_of_all_lines_is_the_client() {
    assert_eq!(client(XFF, &["9.9.9.9, 1.2.3.4,10.0.0.2"]), ip("1.2.3.4"));
    assert_eq!(client(XFF, &["9.9.9.9", "8.8.8.8, 1.2.3.4", "fd00::2"]), ip("1.2.3.4"));
    assert_eq!(client(XFF, &["10.0.0.3, 10.0.0.2"]), ip("10.0.0.3"));
}

#[test]
fn every_spelling_of_an_ipv4_address_is_one_client() {
    let mapped = ["::ffff:1.2.3.4", "::ffff:102:304", "[::FFFF:1.2.3.4]:80", "64:ff9b::102:304"];
    for spelling in ["1.2.3.4", "1.2.3.4:80", " 1.2.3.4\t"].into_iter().chain(mapped) {
        assert_eq!(client(XFF, &[spelling]), ip("1.2.3.4"), "{spelling}");
    }
}

#[test]
fn mapped_proxies_and_ranges_are_ipv4() {
    for (range, peer) in [("10.0.0.0/8", "::ffff:10.0.0.1"), ("::ffff:10.0.0.0/104", PROXY)] {
        let client_ip = ClientIp::new().trust(range).unwrap();
        let found = client_ip.resolve(Some(ip(peer)), &headers(XFF, &["1.2.3.4"]));
        assert_eq!(found, Some(ip("1.2.3.4")), "{range}");
    }
}

#[test]
fn ipv6_clients_are_grouped_by_prefix() {
    let peer = Some(ip("2001:db8:1:2ff:3:4:5:6"));
    assert_eq!(ClientIp::new().resolve(peer, &HeaderMap::new()), Some(ip("2001:db8:1:2ff::")));
    for (bits, group) in [(56, Some(ip("2001:db8:1:200::"))), (128, peer)] {
        let client_ip = ClientIp::new().ipv6_prefix(bits).unwrap();
        assert_eq!(client_ip.resolve(peer, &HeaderMap::new()), group);
    }
}

#[test]
fn a_neighbour_in_a_trusted_proxys_prefix_is_not_trusted() {
    let client_ip = ClientIp::new().trust("2001:db8::").unwrap();
    let found = client_ip.resolve(Some(ip("2001:db8::2")), &headers(XFF, &["1.2.3.4"]));
    assert_eq!(found, Some(ip("2001:db8::")));
}

#[test]
fn an_unreadable_hop_is_never_skipped() {
    for hop in ["unknown", "1.2.3", "1.2.3.4:x", "[::1", "[::1]x", "1.2.3.4 5.6.7.8", "é"] {
        assert_eq!(client(XFF, &[format!("9.9.9.9,{hop}")]), ip(PROXY), "{hop}");
        assert_eq!(client(XFF, &[format!("9.9.9.9,{hop},10.0.0.2")]), ip("10.0.0.2"), "{hop}");
    }
}

#[test]
fn only_the_configured_header_counts() {
    let found = behind_proxy("X-Real-IP").resolve(Some(ip(PROXY)), &headers(XFF, &["1.2.3.4"]));
    assert_eq!(found, Some(ip(PROXY)));
    assert_eq!(client("x-real-ip", &["1.2.3.4"]), ip("1.2.3.4"));
}

#[test]
fn a_hop_count_needs_no_addresses() {
    let headers = headers(XFF, &["9.9.9.9, 1.2.3.4, 5.6.7.8"]);
    assert_eq!(ClientIp::new().trust_hops(1).resolve(None, &headers), Some(ip("5.6.7.8")));
    let found = ClientIp::new().trust_hops(2).resolve(Some(ip(PROXY)), &headers);
    assert_eq!(found, Some(ip("1.2.3.4")));
}

#[test]
fn a_chain_is_followed_for_32_hops() {
    let chain = |proxies| [format!("1.2.3.4{}", ", 10.0.0.2".repeat(proxies))];
    assert_eq!(client(XFF, &chain(31)), ip("1.2.3.4"));
    assert_eq!(client(XFF, &chain(32)), ip("10.0.0.2"));
}

#[test]
fn forwarded_is_read_as_rfc_7239() {
    for (line, expected) in [
        ("for=9.9.9.9, proto=https; For=1.2.3.4;by=10.0.0.1", "1.2.3.4"),
        (r#"for="[2001:db8::1]:4711", for="10.0.0.2:_a""#, "2001:db8::"),
        (r#"for="9.9.9.9, for=1.2.3.4"#, "1.2.3.4"),
        (r#"for=1.2.3.4;host="a\",for=9.9.9.9;x=\\""#, "1.2.3.4"),
        ("for=9.9.9.9, for=_hidden", PROXY),
        ("for=9.9.9.9, proto=https", PROXY),
        ("for=1.2.3.4;for=9.9.9.9", PROXY),
    ] {
        assert_eq!(client("forwarded", &[line]), ip(expected), "{line}");
    }
}

#[test]
fn bad_settings_name_the_cause() {
    let error = |result: Result<ClientIp, tidegate::ConfigError>| result.unwrap_err().to_string();
    assert!(error(ClientIp::new().trust("10.0.0.1, 10.0.0.0/33")).contains("\"10.0.0.0/33\""));
    assert!(error(ClientIp::new().header("real ip")).contains("\"real ip\""));
    assert!(error(ClientIp::new().ipv6_prefix(129)).contains("1 to 128"));
}

/// Arbitrary header bytes, rich in the pieces that the reader reacts to.
fn junk(rng: &mut fastrand::Rng) -> Vec<u8> {
    let pieces = ["\"", "\\", ",", ";", " ", "for=", "[", "]", ":", "9.9.9.9", "10.0.0.9", "::1"];
    let piece = |_| match rng.u8(..) {
        byte @ (0x20..0x7f | 0xe0..) => vec![byte],
        other => pieces[usize::from(other) % pieces.len()].into(),
    };
    (0..24).flat_map(piece).collect()
}

#[test]
fn no_bytes_from_the_client_change_what_the_proxies_wrote() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let real = IpAddr::from([rng.u8(11..), rng.u8(..), rng.u8(..), rng.u8(..)]);
        let list = format!("{real}, 10.0.0.2");
        let elements = format!(r#"for="{real}:1";host="a,\"b", for=10.0.0.2"#);
        for (name, written) in [(XFF, list), ("forwarded", elements)] {
            let (junk, written) = (junk(&mut rng), written.as_bytes());
            assert_eq!(client(name, &[[&junk[..], b", ", written].concat()]), real, "{junk:?}");
            assert_eq!(client(name, &[&junk[..], written]), real, "{junk:?}");
        }
    }
}

#[test]
fn arbitrary_bytes_give_the_proxy_or_an_address_that_they_spell() {
    let mut rng = fastrand::Rng::with_seed(8);
    let mut spelled = 0;
    for name in [XFF, "forwarded"].repeat(10_000) {
        let junk = junk(&mut rng);
        let junk = &junk[..rng.usize(..junk.len())];
        if let found @ IpAddr::V4(_) = client(name, &[junk])
            && found != ip(PROXY)
        {
            assert!(String::from_utf8_lossy(junk).contains(&found.to_string()), "{junk:?}");
            spelled += 1;
        }
    }
    assert!(spelled > 0);
}
