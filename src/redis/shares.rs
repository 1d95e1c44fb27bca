//! A node's local shares of a limiter's limits, as its verbs use them during an outage.

use super::limit::Limit;
use super::outage::LocalShare;
use super::quota_share::QuotaShare;
use crate::base::{DEFAULT_PLAN, Request};
use crate::{Combined, ConfigError, Denied, Limiter, Permit, Quota, Status};

/// One share for each limit, so that each can have its own cost and be settled alone.
///
/// They know a plan by its place in the limiter's table, which a later plan can take over.
pub(super) struct Shares {
    on_plans: Vec<LocalShare>,
    on_quotas: Vec<QuotaShare>,
}

fn plan_name(place: usize) -> String {
    if place == 0 { DEFAULT_PLAN.into() } else { place.to_string() }
}

impl Shares {
    /// `plans` has the plans after the default, in the order of their places.
    pub(super) fn new(
        nodes: u32,
        max_keys: Option<usize>,
        limits: &[Limit],
        plans: &[(String, Vec<Quota>)],
    ) -> Result<Self, ConfigError> {
        let share = |index: usize| {
            let own =
                |(place, (_, quotas)): (_, &(_, Vec<Quota>))| (plan_name(place), quotas[index]);
            let plans: Vec<_> = (1..).zip(plans).map(own).collect();
            LocalShare::new(nodes, max_keys, limits[index], plans)
        };
        let on_plans = (0..limits.len()).map(share).collect::<Result<_, _>>()?;
        let on_quotas = limits.iter().map(|&limit| QuotaShare::new(nodes, max_keys, limit));
        Ok(Self { on_plans, on_quotas: on_quotas.collect() })
    }

    pub(super) fn set_plan(&self, place: usize, quotas: &[Quota]) -> Result<(), ConfigError> {
        let name = plan_name(place);
        self.on_plans
            .iter()
            .zip(quotas)
            .try_for_each(|(share, &quota)| share.set_plan(&name, quota))
    }

    pub(super) fn reset(&self, key: &[u8]) {
        self.on_plans.iter().for_each(|share| share.reset(key));
        self.on_quotas.iter().for_each(|share| share.reset(key));
    }

    pub(super) fn on_plan(&self, key: &[u8], place: usize) -> Result<KeyShares<'_>, ConfigError> {
        let name = plan_name(place);
        self.on_plans
            .iter()
            .map(|share| share.key(key, &name))
            .collect::<Result<_, _>>()
            .map(KeyShares)
    }

    /// `None` if the share of a quota is outside the range of the in-memory algorithm.
    pub(super) fn on_quotas(
        &self,
        key: &[u8],
        quotas: impl Iterator<Item = Quota>,
    ) -> Option<KeyShares<'_>> {
        let shares = self.on_quotas.iter().zip(quotas).map(|(share, quota)| share.key(key, quota));
        shares.collect::<Option<_>>().map(KeyShares)
    }
}

/// One key's share of each limit.
pub(super) struct KeyShares<'a>(Vec<Box<dyn Limiter + 'a>>);

impl KeyShares<'_> {
    /// Gives `act` the limit at `index`, or without one, all of them as one.
    pub(super) fn with<T>(&self, index: Option<usize>, act: impl FnOnce(&dyn Limiter) -> T) -> T {
        match index.map_or(&self.0[..], |index| &self.0[index..=index]) {
            [a] => act(&**a),
            [a, b] => act(&Combined::new((a, b))),
            [a, b, c] => act(&Combined::new((a, b, c))),
            [a, b, c, d] => act(&Combined::new((a, b, c, d))),
            [a, b, c, d, e] => act(&Combined::new((a, b, c, d, e))),
            [a, b, c, d, e, f] => act(&Combined::new((a, b, c, d, e, f))),
            _ => unreachable!("a limiter has one to six limits"),
        }
    }

    /// Takes each limit's cost, or nothing.
    pub(super) fn take_each(&self, costs: &[u64]) -> Result<Vec<Permit>, Denied> {
        let ask = |index: usize, request| {
            self.0[index].decide(request).verdict.map_err(|denied| Denied { index, ..denied })
        };
        // Every limit is asked before any is spent, so a call that does not fit holds nothing.
        let refusals = (0..costs.len()).filter_map(|i| ask(i, Request::peek(costs[i], 0)).err());
        if let Some(longest) = refusals.rev().max_by_key(|denied| denied.wait_nanos) {
            return Err(longest);
        }
        let mut permits = Vec::new();
        for (index, &n) in costs.iter().enumerate() {
            match ask(index, Request::take(n)) {
                Ok(permit) => permits.push(permit),
                Err(denied) => {
                    self.0.iter().zip(permits).for_each(|(limit, permit)| limit.refund(permit));
                    return Err(denied);
                }
            }
        }
        Ok(permits)
    }

    pub(super) fn statuses(&self) -> Vec<Status> {
        self.0.iter().map(|limit| limit.status()).collect()
    }
}
