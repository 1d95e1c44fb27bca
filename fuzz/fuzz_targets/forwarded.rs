//! No header makes the reader panic, and nothing that a client sends outweighs what a proxy appends.
#![no_main]

use std::net::IpAddr;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue};
use tidegate::http::ClientIp;

const APPENDED: [(&str, &str); 3] = [
    ("x-forwarded-for", "192.0.2.7, ,10.0.0.2,"),
    ("cloudfront-viewer-address", "192.0.2.7:443"),
    ("forwarded", r#"for="192.0.2.7:1";host="a,\"b", for=10.0.0.2"#),
];

static READERS: LazyLock<[ClientIp; 3]> = LazyLock::new(|| {
    APPENDED.map(|(name, _)| ClientIp::new().trust("10.0.0.0/8").unwrap().header(name).unwrap())
});

libfuzzer_sys::fuzz_target!(|sent: &[u8]| {
    if HeaderValue::from_bytes(sent).is_err() {
        return;
    }
    for (reader, (name, appended)) in READERS.iter().zip(APPENDED) {
        let client = |peer: [u8; 4], lines: &[&[u8]]| {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append(name, HeaderValue::from_bytes(line).unwrap());
            }
            reader.resolve(Some(peer.into()), &headers).unwrap()
        };
        let (proxy, real, appended) = ([10, 0, 0, 1], [192, 0, 2, 7], appended.as_bytes());
        assert_eq!(client(real, &[sent]), IpAddr::from(real));
        assert_eq!(client(proxy, &[sent, appended]), IpAddr::from(real));
        assert_eq!(client(proxy, &[&[sent, b", ", appended].concat()]), IpAddr::from(real));

        let found = client(proxy, &[sent]);
        assert_eq!(found, found.to_canonical());
        if let IpAddr::V6(group) = found {
            assert_eq!(group.to_bits() as u64, 0);
        }
    }
});
