//! A UDP server on loopback with a thread for each core. It limits each address in batches, and the total
//! through handles. A load generator in the same process shows what passed.
//!
//! ```text
//! cargo run --release --example packets
//! ```

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tidegate::{Keyed, Quota, Sharded, TokenBucket, WhenFull};

const BATCH: usize = 32;
const EACH_ADDRESS: Quota = Quota::per_second(1_000).burst(100);
const TOTAL: Quota = Quota::per_second(20_000);
const PHASE: Duration = Duration::from_secs(2);

struct Server {
    socket: UdpSocket,
    /// On loopback every client has one IP address, so the port is a part of the key here.
    each_address: Keyed<TokenBucket, SocketAddr>,
    total: Sharded<TokenBucket>,
    is_stopping: AtomicBool,
    /// By the kind of sender, which is a packet's one byte: too fast for its address, over the total, passed.
    counts: [[AtomicU64; 3]; KINDS.len()],
}

impl Server {
    fn work(&self) -> io::Result<()> {
        let mut total = self.total.local();
        let (mut packets, mut verdicts) = (Vec::with_capacity(BATCH), Vec::with_capacity(BATCH));
        while !self.is_stopping.load(Relaxed) {
            self.receive(&mut packets)?;
            self.each_address
                .try_acquire_batch(packets.iter().map(|(from, _)| (from, 1)), &mut verdicts);
            for (&(_, kind), verdict) in packets.iter().zip(&verdicts) {
                // The address comes first, so that a hog uses up nothing of the total.
                let outcome = if verdict.is_err() {
                    0
                } else {
                    1 + usize::from(total.try_acquire(1).is_ok())
                };
                if let Some(counts) = self.counts.get(usize::from(kind)) {
                    counts[outcome].fetch_add(1, Relaxed);
                }
            }
            if packets.is_empty() {
                thread::sleep(Duration::from_micros(100));
            }
        }
        Ok(())
    }

    /// Takes the packets that are waiting, up to a batch.
    fn receive(&self, packets: &mut Vec<(SocketAddr, u8)>) -> io::Result<()> {
        packets.clear();
        let mut byte = [0];
        while packets.len() < BATCH {
            match self.socket.recv_from(&mut byte) {
                Ok((_, from)) => packets.push((from, byte[0])),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A name, how many addresses, and the packets a second that each of them sends.
const KINDS: [(&str, usize, u32); 3] =
    [("polite", 20, 200), ("hog", 2, 20_000), ("crowd", 100, 500)];

/// Sends for one phase from all the addresses of one kind.
fn send(kind: usize, to: SocketAddr) -> io::Result<()> {
    let (_, addresses, per_second) = KINDS[kind];
    let sockets = (0..addresses).map(|_| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)));
    let (sockets, start) = (sockets.collect::<io::Result<Vec<_>>>()?, Instant::now());
    for round in 0..per_second * PHASE.as_secs() as u32 {
        thread::sleep(
            (Duration::from_secs(round.into()) / per_second).saturating_sub(start.elapsed()),
        );
        sockets.iter().try_for_each(|socket| socket.send_to(&[kind as u8], to).map(drop))?;
    }
    Ok(())
}

/// First polite clients beside hogs, and then a crowd that is polite one by one.
fn load(to: SocketAddr) -> io::Result<()> {
    thread::scope(|scope| {
        let hogs = scope.spawn(|| send(1, to));
        send(0, to).and(hogs.join().unwrap())
    })?;
    send(2, to)
}

fn main() -> Result<(), Box<dyn Error>> {
    let server = Server {
        socket: UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
        each_address: TokenBucket::builder(EACH_ADDRESS)
            .keyed()
            .when_full(WhenFull::Evict)
            .build()?,
        total: TokenBucket::builder(TOTAL).sharded().build()?,
        is_stopping: false.into(),
        counts: Default::default(),
    };
    server.socket.set_nonblocking(true)?;
    let (address, cores) = (server.socket.local_addr()?, thread::available_parallelism()?.get());
    println!("{cores} workers on {address}: {EACH_ADDRESS} for each address, and {TOTAL} in all");
    println!("for {PHASE:?} polite clients and hogs send, and then for {PHASE:?} a crowd\n");
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(|| server.work())).collect();
        let sent = load(address);
        server.is_stopping.store(true, Relaxed);
        workers.into_iter().try_for_each(|worker| worker.join().unwrap()).and(sent)
    })?;

    println!(
        "{:24}{:>10}{:>10}{:>10}{:>16}{:>12}",
        "senders", "sent", "received", "passed", "over their own", "over total"
    );
    for ((name, addresses, per_second), counts) in KINDS.into_iter().zip(&server.counts) {
        let [own, total, passed] = counts.each_ref().map(|count| count.load(Relaxed));
        let (sent, received) =
            (addresses as u64 * u64::from(per_second) * PHASE.as_secs(), own + total + passed);
        let senders = format!("{addresses} {name} at {per_second}/s");
        println!("{senders:24}{sent:>10}{received:>10}{passed:>10}{own:>16}{total:>12}");
    }
    Ok(())
}
