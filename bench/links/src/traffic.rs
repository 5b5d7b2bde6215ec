//! Load from `wrk`, which has the second processor.

use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;

use fastrand::Rng;
use harness::Zipf;
use harness::programs::output;
use tempfile::NamedTempFile;

use crate::links::{self, Links};
use crate::service::Service;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/requests.lua");
const REQUESTS: usize = 3_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Hot,
    Unknown,
    /// The link of rank n has a share of 1/n, and all visits come from one address.
    Zipf,
    /// The same, with a new address for each visit.
    Crowd,
}

impl Mix {
    /// Whether it goes over all the links.
    pub fn is_spread(self) -> bool {
        matches!(self, Self::Zipf | Self::Crowd)
    }
}

/// A list of requests, drawn anew each time.
pub struct Traffic(NamedTempFile);

pub struct Outcome {
    pub requests: u64,
    /// Answers of 400 and above.
    pub refusals: u64,
    pub rate: f64,
    pub p99: f64,
}

impl Traffic {
    pub fn new(links: &Links, mix: Mix) -> Self {
        let mut random = Rng::new();
        let mut popular = Zipf::new(links.slugs.len() as u64, 1.0, random.u64(..));
        let slugs = (0..REQUESTS).map(|_| match mix {
            Mix::Hot => links.slugs[0].clone(),
            Mix::Unknown => links::slug(&mut random),
            Mix::Zipf | Mix::Crowd => links.slugs[popular.next().unwrap() as usize].clone(),
        });
        Self::of(slugs, mix == Mix::Crowd)
    }

    fn of(slugs: impl Iterator<Item = String>, is_crowd: bool) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut records = BufWriter::new(file.as_file());
        for (number, slug) in (0..).zip(slugs) {
            let address = Ipv4Addr::from(0x0a00_0001 + if is_crowd { number } else { 0 });
            write!(records, "{slug}{address:<15}").unwrap();
        }
        records.into_inner().unwrap();
        Self(file)
    }

    pub fn send(&self, port: u16, seconds: u32) -> Outcome {
        self.send_on(64, port, seconds)
    }

    fn send_on(&self, connections: u32, port: u16, seconds: u32) -> Outcome {
        let mut wrk = testkit::program("taskset", "util-linux");
        wrk.args(["-c", "1"])
            .arg(testkit::program("wrk", "wrk").get_program());
        wrk.args([
            "-t1",
            &format!("-c{connections}"),
            &format!("-d{seconds}s"),
            "--timeout=10s",
            "-s",
            SCRIPT,
        ]);
        wrk.arg(format!("http://127.0.0.1:{port}"))
            .arg(self.0.path());
        let printed = output(&mut wrk);
        let figures = printed.split_once("result").unwrap().1.split_whitespace();
        let figures: Vec<u64> = figures.map(|figure| figure.parse().unwrap()).collect();
        let [requests, micros, p99, refusals, 0] = figures[..] else {
            panic!("connections failed:\n{printed}");
        };
        Outcome {
            requests,
            refusals,
            rate: requests as f64 * 1e6 / micros as f64,
            p99: p99 as f64 / 1e6,
        }
    }
}

/// Visits every link, so that Redis has them all, and then lets the popular ones fill the memory.
pub fn warm(service: &Service) {
    let (links, port, mut visited) = (&service.links, service.process.port(), 0);
    while visited < links.slugs.len() {
        let rest = Traffic::of(links.slugs[visited..].iter().cloned(), false);
        visited += rest.send_on(500, port, 5).requests as usize;
    }
    Traffic::new(links, Mix::Zipf).send(port, 15);
}
