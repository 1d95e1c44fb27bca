//! What a response says about its host's limits. Libraries do all of the parsing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::IntErrorKind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{AGE, DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use sfv::{BareItem, Item, List, ListEntry, Parser};

/// A longer field is ignored.
const MAX_FIELD_BYTES: usize = 4_096;
/// An `X-RateLimit-Reset` from here on is a Unix time. As a delay it would be 31 years.
const EARLIEST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);
const SECOND: Duration = Duration::from_secs(1);

/// Which of a host's limits a report is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    RetryAfter,
    Exact,
    /// The hash of an item's name in `RateLimit`.
    Item(u64),
    /// A place in the lists of `RateLimit-Remaining` and its kin.
    Draft6(usize),
    XRateLimit(usize),
}

/// The time in which a limit earns one permit, if it earns them one by one.
#[derive(Clone, Copy)]
pub(super) enum Interval {
    Stated(Duration),
    AtMost(Duration),
    Unknown,
}

/// "`remaining` left for `window`".
pub(super) struct Report {
    pub(super) name: Name,
    pub(super) remaining: u64,
    pub(super) window: Duration,
    pub(super) interval: Interval,
    /// The report gives no sign that a permit comes back sooner than this.
    pub(super) soonest_refill: Duration,
}

/// All that one response says.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) reports: Vec<Report>,
    /// Whether the host served the request, so that a limit that it leaves out no longer applies.
    pub(super) is_served: bool,
}

impl Answer {
    pub(super) fn read(status: StatusCode, headers: &HeaderMap, max_pause: Duration) -> Self {
        let is_cached = headers.get(AGE).and_then(whole_number).is_some_and(|age| age > 0);
        let mut reports = Vec::new();
        if !is_cached {
            let policies = list(headers, "ratelimit-policy");
            reports.extend(list(headers, "ratelimit").iter().filter_map(|i| item(i, &policies)));
            let policy = policies.first().and_then(|p| Policy::new(Some(&p.bare_item), p));
            reports.extend(separate(headers, "ratelimit", Name::Draft6, policy));
            reports.extend(separate(headers, "x-ratelimit", Name::XRateLimit, None));
            if let Some(exact) = list(headers, "ratelimit-exact").first().and_then(exact) {
                refine(&mut reports, &exact);
                reports.push(exact);
            }
        }

        let is_refused = status == StatusCode::TOO_MANY_REQUESTS;
        let mut pause = retry_after(status, headers);
        let mut exhausted = reports.iter_mut().filter(|report| report.remaining == 0);
        match pause {
            // The drafts give `Retry-After` precedence.
            Some(pause) => exhausted.for_each(|report| report.window = pause),
            None if is_refused && exhausted.next().is_none() => pause = Some(SECOND),
            None => {}
        }
        reports.extend(pause.map(|window| Report {
            name: Name::RetryAfter,
            remaining: 0,
            window,
            interval: Interval::Unknown,
            soonest_refill: window,
        }));
        reports.iter_mut().for_each(|report| report.window = report.window.min(max_pause));
        Self { reports, is_served: !is_refused && pause.is_none() && !status.is_server_error() }
    }
}

/// An item of `RateLimit-Policy`.
#[derive(Clone, Copy)]
struct Policy {
    window: Duration,
    interval: Duration,
}

impl Policy {
    fn new(permits: Option<&BareItem>, item: &Item) -> Option<Self> {
        let (permits, window) = (count(permits?)?, seconds(item.params.get("w")?)?);
        (permits > 0).then(|| Self { window, interval: divide(window, permits) })
    }
}

/// Reads `"api";a=17;w=6` or `"api";r=17;t=6`.
fn item(item: &Item, policies: &[Item]) -> Option<Report> {
    let name = name_of(item)?;
    let policy = policies.iter().find(|p| name_of(p).is_some_and(|p| p.eq_ignore_ascii_case(name)));
    let policy = policy.and_then(|policy| Policy::new(policy.params.get("q"), policy));
    let parameter = |keys: [&str; 2]| keys.iter().find_map(|&key| item.params.get(key));
    let remaining = count(parameter(["a", "r"])?)?;
    let window = parameter(["w", "t"]).map_or(Some(default_window(policy)), seconds)?;
    let mut hasher = DefaultHasher::new();
    name.to_ascii_lowercase().hash(&mut hasher);
    Some(Report {
        name: Name::Item(hasher.finish()),
        remaining,
        window,
        interval: policy.map_or(Interval::Unknown, |policy| Interval::Stated(policy.interval)),
        // The window is the time in which `remaining` is earned, rounded up to a second.
        soonest_refill: divide(window.saturating_sub(SECOND), remaining.max(1)),
    })
}

/// Reads `0;ms=50`, which tidegate's server layer adds where its other headers would mislead.
fn exact(item: &Item) -> Option<Report> {
    let (remaining, window) =
        (count(&item.bare_item)?, Duration::from_millis(count(item.params.get("ms")?)?));
    let interval = Interval::Unknown;
    Some(Report { name: Name::Exact, remaining, window, interval, soonest_refill: window })
}

/// Gives the empty limits their exact window, if theirs is that one rounded up to a second.
fn refine(reports: &mut [Report], exact: &Report) {
    let rounded = exact.window.as_millis().next_multiple_of(1_000);
    for report in reports {
        if exact.remaining == 0 && report.remaining == 0 && report.window.as_millis() == rounded {
            report.window = exact.window;
        }
    }
}

/// Reads a dialect that has a header for each number. Some servers list a number for each limit.
fn separate(
    headers: &HeaderMap,
    prefix: &str,
    name: fn(usize) -> Name,
    policy: Option<Policy>,
) -> impl Iterator<Item = Report> {
    let [limits, remainders, resets] =
        ["limit", "remaining", "reset"].map(|word| list(headers, &format!("{prefix}-{word}")));
    let has_reset = headers.contains_key(format!("{prefix}-reset"));
    remainders.into_iter().enumerate().filter_map(move |(index, remaining)| {
        let remaining = count(&remaining.bare_item)?;
        let mut window = default_window(policy);
        if has_reset {
            window = seconds(&resets.get(index)?.bare_item)?;
            if window >= EARLIEST_UNIX_TIME {
                window = window.saturating_sub(unix_now(headers));
            }
        }
        let limit = limits.get(index).and_then(|limit| count(&limit.bare_item));
        let interval = match policy {
            Some(policy) if index == 0 => Interval::Stated(policy.interval),
            _ => limit.map_or(Interval::Unknown, |limit| estimate(limit, remaining, window)),
        };
        let soonest_refill = window.saturating_sub(SECOND);
        Some(Report { name: name(index), remaining, window, interval, soonest_refill })
    })
}

/// A bucket that is full after `reset` earns all that was used by then, less a part of one permit.
///
/// That says too little when hardly anything was used, or the bucket holds hardly anything.
fn estimate(limit: u64, remaining: u64, reset: Duration) -> Interval {
    match limit.saturating_sub(remaining) {
        _ if limit < 4 || remaining == 0 => Interval::Unknown,
        1 | 2 if reset <= SECOND => Interval::AtMost(reset),
        0..=2 => Interval::Unknown,
        used => Interval::AtMost(divide(reset, used - 1)),
    }
}

fn default_window(policy: Option<Policy>) -> Duration {
    policy.map_or(SECOND, |policy| policy.window)
}

/// The longest wait that a failed request is told.
fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    // On a success or a redirect it says when to fetch one resource, and nothing about the host.
    let is_failure = status.is_client_error() || status.is_server_error();
    let waits = headers.get_all(RETRY_AFTER).iter().filter(|_| is_failure).filter_map(|value| {
        let until_date = || Some(date(value)?.saturating_sub(unix_now(headers)));
        whole_number(value).map(Duration::from_secs).or_else(until_date)
    });
    let pushback = headers.get("grpc-retry-pushback-ms").and_then(whole_number);
    waits.chain(pushback.map(Duration::from_millis)).max()
}

/// The time by the host's own clock, if it says, since ours may differ.
fn unix_now(headers: &HeaderMap) -> Duration {
    let own = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    headers.get(DATE).and_then(date).unwrap_or_else(own)
}

fn date(value: &HeaderValue) -> Option<Duration> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()?.duration_since(UNIX_EPOCH).ok()
}

fn whole_number(value: &HeaderValue) -> Option<u64> {
    let text = value.to_str().ok()?.trim();
    match text.parse() {
        Ok(number) => Some(number),
        // An overflow is reported as soon as it happens, whatever follows.
        Err(error) => (*error.kind() == IntErrorKind::PosOverflow
            && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then_some(u64::MAX),
    }
}

/// The items of a structured field, from all of its lines. A malformed field has none.
fn list(headers: &HeaderMap, name: &str) -> Vec<Item> {
    let lines: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    if lines.iter().map(|line| line.len()).sum::<usize>() > MAX_FIELD_BYTES {
        return Vec::new();
    }
    let entries: List = Parser::new(&lines.join(&b',')).parse().unwrap_or_default();
    let item = |entry| if let ListEntry::Item(item) = entry { Some(item) } else { None };
    entries.into_iter().filter_map(item).collect()
}

fn name_of(item: &Item) -> Option<&str> {
    let token = || item.bare_item.as_token().map(|token| token.as_str());
    item.bare_item.as_string().map(|string| string.as_str()).or_else(token)
}

/// A number of seconds that is not negative, and may have a fraction.
fn seconds(value: &BareItem) -> Option<Duration> {
    match value {
        BareItem::Integer(whole) => u64::try_from(*whole).ok().map(Duration::from_secs),
        BareItem::Decimal(decimal) => {
            u64::try_from(decimal.as_integer_scaled_1000()).ok().map(Duration::from_millis)
        }
        _ => None,
    }
}

/// A count, rounded down.
fn count(value: &BareItem) -> Option<u64> {
    seconds(value).map(|number| number.as_secs())
}

/// Rounds up, and saturates at 584 years.
pub(super) fn divide(duration: Duration, by: u64) -> Duration {
    Duration::from_nanos(duration.as_nanos().div_ceil(by.into()).try_into().unwrap_or(u64::MAX))
}
