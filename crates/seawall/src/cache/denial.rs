//! Asks the gates, and has a few of their denials checked against the database.

use std::sync::Arc;

use super::shared::Shared;
use super::{Key, Value};
use crate::clock::Moment;
use crate::gate::GateDecision;
use crate::key::Text;
use crate::origin::{Depth, Errand, Urgency};
use crate::stats::{Count, ReadKind, Samples};
use crate::{Alarm, AlarmKind, Attack};

impl<K: Key, V: Value> Shared<K, V> {
    /// `trusted_at` is now, if the process has trust.
    #[inline]
    pub fn is_denied(
        self: &Arc<Self>,
        text: &[u8],
        key: impl Fn() -> K,
        trusted_at: Option<Moment>,
    ) -> bool {
        let decision = match trusted_at {
            _ if self.gates.rule_out(&key) => GateDecision::Deny,
            Some(now) => self.gates.decide(text, now),
            None => GateDecision::Pass,
        };
        match decision {
            GateDecision::Pass => return false,
            GateDecision::Deny => {}
            GateDecision::DenyAndCheck => self.check_denial(key(), Text::from_slice(text)),
        }
        self.counters
            .add_read(&[Count::GateDenials], ReadKind::Unknown, text);
        true
    }

    #[cold]
    fn check_denial(self: &Arc<Self>, key: K, text: Text) {
        let cache = Arc::clone(self);
        self.spawn(async move {
            let exists = async {
                let errand = Errand {
                    key,
                    text: text.clone(),
                    urgency: Urgency::Background,
                    depth: Depth::default(),
                };
                let load = cache.loader.order(errand, None);
                cache.loader.dispatch().for_each(|task| cache.spawn(task));
                load.await.is_ok_and(|loaded| loaded.value.is_some())
            };
            if cache.gates.was_bypassed(&text, exists).await {
                cache.raise_bypass(&text);
            }
        });
    }

    fn raise_bypass(&self, text: &[u8]) {
        let message = "the gate denied a key that exists: a writer inserts without invalidating";
        let (kind, attack) = (AlarmKind::GateBypassed, Some(Attack::Penetration));
        let alarm = Alarm::new(kind, attack, &self.name, message.to_owned());
        let key = self.counters.samples_keys().then(|| Samples::show(text));
        self.invalidator.wall.monitor().raise(alarm.with_keys(key));
    }
}
