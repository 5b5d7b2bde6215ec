-- 2027-01-04 swl_CST77GuJFHKs5GCpivF55y7B2dBe1Pj0
BEGIN TRANSACTION;
CREATE TABLE seawall_claims_v1 (
    namespace    TEXT   NOT NULL,
    name         BLOB   NOT NULL,
    place        BIGINT NOT NULL,
    client       BIGINT NOT NULL,
    number       BIGINT NOT NULL,
    mode         BIGINT NOT NULL,
    permits      BIGINT NOT NULL,
    permit_limit BIGINT NOT NULL,
    queued_at    BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    revoked      BIGINT NOT NULL,
    pid          BIGINT NOT NULL,
    host         BLOB   NOT NULL,
    PRIMARY KEY (client, number),
    UNIQUE (namespace, name, place)
) WITHOUT ROWID;
CREATE TABLE seawall_stripes_v1 (
    stripe     BIGINT PRIMARY KEY,
    last_place BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO seawall_stripes_v1 VALUES(39,1799096573177000);
INSERT INTO seawall_stripes_v1 VALUES(50,1799096574479000);
INSERT INTO seawall_stripes_v1 VALUES(62,1799096573416000);
CREATE TABLE link_state (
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
);
INSERT INTO link_state VALUES(1,2,7,4,1,'','','links-VKf8TjMg',0,1,0);
CREATE TABLE links (
    id INTEGER PRIMARY KEY,
    domain VARCHAR(253)  NOT NULL,
    slug VARCHAR(100)  NOT NULL,
    target TEXT NOT NULL,
    target_host VARCHAR(253)  NOT NULL,
    title TEXT NOT NULL,
    -- 0 for none.
    group_id BIGINT NOT NULL,
    enabled BIGINT NOT NULL,
    expires_at BIGINT,
    created_at BIGINT NOT NULL,
    imported_visits BIGINT NOT NULL,
    UNIQUE (slug, domain)
);
INSERT INTO links VALUES(1,'','home','https://to.example/','to.example','Café',1,1,NULL,1799096573271,0);
INSERT INTO links VALUES(2,'other.example','home','https://to.example/other','to.example','',0,1,NULL,1799096573327,0);
INSERT INTO links VALUES(3,'','over','https://to.example/over','to.example','',0,1,1577836800000,1799096573372,0);
INSERT INTO links VALUES(4,'','off','https://to.example/off','to.example','',0,0,NULL,1799096573381,0);
CREATE TABLE link_search (
    created_at BIGINT NOT NULL,
    id BIGINT NOT NULL,
    words TEXT  NOT NULL,
    PRIMARY KEY (created_at, id)
) WITHOUT ROWID;
INSERT INTO link_search VALUES(1799096573271,1,'/home cafe https://to.example/');
INSERT INTO link_search VALUES(1799096573327,2,'other.example/home  https://to.example/other');
INSERT INTO link_search VALUES(1799096573372,3,'/over  https://to.example/over');
INSERT INTO link_search VALUES(1799096573381,4,'/off  https://to.example/off');
CREATE TABLE link_tombstones (
    id INTEGER PRIMARY KEY,
    created_at BIGINT NOT NULL,
    day BIGINT NOT NULL
);
CREATE TABLE link_requests (
    request BIGINT NOT NULL,
    link_id BIGINT NOT NULL,
    day BIGINT NOT NULL,
    PRIMARY KEY (request, link_id)
) WITHOUT ROWID;
CREATE TABLE link_groups (
    id INTEGER PRIMARY KEY,
    name VARCHAR(100) NOT NULL UNIQUE,
    -- The sum over the links that are in the group.
    imported_visits BIGINT NOT NULL DEFAULT 0
);
INSERT INTO link_groups VALUES(1,'Shop',0);
CREATE TABLE link_domains (
    name VARCHAR(253) PRIMARY KEY,
    links BIGINT NOT NULL
);
INSERT INTO link_domains VALUES('other.example',1);
CREATE TABLE link_sites (
    site VARCHAR(260) PRIMARY KEY
);
INSERT INTO link_sites VALUES('localhost:20548');
CREATE TABLE link_processes (
    name VARCHAR(128) PRIMARY KEY,
    number BIGINT NOT NULL,
    heartbeats BIGINT NOT NULL,
    -- 1 if it reached its Redis just before its last heartbeat.
    is_connected BIGINT NOT NULL
);
CREATE TABLE link_keys (
    name VARCHAR(100) PRIMARY KEY,
    sha256 VARCHAR(64) NOT NULL UNIQUE,
    role VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO link_keys VALUES('saved','f91e8b2f9e2d1845b585147948cbd64ea40aafee6e5d8d80564c1f84ecebc071','admin',1799096573250);
CREATE TABLE visit_state (
    id BIGINT PRIMARY KEY,
    turn BIGINT NOT NULL DEFAULT 0
);
INSERT INTO visit_state VALUES(1,3);
CREATE TABLE visit_days (
    day BIGINT NOT NULL,
    subject BIGINT NOT NULL,
    tally BLOB NOT NULL,
    PRIMARY KEY (day, subject)
) WITHOUT ROWID;
INSERT INTO visit_days VALUES(20822,-1,X'029502000181a165909482a82864697265637429920101ac6e6577732e6578616d706c6592010181a746697265666f7892020281a54c696e757892020281a76465736b746f70920202');
INSERT INTO visit_days VALUES(20822,1,X'029502000181a16591ce1741f45b9482a82864697265637429920101ac6e6577732e6578616d706c6592010181a746697265666f7892020281a54c696e757892020281a76465736b746f70920202');
CREATE TABLE visit_totals (
    subject INTEGER PRIMARY KEY,
    visits BIGINT NOT NULL
);
INSERT INTO visit_totals VALUES(-1,2);
INSERT INTO visit_totals VALUES(1,2);
CREATE TABLE visit_salts (
    day INTEGER PRIMARY KEY,
    salt BIGINT
);
INSERT INTO visit_salts VALUES(20822,8214033715143531420);
CREATE TABLE visit_writers (
    id BIGINT PRIMARY KEY,
    part BIGINT NOT NULL,
    day BIGINT NOT NULL
);
INSERT INTO visit_writers VALUES(-2536582766006929784,1,20822);
CREATE TABLE visit_purges (
    subject BIGINT PRIMARY KEY,
    day BIGINT NOT NULL
);
CREATE TABLE seawall_outbox_v1 (namespace VARCHAR(200) NOT NULL, id VARCHAR(32) NOT NULL, body TEXT NOT NULL, repeat_after_ms BIGINT NOT NULL, due_at_ms BIGINT NOT NULL, PRIMARY KEY (namespace, id));
CREATE INDEX links_by_group_and_age ON links (group_id, created_at, id);
CREATE INDEX links_by_target_host ON links (target_host);
COMMIT;
