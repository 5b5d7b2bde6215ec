BEGIN TRANSACTION;
CREATE TABLE seawall_periods_v1 (
    namespace TEXT   NOT NULL,
    name      BLOB   NOT NULL,
    ends_at   BIGINT NOT NULL,
    PRIMARY KEY (namespace, name),
    UNIQUE (namespace, ends_at, name)
) WITHOUT ROWID;
INSERT INTO seawall_periods_v1 VALUES('seawall',X'6461696c792f7265706f7274',4102444800000000);
COMMIT;
