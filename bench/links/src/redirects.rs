//! Redirects under full load.

use harness::{SEAWALL, Sheet, Target, Unit, usage};
use testkit::Daemon;

use crate::service::Service;
use crate::traffic::{Mix, Traffic};

const SECONDS: u32 = 4;
/// Long enough to take in the writing of many links' statistics.
const SECONDS_IF_SPREAD: u32 = 20;

pub fn round(sheet: &mut Sheet, mix: Mix, service: &Service, nginx: &Daemon) {
    let (label, target) = match mix {
        Mix::Hot => ("One hot link", Target::OfLimit(0.8)),
        Mix::Unknown => ("Unknown slugs", Target::OfLimit(0.8)),
        Mix::Zipf => ("Zipf", Target::OfLimit(0.8)),
        Mix::Crowd => ("Zipf, each visit from a new address", Target::None),
    };
    let traffic = Traffic::new(&service.links, mix);
    let seconds = if mix.is_spread() {
        SECONDS_IF_SPREAD
    } else {
        SECONDS
    };
    let ours = traffic.send(service.process.port(), seconds);
    // Or the service would write its last statistics on nginx's processor.
    service.wait_until_idle();
    let theirs = traffic.send(nginx.port(), SECONDS);
    let not_found = if mix == Mix::Unknown {
        ours.requests
    } else {
        0
    };
    assert_eq!((ours.refusals, theirs.refusals), (not_found, 0));

    let rate = sheet.row(label, Unit::PerSecond, target);
    rate.record(SEAWALL, ours.rate);
    rate.record_limit("nginx", theirs.rate);
    let wait = sheet.row("… p99", Unit::Seconds, Target::None);
    wait.record(SEAWALL, ours.p99);
    wait.record_limit("nginx", theirs.p99);
    if mix.is_spread() {
        let memory = sheet.row("… peak memory", Unit::Bytes, Target::AtMost(300e6));
        memory.record(SEAWALL, usage::peak_bytes(service.process.id()).unwrap());
    }
}
