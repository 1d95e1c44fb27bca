//! Making sure that a key has only one slot.
//!
//! Two threads can insert one key at once, in different slots. Each proposes its slot as a candidate
//! and then, after a fence, looks at the key's other slots. So at least one of them sees the other. A
//! slot in use beats a candidate, and of two candidates the one with the lower index wins.

use crate::base::sync::{Ordering, fence};
use crate::keyed::table::{KeyHash, Phase, Slot, Table, Tag};

/// Elects or aborts a candidate. Any thread may do this, so nobody waits for the candidate's owner.
#[inline]
pub(super) fn hold_election<'a>(
    table: &'a Table,
    hash: KeyHash,
    mut slot: Slot<'a>,
    mut candidate: Tag,
) {
    loop {
        fence(Ordering::SeqCst);
        let winner = table.find_where(hash, |other, tag| {
            other.index != slot.index && beats(other, tag, slot.index)
        });
        slot.swap_tag(
            candidate,
            if winner.is_some() { candidate.abort() } else { candidate.elect() },
        );
        // The winner's owner may have stalled, and its candidate would beat every retry.
        match winner {
            Some((other, tag)) if tag.is(Phase::Candidate) => (slot, candidate) = (other, tag),
            _ => return,
        }
    }
}

/// Whether a rival slot, seen with the candidate's key in `seen`, wins. If not, it is aborted.
#[cold]
fn beats(rival: Slot<'_>, seen: Tag, candidate_index: usize) -> bool {
    let mut tag = seen;
    // If the swap fails, the rival may just have won, so look again.
    while rival.index > candidate_index && tag.key() == seen.key() && tag.is(Phase::Candidate) {
        rival.swap_tag(tag, tag.abort());
        tag = rival.tag();
    }
    tag.key() == seen.key() && (tag.is(Phase::Candidate) || rival.is_in_use(tag))
}

/// Whether the key has a slot by now, after the caller has borrowed for it from the overflow.
///
/// A slot that is still reserved may have copied the overflow before that loan, so it is aborted.
pub(super) fn has_arrived(table: &Table, hash: KeyHash) -> bool {
    // Pairs with the fence before that copy: the copy has the loan, or this thread sees the slot.
    fence(Ordering::SeqCst);
    table.around(hash).any(|slot| {
        loop {
            let tag = slot.tag();
            match tag.phase() {
                _ if tag.key() != hash.fingerprint() => return false,
                Phase::Reserved => _ = slot.swap_tag(tag, tag.abort()),
                Phase::Candidate => hold_election(table, hash, slot, tag),
                _ => return slot.is_in_use(tag),
            }
        }
    })
}
