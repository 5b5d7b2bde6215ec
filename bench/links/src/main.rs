//! `seawall-links` with up to a million links, beside an nginx that only says `return 302`.

mod commands;
mod links;
mod redirects;
mod routes;
mod service;
mod traffic;
mod upgrade;

use std::cell::LazyCell;
use std::process::ExitCode;

use harness::{Runner, Size};

use crate::service::Service;
use crate::traffic::Mix;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let runner = Runner::from_args("links");
    let usual = LazyCell::new(|| Service::start(Size::Usual));
    let large = LazyCell::new(|| Service::start(Size::Tenfold));
    let nginx = LazyCell::new(service::nginx);
    let warm = LazyCell::new(|| traffic::warm(&large));

    runner
        .run("commands", 1, async |sheet| {
            commands::round(sheet, [&usual, &large])
        })
        .await;
    runner
        .run("upgrade", 1, async |sheet| upgrade::round(sheet))
        .await;
    for (name, rounds, mix) in [
        ("hot", 3, Mix::Hot),
        ("unknown", 3, Mix::Unknown),
        ("zipf", 3, Mix::Zipf),
        ("crowd", 1, Mix::Crowd),
    ] {
        let round = async |sheet: &mut _| {
            if mix.is_spread() {
                LazyCell::force(&warm);
            }
            redirects::round(sheet, mix, &large, &nginx);
        };
        runner.run(name, rounds, round).await;
    }
    if runner.wants("routes") {
        // The statistics of the redirects may still be on their way.
        large.wait_until_idle();
    }
    runner
        .run("routes", 11, async |sheet| {
            routes::round(sheet, [&usual, &large], &nginx)
        })
        .await;
    runner.finish()
}
