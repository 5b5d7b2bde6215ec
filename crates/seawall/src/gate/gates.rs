//! The gates of one cache, at work.

use std::sync::{Arc, Weak};

use tokio_util::task::AbortOnDropHandle;

use super::builder::FilterBuilder;
use super::local_filter::LocalFilter;
use super::{GateKind, Predicate, Test};
use crate::clock::Moment;
use crate::coherence::{Coherence, InvalidateOptions, Subscriber};
use crate::key::{ErasedKey, Text};
use crate::store::{Change, Subject};
use crate::{Seawall, name};

pub(crate) enum GateDecision {
    Pass,
    Deny,
    /// Deny, and call [`Gates::was_bypassed`].
    DenyAndCheck,
}

pub(crate) struct Gates {
    predicates: Vec<Predicate>,
    filtering: Option<Filtering>,
}

struct Filtering {
    cache: Arc<str>,
    coherence: Arc<Coherence>,
    local_filter: Arc<LocalFilter>,
    _builder: AbortOnDropHandle<()>,
}

impl Gates {
    pub(crate) fn start(
        wall: &Seawall,
        cache: &Arc<str>,
        version: u32,
        gates: Vec<GateKind>,
    ) -> Self {
        let (mut predicates, mut filtering) = (Vec::new(), None);
        for gate in gates {
            match gate.test {
                Test::Predicate(predicate) => predicates.push(predicate),
                Test::Filter(design, scan) => {
                    let builder = FilterBuilder {
                        cache: Arc::clone(cache),
                        version,
                        design,
                        scan,
                        local_filter: Arc::new(LocalFilter::new()),
                        coherence: Arc::clone(wall.coherence()),
                    };
                    filtering = Some(Filtering::start(wall, builder));
                }
            }
        }
        Self {
            predicates,
            filtering,
        }
    }

    /// `trusted_at` is now, if the process has trust. Without it only the predicates count.
    pub(crate) fn decide(&self, key: &ErasedKey, trusted_at: Option<Moment>) -> GateDecision {
        match self.filtering.as_ref().zip(trusted_at) {
            _ if !self.predicates.iter().all(|may_exist| may_exist(key)) => GateDecision::Deny,
            Some((filtering, now)) => filtering.local_filter.decide(&key.text, now),
            None => GateDecision::Pass,
        }
    }

    /// The quick case for a process with trust: the filter denies the key, and no check is due.
    #[inline]
    pub(crate) fn denies_unchecked(&self, text: &[u8], now: Moment) -> bool {
        let filtering = self.filtering.as_ref();
        filtering.is_some_and(|filtering| filtering.local_filter.denies_unchecked(text, now))
    }

    /// Whether a denied key `exists` that no writer announces. If so, the gate is rebuilt, unless
    /// that has just been tried.
    pub(crate) async fn was_bypassed(
        &self,
        text: &Text,
        exists: impl Future<Output = bool>,
    ) -> bool {
        let Some(filtering) = &self.filtering else {
            return false;
        };
        let was_bypassed = filtering.local_filter.was_bypassed(text, exists).await;
        if was_bypassed && filtering.local_filter.may_rebuild() {
            let gate = name::gate_of(&filtering.cache).into();
            let changes = Change::parts(&gate, Subject::Everything);
            // If it is deferred, it is sent later.
            let _ = filtering
                .coherence
                .invalidate(changes, InvalidateOptions::default())
                .await;
        }
        was_bypassed
    }

    pub(crate) fn is_open(&self, now: Moment) -> bool {
        self.filtering.as_ref().is_some_and(|filtering| {
            filtering.local_filter.current().is_none() || !filtering.coherence.trust.holds(now)
        })
    }

    pub(crate) async fn ready(&self) {
        if let Some(Filtering {
            local_filter,
            coherence,
            ..
        }) = &self.filtering
        {
            let mut is_ready = local_filter.is_ready.subscribe();
            tokio::select! {
                _ = is_ready.wait_for(|&is_ready| is_ready) => {}
                () = coherence.closed() => {}
            }
        }
    }
}

impl Filtering {
    fn start(wall: &Seawall, builder: FilterBuilder) -> Self {
        let subscriber: Weak<dyn Subscriber> = Arc::downgrade(&builder.local_filter) as _;
        let coherence = wall.coherence();
        coherence.subscribe(&builder.cache, Weak::clone(&subscriber));
        coherence.subscribe(&name::gate_of(&builder.cache), subscriber);
        wall.join();
        Self {
            cache: Arc::clone(&builder.cache),
            coherence: Arc::clone(coherence),
            local_filter: Arc::clone(&builder.local_filter),
            _builder: AbortOnDropHandle::new(wall.runtime().spawn(builder.run())),
        }
    }
}
