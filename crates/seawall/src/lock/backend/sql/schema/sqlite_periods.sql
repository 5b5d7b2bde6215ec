CREATE TABLE IF NOT EXISTS seawall_periods_v1 (
    namespace TEXT   NOT NULL,
    name      BLOB   NOT NULL,
    ends_at   BIGINT NOT NULL,
    PRIMARY KEY (namespace, name),
    UNIQUE (namespace, ends_at, name)
) WITHOUT ROWID;
