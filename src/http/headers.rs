//! The headers that tell a client its limit.

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::base::{Denied, Status, nanos};

const SECOND: u64 = 1_000_000_000;
/// The largest integer that a structured field can hold.
const LARGEST: u64 = 999_999_999_999_999;

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const DRAFT_6: Names = Names {
    limit: HeaderName::from_static("ratelimit-limit"),
    remaining: HeaderName::from_static("ratelimit-remaining"),
    reset: HeaderName::from_static("ratelimit-reset"),
};
const X_RATELIMIT: Names = Names {
    limit: HeaderName::from_static("x-ratelimit-limit"),
    remaining: HeaderName::from_static("x-ratelimit-remaining"),
    reset: HeaderName::from_static("x-ratelimit-reset"),
};

struct Names {
    limit: HeaderName,
    remaining: HeaderName,
    reset: HeaderName,
}

/// Which headers describe the limit. The drafts are those of the IETF's "RateLimit header fields
/// for HTTP". A refusal has `Retry-After` in every dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// `RateLimit: "api";a=17;w=6` and `RateLimit-Policy: "api";q=200;w=60`.
    #[default]
    Draft12,
    /// `RateLimit: "api";r=17;t=6`, with the same policy. Draft 10 has this form too.
    Draft11,
    /// `RateLimit-Limit`, `RateLimit-Remaining`, `RateLimit-Reset` and `RateLimit-Policy: 200;w=60`.
    Draft6,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining`, and `X-RateLimit-Reset` in seconds from now.
    XRateLimit,
    /// No headers.
    None,
}

/// A limit as the client is told it.
pub(super) struct Report<'a> {
    pub(super) name: &'a str,
    pub(super) status: &'a Status,
    /// The seconds until a refused request can be retried.
    pub(super) retry_seconds: Option<u64>,
}

impl Dialect {
    /// Describes the limit, unless `headers` already describe one that has less left.
    #[inline]
    pub(super) fn write(self, headers: &mut HeaderMap, report: &Report<'_>) {
        if report.status.quota.is_unlimited() {
            return;
        }
        match self {
            Self::Draft12 => report.write_fields(headers, [b";a=", b";w="]),
            Self::Draft11 => report.write_fields(headers, [b";r=", b";t="]),
            Self::Draft6 => {
                if report.write_separate(headers, DRAFT_6) {
                    let (permits, seconds) = report.policy();
                    headers.insert(
                        POLICY,
                        Text::new().number(permits).add(b";w=").number(seconds).value(),
                    );
                }
            }
            Self::XRateLimit => _ = report.write_separate(headers, X_RATELIMIT),
            Self::None => {}
        }
    }

    /// Removes what [`write`](Self::write) puts there.
    pub(super) fn erase(self, headers: &mut HeaderMap) {
        let names: &[HeaderName] = match self {
            Self::Draft12 | Self::Draft11 => &[RATELIMIT, POLICY],
            Self::Draft6 => &[DRAFT_6.limit, DRAFT_6.remaining, DRAFT_6.reset, POLICY],
            Self::XRateLimit => &[X_RATELIMIT.limit, X_RATELIMIT.remaining, X_RATELIMIT.reset],
            Self::None => &[],
        };
        names.iter().for_each(|name| _ = headers.remove(name));
    }
}

impl Report<'_> {
    fn write_fields(&self, headers: &mut HeaderMap, [available, window]: [&[u8; 3]; 2]) {
        let (remaining, seconds) = (self.status.remaining.min(LARGEST), self.effective_window());
        let mut text = Text::new();
        let named = text.add(b"\"").add(self.name.as_bytes()).add(b"\"").len;
        let value = text.add(available).number(remaining).add(window).number(seconds).value();
        match headers.entry(RATELIMIT) {
            Entry::Vacant(entry) => _ = entry.insert(value),
            Entry::Occupied(mut entry) => {
                let other = entry.get();
                let other_remaining = number_after(other, ";a=").or(number_after(other, ";r="));
                let other_seconds = number_after(other, ";w=").or(number_after(other, ";t="));
                if !is_tighter((remaining, seconds), (other_remaining, other_seconds)) {
                    return;
                }
                entry.insert(value);
            }
        }
        let (permits, seconds) = self.policy();
        text.len = named;
        headers
            .insert(POLICY, text.add(b";q=").number(permits).add(b";w=").number(seconds).value());
    }

    /// Returns whether it wrote.
    #[inline(always)]
    fn write_separate(&self, headers: &mut HeaderMap, names: Names) -> bool {
        let Status { limit, remaining, reset_nanos, .. } = *self.status;
        let seconds = self.retry_seconds.unwrap_or(reset_nanos.div_ceil(SECOND));
        match headers.entry(names.remaining) {
            Entry::Vacant(entry) => _ = entry.insert(number(remaining)),
            Entry::Occupied(entry) => {
                let (name, other) = (entry.key().clone(), number_after(entry.get(), ""));
                let other_seconds = headers.get(&names.reset).and_then(|s| number_after(s, ""));
                if !is_tighter((remaining, seconds), (other, other_seconds)) {
                    return false;
                }
                headers.insert(name, number(remaining));
            }
        }
        headers.insert(names.limit, number(limit));
        headers.insert(names.reset, number(seconds));
        true
    }

    /// The seconds over which the client may use what is left: the time that the quota takes to
    /// earn as much, so that spreading requests over it is never faster than the quota.
    fn effective_window(&self) -> u64 {
        let Status { quota, remaining, reset_nanos, .. } = *self.status;
        let window_nanos = match remaining {
            0 => reset_nanos,
            _ => scale(nanos(quota.period()), remaining, quota.permits().max(1)),
        };
        self.retry_seconds.unwrap_or(window_nanos.div_ceil(SECOND).max(1))
    }

    /// The quota as permits in a whole number of seconds.
    fn policy(&self) -> (u64, u64) {
        let (permits, period) = (self.status.quota.permits(), self.status.quota.period());
        if period.subsec_nanos() == 0 {
            return (permits, period.as_secs());
        }
        let seconds = period.as_secs() + 1;
        (scale(permits, seconds * SECOND, nanos(period)), seconds)
    }
}

/// A refusal's wait in whole units, rounded up and never zero. `None` means never.
pub(super) fn wait_in(unit_nanos: u64, denied: Denied) -> Option<u64> {
    denied.retry_after().map(|wait| nanos(wait).div_ceil(unit_nanos).max(1))
}

fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    let scaled = u128::from(value) * u128::from(numerator) / u128::from(denominator);
    u64::try_from(scaled).unwrap_or(u64::MAX)
}

/// Whether a limit has less left than another, or as much for longer.
fn is_tighter((remaining, seconds): (u64, u64), other: (Option<u64>, Option<u64>)) -> bool {
    let (Some(other_remaining), other_seconds) = other else { return true };
    remaining < other_remaining || remaining == other_remaining && Some(seconds) > other_seconds
}

fn number_after(value: &HeaderValue, prefix: &str) -> Option<u64> {
    let (_, rest) = value.to_str().ok()?.split_once(prefix)?;
    rest.split([';', ',']).next()?.trim().parse().ok()
}

/// "000000010002..9999", from which small numbers are lent without allocating.
static DIGITS: &str = {
    const BYTES: &[u8] = &{
        let (mut bytes, mut at) = ([0; 40_000], 0);
        while at < bytes.len() {
            bytes[at] = b'0' + (at / 4 / [1000, 100, 10, 1][at % 4] % 10) as u8;
            at += 1;
        }
        bytes
    };
    let Ok(digits) = std::str::from_utf8(BYTES) else { unreachable!() };
    digits
};

#[inline]
pub(super) fn number(number: u64) -> HeaderValue {
    if number >= 10_000 {
        return number.min(LARGEST).into();
    }
    let end = 4 * number as usize + 4;
    HeaderValue::from_static(&DIGITS[end - digit_count(number)..end])
}

#[inline]
fn digit_count(number: u64) -> usize {
    number.max(1).ilog10() as usize + 1
}

/// The longest name of a limit.
pub(super) const MAX_NAME_BYTES: usize = 64;

/// A value that is put together on the stack, with room for a name and two numbers.
struct Text {
    bytes: [u8; MAX_NAME_BYTES + 40],
    len: usize,
}

impl Text {
    fn new() -> Self {
        Self { bytes: [0; MAX_NAME_BYTES + 40], len: 0 }
    }

    #[inline]
    fn add(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    #[inline]
    fn number(&mut self, number: u64) -> &mut Self {
        let mut number = number.min(LARGEST);
        let digits = &mut self.bytes[self.len..][..digit_count(number)];
        for digit in digits.iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
        self.len += digits.len();
        self
    }

    fn value(&self) -> HeaderValue {
        HeaderValue::from_bytes(&self.bytes[..self.len]).expect("names are printable ASCII")
    }
}
