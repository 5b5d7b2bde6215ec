//! Links to and from files.

mod cells;
mod columns;
mod dates;
pub mod export;
pub mod import;
mod report;
mod rows;
mod spreadsheet;
