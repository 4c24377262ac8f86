//! The clients of one port, and which of them to disconnect when it is full.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, Id};

/// A new connection has this long to send the token before it can be evicted.
const GRACE: Duration = Duration::from_secs(1);

/// One connection's peer. Each of its requests carries a clone.
#[derive(Clone)]
pub struct Client {
    /// For IPv6, the /64 network, since one host may use all of it.
    pub address: IpAddr,
    is_authorized: Arc<AtomicBool>,
}

impl Client {
    pub fn new(address: IpAddr) -> Self {
        let address = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        Self {
            address,
            is_authorized: Arc::default(),
        }
    }

    /// From now on the connection is not closed to make room for another.
    pub fn authorize(&self) {
        self.is_authorized.store(true, Ordering::Relaxed);
    }
}

struct Connection {
    client: Client,
    opened: Instant,
    task: AbortHandle,
}

#[derive(Default)]
pub struct Clients(HashMap<Id, Connection>);

impl Clients {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, client: Client, task: AbortHandle) {
        let connection = Connection {
            client,
            opened: Instant::now(),
            task,
        };
        self.0.insert(connection.task.id(), connection);
    }

    pub fn remove(&mut self, task: Id) {
        self.0.remove(&task);
    }

    /// Closes the oldest unauthorized connection of the address that has the most of them, unless
    /// it is within its grace period.
    pub fn evict_one(&mut self) {
        let unauthorized = || {
            let all = self.0.values();
            all.filter(|connection| !connection.client.is_authorized.load(Ordering::Relaxed))
        };
        let mut counts = HashMap::<IpAddr, usize>::new();
        for connection in unauthorized() {
            *counts.entry(connection.client.address).or_default() += 1;
        }
        let chosen = unauthorized().max_by_key(|connection| {
            let count = counts.get(&connection.client.address);
            (count, Reverse(connection.opened))
        });
        if let Some(connection) = chosen
            && connection.opened.elapsed() >= GRACE
        {
            connection.task.abort();
            self.remove(connection.task.id());
        }
    }
}
