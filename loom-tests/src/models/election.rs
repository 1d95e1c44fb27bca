//! The election alone, on slots that are already reserved, so that every interleaving can be searched.

use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::election::{has_arrived, hold_election};
use crate::keyed::table::{KeyHash, Layout, Phase, RuleId, Table};
use crate::race::Race;
use crate::steps::Step;

const KEY: KeyHash = KeyHash(0x0123_4567_89ab_cdef);

struct Slots {
    table: Table,
    /// Stands for the overflow slot's state.
    loans: AtomicU64,
}

fn slots(max_keys: usize) -> Race<Slots> {
    let layout = Layout { ring_len: 0, has_quota: false };
    Race::on(move || Slots { table: Table::new(max_keys, layout).unwrap(), loans: 0.into() })
}

fn reserve(index: usize) -> Step<Slots> {
    Step::new(format!("reserve {index}"), move |slots: &Slots| {
        let slot = slots.table.slots.get(index);
        assert!(slot.swap_tag(slot.tag(), slot.tag().reserve(KEY.fingerprint())));
        0
    })
}

/// Gives one if the slot was elected.
fn stand(index: usize) -> Step<Slots> {
    Step::new(format!("stand with {index}"), move |Slots { table, .. }: &Slots| {
        let slot = table.slots.get(index);
        let reserved = slot.tag();
        if reserved.is(Phase::Reserved) {
            let candidate = reserved.propose(RuleId::new(0, 0));
            if slot.swap_tag(reserved, candidate) {
                hold_election(table, KEY, slot, candidate);
            }
        }
        slot.tag().is(Phase::Locked).into()
    })
}

fn two_candidates(max_keys: usize, [low, high]: [usize; 2]) {
    slots(max_keys)
        .before([reserve(low), reserve(high)])
        .thread([stand(low)])
        .thread([stand(high)])
        .assert_always(|outcome| outcome.total() == 1);
}

#[test]
fn of_two_candidates_in_one_group_exactly_one_wins() {
    two_candidates(1, [0, 1]);
}

#[test]
fn of_two_candidates_in_two_groups_exactly_one_wins() {
    two_candidates(5, [3, 12]);
}

#[test]
fn of_three_candidates_exactly_one_wins() {
    slots(2)
        .before([reserve(0), reserve(1), reserve(2)])
        .thread([stand(0)])
        .thread([stand(1)])
        .thread([stand(2)])
        .bounded(2)
        .assert_always(|outcome| outcome.total() == 1);
}

#[test]
fn a_loan_is_in_the_new_slot_or_its_borrower_sees_the_slot() {
    let copy = Step::new("copy the overflow", |slots: &Slots| {
        fence(Ordering::SeqCst);
        slots.loans.load(Ordering::Acquire)
    });
    let borrow = Step::new("borrow and keep it", |slots: &Slots| {
        slots.loans.fetch_add(1, Ordering::AcqRel);
        (!has_arrived(&slots.table, KEY)).into()
    });
    slots(1).thread([reserve(0), copy, stand(0)]).thread([borrow]).assert_always(|outcome| {
        let (copied, is_elected, is_kept) =
            (outcome.threads[0][1], outcome.threads[0][2], outcome.threads[1][0]);
        [copied, is_elected, is_kept] != [0, 1, 1]
    });
}

/// A tag can come back to what a thread loaded, so the swap that takes the slot has to acquire as well.
#[test]
fn a_slots_owner_sees_what_its_last_owner_wrote() {
    let add_one = || {
        Step::new("lock, add one and unlock", |Slots { table, loans }: &Slots| {
            let slot = table.slots.get(0);
            let tag = slot.tag();
            if !tag.is(Phase::Open) || !slot.swap_tag(tag, tag.lock()) {
                return 0;
            }
            loans.store(loans.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
            slot.set_tag(tag);
            1
        })
    };
    let unlock = Step::new("unlock", |slots: &Slots| {
        let slot = slots.table.slots.get(0);
        slot.set_tag(slot.tag().unlock());
        0
    });
    let look = Step::new("look", |slots: &Slots| slots.loans.load(Ordering::Relaxed));
    let race = slots(1).before([reserve(0), stand(0), unlock]);
    race.thread([add_one()])
        .thread([add_one()])
        .after([look])
        .assert_always(|outcome| outcome.total() == 2 * outcome.after[0]);
}
