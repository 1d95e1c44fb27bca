//! Replacing a rule while decisions run under it, and pausing them.

mod cell;
mod mask;
mod pause;
mod seqlock;
mod versions;

pub(crate) use cell::RuleCell;
pub(crate) use mask::{MaskedHead, Stale, carry_over, mix};
pub(crate) use pause::{Pause, pausing};
pub(crate) use seqlock::SeqLock;
pub(crate) use versions::{Snapshot, Versions};
