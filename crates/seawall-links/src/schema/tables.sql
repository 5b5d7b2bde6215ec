-- Version 2. mod.rs fills in the words that begin with a dollar sign.
-- Times are milliseconds, and days are days, since 1970 in UTC.

-- One row. Every transaction that writes links or groups first locks it, by adding one to `turn`.
CREATE TABLE IF NOT EXISTS link_state (
    id BIGINT PRIMARY KEY,
    schema_version BIGINT NOT NULL,
    turn BIGINT NOT NULL DEFAULT 0,
    last_link_id BIGINT NOT NULL DEFAULT 0,
    last_group_id BIGINT NOT NULL DEFAULT 0,
    -- The host of the public URL. Its links are stored with an empty domain.
    default_domain VARCHAR(253) NOT NULL DEFAULT '',
    -- The path of the public URL, such as /go.
    base_path VARCHAR(100) NOT NULL DEFAULT '',
    -- Keeps the caches of two databases apart in one Redis.
    namespace VARCHAR(64) NOT NULL,
    -- How many processes have started to serve with Redis (shared) and without it (solo), and the
    -- value of solo_runs when the cache in Redis was last cleared.
    shared_runs BIGINT NOT NULL DEFAULT 0,
    solo_runs BIGINT NOT NULL DEFAULT 0,
    solo_runs_cleared BIGINT NOT NULL DEFAULT 0
) $TABLE;

CREATE TABLE IF NOT EXISTS links (
    id $ID PRIMARY KEY,
    domain VARCHAR(253) $BYTEWISE NOT NULL,
    slug VARCHAR(100) $BYTEWISE NOT NULL,
    target TEXT NOT NULL,
    target_host VARCHAR(253) $BYTEWISE NOT NULL,
    title TEXT NOT NULL,
    -- 0 for none.
    group_id BIGINT NOT NULL,
    enabled BIGINT NOT NULL,
    expires_at BIGINT,
    created_at BIGINT NOT NULL,
    imported_visits BIGINT NOT NULL,
    UNIQUE (slug, domain)
) $TABLE;
CREATE INDEX $IF_NEW links_by_group_and_age ON links (group_id, created_at, id);
CREATE INDEX $IF_NEW links_by_target_host ON links (target_host);

-- The text that a search looks through, stored in the order of its results.
CREATE TABLE IF NOT EXISTS link_search (
    created_at BIGINT NOT NULL,
    id BIGINT NOT NULL,
    words TEXT $BYTEWISE NOT NULL,
    PRIMARY KEY (created_at, id)
) $CLUSTERED;

-- Links that were deleted lately, so that a search can go on from a page that ended with one.
CREATE TABLE IF NOT EXISTS link_tombstones (
    id $ID PRIMARY KEY,
    created_at BIGINT NOT NULL,
    day BIGINT NOT NULL
) $TABLE;

-- The links that recent calls with an Idempotency-Key have created.
CREATE TABLE IF NOT EXISTS link_requests (
    request BIGINT NOT NULL,
    link_id BIGINT NOT NULL,
    day BIGINT NOT NULL,
    PRIMARY KEY (request, link_id)
) $CLUSTERED;

CREATE TABLE IF NOT EXISTS link_groups (
    id $ID PRIMARY KEY,
    name VARCHAR(100) NOT NULL UNIQUE,
    -- The sum over the links that are in the group.
    imported_visits BIGINT NOT NULL DEFAULT 0
) $TABLE;

-- The domains that links are on, and how many links each has.
CREATE TABLE IF NOT EXISTS link_domains (
    name VARCHAR(253) PRIMARY KEY,
    links BIGINT NOT NULL
) $TABLE;

-- The IP addresses and ports at which processes have listened.
CREATE TABLE IF NOT EXISTS link_sites (
    site VARCHAR(260) PRIMARY KEY
) $TABLE;

-- The processes that serve with Redis, numbered in the order in which they first reached it.
CREATE TABLE IF NOT EXISTS link_processes (
    name VARCHAR(128) PRIMARY KEY,
    number BIGINT NOT NULL,
    heartbeats BIGINT NOT NULL,
    -- 1 if it reached its Redis just before its last heartbeat.
    is_connected BIGINT NOT NULL
) $TABLE;

CREATE TABLE IF NOT EXISTS link_keys (
    name VARCHAR(100) PRIMARY KEY,
    sha256 VARCHAR(64) NOT NULL UNIQUE,
    role VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
) $TABLE;

-- One row. Every transaction that writes figures first locks it, by adding one to `turn`.
CREATE TABLE IF NOT EXISTS visit_state (
    id BIGINT PRIMARY KEY,
    turn BIGINT NOT NULL DEFAULT 0
) $TABLE;

-- A subject is a link's id, or a group's id negated. A group's rows are the sums of the rows of the
-- links that are in it. The day comes first in the key, so that the rows being written lie together.
CREATE TABLE IF NOT EXISTS visit_days (
    day BIGINT NOT NULL,
    subject BIGINT NOT NULL,
    tally $BYTES NOT NULL,
    PRIMARY KEY (day, subject)
) $CLUSTERED;

CREATE TABLE IF NOT EXISTS visit_totals (
    subject $ID PRIMARY KEY,
    visits BIGINT NOT NULL
) $TABLE;

-- A row for each day with visits. Its salt is erased when the next day has ended.
CREATE TABLE IF NOT EXISTS visit_salts (
    day $ID PRIMARY KEY,
    salt BIGINT
) $TABLE;

-- Each process numbers its transactions of visits. `part` is the last number that it committed, so
-- that a transaction which is sent again is not counted twice.
CREATE TABLE IF NOT EXISTS visit_writers (
    id BIGINT PRIMARY KEY,
    part BIGINT NOT NULL,
    day BIGINT NOT NULL
) $TABLE;

-- Deleted subjects, whose figures are erased two days later.
CREATE TABLE IF NOT EXISTS visit_purges (
    subject BIGINT PRIMARY KEY,
    day BIGINT NOT NULL
) $TABLE;
