//! Refunds and settlements, which go back to the plan and the limits that made the grant.

use std::sync::Arc;

use super::origin::{Origin, Periods, Rules};
use super::outcome::Source;
use super::plan::{Costs, Plan};
use super::rule::Verb;
use super::shared::{Choice, Named};
use super::{Error, Grant, RedisLimiter};
use crate::ConfigError;
use crate::base::Receipt;

impl RedisLimiter {
    /// Gives a grant back to its key. It is [`settle`](Self::settle) with nothing used.
    pub async fn refund(&self, key: impl AsRef<[u8]>, grant: Grant) -> Result<(), Error> {
        self.settle(key, grant, 0).await
    }

    /// Corrects an estimate: refunds what `grant` took above `actual`, or charges what it lacks.
    /// See [`Limiter::settle`](crate::Limiter::settle).
    ///
    /// A grant knows its plan or quota, so there is no need to choose it again: 50 taken on a plan
    /// of 200 an hour and settled to 60 leave 140, through any clone of the limiter. If the plan has
    /// changed since, its new quota is charged, as is one that is [passed](Self::quota) with this
    /// call. A refund never frees another caller's turn, or permits of another window. So a grant from
    /// a [lease](super#leases) is not refunded once its plan has changed a window's period, or made
    /// a limit of one that was unlimited or the reverse.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if Redis did not confirm the correction, under every
    /// [`Outage`](super::Outage) policy. In an outage a local share is charged in its place. A grant
    /// that a local share made is settled there, without Redis.
    pub async fn settle(
        &self,
        key: impl AsRef<[u8]>,
        grant: Grant,
        actual: u64,
    ) -> Result<(), Error> {
        let (key, Grant { permit, source, origin, .. }) = (key.as_ref(), grant);
        self.check_key(key)?;
        let (named, site) = (self.plan_of(&origin), &self.shared.site);
        let limit = origin.limit.map(usize::from);
        if limit.is_some_and(|index| index >= named.plan.rules.len()) {
            return Err(ConfigError::new("the grant is from another limiter").into());
        }
        let costs = |n| -> Costs {
            std::array::from_fn(|index| limit.is_none_or(|only| only == index).then_some(n))
        };

        let receipt = permit.receipt();
        if source == Source::LocalShare {
            if let Some(shares) = self.shared.shares(key, &named) {
                shares.with(limit, |share| share.settle(permit, actual));
            }
        } else if actual > receipt.count {
            let n = actual - receipt.count;
            let charged = named.plan.run_each(site, key, Verb::Charge { n }, costs(n)).await;
            if let Err(cause) = charged {
                if cause.is_outage()
                    && let Some(shares) = self.shared.shares(key, &named)
                {
                    shares.with(limit, |share| share.charge(n));
                }
                return Err(cause.into());
            }
        } else if actual < receipt.count && receipt.is_counted() {
            let n = receipt.count - actual;
            let granting = match &origin.rules {
                Rules::Whole(plan) if plan.has_limits_of(&named.plan) => plan,
                Rules::Leased(periods) if *periods != Periods::of(&named.plan) => return Ok(()),
                _ => &named.plan,
            };
            let plan = granting.refunding(&named.plan, &receipt);
            plan.run_each(site, key, Verb::Refund { n, of: &receipt }, costs(n)).await?;
            self.shared.each_lease_table(|leases| leases.forget_refusal(key));
        }
        Ok(())
    }

    /// The quotas that now stand for those that made a grant.
    fn plan_of(&self, origin: &Origin) -> Arc<Named> {
        let current = self.current();
        match (&self.choice, origin.plan, &origin.rules) {
            (Choice::Quotas(_), ..) => current,
            (_, Some(id), _) => self.shared.plan(id).unwrap_or(current),
            (_, None, Rules::Whole(rules)) if rules.has_limits_of(&current.plan) => {
                Named::unlisted(rules.clone())
            }
            _ => current,
        }
    }
}

impl Plan {
    /// False for the plan of another limiter, whose rules would not fit this one's script.
    fn has_limits_of(&self, other: &Self) -> bool {
        self.rules.iter().map(|rule| rule.algorithm).eq(other.rules.iter().map(|r| r.algorithm))
    }

    /// The rules under which to refund a permit that this plan granted, now that `current` stands.
    ///
    /// Only the granting rule knows which turn, window or slot the permit is in, and whether it was
    /// counted at all. A token bucket's permits have no place, and move with the key to a new quota.
    fn refunding(&self, current: &Self, receipt: &Receipt) -> Self {
        let rules = self.rules.iter().zip(&current.rules).map(|(granting, current)| {
            let has_no_place = granting.is_stored_token_bucket() && receipt.delay_nanos == 0;
            if has_no_place && current.is_stored_token_bucket() { *current } else { *granting }
        });
        Self { rules: rules.collect() }
    }
}
