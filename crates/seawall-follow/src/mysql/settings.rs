//! Checks that the server's settings give the binlog what the rules need.
//!
//! A session may differ from them, and they may change later. The reader then clears where it
//! cannot tell the keys.

use std::collections::HashMap;

use super::catalog::Catalog;
use super::connection::Connection;
use crate::error::{Error, Result};
use crate::source::Mapping;

pub(super) async fn check(
    connection: &mut Connection,
    catalog: &Catalog,
    mapping: &Mapping,
) -> Result<()> {
    let (only, ignored) = connection.binlog_status().await?.filters;
    for (schema, _) in catalog.tables.iter().map(|table| &table.name) {
        let has = |list: &str| list.split(',').any(|name| name == schema);
        let is_logged = has(&only) || only.is_empty() && !has(&ignored);
        if !is_logged {
            return Err(Error::setup(
                format!("the binlog leaves the database {schema:?} out"),
                "take binlog_do_db and binlog_ignore_db out of the configuration, and restart",
            ));
        }
    }

    let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('binlog_format', 'binlog_row_metadata', \
               'binlog_row_image', 'log_bin_compress', 'gtid_mode')";
    let settings: HashMap<String, String> = connection.all(sql).await?.into_iter().collect();
    if !settings.contains_key("binlog_row_metadata") {
        return Err(Error::setup(
            "the binlog has no names of columns",
            "upgrade to MySQL 8.0 or MariaDB 10.5",
        ));
    }
    let mut wanted = vec![
        ("binlog_format", "ROW"),
        ("binlog_row_metadata", "FULL"),
        ("log_bin_compress", "OFF"),
    ];
    if !catalog.has_only_primary_keys(mapping) {
        wanted.push(("binlog_row_image", "FULL"));
    }
    wanted.push(("gtid_mode", "ON"));

    let (mut wrong, mut statements) = (Vec::new(), Vec::new());
    for (name, value) in wanted {
        if let Some(actual) = settings.get(name).filter(|actual| *actual != value) {
            wrong.push(format!("{name} is {actual}"));
            statements.push(match name {
                // Only the executed GTIDs tell which commits readers can see. The mode moves by
                // one step at a time.
                "gtid_mode" => "SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE; \
                    SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = ON;".to_owned(),
                _ => format!("SET GLOBAL {name} = {value};"),
            });
        }
    }
    if wrong.is_empty() {
        return Ok(());
    }
    Err(Error::setup(
        format!(
            "the server's {} (change its configuration file too)",
            wrong.join(" and ")
        ),
        statements.join(" "),
    ))
}
