CREATE TABLE IF NOT EXISTS seawall_claims_v1 (
    namespace    TEXT   NOT NULL,
    name         BYTEA  NOT NULL,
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
    host         BYTEA  NOT NULL,
    PRIMARY KEY (client, number),
    UNIQUE (namespace, name, place)
);
CREATE TABLE IF NOT EXISTS seawall_stripes_v1 (
    stripe     BIGINT PRIMARY KEY,
    last_place BIGINT NOT NULL
);
