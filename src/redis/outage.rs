//! What a limiter does while Redis gives no answer.

use super::limit::{Algorithm, Limit};
use super::plan::MAX_LIMITS;
use crate::base::ensure;
use crate::combined::Limits;
use crate::{
    Adjustable, Builder, Combined, ConfigError, FixedWindow, Keyed, LeakyBucket, Limiter, Quota,
    SlidingLog, SlidingWindow, TokenBucket,
};

/// What a [`RedisLimiter`](super::RedisLimiter) decides while Redis gives no answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// Calls fail with [`Error::Unavailable`](super::Error::Unavailable), so the limit always holds.
    #[default]
    Refuse,
    /// Calls pass, uncounted.
    Admit,
    /// Each node limits by itself, in memory, to its share of the quota.
    Local {
        /// How many nodes the quota is divided among. A share is at least one permit.
        nodes: u32,
    },
}

/// The in-memory limiters behind [`Outage::Local`], one for each limit.
pub(super) struct LocalShare {
    nodes: u32,
    parts: Vec<(Algorithm, Box<dyn Part>)>,
    padding: TokenBucket,
}

/// A keyed limiter of any algorithm.
trait Part: Send + Sync {
    fn on_plan(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError>;
    fn put_plan(&self, plan: &str, quota: Quota) -> Result<(), ConfigError>;
    fn forget(&self, key: &[u8]);
}

impl<T: crate::Algorithm> Part for Keyed<Adjustable<T>, [u8]> {
    fn on_plan(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError> {
        Ok(Box::new(self.key(key).plan(plan)?))
    }

    fn put_plan(&self, plan: &str, quota: Quota) -> Result<(), ConfigError> {
        self.set_plan(plan, quota)
    }

    fn forget(&self, key: &[u8]) {
        self.reset(key);
    }
}

/// One key's limiters, made up to a fixed number with one that never refuses.
struct Padded<'a>(Vec<Box<dyn Limiter + 'a>>, &'a TokenBucket);

impl Limits for Padded<'_> {
    fn all(&self) -> impl AsRef<[&dyn Limiter]> {
        std::array::from_fn::<_, MAX_LIMITS, _>(|index| -> &dyn Limiter {
            self.0.get(index).map_or(self.1, |limiter| &**limiter)
        })
    }
}

impl LocalShare {
    /// `plans` has every plan but the default, whose quotas are in `limits`.
    pub(super) fn new(
        nodes: u32,
        limits: &[Limit],
        plans: &[(String, Vec<Quota>)],
    ) -> Result<Self, ConfigError> {
        ensure!(nodes > 0, "a local share needs at least one node");
        let part = |(index, limit): (usize, &Limit)| {
            let share = |quota| share(limit.algorithm, quota, nodes);
            let plans = plans.iter().map(|(name, quotas)| (&**name, share(quotas[index])));
            let quota = share(limit.quota);
            let part = match (limit.algorithm, limit.slots) {
                (Algorithm::TokenBucket, _) => keyed(TokenBucket::builder(quota), plans),
                (Algorithm::LeakyBucket, _) => keyed(LeakyBucket::builder(quota), plans),
                (Algorithm::FixedWindow, _) => keyed(FixedWindow::builder(quota), plans),
                (Algorithm::SlidingWindow, None) => keyed(SlidingWindow::builder(quota), plans),
                (Algorithm::SlidingWindow, Some(slots)) => {
                    keyed(SlidingWindow::builder(quota).slots(slots), plans)
                }
                (Algorithm::SlidingLog, _) => keyed(SlidingLog::builder(quota), plans),
            };
            Ok((limit.algorithm, part.map_err(in_local_share)?))
        };
        let parts = limits.iter().enumerate().map(part).collect::<Result<_, ConfigError>>()?;
        Ok(Self { nodes, parts, padding: TokenBucket::new(Quota::UNLIMITED) })
    }

    pub(super) fn set_plan(&self, name: &str, quotas: &[Quota]) -> Result<(), ConfigError> {
        self.parts.iter().zip(quotas).try_for_each(|((algorithm, part), &quota)| {
            part.put_plan(name, share(*algorithm, quota, self.nodes)).map_err(in_local_share)
        })
    }

    pub(super) fn key(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError> {
        if let [(_, only)] = &self.parts[..] {
            return only.on_plan(key, plan);
        }
        let parts = self.parts.iter().map(|(_, part)| part.on_plan(key, plan));
        Ok(Box::new(Combined::new(Padded(parts.collect::<Result<_, _>>()?, &self.padding))))
    }

    pub(super) fn reset(&self, key: &[u8]) {
        self.parts.iter().for_each(|(_, part)| part.forget(key));
    }
}

fn keyed<'a, T: crate::Algorithm + 'static>(
    builder: Builder<T>,
    plans: impl Iterator<Item = (&'a str, Quota)>,
) -> Result<Box<dyn Part>, ConfigError> {
    let builder = builder.adjustable().keyed::<[u8]>();
    Ok(Box::new(plans.fold(builder, |builder, (name, quota)| builder.plan(name, quota)).build()?))
}

fn share(algorithm: Algorithm, quota: Quota, nodes: u32) -> Quota {
    let divide = |count: u64| (count / u64::from(nodes)).max(count.min(1));
    let (permits, period) = (quota.permits(), quota.period());
    if quota.is_unlimited() {
        quota
    } else if algorithm.is_bucket() && permits % u64::from(nodes) != 0 {
        // A longer period divides the rate exactly.
        Quota::new(permits, period.saturating_mul(nodes)).burst(divide(quota.burst_size()))
    } else {
        Quota::new(divide(permits), period).burst(divide(quota.burst_size()))
    }
}

fn in_local_share(error: ConfigError) -> ConfigError {
    ConfigError::new(format_args!("in the local share for outages: {error}"))
}
