//! The read connections, which also detect a damaged database.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;

use super::database;
use crate::sync::lock;

/// How often a read that met damage checks whether the store has been rebuilt.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// An async lock, so that a frozen disk blocks one thread and not one for each request.
type SharedConnection = Arc<tokio::sync::Mutex<Connection>>;

pub(super) struct Readers {
    /// Two connections, so that no search delays a delivery.
    searches: SharedConnection,
    deliveries: SharedConnection,
    /// The first error that showed damage in the present file.
    damage: Arc<Mutex<Option<String>>>,
}

impl Readers {
    pub fn new([searches, deliveries]: [Connection; 2]) -> Self {
        Self {
            searches: Arc::new(searches.into()),
            deliveries: Arc::new(deliveries.into()),
            damage: Arc::default(),
        }
    }

    pub async fn search<T: Send + 'static>(
        &self,
        read: impl Fn(&mut Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        self.run(&self.searches, read).await
    }

    pub async fn deliver<T: Send + 'static>(
        &self,
        read: impl Fn(&mut Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        self.run(&self.deliveries, read).await
    }

    /// A read that meets damage reports it, and is repeated once the writer has rebuilt the store.
    async fn run<T: Send + 'static>(
        &self,
        connection: &SharedConnection,
        read: impl Fn(&mut Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        loop {
            let mut connection = connection.clone().lock_owned().await;
            let (read, damage) = (read.clone(), self.damage.clone());
            // The report is made under the connection's lock, so it is never about a replaced file.
            let attempt = tokio::task::spawn_blocking(move || match read(&mut connection) {
                Err(error) if note_damage(&damage, &error) => None,
                result => Some(result),
            });
            if let Some(result) = attempt.await? {
                return Ok(result?);
            }
            while self.damage().is_some() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Returns whether `error` shows damage, and if so asks for a rebuild.
    pub fn report_if_damage(&self, error: &rusqlite::Error) -> bool {
        note_damage(&self.damage, error)
    }

    pub fn damage(&self) -> Option<String> {
        lock(&self.damage).clone()
    }

    /// Switches to a rebuilt store. Blocks until the reads in progress have ended.
    pub fn replace(&self, connections: [Connection; 2]) {
        let slots = [&self.searches, &self.deliveries];
        for (slot, connection) in slots.into_iter().zip(connections) {
            database::abandon(std::mem::replace(&mut slot.blocking_lock(), connection));
        }
        *lock(&self.damage) = None;
    }
}

fn note_damage(damage: &Mutex<Option<String>>, error: &rusqlite::Error) -> bool {
    let is_damage = database::is_damage(error);
    if is_damage {
        lock(damage).get_or_insert_with(|| error.to_string());
    }
    is_damage
}
