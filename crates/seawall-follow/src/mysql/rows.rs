//! Finds the rules' values in the binlog's row events.
//!
//! Columns are found by the names in the event's own table map, which are those of the row's time.

use mysql_async::Value;
use mysql_async::binlog::events::{OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType::MYSQL_TYPE_ENUM;

use super::catalog::{Cascade, Catalog, Encoding};
use crate::changes::{Changes, Values};
use crate::column::uuid_text;
use crate::source::Mapping;

/// `event` is `None` if its rows cannot be read.
pub(super) fn add(
    changes: &mut Changes,
    event: Option<&RowsEventData<'_>>,
    map: &TableMapEvent<'_>,
    catalog: &Catalog,
    mapping: &Mapping,
) {
    let name = (
        map.database_name().into_owned(),
        map.table_name().into_owned(),
    );
    let cascades = catalog.cascades.get(&name).map_or(&[][..], Vec::as_slice);
    let rules: Vec<usize> = (0..catalog.tables.len())
        .filter(|&r| catalog.tables[r].name == name)
        .collect();
    let affected = || rules.iter().copied().chain(cascades.iter().map(|c| c.rule));
    if affected().all(|rule| changes.has_all(rule)) {
        return;
    }
    let Some(event) = event else {
        return affected().for_each(|rule| changes.add_all(rule));
    };

    for row in event.rows(map) {
        let Ok((old, new)) = row else {
            return affected().for_each(|rule| changes.add_all(rule));
        };
        let (old, new) = (old.as_ref(), new.as_ref());
        for cascade in cascades.iter().filter(|c| c.is_set_off(old, new)) {
            changes.add_all(cascade.rule);
        }
        for &rule in &rules {
            for row in [old, new].into_iter().flatten() {
                let value = |name: &String| {
                    // A small image of an update has only the columns that it set.
                    let value = find(row, name).or_else(|| find(old?, name))?;
                    text(
                        value,
                        name,
                        catalog.tables[rule].column(name)?.encoding,
                        map,
                    )
                };
                let values: Option<Values> =
                    mapping.rules[rule].columns.iter().map(value).collect();
                changes.add_row(rule, values);
            }
        }
    }
}

impl Cascade {
    fn is_set_off(&self, old: Option<&BinlogRow>, new: Option<&BinlogRow>) -> bool {
        match (old, new, &self.on_update_of) {
            (Some(_), None, _) => self.on_delete,
            (Some(old), Some(new), Some(column)) => match find(new, column) {
                Some(value) => find(old, column) != Some(value),
                // Without names in the binlog, a column is called @0 or the like.
                None => new
                    .columns_ref()
                    .iter()
                    .any(|c| c.name_ref().starts_with(b"@")),
            },
            _ => false,
        }
    }
}

fn find<'a>(row: &'a BinlogRow, name: &str) -> Option<&'a BinlogValue<'a>> {
    let mut columns = row.columns_ref().iter();
    row.as_ref(columns.position(|column| column.name_ref() == name.as_bytes())?)
}

/// `None` if the text cannot be told, and `Some(None)` for NULL.
fn text(
    value: &BinlogValue<'_>,
    column: &str,
    encoding: Encoding,
    map: &TableMapEvent<'_>,
) -> Option<Option<Box<str>>> {
    let BinlogValue::Value(value) = value else {
        return None;
    };
    let text = match value {
        Value::NULL => return Some(None),
        Value::Int(number) => match enum_labels(column, map) {
            Some(labels) => decode(labels.get(usize::try_from(number - 1).ok()?)?, encoding)?,
            None => number.to_string(),
        },
        Value::UInt(number) => number.to_string(),
        Value::Date(year, month, day, ..) => format!("{year:04}-{month:02}-{day:02}"),
        Value::Bytes(bytes) => decode(bytes, encoding)?,
        _ => return None,
    };
    Some(Some(text.into()))
}

fn decode(bytes: &[u8], encoding: Encoding) -> Option<String> {
    match encoding {
        Encoding::Ascii if !bytes.is_ascii() => None,
        Encoding::Ascii | Encoding::Utf8 => String::from_utf8(bytes.to_vec()).ok(),
        Encoding::Uuid => {
            // The binlog leaves trailing zeros out.
            let mut padded = bytes.to_vec();
            padded.resize(bytes.len().max(16), 0);
            uuid_text(&padded)
        }
    }
}

/// The labels of the column, if it is an enum. The binlog has an enum's value as its number.
fn enum_labels(column: &str, map: &TableMapEvent<'_>) -> Option<Vec<Vec<u8>>> {
    let fields = || map.iter_optional_meta().flatten();
    let enums = fields().find_map(|field| match field {
        OptionalMetadataField::EnumStrValue(enums) => Some(enums),
        _ => None,
    })?;
    let index = fields().find_map(|field| match field {
        OptionalMetadataField::ColumnName(names) => {
            (names.iter_names()).position(|name| name.is_ok_and(|name| name.name() == column))
        }
        _ => None,
    })?;
    let is_enum = |index: &usize| matches!(map.get_column_type(*index), Ok(Some(MYSQL_TYPE_ENUM)));
    if !is_enum(&index) {
        return None;
    }
    let own = enums.iter_values().nth((0..index).filter(is_enum).count());
    let labels = own.and_then(Result::ok);
    let labels = labels.iter().flat_map(|labels| labels.values());
    Some(labels.map(|label| label.value_raw().to_vec()).collect())
}
