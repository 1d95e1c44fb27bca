//! Trying another rule on a slot without changing it.

use std::cell::Cell;

use super::slot::{Sealed, Stale};
use crate::rule::State;

/// A slot's state, for as long as its head stays as it was seen.
pub(super) struct Unchanged<'a> {
    state: Sealed<'a>,
    pub(super) head: u64,
}

impl State for Unchanged<'_> {
    type Stale = Stale;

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
}

/// A state that takes a conversion's writes without passing them on.
pub(super) struct Draft<'a> {
    pub(super) real: Unchanged<'a>,
    pub(super) head: Cell<u64>,
    ring_word: Cell<Option<(usize, u64)>>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(state: Sealed<'a>) -> Result<Self, Stale> {
        let head = state.head()?;
        Ok(Self { real: Unchanged { state, head }, head: head.into(), ring_word: None.into() })
    }
}

impl State for Draft<'_> {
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
}
