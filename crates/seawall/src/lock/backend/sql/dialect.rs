//! All that differs between the three databases' SQL.

pub(super) struct Dialect {
    pub schema: &'static str,
    pub periods_schema: &'static str,
    /// Begins a transaction in which each statement sees all that was committed before it.
    pub begin: &'static str,
    /// The database's clock, in microseconds since 1970.
    pub now: &'static str,
    pub greatest: &'static str,
    /// Whether an upsert names the key that may conflict.
    names_conflict: bool,
    /// What stands before and after the hexadecimal digits of a byte string.
    pub bytes: (&'static str, &'static str),
    pub is_postgres: bool,
}

const POSTGRES: Dialect = Dialect {
    schema: include_str!("schema/postgres.sql"),
    periods_schema: include_str!("schema/postgres_periods.sql"),
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    now: "(date_part('epoch', statement_timestamp()) * 1000000::float8)::bigint",
    greatest: "GREATEST",
    names_conflict: true,
    bytes: (r"E'\\x", "'::bytea"),
    is_postgres: true,
};

const MYSQL: Dialect = Dialect {
    schema: include_str!("schema/mysql.sql"),
    periods_schema: include_str!("schema/mysql_periods.sql"),
    begin: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION",
    now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
    greatest: "GREATEST",
    names_conflict: false,
    bytes: ("x'", "'"),
    is_postgres: false,
};

const SQLITE: Dialect = Dialect {
    schema: include_str!("schema/sqlite.sql"),
    periods_schema: include_str!("schema/sqlite_periods.sql"),
    begin: "BEGIN IMMEDIATE",
    now: "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
    greatest: "max",
    names_conflict: true,
    bytes: ("x'", "'"),
    is_postgres: false,
};

impl Dialect {
    pub fn of_scheme(scheme: &str) -> Option<&'static Self> {
        match scheme {
            "postgres" | "postgresql" => Some(&POSTGRES),
            "mysql" | "mariadb" => Some(&MYSQL),
            "sqlite" => Some(&SQLITE),
            _ => None,
        }
    }

    /// The clause that turns an insert into an update if a row with the same `key` exists.
    pub fn or_update(&self, key: &str) -> String {
        match self.names_conflict {
            true => format!("ON CONFLICT ({key}) DO UPDATE SET"),
            false => "ON DUPLICATE KEY UPDATE".into(),
        }
    }

    /// A literal of hexadecimal digits, so that no name can be read as SQL.
    pub fn literal(&self, text: &str) -> String {
        let (before, after) = self.bytes;
        format!("{before}{}{after}", hex::encode(text))
    }
}
