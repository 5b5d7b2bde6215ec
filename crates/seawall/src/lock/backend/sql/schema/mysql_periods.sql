CREATE TABLE IF NOT EXISTS seawall_periods_v1 (
    namespace VARBINARY(100) NOT NULL,
    name      VARBINARY(1024) NOT NULL,
    ends_at   BIGINT NOT NULL,
    PRIMARY KEY (namespace, name),
    UNIQUE (namespace, ends_at, name)
) ENGINE = InnoDB;
