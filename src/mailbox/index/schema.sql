-- What the store lists. A name that is known without its place has a place that starts with '?'.
CREATE TABLE places (
    place TEXT PRIMARY KEY,
    folder TEXT NOT NULL,
    shelf TEXT NOT NULL,
    name TEXT NOT NULL,
    plain TEXT NOT NULL,      -- the name as it compares
    role INTEGER NOT NULL,
    task TEXT NOT NULL,       -- the task id's key, or ''
    stamp TEXT NOT NULL,
    arrival INTEGER NOT NULL,
    unread INTEGER NOT NULL,
    hash TEXT,
    problem TEXT,
    tries INTEGER NOT NULL DEFAULT 0,
    retry_at INTEGER,
    seen INTEGER NOT NULL     -- when a listing last showed it
) WITHOUT ROWID;
CREATE INDEX places_by_task ON places (task);
CREATE INDEX places_to_retry ON places (retry_at) WHERE retry_at IS NOT NULL;

-- The messages that were read or written. They outlive their places.
CREATE TABLE texts (
    task TEXT NOT NULL,
    plain TEXT NOT NULL,
    hash TEXT NOT NULL,
    name TEXT NOT NULL,
    arrival INTEGER NOT NULL,
    signer TEXT,              -- the key that it was verified against
    re TEXT,
    long TEXT,                -- the hash of its whole text, where that is an attachment
    text TEXT NOT NULL,
    UNIQUE (task, plain, hash)
);
CREATE INDEX texts_long ON texts (task, long) WHERE long IS NOT NULL;

-- The whole text of long messages, once loaded, for searching.
CREATE TABLE long_texts (task TEXT NOT NULL, hash TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (task, hash));

CREATE TABLE cards (name TEXT, key TEXT, seq INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (name, key)) WITHOUT ROWID;
CREATE TABLE heard (name TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE history (plain TEXT PRIMARY KEY) WITHOUT ROWID;

-- The board, as last drawn.
CREATE TABLE tasks (
    task TEXT NOT NULL,
    opener TEXT NOT NULL,
    id TEXT NOT NULL,
    opened INTEGER NOT NULL,
    round INTEGER NOT NULL,
    status TEXT NOT NULL,
    assignee TEXT,
    title TEXT,
    listed INTEGER NOT NULL,
    archived INTEGER NOT NULL,
    held INTEGER NOT NULL,
    history INTEGER NOT NULL,
    partial INTEGER NOT NULL,
    open INTEGER NOT NULL,
    flagged INTEGER NOT NULL, -- it has a held, forged or stray file
    due INTEGER,
    want INTEGER,
    since INTEGER NOT NULL,   -- when this machine saw its round, status or beat change
    note TEXT,                -- why the worker is not starting it
    beat INTEGER,             -- the number of the round's latest note
    patience INTEGER NOT NULL, -- how many milliseconds after `since` it is overdue
    delay INTEGER NOT NULL,   -- how many seconds after `since` it becomes due
    after TEXT,               -- its dependencies, as JSON pairs of key and opener
    waits INTEGER NOT NULL,   -- whether they can still hold it back
    PRIMARY KEY (task, opener)
) WITHOUT ROWID;
CREATE INDEX tasks_by_age ON tasks (opened, length(task), task, opener);
CREATE INDEX tasks_due ON tasks (due, opened, length(task), task) WHERE due IS NOT NULL;
CREATE INDEX tasks_open ON tasks (assignee) WHERE open;
CREATE INDEX tasks_wanting ON tasks (want, opened) WHERE want IS NOT NULL;

-- The files addressed to us. The journal knows for sure which were read.
CREATE TABLE mail (task TEXT NOT NULL, hash TEXT NOT NULL, seen INTEGER NOT NULL DEFAULT 0, UNIQUE (task, hash));
CREATE INDEX mail_unseen ON mail (seen) WHERE NOT seen;

-- The task ids that hooks and notices have yet to look at.
CREATE TABLE changed (seq INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT NOT NULL UNIQUE);
-- The shared memory entries that verified, and the places on IMA of files that did not.
CREATE TABLE memories (name TEXT PRIMARY KEY, signer TEXT NOT NULL, text TEXT NOT NULL);
CREATE TABLE void_memories (place TEXT, signer TEXT, PRIMARY KEY (place, signer)) WITHOUT ROWID;
