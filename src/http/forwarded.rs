//! The hops of a forwarding header, nearest first.
//!
//! A client controls the left of such a header and each proxy appends on the right. So everything
//! here reads bytes from the right, and nothing further left can change how a hop is read.

use std::net::IpAddr;

use http::header::{FORWARDED, HeaderMap, HeaderName};

/// The address in each hop of all the `name` lines, from the right. `None` is an unreadable hop.
pub(super) fn hops<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = Option<IpAddr>> + use<'a> {
    let rfc_7239 = name == FORWARDED;
    let lines = headers.get_all(name).into_iter().rev();
    lines
        .flat_map(|line| rsplit_unquoted(line.as_bytes(), b','))
        .map(move |hop| address(if rfc_7239 { for_parameter(hop)? } else { hop.trim_ascii() }))
}

/// Splits from the right at each `separator` that is outside a quoted string.
fn rsplit_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(text);
    std::iter::from_fn(move || {
        let text = unread.take()?;
        let mut quoted = false;
        for at in (0..text.len()).rev() {
            if text[at] == b'"' {
                // An opening quote follows `=`, so one after a backslash is still inside.
                quoted = !quoted || text[..at].ends_with(b"\\");
            } else if text[at] == separator && !quoted {
                unread = Some(&text[..at]);
                return Some(&text[at + 1..]);
            }
        }
        Some(text)
    })
}

/// The unquoted value of an RFC 7239 element's `for`, if it has exactly one.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = rsplit_unquoted(element, b';').filter_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    match (values.next()?, values.next()) {
        ([b'"', value @ .., b'"'] | value, None) => Some(value),
        _ => None,
    }
}

/// Reads `1.2.3.4`, `1.2.3.4:80`, `::1`, `[::1]` or `[::1]:80`. The port may be obfuscated.
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = std::str::from_utf8(node).ok()?;
    if let Ok(address) = node.parse() {
        return Some(address);
    }
    let (address, port) = match node.strip_prefix('[') {
        Some(bracketed) => {
            let (address, port) = bracketed.split_once(']')?;
            (IpAddr::V6(address.parse().ok()?), port)
        }
        None => {
            let (address, port) = node.split_at(node.find(':')?);
            (IpAddr::V4(address.parse().ok()?), port)
        }
    };
    let is_port = match port.as_bytes() {
        [] => true,
        [b':', b'_', name @ ..] => {
            name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        }
        [b':', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    is_port.then_some(address)
}
