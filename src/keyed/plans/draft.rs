//! States for trying a rule out without changing a slot, or without it changing meanwhile.

use std::cell::Cell;

use crate::rule::State;
use crate::versioned::Stale;

/// The state of a key that has used nothing, with this head. It cannot be written.
pub(crate) struct Unused(pub(crate) u64);

impl State for Unused {
    type Stale = Stale;

    fn head(&self) -> Result<u64, Stale> {
        Ok(self.0)
    }

    fn swap_head(&self, _: u64, _: u64) -> bool {
        unreachable!("only dry runs use this state")
    }

    fn ring(&self, _: usize) -> Result<u64, Stale> {
        Ok(0)
    }

    fn swap_ring(&self, _: usize, _: u64, _: u64) -> bool {
        unreachable!("only dry runs use this state")
    }
}

/// A state, for as long as its head stays as it was first seen.
pub(crate) struct Pinned<'a, S> {
    state: &'a S,
    pub(super) head: u64,
}

impl<'a, S: State<Stale = Stale>> Pinned<'a, S> {
    #[inline]
    pub(crate) fn new(state: &'a S) -> Result<Self, Stale> {
        Ok(Self { state, head: state.head()? })
    }
}

impl<S: State<Stale = Stale>> State for Pinned<'_, S> {
    type Stale = Stale;

    #[inline]
    fn head(&self) -> Result<u64, Stale> {
        if self.state.head()? == self.head { Ok(self.head) } else { Err(Stale) }
    }

    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.state.swap_head(old, new)
    }

    fn ring(&self, index: usize) -> Result<u64, Stale> {
        self.state.ring(index)
    }

    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        self.state.swap_ring(index, old, new)
    }

    fn version(&self) -> u32 {
        self.state.version()
    }
}

/// A state that takes a conversion's writes without passing them on: the head, and one ring word.
pub(super) struct Draft<'a, S> {
    pub(super) real: Pinned<'a, S>,
    pub(super) head: Cell<u64>,
    ring_word: Cell<Option<(usize, u64)>>,
}

impl<'a, S: State<Stale = Stale>> Draft<'a, S> {
    pub(super) fn new(state: &'a S) -> Result<Self, Stale> {
        let real = Pinned::new(state)?;
        Ok(Self { head: real.head.into(), real, ring_word: None.into() })
    }
}

impl<S: State<Stale = Stale>> State for Draft<'_, S> {
    type Stale = Stale;

    fn head(&self) -> Result<u64, Stale> {
        self.real.head().map(|_| self.head.get())
    }

    fn swap_head(&self, _: u64, new: u64) -> bool {
        self.head.set(new);
        true
    }

    fn ring(&self, index: usize) -> Result<u64, Stale> {
        match self.ring_word.get() {
            Some((written, word)) if written == index => Ok(word),
            _ => self.real.ring(index),
        }
    }

    fn swap_ring(&self, index: usize, _: u64, new: u64) -> bool {
        self.ring_word.set(Some((index, new)));
        true
    }

    fn version(&self) -> u32 {
        self.real.version()
    }
}
