//! The words behind every atomic, and the ways in which a run can schedule accesses to them.
//!
//! Only words that some thread writes during the race are handed to loom. A run that writes any other
//! word reports it, and the search starts again with that word included.
//!
//! Two faults of loom 0.7 are worked around here:
//!
//! - It remembers one last access for each atomic, so a thread's own load hides other threads' loads
//!   from the write that follows, and schedules are missed. So each thread leaves a *footprint* when
//!   it loads, and a write steps on all of them. Footprints are relaxed, so they order nothing, and
//!   loom cannot preempt between an access and its footprints.
//! - A plain store that races a read-modify-write can give impossible histories. So every write is a
//!   read-modify-write.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::{array, mem, thread};

use loom::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) const MOST_THREADS: usize = 3;

/// More accesses than any step needs, unless it is waiting for a thread that does not run.
const PATIENCE: usize = 5_000;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    /// One thread at a time, on the latest values.
    #[default]
    Serial,
    Loom,
    /// Loom's threads are finishing on the latest values, since one wrote a word that loom lacks.
    Abandoned,
}

/// What a model's thread would keep in thread-locals. Loom's threads all share one real thread.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub(crate) index: usize,
    pub(crate) may_wait: bool,
    accesses: usize,
}

impl Local {
    pub(crate) const fn new(index: usize, may_wait: bool) -> Self {
        Self { index, may_wait, accesses: 0 }
    }
}

struct Contended {
    atomic: AtomicU64,
    footprints: [AtomicBool; MOST_THREADS],
}

/// What to run in place of a thread that stops after some number of accesses.
type Stall = (usize, Box<dyn FnOnce()>);

#[derive(Default)]
struct Memory {
    mode: Mode,
    in_loom: bool,
    values: Vec<u64>,
    contended: Vec<Option<Rc<Contended>>>,
    /// The words that loom is to have, including those that the race has yet to make.
    for_loom: BTreeSet<usize>,
    written: BTreeSet<usize>,
    stall: Option<Stall>,
    /// The thread that made the last access, unless it has finished or yielded since.
    running: Option<usize>,
    /// Each thread that has loaded an outdated value, with the word and that value.
    lagging: BTreeSet<(usize, usize, u64)>,
    preemptions: usize,
    bound: Option<usize>,
}

impl Memory {
    fn disturbances(&self) -> usize {
        self.preemptions + self.lagging.len()
    }

    fn is_spent(&self) -> bool {
        self.bound.is_some_and(|bound| self.disturbances() >= bound)
    }

    /// Notes an access under loom. Past the bound, the run goes on to its end without branching.
    fn count(&mut self, stale: Option<(Word, u64)>) {
        let thread = LOCAL.get().index;
        self.preemptions += usize::from(self.running.replace(thread).is_some_and(|t| t != thread));
        self.lagging.extend(stale.map(|(word, value)| (thread, word.0, value)));
        if self.bound.is_some_and(|bound| self.disturbances() > bound) {
            loom::skip_branch();
        }
    }
}

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
    pub(crate) static LOCAL: Cell<Local> = const { Cell::new(Local::new(0, true)) };
    pub(crate) static SHARD_HINTS: RefCell<[usize; MOST_THREADS]> = RefCell::default();
}

/// Starts a run, with only the words of the clock and the sequence.
pub(crate) fn reset(in_loom: bool) {
    MEMORY.set(Memory { in_loom, values: vec![0, 0], ..Memory::default() });
    SHARD_HINTS.set([usize::MAX; MOST_THREADS]);
    LOCAL.set(Local::new(0, true));
}

/// Starts the race, and hands these words to loom.
pub(crate) fn start(words: &BTreeSet<usize>, bound: Option<usize>) {
    MEMORY.with_borrow_mut(|memory| {
        memory.written.clear();
        memory.bound = bound;
        memory.mode = if memory.in_loom { Mode::Loom } else { Mode::Serial };
        memory.for_loom = words.clone();
        let values = memory.values.iter().enumerate();
        memory.contended = values
            .map(|(word, &value)| words.contains(&word).then(|| Contended::new(value)))
            .collect();
    });
}

/// Ends the race, and gives the words that it wrote.
pub(crate) fn finish() -> BTreeSet<usize> {
    MEMORY.with_borrow_mut(|memory| {
        (memory.mode, memory.stall) = (Mode::Serial, None);
        mem::take(&mut memory.written)
    })
}

/// Stops the running thread after this many more accesses, for as long as `meanwhile` takes.
pub(crate) fn stall_after(accesses: usize, meanwhile: Box<dyn FnOnce()>) {
    MEMORY.with_borrow_mut(|memory| memory.stall = Some((accesses, meanwhile)));
}

/// Calls off a stall that has not begun, and says whether there was one.
pub(crate) fn cancel_stall() -> bool {
    MEMORY.with_borrow_mut(|memory| memory.stall.take().is_some())
}

/// Says that a switch to another thread now is not a preemption.
pub(crate) fn give_way() {
    MEMORY.with_borrow_mut(|memory| memory.running = None);
}

pub(crate) fn in_loom() -> bool {
    MEMORY.with_borrow(|memory| memory.in_loom)
}

/// Whether loom is scheduling the threads.
pub(crate) fn is_racing() -> bool {
    MEMORY.with_borrow(|memory| memory.mode != Mode::Serial)
}

/// Runs `action` if loom is scheduling the threads.
pub(crate) fn with_loom<T>(action: impl FnOnce() -> T) -> Option<T> {
    (is_racing() && !thread::panicking()).then(|| keeping_local(action))
}

/// Runs something during which other threads may run.
fn keeping_local<T>(action: impl FnOnce() -> T) -> T {
    let local = LOCAL.get();
    let result = action();
    LOCAL.set(local);
    result
}

/// A word of the current run. Words are numbered in the order that they are made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Word(usize);

impl Word {
    const CLOCK: Self = Self(0);
    pub(crate) const SEQUENCE: Self = Self(1);

    pub(crate) fn new(value: u64) -> Self {
        MEMORY.with_borrow_mut(|memory| {
            if memory.mode != Mode::Serial {
                let is_for_loom = memory.for_loom.contains(&memory.values.len());
                memory.contended.push(is_for_loom.then(|| Contended::new(value)));
            }
            memory.values.push(value);
            Self(memory.values.len() - 1)
        })
    }

    fn latest(self) -> u64 {
        MEMORY.with_borrow(|memory| memory.values[self.0])
    }

    /// Counts an access, stalls if it is time to, and gives loom's side of the word if it has one.
    fn access(self) -> Option<Rc<Contended>> {
        if thread::panicking() {
            return None;
        }
        let local = LOCAL.get();
        assert!(local.accesses < PATIENCE, "not lock-free: thread {} never finishes", local.index);
        LOCAL.set(Local { accesses: local.accesses + 1, ..local });
        let (stall, contended) = MEMORY.with_borrow_mut(|memory| {
            let stall = memory.stall.take_if(|(left, _)| {
                *left = left.wrapping_sub(1);
                *left == usize::MAX
            });
            (stall, (memory.mode == Mode::Loom).then(|| memory.contended[self.0].clone()).flatten())
        });
        if let Some((_, meanwhile)) = stall {
            keeping_local(meanwhile);
        }
        contended
    }

    /// Any value that the memory model allows.
    pub(crate) fn load(self, order: Ordering) -> u64 {
        let Some(word) = self.access() else { return self.latest() };
        let may_lag = MEMORY.with_borrow(|memory| {
            let is_own = |&(thread, word, _): &_| (thread, word) == (LOCAL.get().index, self.0);
            !memory.is_spent() || memory.lagging.iter().any(is_own)
        });
        let value = if may_lag {
            keeping_local(|| word.atomic.load(order))
        } else {
            // A swap that fails is a load of the latest value.
            let other = !self.latest();
            preemptible(|| word.atomic.compare_exchange(other, other, order, order)).unwrap_err()
        };
        unpreempted(|| word.own_footprint().store(true, Relaxed));
        MEMORY.with_borrow_mut(|memory| {
            let latest = memory.values[self.0];
            memory.count((value != latest).then_some((self, value)));
            if memory.mode == Mode::Abandoned { latest } else { value }
        })
    }

    /// The clock's latest value. Its footprints acquire and release, to order a reader after a mover.
    pub(crate) fn read_clock() -> u64 {
        if let Some(word) = Self::CLOCK.access() {
            preemptible(|| word.own_footprint().swap(true, Acquire));
            MEMORY.with_borrow_mut(|memory| memory.count(None));
        }
        Self::CLOCK.latest()
    }

    pub(crate) fn advance_clock(nanos: u64) {
        _ = Self::CLOCK.write(
            |now| Some(now + nanos),
            |word| {
                preemptible(|| word.atomic.swap(0, Relaxed));
                unpreempted(|| {
                    word.other_footprints().for_each(|print| _ = print.swap(false, Release))
                });
            },
        );
    }

    /// Replaces the latest value with what `change` makes of it. `race` does the same to loom's atomic.
    pub(crate) fn update(
        self,
        change: impl FnOnce(u64) -> Option<u64>,
        race: impl FnOnce(&AtomicU64),
    ) -> Result<u64, u64> {
        self.write(change, |word| {
            preemptible(|| race(&word.atomic));
            unpreempted(|| word.other_footprints().for_each(|print| print.store(false, Relaxed)));
        })
    }

    fn write(
        self,
        change: impl FnOnce(u64) -> Option<u64>,
        race: impl FnOnce(&Contended),
    ) -> Result<u64, u64> {
        let contended = self.access();
        if let Some(word) = &contended {
            race(word);
            MEMORY.with_borrow_mut(|memory| memory.count(None));
        }
        let old = self.latest();
        let new = change(old).ok_or(old)?;
        MEMORY.with_borrow_mut(|memory| {
            memory.values[self.0] = new;
            memory.written.insert(self.0);
            if contended.is_none() && memory.mode == Mode::Loom {
                memory.mode = Mode::Abandoned;
            }
        });
        Ok(old)
    }
}

impl Contended {
    fn new(value: u64) -> Rc<Self> {
        let footprints = array::from_fn(|_| AtomicBool::new(false));
        Rc::new(Self { atomic: AtomicU64::new(value), footprints })
    }

    fn own_footprint(&self) -> &AtomicBool {
        &self.footprints[LOCAL.get().index]
    }

    fn other_footprints(&self) -> impl Iterator<Item = &AtomicBool> {
        (0..MOST_THREADS)
            .filter(|&index| index != LOCAL.get().index)
            .map(|index| &self.footprints[index])
    }
}

/// Loom takes a race that it finds in here to be one with the access just before.
fn unpreempted<T>(action: impl FnOnce() -> T) -> T {
    loom::stop_exploring();
    let result = action();
    loom::explore();
    result
}

/// An access before which other threads may run, while the bound allows.
fn preemptible<T>(access: impl FnOnce() -> T) -> T {
    if MEMORY.with_borrow(Memory::is_spent) { unpreempted(access) } else { keeping_local(access) }
}
