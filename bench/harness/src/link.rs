//! The way to a Redis, which may be some way off.

use std::time::Duration;

use testkit::{Proxy, Redis};

/// The proxy's timer rounds up to its next millisecond, and then wakes a little late.
const TIMER_SLACK: Duration = Duration::from_micros(990);

/// Where clients reach a Redis, for as long as this is kept.
pub struct Link {
    pub url: String,
    pub port: u16,
    _proxy: Option<Proxy>,
}

impl Link {
    /// Direct, or through a proxy with which a round trip takes about `millis`.
    pub fn new(redis: &Redis, millis: Option<u64>) -> Self {
        let proxy = millis.map(|millis| {
            let proxy = redis.proxy();
            proxy.delay_replies(Duration::from_millis(millis) - TIMER_SLACK);
            proxy
        });
        Self {
            url: proxy
                .as_ref()
                .map_or(redis.url(), |proxy| redis.url_via(proxy)),
            port: proxy.as_ref().map_or(redis.port(), Proxy::port),
            _proxy: proxy,
        }
    }
}
