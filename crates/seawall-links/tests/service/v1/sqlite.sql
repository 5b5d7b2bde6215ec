-- 2027-01-04 swl_1OXgLTN0gyvtgtr53OvBNBenxcpNteKv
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
INSERT INTO seawall_stripes_v1 VALUES(39,1799075065501000);
INSERT INTO seawall_stripes_v1 VALUES(50,1799075066574000);
INSERT INTO seawall_stripes_v1 VALUES(62,1799075065770000);
CREATE TABLE link_state (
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
);
INSERT INTO link_state VALUES(1,1,6,4,1,'','links-gv7Kij1E',0,1,0);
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
INSERT INTO links VALUES(1,'','home','https://to.example/','to.example','Café',1,1,NULL,1799075065627,0);
INSERT INTO links VALUES(2,'other.example','home','https://to.example/other','to.example','',0,1,NULL,1799075065666,0);
INSERT INTO links VALUES(3,'','over','https://to.example/over','to.example','',0,1,1577836800000,1799075065697,0);
INSERT INTO links VALUES(4,'','off','https://to.example/off','to.example','',0,0,NULL,1799075065721,0);
CREATE TABLE link_texts (
    id INTEGER PRIMARY KEY,
    words TEXT  NOT NULL
);
INSERT INTO link_texts VALUES(1,'/home café https://to.example/');
INSERT INTO link_texts VALUES(2,'other.example/home  https://to.example/other');
INSERT INTO link_texts VALUES(3,'/over  https://to.example/over');
INSERT INTO link_texts VALUES(4,'/off  https://to.example/off');
CREATE TABLE link_groups (
    id INTEGER PRIMARY KEY,
    name VARCHAR(100) NOT NULL UNIQUE
);
INSERT INTO link_groups VALUES(1,'Shop');
CREATE TABLE link_domains (
    name VARCHAR(253) PRIMARY KEY,
    links BIGINT NOT NULL
);
INSERT INTO link_domains VALUES('other.example',1);
CREATE TABLE link_sites (
    site VARCHAR(260) PRIMARY KEY
);
INSERT INTO link_sites VALUES('localhost:12924');
CREATE TABLE link_keys (
    name VARCHAR(100) PRIMARY KEY,
    sha256 VARCHAR(64) NOT NULL UNIQUE,
    role VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO link_keys VALUES('saved','e32352560f0578d2ae18b8f75c3f444dabd35131960f716c13926f3d32e4ed29','admin',1799075065580);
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
INSERT INTO visit_days VALUES(20822,-1,X'0194020081a16591ce802e3b2d949292ac6e6577732e6578616d706c650192a82864697265637429019192a746697265666f78029192a54c696e7578029192a76465736b746f7002');
INSERT INTO visit_days VALUES(20822,1,X'0194020081a16591ce802e3b2d949292ac6e6577732e6578616d706c650192a82864697265637429019192a746697265666f78029192a54c696e7578029192a76465736b746f7002');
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
INSERT INTO visit_salts VALUES(20822,6216723071598765506);
CREATE TABLE visit_writers (
    id BIGINT PRIMARY KEY,
    part BIGINT NOT NULL,
    day BIGINT NOT NULL
);
INSERT INTO visit_writers VALUES(-4721625272344659620,2,20822);
CREATE TABLE visit_purges (
    subject BIGINT PRIMARY KEY,
    day BIGINT NOT NULL
);
CREATE TABLE seawall_outbox_v1 (namespace VARCHAR(200) NOT NULL, id VARCHAR(32) NOT NULL, body TEXT NOT NULL, repeat_after_ms BIGINT NOT NULL, due_at_ms BIGINT NOT NULL, PRIMARY KEY (namespace, id));
CREATE INDEX links_by_group ON links (group_id, id);
CREATE INDEX links_by_target_host ON links (target_host);
COMMIT;
