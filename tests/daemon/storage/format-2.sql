-- Turns the store of format-1/events.sql into one of format 2.
CREATE TABLE destinations (sink TEXT PRIMARY KEY, digest TEXT, orphaned_at INTEGER) WITHOUT ROWID;
CREATE TABLE usage (stream TEXT PRIMARY KEY, events INTEGER NOT NULL, bytes INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO usage SELECT 'gate', count(*), sum(length(json) + 64) FROM events;
CREATE TABLE clock (
    confirmed INTEGER NOT NULL, skew INTEGER NOT NULL, grace_until INTEGER NOT NULL, last_alive INTEGER NOT NULL);
CREATE TABLE open_tracks (track TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = 2;
