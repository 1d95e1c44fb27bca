//! Prefix sums of what waiters want, so that counting the permits ahead of one does not walk the queue.
//!
//! Arrival numbers are grouped into blocks of 32, those into blocks of 32 again, and so on, and each
//! block that is not empty has a total. The waiters before number 1,100 are then one block of 1,024,
//! two blocks of 32, and the 12 numbers from 1,088 on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

const BITS_PER_LEVEL: u32 = 5;
/// A block of the top level spans 33 million arrivals, so a queue has very few of them.
const LEVELS: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct BlockSums {
    /// By level, from 1, and the block's index in that level.
    totals: BTreeMap<(u32, u64), u128>,
}

fn blocks_of(number: u64) -> impl Iterator<Item = (u32, u64)> {
    (1..=LEVELS).map(move |level| (level, number >> (level * BITS_PER_LEVEL)))
}

/// The first index of the block that `index` is in.
pub(super) fn block_start(index: u64) -> u64 {
    index >> BITS_PER_LEVEL << BITS_PER_LEVEL
}

impl BlockSums {
    pub(super) fn add(&mut self, number: u64, n: u64) {
        for block in blocks_of(number) {
            *self.totals.entry(block).or_default() += u128::from(n);
        }
    }

    pub(super) fn subtract(&mut self, number: u64, n: u64) {
        for block in blocks_of(number) {
            if let Entry::Occupied(mut total) = self.totals.entry(block) {
                *total.get_mut() -= u128::from(n);
                if *total.get() == 0 {
                    total.remove();
                }
            }
        }
    }

    /// The sum for all numbers below `block_start(number)`.
    pub(super) fn before_block_of(&self, number: u64) -> u128 {
        self.totals_before(number).sum()
    }

    fn totals_before(&self, number: u64) -> impl Iterator<Item = u128> {
        let earlier = blocks_of(number).flat_map(|(level, index)| {
            let start = if level == LEVELS { 0 } else { block_start(index) };
            self.totals.range((level, start)..(level, index))
        });
        earlier.map(|(_, &total)| total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_over_100_000_waiters_reads_under_100_totals() {
        let mut sums = BlockSums::default();
        (0..100_000).for_each(|number| sums.add(number, 3));
        for number in (0..100_000).step_by(97) {
            assert_eq!(sums.before_block_of(number), u128::from(3 * block_start(number)));
            assert!(sums.totals_before(number).count() < 100);
        }
    }
}
