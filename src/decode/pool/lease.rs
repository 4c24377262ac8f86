//! A place in a pool's queue, and the loan of a decoder. Dropping either settles the pool's accounts.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::leases::{Creation, Grant, Purpose, Request};
use super::shared::Pool;
use crate::decode::decoder::DecoderPipeline;
use crate::source::DisconnectReason;

/// Formats are hashes, so none is this one.
const NO_FORMAT: u64 = u64::MAX;

pub struct Ticket {
    pool: Arc<Pool>,
    id: u64,
    request: Request,
    granted: Receiver<Grant<DecoderPipeline>>,
}

impl Ticket {
    pub fn new(pool: Arc<Pool>, request: Request) -> Self {
        let (sender, granted) = crossbeam_channel::bounded(1);
        let id = pool.change_table(|table, now| table.add_waiter(request, sender, now));
        Self {
            pool,
            id,
            request,
            granted,
        }
    }

    /// `None` if `timeout` passes first.
    pub fn wait(&self, timeout: Duration) -> Option<Granted> {
        let grant = self.granted.recv_timeout(timeout).ok();
        if grant.is_none() {
            // The table's rules depend on the time.
            self.pool.change_table(|_, _| {});
        }
        grant.map(|grant| self.accept(grant))
    }

    fn accept(&self, grant: Grant<DecoderPipeline>) -> Granted {
        let mut account = Account {
            pool: self.pool.clone(),
            request: self.request,
            is_creating: false,
            returned: None,
        };
        match grant {
            Grant::Reuse(decoder) => account.returned = Some(decoder),
            Grant::Create(replaced) => {
                drop(replaced);
                account.is_creating = true;
            }
        }
        Granted(account)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool
            .change_table(|table, _| table.remove_waiter(self.id));
        if let Ok(grant) = self.granted.try_recv() {
            drop(self.accept(grant));
        }
    }
}

/// One lease's entry in the table.
struct Account {
    pool: Arc<Pool>,
    request: Request,
    is_creating: bool,
    /// The decoder that the table gets back.
    returned: Option<DecoderPipeline>,
}

impl Account {
    fn end_creation(&mut self, creation: Creation) -> bool {
        std::mem::take(&mut self.is_creating)
            && self
                .pool
                .change_table(|table, now| table.end_creation(creation, now))
    }

    fn end_catch_up(&mut self) {
        let Request {
            purpose, priority, ..
        } = &mut self.request;
        if std::mem::replace(purpose, Purpose::Stream) == Purpose::CatchUp {
            self.pool
                .change_table(|table, _| table.end_catch_up(*priority));
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.end_creation(Creation::Abandoned);
        self.end_catch_up();
        let format = self.request.format;
        let returned = self.returned.take().map(|decoder| (decoder, format));
        self.pool
            .change_table(|table, now| table.give_back(returned, now));
    }
}

/// A free decoder, or the right to create one.
pub struct Granted(Account);

pub struct Refusal {
    pub failure: DisconnectReason,
    /// Decoders have been created for this format before, so the driver has no room for another.
    pub is_for_room: bool,
}

impl Granted {
    pub fn into_lease(
        self,
        create: impl FnOnce() -> Result<DecoderPipeline, DisconnectReason>,
    ) -> Result<Lease, Refusal> {
        let Self(mut account) = self;
        let format = account.request.format;
        let is_reused = account.returned.is_some();
        match account.returned.take().map_or_else(create, Ok) {
            Ok(decoder) => {
                account.end_creation(Creation::Done { format });
                Ok(Lease {
                    decoder,
                    is_reused,
                    account,
                })
            }
            Err(failure) => Err(Refusal {
                failure,
                is_for_room: account.end_creation(Creation::Refused { format }),
            }),
        }
    }
}

/// Dropping it destroys the decoder. [`Self::give_back`] keeps that for the next stream.
pub struct Lease {
    pub decoder: DecoderPipeline,
    /// The decoder has served an earlier lease.
    pub is_reused: bool,
    account: Account,
}

impl Lease {
    pub fn pool(&self) -> &Arc<Pool> {
        &self.account.pool
    }

    pub fn is_catching_up(&self) -> bool {
        self.account.request.purpose == Purpose::CatchUp
    }

    /// Lets the next camera that wakes catch up.
    pub fn end_catch_up(&mut self) {
        self.account.end_catch_up();
    }

    /// A decoder that has followed its stream to another format may not be set up as one created
    /// for that format would be. So it is lent to no other stream.
    pub fn note_format(&mut self, format: u64) {
        if format != self.account.request.format {
            self.account.request.format = NO_FORMAT;
        }
    }

    /// Discards the frames that the decoder holds, so that none reaches another stream.
    pub fn give_back(self) {
        let Self {
            mut decoder,
            mut account,
            ..
        } = self;
        decoder.reset();
        account.returned = Some(decoder);
    }
}
