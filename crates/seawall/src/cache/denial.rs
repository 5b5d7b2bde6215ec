//! Asks the gates, and has a few of their denials checked against the database.

use std::sync::Arc;

use super::shared::Shared;
use super::{Key, Value};
use crate::clock::Moment;
use crate::gate::Verdict;
use crate::key::Text;
use crate::origin::Urgency;
use crate::stats::Count;

impl<K: Key, V: Value> Shared<K, V> {
    /// `trusted_at` is now, if the process has trust.
    #[inline]
    pub fn is_denied(
        self: &Arc<Self>,
        text: &[u8],
        key: impl Fn() -> K,
        trusted_at: Option<Moment>,
    ) -> bool {
        let verdict = match trusted_at {
            _ if self.gates.rule_out(&key) => Verdict::Deny,
            Some(now) => self.gates.judge(text, now),
            None => Verdict::Pass,
        };
        match verdict {
            Verdict::Pass => return false,
            Verdict::Deny => {}
            Verdict::DenyAndCheck => self.check_denial(key(), Text::from_slice(text)),
        }
        self.counters.add(Count::GateDenials, 1);
        true
    }

    #[cold]
    fn check_denial(self: &Arc<Self>, key: K, text: Text) {
        let cache = Arc::clone(self);
        self.spawn(async move {
            let exists = async {
                let load = cache.loader.order(&key, &text, Urgency::Background, None);
                cache.loader.dispatch().for_each(|task| cache.spawn(task));
                load.await.is_ok_and(|loaded| loaded.value.is_some())
            };
            cache.gates.check_denial(&text, exists).await;
        });
    }
}
