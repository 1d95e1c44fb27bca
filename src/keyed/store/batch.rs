//! Many keys' decisions at once, so that their cache misses overlap and they share a reading of the clock.

use super::decide::Store;
use crate::base::{Clock, Denied, Instant, Permit, Request};
use crate::keyed::plans::Target;
use crate::keyed::table::KeyHash;
use crate::limiter::Algorithm;

/// How many requests are decided together: enough to keep memory busy, and few enough that their
/// reading of the clock stays recent.
pub(crate) const CHUNK: usize = 32;

impl<T: Algorithm> Store<T> {
    /// Appends the verdicts on up to [`CHUNK`] requests, whose first homes the caller has prefetched.
    #[inline]
    pub(crate) fn take_chunk(
        &self,
        requests: &[(KeyHash, u64)],
        verdicts: &mut Vec<Result<Permit, Denied>>,
    ) {
        // The tags are read before the clock. A slot that is evicted or moved at a later time then fails
        // its check, where it would otherwise be judged by a time from before its state.
        let mut found = [None; CHUNK];
        for (found, &(hash, _)) in found.iter_mut().zip(requests) {
            *found = self.table.find_where(hash, |_, _| true).map(|(slot, tag)| (slot.index, tag));
        }
        let now = Instant(self.plans.clock.now_nanos());
        verdicts.extend(requests.iter().zip(found).map(|(&(hash, n), found)| {
            if let Some((index, tag)) = found
                && !self.may_be_paused(hash)
                && let found = (self.table.slots.get(index), tag)
                && let Some(decision) =
                    self.plans.decide_quickly(found, Target::Plan(0), &now, Request::take(n))
                && let Ok(permit) = decision.verdict
            {
                return Ok(permit.on_plan(0));
            }
            // An old time can only refuse more than a fresh one, so only a refusal is asked again.
            self.take_alone(hash, n)
        }));
    }

    #[inline(never)]
    fn take_alone(&self, hash: KeyHash, n: u64) -> Result<Permit, Denied> {
        self.decide(hash, Target::Plan(0), Request::take(n)).verdict
    }
}
