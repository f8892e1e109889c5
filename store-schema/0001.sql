-- Hashes are 32 bytes, times are milliseconds since 1970.

-- An object is in the store exactly when it has a row here.
CREATE TABLE object (
    hash    BLOB PRIMARY KEY,
    name    TEXT NOT NULL,     -- it lies at objects/HASH-NAME
    refs    BLOB NOT NULL,     -- its references' hashes, sorted and joined
    size    INTEGER NOT NULL,  -- the sum of its files' sizes
    entries INTEGER NOT NULL,
    created INTEGER NOT NULL,
    used    INTEGER NOT NULL,
    boot    TEXT,              -- the boot that wrote it; '' while it is in doubt; NULL once a later one has read it back
    listing BLOB               -- of a tiny object; any other's is a file
) STRICT, WITHOUT ROWID;

-- Further store paths of an object, where derivations of several names gave it.
CREATE TABLE label (
    object BLOB NOT NULL REFERENCES object ON DELETE CASCADE,
    name   TEXT NOT NULL,
    PRIMARY KEY (object, name)
) STRICT, WITHOUT ROWID;

-- Records outlive their objects, so `object` is no foreign key. The rowid gives their order in time.
CREATE TABLE record (
    key        BLOB NOT NULL,
    object     BLOB NOT NULL,
    name       TEXT NOT NULL,
    built_here INTEGER NOT NULL,
    signatures BLOB NOT NULL,
    UNIQUE (key, object)
) STRICT;

-- The URLs that have met a download's pin. Only their hashes, since a URL may hold a secret.
CREATE TABLE witness (
    key BLOB NOT NULL,
    url BLOB NOT NULL,
    PRIMARY KEY (key, url)
) STRICT, WITHOUT ROWID;

-- What each name's latest run took, for planning the next.
CREATE TABLE cost (
    name        TEXT PRIMARY KEY,
    millis      INTEGER NOT NULL,
    peak_memory INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
