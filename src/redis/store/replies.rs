//! Reading what servers say about each other's addresses.

use std::ops::RangeInclusive;

use redis::{ParsingError, ServerError, Value, from_redis_value, from_redis_value_ref};

use super::dial::is_text;

/// A host as a server announced it, and a port.
pub(super) type Address = (String, u16);

/// A range of slots, its primary and then its replicas.
pub(super) type Shard = (RangeInclusive<u16>, Vec<Address>);

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

/// The target of `MOVED slot host:port` or `ASK slot host:port`.
pub(super) fn redirection(error: &ServerError) -> Option<(&str, u16)> {
    let details = error.details().filter(|_| matches!(error.code(), "MOVED" | "ASK"))?;
    let (host, port) = details.split(' ').nth(1)?.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// Reads `SENTINEL GET-MASTER-ADDR-BY-NAME`.
pub(super) fn sentinel_primary(reply: Value) -> Result<Vec<Shard>, ParsingError> {
    let primary: Option<Address> = from_redis_value(reply)?;
    Ok(primary.map(|primary| (ALL_SLOTS, vec![primary])).into_iter().collect())
}

/// Reads `CLUSTER SLOTS`, whose rows are a first slot, a last slot and servers.
pub(super) fn cluster_slots(reply: Value) -> Result<Vec<Shard>, ParsingError> {
    let mut shards = Vec::new();
    for row in from_redis_value::<Vec<Vec<Value>>>(reply)? {
        let [first, last, servers @ ..] = &row[..] else { continue };
        let slots = from_redis_value_ref(first)?..=from_redis_value_ref(last)?;
        shards.push((slots, servers.iter().map(cluster_server).collect::<Result<_, _>>()?));
    }
    Ok(shards)
}

/// A server is its preferred host, its port, its id, and from Redis 7 a map of its other hosts.
fn cluster_server(server: &Value) -> Result<Address, ParsingError> {
    let Some([host, port, rest @ ..]) = server.as_sequence() else {
        return Err("CLUSTER SLOTS lists a server with no address".into());
    };
    let mut others = rest.get(1).and_then(Value::as_map_iter).into_iter().flatten();
    let host = match others.find(|(name, _)| is_text(name, "ip")) {
        Some((_, ip)) if is_text(host, "?") => ip,
        _ => host,
    };
    let host: Option<String> = from_redis_value_ref(host)?;
    Ok((host.unwrap_or_default(), from_redis_value_ref(port)?))
}
