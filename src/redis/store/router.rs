//! Which server owns a key, on a single server, a Cluster or a Sentinel set.
//!
//! The `redis` crate's cluster client sends a command again when a connection drops, which would
//! charge or refund twice. Here a command is repeated only after a reply that says it did not run.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, RedisResult, Value, from_redis_value};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::endpoint::Endpoint;
use super::node::Node;
use super::task::Task;
use crate::redis::{Unavailable, unpoisoned};

const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;
/// How long one server gets to say where the primaries are.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);
/// The least time between look-ups, and the most while something is down or Sentinel is in use.
const LOOKUP_PAUSE: Duration = Duration::from_millis(100);
const LOOKUP_INTERVAL: Duration = Duration::from_millis(500);

type Table = Vec<(RangeInclusive<u16>, Arc<Node>)>;

pub(super) enum Topology {
    /// One server, until a redirection shows that it belongs to a cluster.
    Single,
    Cluster(Vec<Endpoint>),
    Sentinel(Vec<Endpoint>),
}

pub(super) struct Router {
    map: Arc<Map>,
    /// Whether the table comes from look-ups.
    dynamic: AtomicBool,
    lookups: Task,
}

struct Map {
    /// The credentials for every primary. Under Sentinel, its host is the name of the service.
    primary: Endpoint,
    sentinel: bool,
    /// The servers that the user named.
    seeds: Vec<Arc<Node>>,
    /// `None` before the first look-up, and an error until one has succeeded.
    table: watch::Sender<Option<Result<Table, Unavailable>>>,
    /// Servers by address, so that a new table keeps their connections.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
    stale: Notify,
}

impl Router {
    pub(super) fn new(primary: Endpoint, topology: Topology) -> Self {
        let single = matches!(topology, Topology::Single);
        let (sentinel, seeds) = match topology {
            Topology::Single => (false, vec![primary.clone()]),
            Topology::Cluster(others) => (false, [vec![primary.clone()], others].concat()),
            Topology::Sentinel(sentinels) => (true, sentinels),
        };
        let seeds: Vec<_> = seeds.into_iter().map(Node::new).collect();
        let table = watch::Sender::new(single.then(|| Ok(vec![(ALL_SLOTS, seeds[0].clone())])));
        let map =
            Map { primary, sentinel, seeds, table, nodes: Mutex::default(), stale: Notify::new() };
        Self { map: Arc::new(map), dynamic: AtomicBool::new(!single), lookups: Task::default() }
    }

    pub(super) fn primary(&self) -> &Endpoint {
        &self.map.primary
    }

    /// Runs `command` on the owner of `slot`. Its argument says to send a script's text, because
    /// the server does not know the hash.
    pub(super) async fn send(
        &self,
        slot: u16,
        deadline: Instant,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<Value, Unavailable> {
        let mut node = self.owner(slot, deadline).await?;
        let (mut asking, mut with_text, mut redirected) = (false, false, false);
        loop {
            let reply = node.send(&command(with_text), asking, deadline).await;
            let error = match reply.inspect_err(|_| self.map.stale.notify_one())? {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let (code, mut pause) = (error.code(), false);
            if let Some((host, port)) = error.redirect_node().and_then(|(to, _)| host_and_port(to))
            {
                asking = code == Some("ASK");
                if !asking {
                    self.dynamic.store(true, Relaxed);
                    self.keep_looking();
                    self.map.stale.notify_one();
                }
                node = self.map.node(host, port, &node);
                // Two servers can point at each other for a moment while a slot changes hands.
                pause = std::mem::replace(&mut redirected, true);
            } else if code == Some("NOSCRIPT") && !with_text {
                with_text = true;
            } else if code == Some("TRYAGAIN") {
                pause = true;
            } else {
                return Err(node.endpoint.failure(error));
            }
            if pause {
                sleep_until(deadline.min(Instant::now() + Duration::from_millis(2))).await;
                // A command sent with no time left would be charged and its answer thrown away.
                if Instant::now() >= deadline {
                    return Err(node.endpoint.failure(error));
                }
            }
        }
    }

    /// One slot of each primary.
    pub(super) async fn sample_slots(&self, deadline: Instant) -> Result<Vec<u16>, Unavailable> {
        self.read_table(deadline, |table| table.iter().map(|(slots, _)| *slots.start()).collect())
            .await
    }

    async fn owner(&self, slot: u16, deadline: Instant) -> Result<Arc<Node>, Unavailable> {
        let find = |table: &Table| {
            let (slots, node) =
                table.get(table.partition_point(|(slots, _)| *slots.end() < slot))?;
            slots.contains(&slot).then(|| node.clone())
        };
        self.read_table(deadline, find).await?.ok_or_else(|| {
            self.map.stale.notify_one();
            Unavailable::new(format_args!("no server of the cluster owns slot {slot}"))
        })
    }

    async fn read_table<T>(
        &self,
        deadline: Instant,
        read: impl Fn(&Table) -> T,
    ) -> Result<T, Unavailable> {
        if self.dynamic.load(Relaxed) {
            self.keep_looking();
        }
        if self.map.table.borrow().is_none() {
            let _ =
                timeout_at(deadline, self.map.table.subscribe().wait_for(Option::is_some)).await;
        }
        match &*self.map.table.borrow() {
            Some(table) => table.as_ref().map(read).map_err(Unavailable::clone),
            None => Err(Unavailable::new("no primary was found before the deadline")),
        }
    }

    fn keep_looking(&self) {
        self.lookups.ensure(|| {
            // Callers wait for a new task's answer instead of repeating an old failure.
            self.map.table.send_if_modified(|table| table.take_if(|old| old.is_err()).is_some());
            self.map.clone().keep_current()
        });
    }
}

impl Map {
    /// The server that `source` calls `host:port`. No host means the host of `source`.
    fn node(&self, host: &str, port: u16, source: &Node) -> Arc<Node> {
        let host = if host.is_empty() { source.endpoint.host() } else { host };
        let endpoint = self.primary.moved_to(host, port);
        let address = endpoint.to_string();
        let seed = self.seeds.iter().find(|seed| seed.endpoint.to_string() == address);
        let new = || seed.cloned().unwrap_or_else(|| Node::new(endpoint));
        unpoisoned(self.nodes.lock()).entry(address).or_insert_with(new).clone()
    }

    fn primaries(&self) -> Vec<Arc<Node>> {
        let table = self.table.borrow();
        table.iter().flatten().flatten().map(|(_, node)| node.clone()).collect()
    }

    fn is_healthy(&self) -> bool {
        let primaries = self.primaries();
        !primaries.is_empty() && !primaries.iter().any(|node| node.is_down())
    }

    async fn keep_current(self: Arc<Self>) {
        let mut turn = 0;
        loop {
            self.look_up(&mut turn).await;
            sleep(LOOKUP_PAUSE).await;
            // Sentinel is polled, since a primary that it has replaced goes on taking writes.
            while timeout(LOOKUP_INTERVAL - LOOKUP_PAUSE, self.stale.notified()).await.is_err()
                && !self.sentinel
                && self.is_healthy()
            {}
            // The server that was asked last may be the one that is out of date.
            turn += usize::from(!self.is_healthy());
        }
    }

    /// Asks each server, from number `turn` on, until one gives a table.
    async fn look_up(&self, turn: &mut usize) {
        let mut sources = self.seeds.clone();
        if !self.sentinel {
            sources.extend(unpoisoned(self.nodes.lock()).values().cloned());
        }
        let mut outcome = Err(Unavailable::new("there is no server to ask"));
        for _ in 0..sources.len() {
            outcome = self.ask(&sources[*turn % sources.len()]).await;
            if outcome.is_ok() {
                break;
            }
            *turn += 1;
        }
        if outcome.is_ok() || self.primaries().is_empty() {
            self.table.send_replace(Some(outcome));
        }
    }

    async fn ask(&self, source: &Node) -> Result<Table, Unavailable> {
        let mut question = Cmd::new();
        match self.sentinel {
            true => {
                question.arg("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(self.primary.host())
            }
            false => question.arg("CLUSTER").arg("SLOTS"),
        };
        let reply = source.send(&question, false, Instant::now() + LOOKUP_TIMEOUT).await?;
        let table = reply.and_then(|reply| match self.sentinel {
            true => self.read_primary(reply, source),
            false => self.read_slots(reply, source),
        });
        match table.map_err(|error| source.endpoint.failure(error))? {
            table if !table.is_empty() => Ok(table),
            _ if self.sentinel => Err(source.endpoint.failure(format_args!(
                "this Sentinel knows no service named {:?}",
                self.primary.host()
            ))),
            _ => Err(source.endpoint.failure("the cluster has no slots assigned")),
        }
    }

    fn read_primary(&self, reply: Value, source: &Node) -> RedisResult<Table> {
        let Some((host, port)): Option<(String, u16)> = from_redis_value(reply)? else {
            return Ok(Table::new());
        };
        let node = self.node(&host, port, source);
        unpoisoned(self.nodes.lock()).retain(|_, known| Arc::ptr_eq(known, &node));
        Ok(vec![(ALL_SLOTS, node)])
    }

    /// Each row is a first slot, a last slot, the primary and then its replicas. Replicas are kept
    /// as servers to ask, for when every primary that we know is gone.
    fn read_slots(&self, reply: Value, source: &Node) -> RedisResult<Table> {
        let (mut table, mut members) = (Table::new(), Vec::new());
        for row in from_redis_value::<Vec<Vec<Value>>>(reply)? {
            let [first, last, servers @ ..] = &row[..] else { continue };
            for (rank, server) in servers.iter().enumerate() {
                let Some([host, port, ..]) = server.as_sequence() else { continue };
                let host: Option<String> = from_redis_value(host.clone())?;
                let port = from_redis_value(port.clone())?;
                let node = self.node(&host.unwrap_or_default(), port, source);
                if rank == 0 {
                    let slots = from_redis_value(first.clone())?..=from_redis_value(last.clone())?;
                    table.push((slots, node.clone()));
                }
                members.push(node);
            }
        }
        table.sort_by_key(|(slots, _)| *slots.start());
        if !table.is_empty() {
            let is_member = |known: &Arc<Node>| members.iter().any(|node| Arc::ptr_eq(node, known));
            unpoisoned(self.nodes.lock()).retain(|_, known| is_member(known));
        }
        Ok(table)
    }
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
