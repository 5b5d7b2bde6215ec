//! Each subcommand of `seawall-links`, timed from outside.

use harness::programs::seconds;
use harness::{Sheet, Size, Target, Unit, bare};

use crate::service::{Cost, Service};

pub fn round(sheet: &mut Sheet, services: [&Service; 2]) {
    for service in services {
        let (size, database) = (service.size, &service.database);
        let file = service.links.file.path().to_str().unwrap();
        for (
            label,
            target,
            Cost {
                seconds,
                peak_bytes,
            },
        ) in [
            ("`import`", Target::AtMost(60.0), service.import),
            (
                "`import` of the same file again",
                Target::None,
                database.measure(&["import", file]),
            ),
            ("`export`", Target::None, database.measure(&["export"])),
            ("`serve`, until it listens", Target::None, service.start),
        ] {
            sheet
                .row(label, Unit::Seconds, target)
                .record_at(size, seconds);
            sheet
                .row("… peak memory", Unit::Bytes, Target::None)
                .record_at(size, peak_bytes);
        }
        for number in 0..11 {
            let name = &format!("key-{}-{number}", fastrand::u32(..));
            for args in [
                &["key", "create", name][..],
                &["key", "list"],
                &["key", "revoke", name],
            ] {
                let row = sheet.row(&format!("`key {}`", args[1]), Unit::Seconds, Target::None);
                row.record_at(size, seconds(&mut database.command(args)));
                if size == Size::Usual {
                    row.record_limit("`true`", bare::process());
                }
            }
        }
    }
}
