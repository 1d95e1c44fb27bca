//! A node's local shares of a limiter's limits, as its verbs use them during an outage.

use super::limit::Limit;
use super::outage::LocalShare;
use super::plan::Plan;
use crate::base::Request;
use crate::{Combined, ConfigError, Denied, Limiter, Permit, Status};

/// One share for each limit, so that each can have its own cost and be settled alone.
pub(super) struct Shares(Vec<LocalShare>);

impl Shares {
    /// `plans` are those that the limiter is built with.
    pub(super) fn new(
        nodes: u32,
        max_keys: Option<usize>,
        limits: &[Limit],
        plans: &[&Plan],
    ) -> Result<Self, ConfigError> {
        let share = |(index, &limit): (usize, &Limit)| {
            let quotas: Vec<_> = plans.iter().map(|plan| plan.rules[index].quota).collect();
            LocalShare::new(nodes, max_keys, limit, &quotas)
        };
        limits.iter().enumerate().map(share).collect::<Result<_, _>>().map(Self)
    }

    /// Refuses a plan that would have no share in an outage.
    pub(super) fn check(&self, plan: &Plan) -> Result<(), ConfigError> {
        self.0.iter().zip(&plan.rules).try_for_each(|(share, rule)| share.check(&[rule.quota]))
    }

    pub(super) fn reset(&self, key: &[u8]) {
        self.0.iter().for_each(|share| share.reset(key));
    }

    /// `None` if the share of a quota is outside the range of the in-memory algorithm.
    pub(super) fn key(&self, key: &[u8], plan: &Plan) -> Option<KeyShares<'_>> {
        let shares = self.0.iter().zip(&plan.rules).map(|(share, rule)| share.key(key, rule.quota));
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
