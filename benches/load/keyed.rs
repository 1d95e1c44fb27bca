//! Keyed limiters, with `u64` keys and the standard library's SipHash on both sides.

use std::cell::LazyCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use governor::{DefaultKeyedRateLimiter, RateLimiter};
use tidegate::clock::{Clock, DefaultClock};
use tidegate::{Keyed, TokenBucket};

use super::cases::{Setting, non_zero};
use super::{Case, Load, Scenario, load};

/// Slow and deep, so that every call passes and every key stays live.
pub const LASTING: Setting = Setting::full(1, 4_000_000_000);
/// What a key takes up front, to stay live for an hour.
pub const AN_HOUR: u32 = 3_600;

/// A key that has made one call is idle a millisecond later.
pub const FLEETING: Setting = Setting::full(1_000, 10);
pub const CHURN_ROOM: u64 = 100_000;

pub fn ours(at: Setting, max_keys: u64) -> Keyed<TokenBucket, u64> {
    TokenBucket::builder(at.bucket()).keyed().max_keys(max_keys as usize).build().unwrap()
}

pub fn governor(at: Setting) -> DefaultKeyedRateLimiter<u64> {
    RateLimiter::keyed(at.governor())
}

/// Spreads call numbers over `0..keys`, in no order that a cache could follow.
#[inline]
pub fn pick(call: u64, keys: u64) -> u64 {
    let mixed = call.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(mixed) * u128::from(keys)) >> 64) as u64
}

/// A table is filled once, when it is first needed, and kept from run to run.
fn kept(name: &'static str, build: impl FnOnce() -> Arc<dyn Load> + 'static) -> Case {
    let limiter = LazyCell::new(build);
    Case::new(name, move || Arc::clone(&limiter))
}

fn known_keys(name: &'static str, keys: u64) -> Scenario {
    let cases = vec![
        kept("governor", move || {
            let limiter = governor(LASTING);
            for key in 0..keys {
                assert!(limiter.check_key_n(&key, non_zero(AN_HOUR)).unwrap().is_ok());
            }
            load(move |call| limiter.check_key(&pick(call, keys)))
        }),
        kept("Keyed<TokenBucket>", move || {
            let limiter = ours(LASTING, keys.max(1_000));
            for key in 0..keys {
                assert!(limiter.try_acquire(&key, AN_HOUR.into()).is_ok());
            }
            assert_eq!(limiter.overflows(), 0);
            load(move |call| limiter.try_acquire(&pick(call, keys), 1))
        }),
        kept("floor: hash, clock and CAS", move || {
            let (hasher, clock) = (RandomState::new(), DefaultClock::new());
            // As much memory as the table takes.
            let words: Vec<_> = (0..keys * 30 / 8).map(AtomicU64::new).collect();
            load(move |call| {
                let hash = hasher.hash_one(pick(call, keys));
                let word = &words[((u128::from(hash) * words.len() as u128) >> 64) as usize];
                _ = word.compare_exchange(word.load(Acquire), clock.now_nanos(), AcqRel, Relaxed);
                true
            })
        }),
    ];
    Scenario { name, overloaded_at: None, cases }
}

/// Every call brings a new key. To stay in bounded memory, governor has to be swept.
fn churn() -> Scenario {
    let cases = vec![
        kept("governor", || {
            let limiter = governor(FLEETING);
            load(move |call| {
                // Calls are numbered afresh in each run, so this is a draw and not a count.
                if pick(call, CHURN_ROOM) == 0 {
                    limiter.retain_recent();
                }
                limiter.check_key(&call)
            })
        }),
        kept("Keyed<TokenBucket>", || {
            let limiter = ours(FLEETING, CHURN_ROOM);
            load(move |call| limiter.try_acquire(&call, 1))
        }),
        kept("governor, never swept", || {
            let limiter = governor(FLEETING);
            load(move |call| limiter.check_key(&call))
        }),
    ];
    Scenario { name: "keyed-churn", overloaded_at: None, cases }
}

pub fn scenarios() -> Vec<Scenario> {
    vec![
        known_keys("keyed-hot", 1),
        known_keys("keyed-1k", 1_000),
        known_keys("keyed-1m", 1_000_000),
        churn(),
    ]
}
