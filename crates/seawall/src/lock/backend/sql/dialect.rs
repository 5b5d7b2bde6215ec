//! All that differs between the three databases' SQL.

pub(super) struct Dialect {
    pub schema: &'static str,
    /// Begins a transaction in which each statement sees all that was committed before it.
    pub begin: &'static str,
    /// The database's clock, in microseconds since 1970.
    pub now: &'static str,
    pub greatest: &'static str,
    /// Makes an insert of a stripe that exists an update.
    pub or_update: &'static str,
    /// What stands before and after the hexadecimal digits of a byte string.
    pub bytes: (&'static str, &'static str),
    pub can_notify: bool,
}

const POSTGRES: Dialect = Dialect {
    schema: include_str!("postgres.sql"),
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    now: "(date_part('epoch', statement_timestamp()) * 1000000::float8)::bigint",
    greatest: "GREATEST",
    or_update: "ON CONFLICT (stripe) DO UPDATE SET",
    bytes: (r"E'\\x", "'::bytea"),
    can_notify: true,
};

const MYSQL: Dialect = Dialect {
    schema: include_str!("mysql.sql"),
    begin: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION",
    now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
    greatest: "GREATEST",
    or_update: "ON DUPLICATE KEY UPDATE",
    bytes: ("x'", "'"),
    can_notify: false,
};

const SQLITE: Dialect = Dialect {
    schema: include_str!("sqlite.sql"),
    begin: "BEGIN IMMEDIATE",
    now: "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
    greatest: "max",
    or_update: "ON CONFLICT (stripe) DO UPDATE SET",
    bytes: ("x'", "'"),
    can_notify: false,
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

    /// A literal of hexadecimal digits, so that no name can be read as SQL.
    pub fn literal(&self, text: &str) -> String {
        let (before, after) = self.bytes;
        format!("{before}{}{after}", hex::encode(text))
    }
}
