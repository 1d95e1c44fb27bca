//! One quota for each limit, and the script that applies them together.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use redis::{Cmd, Script, Value};

use super::key::Namespace;
use super::limit::{Algorithm, Limit};
use super::rule::{Answer, Rule, Verb};
use super::{Store, Unavailable};
use crate::base::ensure;
use crate::{ConfigError, Denied, Permit, Quota, Status};

pub(super) const MAX_LIMITS: usize = 6;

/// Where a limiter's state is. All of its plans share it.
pub(super) struct Site {
    pub(super) store: Store,
    namespace: Namespace,
    /// The end of each limit's key: its algorithm, and its rank among the limits of that algorithm.
    suffixes: Vec<String>,
    built: Instant,
}

impl Site {
    pub(super) fn new(store: Store, name: &str, limits: &[Limit]) -> Result<Self, ConfigError> {
        let suffix = |(index, limit): (usize, &Limit)| {
            let same = limits[..index].iter().filter(|other| other.algorithm == limit.algorithm);
            format!("{}{}", lua(limit.algorithm).0, same.count())
        };
        let suffixes = limits.iter().enumerate().map(suffix).collect();
        let namespace = Namespace::new(store.prefix(), name)?;
        Ok(Self { store, namespace, suffixes, built: Instant::now() })
    }

    pub(super) async fn delete(&self, key: &[u8]) -> Result<(), Unavailable> {
        let stem = self.namespace.stem(key);
        let mut command = redis::cmd("DEL");
        for suffix in &self.suffixes {
            command.arg(stem.with(suffix));
        }
        self.store.send(stem.slot, |_| command.clone()).await.map(drop)
    }
}

/// An algorithm's tag in key names, its Lua function, and that function's source.
fn lua(algorithm: Algorithm) -> (&'static str, &'static str, &'static str) {
    macro_rules! function {
        ($tag:literal, $name:literal) => {
            ($tag, $name, include_str!(concat!("lua/", $name, ".lua")))
        };
    }
    match algorithm {
        Algorithm::TokenBucket => function!("tb", "bucket"),
        Algorithm::LeakyBucket => function!("lb", "bucket"),
        Algorithm::FixedWindow => function!("fw", "fixed_window"),
        Algorithm::SlidingWindow => function!("sw", "sliding_window"),
        Algorithm::SlidingLog => function!("sl", "sliding_log"),
    }
}

pub(super) struct Plan {
    pub(super) rules: Vec<Rule>,
    text: String,
    hash: String,
}

/// What a script returned. A limit that Redis does not store has an answer of zeros.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) now_nanos: u64,
    pub(super) leased: u64,
    pub(super) lease_life: Duration,
    answers: [Answer; MAX_LIMITS],
}

impl Reply {
    /// A grant of `n`, which is uncounted if no script ran.
    pub(super) fn permit(&self, n: u64) -> Permit {
        if self.now_nanos == 0 { Permit::uncounted(n) } else { Permit::new(n, self.now_nanos) }
    }
}

impl Plan {
    pub(super) fn new(limits: &[Limit], quotas: &[Quota]) -> Result<Self, ConfigError> {
        ensure!(
            quotas.len() == limits.len(),
            "a plan needs one quota for each of the {} limits, not {}",
            limits.len(),
            quotas.len()
        );
        let rules = limits.iter().zip(quotas).map(|(limit, &quota)| Rule::new(limit, quota));
        let rules: Vec<_> = rules.collect::<Result<_, _>>()?;

        let (mut text, mut names) = (include_str!("lua/prelude.lua").to_owned(), Vec::new());
        if rules.iter().any(|rule| !rule.algorithm.is_bucket()) {
            text += include_str!("lua/carry.lua");
        }
        for rule in rules.iter().filter(|rule| rule.is_stored()) {
            let (_, name, source) = lua(rule.algorithm);
            if !names.contains(&name) {
                text += source;
            }
            names.push(name);
        }
        text += &format!("local limits = {{{}}}\n", names.join(", "));
        text += include_str!("lua/decide.lua");
        Ok(Self { rules, hash: Script::new(&text).get_hash().into(), text })
    }

    /// The refusal for a request that no wait would help.
    pub(super) fn never(&self, n: u64) -> Option<Denied> {
        let index = self.rules.iter().position(|rule| n > rule.largest_request())?;
        Some(Denied { index, ..Denied::NEVER })
    }

    /// The longest delay that a reservation is given, if this plan takes reservations.
    pub(super) fn longest_delay(&self) -> Option<Duration> {
        if let [only] = &self.rules[..] { only.longest_delay() } else { None }
    }

    /// One round trip, or none if Redis stores nothing for this plan.
    pub(super) async fn run(
        &self,
        site: &Site,
        key: &[u8],
        verb: Verb<'_>,
    ) -> Result<Reply, Unavailable> {
        let stored = || self.rules.iter().enumerate().filter(|(_, rule)| rule.is_stored());
        let count = stored().count();
        if count == 0 {
            return Ok(Reply::default());
        }
        let (stem, age) = (site.namespace.stem(key), site.built.elapsed());
        let command = |with_text| {
            let mut command = Cmd::with_capacity(4 + 2 * count, 96 + count * (160 + key.len()));
            match with_text {
                true => command.arg("EVAL").arg(&self.text).arg(count),
                false => command.arg("EVALSHA").arg(&self.hash).arg(count),
            };
            for (index, _) in stored() {
                command.arg(stem.with(&site.suffixes[index]));
            }
            command.arg(verb.encode());
            for (_, rule) in stored() {
                command.arg(rule.encode(verb, age));
            }
            command
        };
        let bytes = match site.store.send(stem.slot, command).await? {
            Value::BulkString(bytes) if bytes.len() == 24 * (1 + count) => bytes,
            _ => return Err(Unavailable::new("the reply is not one that the script gives")),
        };
        let mut numbers = bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as u64);
        let mut triple = || [(); 3].map(|()| numbers.next().unwrap_or(0));
        let [now_micros, leased, life_micros] = triple();
        let mut answers = [Answer::default(); MAX_LIMITS];
        for (index, _) in stored() {
            answers[index] = triple();
        }
        let lease_life = Duration::from_micros(life_micros);
        Ok(Reply { now_nanos: now_micros.saturating_mul(1000), leased, lease_life, answers })
    }

    /// The verdict and status in a reply. As in `Combined`, they are those of the limit with the
    /// longest wait, or else of the one with the fewest permits left.
    pub(super) fn read(&self, reply: &Reply, n: u64) -> (Result<Permit, Denied>, Status) {
        let rank = |(index, rule): (usize, &Rule)| {
            let answer = reply.answers[index];
            let possible = n <= rule.largest_request();
            let wait_nanos = if possible {
                Denied::after(answer[0].saturating_mul(1000))
            } else {
                Denied::NEVER
            }
            .wait_nanos;
            (Denied { wait_nanos, index }, rule.status(answer))
        };
        let strictest = self.rules.iter().enumerate().map(rank).min_by_key(|(denied, status)| {
            (Reverse(denied.wait_nanos), status.remaining, Reverse(status.reset_nanos))
        });
        let (denied, status) = strictest.expect("a limiter has at least one limit");
        (if denied.wait_nanos == 0 { Ok(reply.permit(n)) } else { Err(denied) }, status)
    }

    /// How long a reservation of `n` has to wait. Only a lone bucket takes reservations.
    pub(super) fn delay_nanos(&self, reply: &Reply, n: u64) -> u64 {
        self.rules[0].delay_nanos(n, reply.answers[0])
    }
}
