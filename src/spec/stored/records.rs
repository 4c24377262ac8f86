//! All the records, their file in the state folder, and how two copies of them are merged.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Keys;

pub const RECORDS_FILE: &str = "records.json";
const FORMAT: u32 = 1;
/// The version of what a single server writes, which never replaces a record of a fleet.
const LOCAL: u64 = 0;
/// How many deletions of each section a fleet remembers, for nodes that were away.
const MAX_DELETIONS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Streams,
    Alerts,
}

impl Section {
    pub const ALL: [Self; 2] = [Self::Streams, Self::Alerts];

    pub fn name(self) -> &'static str {
        match self {
            Self::Streams => "streams",
            Self::Alerts => "alerts",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// How often the name has been written in a fleet; [`LOCAL`] if a single server wrote it last.
    version: u64,
    /// Unique to this write, and ordered by time.
    pub id: Uuid,
    /// `None` marks a deletion.
    keys: Option<Keys>,
    /// Set if `keys` has masks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<MaskedPicture>,
}

/// The picture on which a record's masks were drawn. A config file may change it later.
#[derive(Serialize, Deserialize)]
pub struct MaskedPicture {
    /// That of a file's camera, so that the masks follow it to a new name.
    pub address: Option<String>,
    pub rotate: i64,
}

/// Without the address, which may hold a password.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.id, self.keys)
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

type Table = BTreeMap<String, Arc<Record>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Records {
    format: u32,
    streams: Table,
    alerts: Table,
    #[serde(skip)]
    pub unreadable: Option<Unreadable>,
}

/// The fleet has records that this node cannot open.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub reason: String,
    /// The streams to which they give privacy masks. The node must not run those.
    pub masked: Vec<String>,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            format: FORMAT,
            streams: Table::new(),
            alerts: Table::new(),
            unreadable: None,
        }
    }
}

impl Records {
    /// Reads the file in the state `folder`, which need not exist.
    pub fn read(folder: &Path) -> io::Result<Self> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let path = folder.join(RECORDS_FILE);
        match std::fs::read(&path).and_then(|json| Self::from_json(&json)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Self::default()),
            read => read.map_err(|error| {
                let path = path.display();
                let message = format!(
                    "cannot read {path}, with the cameras, rules and privacy masks that the API stored: {error}"
                );
                io::Error::new(error.kind(), message)
            }),
        }
    }

    pub fn from_json(json: &[u8]) -> io::Result<Self> {
        match serde_json::from_slice::<Self>(json) {
            Ok(records) if records.format == FORMAT => Ok(records),
            Ok(_) => Err(io::Error::other("a later release of sightd wrote it")),
            // Serde's own message may repeat a password.
            Err(error) => Err(io::Error::other(format!(
                "it is damaged at column {}; restore it from a backup, or delete it to do without them",
                error.column()
            ))),
        }
    }

    /// It holds the URLs and the passwords.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key of a record is a string")
    }

    pub fn is_empty(&self) -> bool {
        Section::ALL.iter().all(|&section| self.count(section) == 0)
    }

    pub fn count(&self, section: Section) -> usize {
        self.iter(section).count()
    }

    /// Whether there is a record of this name in the section that has this name.
    pub fn contains(&self, section: &str, name: &str) -> bool {
        let mut sections = Section::ALL.into_iter();
        sections.any(|one| one.name() == section && self.keys(one, name).is_some())
    }

    pub fn masked_streams(&self) -> Vec<String> {
        let streams = self.iter(Section::Streams);
        let masked = streams.filter(|(_, keys, _)| keys.contains_key("masks"));
        masked.map(|(name, ..)| name.clone()).collect()
    }

    /// The records that are not deleted.
    pub(in crate::spec) fn iter(
        &self,
        section: Section,
    ) -> impl Iterator<Item = (&String, &Keys, &Record)> {
        let records = self.table(section).iter();
        records.filter_map(|(name, record)| Some((name, record.keys.as_ref()?, &**record)))
    }

    pub(in crate::spec) fn keys(&self, section: Section, name: &str) -> Option<&Keys> {
        self.table(section).get(name)?.keys.as_ref()
    }

    /// The keys of a stream that has masks, and the picture on which they were drawn.
    pub(in crate::spec) fn masked_stream(&self, name: &str) -> Option<(&Keys, &MaskedPicture)> {
        let record = self.streams.get(name)?;
        record.keys.as_ref().zip(record.masked.as_ref())
    }

    pub(super) fn id(&self, section: Section, name: &str) -> Option<Uuid> {
        let record = self.table(section).get(name)?;
        record.keys.as_ref().map(|_| record.id)
    }

    /// Writes a record, or with no `keys` deletes it.
    pub(super) fn set(
        &mut self,
        section: Section,
        name: &str,
        keys: Option<Keys>,
        masked: Option<MaskedPicture>,
        is_shared: bool,
    ) {
        let table = self.table_mut(section);
        let next = table.get(name).map_or(LOCAL, |old| old.version) + 1;
        let record = Record {
            version: if is_shared { next } else { LOCAL },
            id: Uuid::now_v7(),
            keys,
            masked,
        };
        table.insert(name.to_owned(), Arc::new(record));
    }

    /// Takes each of `other`'s records that is later than its own, so that the nodes of a fleet agree
    /// again after NATS has lost its data. What it wrote as a single server always gives way.
    pub fn merge(&mut self, other: &Self) {
        for section in Section::ALL {
            let table = self.table_mut(section);
            for (name, theirs) in other.table(section) {
                let own = table.get(name).filter(|own| own.version != LOCAL);
                if own.map(|own| (own.version, own.id)) < Some((theirs.version, theirs.id)) {
                    table.insert(name.clone(), theirs.clone());
                }
            }
        }
        self.forget_deletions(true);
    }

    /// The section and the name of each record of a single server that `merged` has replaced.
    pub fn local_ones_replaced_in<'a>(
        &'a self,
        merged: &'a Self,
    ) -> impl Iterator<Item = (Section, &'a String)> {
        let changed = self.changed_since(merged);
        changed.filter(|&(section, name)| self.table(section)[name].version == LOCAL)
    }

    /// Only a fleet needs to remember deletions, and only the latest.
    pub fn forget_deletions(&mut self, is_shared: bool) {
        let kept = if is_shared { MAX_DELETIONS } else { 0 };
        for section in Section::ALL {
            let table = self.table_mut(section);
            let deletions = table.values().filter(|record| record.keys.is_none());
            let mut ids: Vec<_> = deletions.map(|record| record.id).collect();
            ids.sort_unstable();
            if let Some(&last) = ids.iter().rev().nth(kept) {
                table.retain(|_, record| record.keys.is_some() || record.id > last);
            }
        }
    }

    /// The section and the name of each record that `earlier` does not have.
    pub fn changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Section, &'a String)> {
        Section::ALL.into_iter().flat_map(move |section| {
            let records = self.table(section).iter();
            let changed = records
                .filter(move |&(name, record)| earlier.table(section).get(name) != Some(record));
            changed.map(move |(name, _)| (section, name))
        })
    }

    fn table(&self, section: Section) -> &Table {
        match section {
            Section::Streams => &self.streams,
            Section::Alerts => &self.alerts,
        }
    }

    fn table_mut(&mut self, section: Section) -> &mut Table {
        match section {
            Section::Streams => &mut self.streams,
            Section::Alerts => &mut self.alerts,
        }
    }
}
