//! Finding out whether decisions would work, without making one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{Script, cmd};
use tokio::time::Instant;

use super::call::Call;
use super::map::Table;
use super::replies::ALL_SLOTS;
use super::router::{Router, unowned};
use crate::redis::Unavailable;

const SCRIPT: &str = include_str!("check.lua");
/// How much longer than a decision the whole check may take.
const EXTRA_TIME: Duration = Duration::from_secs(2);

pub(super) async fn check(router: &Router, prefix: &str) -> Result<(), Unavailable> {
    let map = &router.map;
    let deadline = Instant::now() + map.deadline + EXTRA_TIME;
    if !map.is_dynamic() {
        probe(router, probe_key(prefix, |_| true), deadline).await?;
    }
    // A lone server may just have said that it belongs to a cluster.
    if map.is_dynamic() {
        let table = map.look_up(&mut 0, deadline - Instant::now()).await?;
        let probes = keys_for(&table, prefix)?.into_iter().map(|key| probe(router, key, deadline));
        try_join_all(probes).await?;
    }
    Ok(())
}

/// A decision needs both forms of a script: the hash as a rule, and the text after a restart.
async fn probe(
    router: &Router,
    (key, slot): (String, u16),
    deadline: Instant,
) -> Result<(), Unavailable> {
    let hash = Script::new(SCRIPT).get_hash().to_owned();
    let command = |with_text| {
        let (verb, script) = if with_text { ("EVAL", SCRIPT) } else { ("EVALSHA", &*hash) };
        cmd(verb).arg(script).arg(1).arg(&key).take()
    };
    let mut call = Call::probe(deadline - Instant::now());
    router.send(slot, &mut call, |_| command(true)).await?;
    router.send(slot, &mut call, command).await.map(drop)
}

/// One key for each primary. It is an error if a slot has none.
fn keys_for(table: &Table, prefix: &str) -> Result<Vec<(String, u16)>, Unavailable> {
    let (mut keys, mut next_slot) = (Vec::new(), 0);
    for (index, (slots, node)) in table.iter().enumerate() {
        if *slots.start() != next_slot || slots.is_empty() || !ALL_SLOTS.contains(slots.end()) {
            return Err(unowned(next_slot));
        }
        next_slot = slots.end() + 1;
        if !table[..index].iter().any(|(_, earlier)| Arc::ptr_eq(earlier, node)) {
            keys.push(probe_key(prefix, |slot| slots.contains(&slot)));
        }
    }
    if ALL_SLOTS.contains(&next_slot) { Err(unowned(next_slot)) } else { Ok(keys) }
}

/// A key that no limiter uses, and its slot, which is one that `fits`.
fn probe_key(prefix: &str, fits: impl Fn(u16) -> bool) -> (String, u16) {
    let slot = |tag: &str| crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16384;
    let mut tags = (0u32..).map(|number| number.to_string());
    let tag = tags.find(|tag| fits(slot(tag))).expect("some number hashes to each slot");
    (format!("{prefix}:v1:{{{tag}}}:check"), slot(&tag))
}
