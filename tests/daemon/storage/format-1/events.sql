PRAGMA auto_vacuum = FULL;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE identity (value TEXT NOT NULL);
INSERT INTO identity VALUES('B9C93C65F3B239372491380C0E807F1D');
CREATE TABLE topics (
        topic INTEGER PRIMARY KEY, stream TEXT NOT NULL, type TEXT NOT NULL, label TEXT);
INSERT INTO topics VALUES(1,'gate','stream_up',NULL);
INSERT INTO topics VALUES(2,'gate','track_started','motion');
INSERT INTO topics VALUES(3,'gate','zone_entered','motion');
INSERT INTO topics VALUES(4,'gate','zone_dwell','motion');
INSERT INTO topics VALUES(5,'gate','line_crossed','motion');
INSERT INTO topics VALUES(6,'gate','zone_left','motion');
INSERT INTO topics VALUES(7,'gate','track_ended','motion');
CREATE TABLE events (
        number INTEGER PRIMARY KEY, topic INTEGER NOT NULL, time INTEGER NOT NULL,
        stored INTEGER NOT NULL, id BLOB NOT NULL, json TEXT NOT NULL);
INSERT INTO events VALUES(1,1,1798785002136,1798785002155,X'01a2cff0eaab70679b93911a62298ba5','{"v":1,"type":"stream_up","id":"01a2cff0-eaab-7067-9b93-911a62298ba5","stream":"gate","frame":0,"time":"2027-01-01T06:30:02.136Z","clock":"arrival","width":128,"height":96}');
INSERT INTO events VALUES(2,2,1798785003736,1798785003743,X'01a2cff0f0de70c1a143ed2912de7cf6','{"v":1,"type":"track_started","id":"01a2cff0-f0de-70c1-a143-ed2912de7cf6","stream":"gate","frame":16,"time":"2027-01-01T06:30:03.736Z","clock":"arrival","track":1,"label":"motion","score":0.9,"box":[4,40,13,20],"velocity":[29.3,0.0]}');
INSERT INTO events VALUES(3,3,1798785003736,1798785003743,X'01a2cff0f0de70c1a143ed2a1409faab','{"v":1,"type":"zone_entered","id":"01a2cff0-f0de-70c1-a143-ed2a1409faab","stream":"gate","frame":16,"time":"2027-01-01T06:30:03.736Z","clock":"arrival","track":1,"label":"motion","zone":"all"}');
INSERT INTO events VALUES(4,4,1798785004736,1798785004745,X'01a2cff0f4c975189687ed6baa778fd5','{"v":1,"type":"zone_dwell","id":"01a2cff0-f4c9-7518-9687-ed6baa778fd5","stream":"gate","frame":26,"time":"2027-01-01T06:30:04.736Z","clock":"arrival","track":1,"label":"motion","zone":"all","seconds":1.0}');
INSERT INTO events VALUES(5,5,1798785005438,1798785005447,X'01a2cff0f78771b7b45e71ab6eb04cc3','{"v":1,"type":"line_crossed","id":"01a2cff0-f787-71b7-b45e-71ab6eb04cc3","stream":"gate","frame":33,"time":"2027-01-01T06:30:05.438Z","clock":"arrival","track":1,"label":"motion","line":"door","direction":"in"}');
INSERT INTO events VALUES(6,6,1798785007436,1798785007441,X'01a2cff0ff5174579686ba1454884f6b','{"v":1,"type":"zone_left","id":"01a2cff0-ff51-7457-9686-ba1454884f6b","stream":"gate","frame":53,"time":"2027-01-01T06:30:07.436Z","clock":"arrival","track":1,"label":"motion","zone":"all","seconds":3.6}');
INSERT INTO events VALUES(7,7,1798785007436,1798785007441,X'01a2cff0ff5174579686ba15f661fde4','{"v":1,"type":"track_ended","id":"01a2cff0-ff51-7457-9686-ba15f661fde4","stream":"gate","frame":53,"time":"2027-01-01T06:30:07.436Z","clock":"arrival","track":1,"label":"motion","score":0.9,"box":[125,40,3,20],"velocity":[28.1,0.0],"seconds":4.1}');
INSERT INTO events VALUES(8,2,1798785011736,1798785011745,X'01a2cff110207250a41cf7ea02717223','{"v":1,"type":"track_started","id":"01a2cff1-1020-7250-a41c-f7ea02717223","stream":"gate","frame":96,"time":"2027-01-01T06:30:11.736Z","clock":"arrival","track":2,"label":"motion","score":0.9,"box":[4,40,13,20],"velocity":[29.3,0.0]}');
INSERT INTO events VALUES(9,3,1798785011736,1798785011745,X'01a2cff110207250a41cf7ebdcff5046','{"v":1,"type":"zone_entered","id":"01a2cff1-1020-7250-a41c-f7ebdcff5046","stream":"gate","frame":96,"time":"2027-01-01T06:30:11.736Z","clock":"arrival","track":2,"label":"motion","zone":"all"}');
CREATE TABLE places (sink TEXT PRIMARY KEY, number INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO places VALUES('hook',0);
CREATE INDEX topics_by_name ON topics (stream, type, label);
CREATE INDEX events_by_topic ON events (topic, time);
COMMIT;
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
