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
    /// Appends the verdicts on up to [`CHUNK`] requests, whose first groups the caller has prefetched.
    #[inline]
    pub(crate) fn take_chunk(
        &self,
        requests: &[(KeyHash, u64)],
        verdicts: &mut Vec<Result<Permit, Denied>>,
    ) {
        // The tags are read before the clock. A slot that is evicted or moved at a later time then fails
        // its check, where it would otherwise be judged by a time from before its state.
        let (slots, mut found) = (&self.table.slots, [None; CHUNK]);
        let (mut missed, mut misses) = ([0; CHUNK], 0);
        for (at, (found, &(hash, _))) in found.iter_mut().zip(requests).enumerate() {
            *found = slots.find_in(self.table.first_group(hash), hash.fingerprint());
            if found.is_none() {
                slots.prefetch(self.table.second_group(hash));
                (missed[misses], misses) = (at, misses + 1);
            }
        }
        for &at in &missed[..misses] {
            let (hash, _) = requests[at];
            found[at] = slots.find_in(self.table.second_group(hash), hash.fingerprint());
        }
        let now = Instant(self.plans.clock.now_nanos());
        for (&(hash, n), found) in requests.iter().zip(&found) {
            if let Some(found) = *found
                && !self.may_be_paused(hash)
                && let Some(decision) =
                    self.plans.decide_quickly(found, Target::Plan(0), &now, Request::take(n))
                && let Ok(receipt) = decision.receipt()
            {
                verdicts.push(Ok(receipt.into()));
            } else {
                // An old time can only refuse more than a fresh one, so only a refusal is asked again.
                self.take_alone(hash, n, verdicts);
            }
        }
    }

    /// It appends its own verdict. Returning it would send the quick path's through memory too.
    #[inline(never)]
    fn take_alone(&self, hash: KeyHash, n: u64, verdicts: &mut Vec<Result<Permit, Denied>>) {
        verdicts.push(self.decide(hash, Target::Plan(0), Request::take(n)).verdict);
    }
}
