//! Calls with a cost of their own for each limit.

use std::time::Duration;

use super::origin::Origin;
use super::outcome::Source;
use super::plan::Costs;
use super::rule::Verb;
use super::shared::Named;
use super::{Error, Grant, Outage, RedisLimiter, Unavailable};
use crate::base::ensure;
use crate::{ConfigError, Permit, Status};

/// A grant for each limit or one error, and each limit's status if those are known.
type Outcomes = (Result<Vec<Grant>, Error>, Vec<Status>);

impl RedisLimiter {
    /// Takes a different number of permits from each limit, in the order that they were added, or
    /// takes none. It is one script, so a refused call never holds permits that another needs.
    ///
    /// Each grant belongs to its own limit, and is [settled](Self::settle) or refunded alone. A
    /// limit whose cost is zero always passes. These calls go to Redis even on a limiter with leases.
    ///
    /// ```no_run
    /// use tidegate::Quota;
    /// use tidegate::redis::{Limit, RedisLimiter, Store};
    ///
    /// # async fn complete(store: Store) -> Result<(), tidegate::redis::Error> {
    /// let model = RedisLimiter::builder(&store, "model", Limit::token_bucket(Quota::per_minute(60)))
    ///     .and(Limit::token_bucket(Quota::per_minute(90_000)))
    ///     .build()?;
    /// let [_request, tokens] = model.try_acquire_each("ada", [1, 700]).await?;
    /// model.settle("ada", tokens, 412).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Beside the usual ones, it is [invalid](Error::Invalid) unless there is a cost for each limit.
    pub async fn try_acquire_each<const N: usize>(
        &self,
        key: impl AsRef<[u8]>,
        costs: [u64; N],
    ) -> Result<[Grant; N], Error> {
        let grants = self.take_each(key.as_ref(), &costs, false).await.0?;
        Ok(grants.try_into().expect("there is a grant for each cost"))
    }

    /// Like [`try_acquire_each`](Self::try_acquire_each), with the status that this very decision
    /// left in each limit. During an outage those are the local share's, or there are none.
    pub async fn try_acquire_each_with_status(
        &self,
        key: impl AsRef<[u8]>,
        costs: &[u64],
    ) -> (Result<Vec<Grant>, Error>, Vec<Status>) {
        self.take_each(key.as_ref(), costs, true).await
    }

    /// The [`status`](Self::status) of each limit, in the order that they were added.
    pub async fn status_each(&self, key: impl AsRef<[u8]>) -> Result<Vec<Status>, Error> {
        let (key, named) = (key.as_ref(), self.current());
        self.check_key(key)?;
        let reply = named.plan.run(&self.shared.site, key, Verb::Status).await?;
        Ok(named.plan.statuses(&reply).collect())
    }

    async fn take_each(&self, key: &[u8], counts: &[u64], report: bool) -> Outcomes {
        tokio::task::coop::consume_budget().await;
        let named = self.current();
        let (plan, site) = (&named.plan, &self.shared.site);
        if let Err(error) = self.check_key(key).and(check_costs(counts.len(), plan.rules.len())) {
            return (Err(error.into()), Vec::new());
        }
        let costs: Costs = std::array::from_fn(|index| counts.get(index).copied());

        let never = plan.never_each(&costs);
        if never.is_some() || counts.iter().all(|&n| n == 0) {
            let reply = if report { plan.run(site, key, Verb::Status).await.ok() } else { None };
            let free =
                || grants(&named, Source::Shared, counts.iter().map(|_| Permit::uncounted(0)));
            let verdict = never.map_or_else(|| Ok(free()), |denied| Err(denied.into()));
            return (verdict, reply.iter().flat_map(|reply| plan.statuses(reply)).collect());
        }

        // A lone limit's script reads the verb's own count.
        let take = Verb::Take { n: counts[0], max_wait: Duration::ZERO };
        let reply = match plan.run_each(site, key, take, costs).await {
            Ok(reply) => reply,
            Err(cause) if !cause.is_outage() => return (Err(cause.into()), Vec::new()),
            Err(cause) => return self.degrade_each(&named, key, counts, cause),
        };
        let permits = counts.iter().map(|&n| reply.permit(n));
        let verdict = plan.read(&reply, 0).0.map(|_| grants(&named, Source::Shared, permits));
        (verdict.map_err(Error::from), plan.statuses(&reply).collect())
    }

    fn degrade_each(
        &self,
        named: &Named,
        key: &[u8],
        counts: &[u64],
        cause: Unavailable,
    ) -> Outcomes {
        let shares = match self.shared.shares(key, named) {
            Some(shares) => shares,
            None if self.shared.outage == Outage::Admit => {
                let permits = counts.iter().map(|&n| Permit::uncounted(n));
                return (Ok(grants(named, Source::Admitted, permits)), Vec::new());
            }
            None => return (Err(cause.into()), Vec::new()),
        };
        let verdict = match shares.take_each(counts) {
            Ok(permits) => Ok(grants(named, Source::LocalShare, permits.into_iter())),
            // Too large for the share is not too large for the quota, so "never" would be untrue.
            Err(denied) if denied.retry_after().is_none() => {
                return (Err(cause.into()), Vec::new());
            }
            Err(denied) => Err(Error::Denied { denied, degraded: true }),
        };
        (verdict, shares.statuses())
    }
}

fn check_costs(costs: usize, limits: usize) -> Result<(), ConfigError> {
    ensure!(costs == limits, "there must be one cost for each of the {limits} limits, not {costs}");
    Ok(())
}

fn grants(named: &Named, source: Source, permits: impl Iterator<Item = Permit>) -> Vec<Grant> {
    let grant = |(index, permit)| {
        Grant::new(permit, source, Origin { limit: Some(index as u8), ..named.origin() })
    };
    permits.enumerate().map(grant).collect()
}
