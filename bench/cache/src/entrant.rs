//! Contenders in any language, which are given whole loops to run.

use std::hint::black_box;

use crate::contenders::{Contender, Named, Setup};
use crate::crowd::read_each;
use crate::keys::Keys;
use crate::stopwatch::seconds_a_call;

pub trait Entrant: Named + Sized {
    /// A new client, with an empty local tier.
    async fn enter(setup: &Setup) -> Self;

    /// Has `callers` read each key once between them. Gives the seconds, and the number of loads.
    async fn read(&mut self, setup: &Setup, keys: &Keys, callers: usize) -> (f64, u64);

    /// The seconds of one read, while `threads` go round `reads`, whose length is a power of two.
    async fn hit(&mut self, reads: &[String], threads: usize) -> f64;

    async fn leave(self) {}
}

impl<C: Contender> Entrant for C {
    async fn enter(setup: &Setup) -> Self {
        C::connect(setup).await
    }

    async fn read(&mut self, setup: &Setup, keys: &Keys, callers: usize) -> (f64, u64) {
        let (seconds, _) = read_each(self, keys.clone(), callers).await;
        (seconds, setup.database.take_queries())
    }

    async fn hit(&mut self, reads: &[String], threads: usize) -> f64 {
        seconds_a_call(threads, async |number| {
            let key = black_box(&reads[number & (reads.len() - 1)]);
            assert!(matches!(self.get(key).await, Ok(Some(_))));
        })
    }
}
