//! The pieces of header syntax that several readers share.

use http::HeaderName;

use crate::base::ConfigError;

pub(super) fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    let invalid = |_| ConfigError::new(format_args!("{name:?} is not a valid header name"));
    name.trim().parse().map_err(invalid)
}

/// The elements of a list from the right, without the space around them.
///
/// A separator inside a quoted string does not count, and empty elements are left out, as RFC 9110
/// section 5.6.1 asks. Nothing further left can change how an element is read.
pub(super) fn elements_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(list);
    let elements = std::iter::from_fn(move || {
        let text = unread.take()?;
        let mut quoted = false;
        for at in (0..text.len()).rev() {
            if text[at] == b'"' {
                // No backslash comes before an opening quote, so a quote after one is still inside.
                quoted = !quoted || text[..at].ends_with(b"\\");
            } else if text[at] == separator && !quoted {
                unread = Some(&text[..at]);
                return Some(&text[at + 1..]);
            }
        }
        Some(text)
    });
    elements.map(<[u8]>::trim_ascii).filter(|element| !element.is_empty())
}
