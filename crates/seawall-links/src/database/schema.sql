-- Version 1. schema.rs fills in the words that begin with a dollar sign.
-- Times are milliseconds, and days are days, since 1970 in UTC.

-- One row. Every write to links and groups locks it first.
CREATE TABLE IF NOT EXISTS link_state (
    id BIGINT PRIMARY KEY,
    schema_version BIGINT NOT NULL,
    turn BIGINT NOT NULL DEFAULT 0,
    last_link_id BIGINT NOT NULL DEFAULT 0,
    last_group_id BIGINT NOT NULL DEFAULT 0,
    -- The host of the public URL. Its links are stored with an empty domain.
    default_domain VARCHAR(253) NOT NULL DEFAULT '',
    -- Keeps the caches of two databases apart in one Redis.
    namespace VARCHAR(64) NOT NULL,
    -- How many processes have served with Redis and without, and how many of the latter had done
    -- so when the cache in Redis was last cleared.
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
CREATE INDEX $IF_NEW links_by_group ON links (group_id, id);
CREATE INDEX $IF_NEW links_by_target_host ON links (target_host);

-- What a search looks through, in lower case. A narrow table is quicker to scan.
CREATE TABLE IF NOT EXISTS link_texts (
    id $ID PRIMARY KEY,
    words TEXT $BYTEWISE NOT NULL
) $TABLE;

CREATE TABLE IF NOT EXISTS link_groups (
    id $ID PRIMARY KEY,
    name VARCHAR(100) NOT NULL UNIQUE
) $TABLE;

-- The domains that links are on, and how many links each has.
CREATE TABLE IF NOT EXISTS link_domains (
    name VARCHAR(253) PRIMARY KEY,
    links BIGINT NOT NULL
) $TABLE;

-- Where processes have listened, and their public URLs.
CREATE TABLE IF NOT EXISTS link_sites (
    site VARCHAR(260) PRIMARY KEY
) $TABLE;

CREATE TABLE IF NOT EXISTS link_keys (
    name VARCHAR(100) PRIMARY KEY,
    sha256 VARCHAR(64) NOT NULL UNIQUE,
    role VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
) $TABLE;

-- One row. Every write to the tables below locks it first.
CREATE TABLE IF NOT EXISTS visit_state (
    id BIGINT PRIMARY KEY,
    turn BIGINT NOT NULL DEFAULT 0
) $TABLE;

-- A subject is a link's id, or a group's id negated. The day comes first, so that the rows being
-- written lie together.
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

-- The last part that each process wrote, so that none is written twice.
CREATE TABLE IF NOT EXISTS visit_writers (
    id BIGINT PRIMARY KEY,
    part BIGINT NOT NULL,
    day BIGINT NOT NULL
) $TABLE;

-- Deleted subjects. Their figures go two days later, when no visit can be on its way any more.
CREATE TABLE IF NOT EXISTS visit_purges (
    subject BIGINT PRIMARY KEY,
    day BIGINT NOT NULL
) $TABLE;
