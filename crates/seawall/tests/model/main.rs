//! An exhaustive check of promise C2 on a small model of the protocol in `docs/failover-design.md`.
//!
//! The model has one key, one write, up to two members, and one change of primary. Any message may be
//! late or lost, and the replica may lag by any amount. The writer may fail to reach the entry's shard,
//! and does nothing after its `Ok`, as if it had died.

mod protocol;
mod state;

use protocol::{Protocol, Rule};
use state::Failing::{self, EntryShard, LogShard, OnlyPrimary};
use state::Scenario::{LateReplies, Load, ShardAway, TwoMembers};
use stateright::{Checker, HasDiscoveries, Model};

const C2: &str = "no old value after Ok";

fn c2_holds_when(failing: Failing) {
    let on_a_cluster = (failing != OnlyPrimary).then_some(ShardAway);
    for scenario in [Load, LateReplies, TwoMembers]
        .into_iter()
        .chain(on_a_cluster)
    {
        let protocol = Protocol {
            scenario,
            failing,
            without: None,
        };
        let checker = protocol.checker().spawn_bfs().join();
        println!("{scenario:?}: {} states", checker.unique_state_count());
        // This also checks that the cases of interest are reached, such as a kept entry.
        checker.assert_properties();
    }
}

#[test]
fn c2_holds_when_the_only_primary_is_replaced() {
    c2_holds_when(OnlyPrimary);
}

#[test]
fn c2_holds_when_the_shard_with_the_log_is_replaced() {
    c2_holds_when(LogShard);
}

#[test]
fn c2_holds_when_the_shard_with_the_entry_is_replaced() {
    c2_holds_when(EntryShard);
}

#[test]
fn c2_is_broken_without_any_one_rule() {
    let cases = [
        (Rule::WriterWaitsForMembers, LateReplies, OnlyPrimary),
        (Rule::TrustCountsFromTheRequest, LateReplies, OnlyPrimary),
        (Rule::InvalidationRevokesTheLease, Load, OnlyPrimary),
        (Rule::InvalidationDetachesTheLoad, Load, OnlyPrimary),
        (
            Rule::EntriesOfAnotherEpochAreMisses,
            LateReplies,
            OnlyPrimary,
        ),
        (
            Rule::WriterWaitsForTheOldPrimarysMembers,
            LateReplies,
            OnlyPrimary,
        ),
        (
            Rule::ChangeReachesReplicasOrWitnesses,
            LateReplies,
            OnlyPrimary,
        ),
        (
            Rule::WitnessIsForgottenOnlyOnceReplicated,
            LateReplies,
            OnlyPrimary,
        ),
        (Rule::CopyListsTheWitness, LateReplies, OnlyPrimary),
        (Rule::CopyIsRecent, LateReplies, OnlyPrimary),
        (Rule::ServerHasNotRestarted, LateReplies, OnlyPrimary),
        (Rule::WitnessReplaysItsChanges, LateReplies, OnlyPrimary),
        (
            Rule::WitnessNeverReturnsToTheOldPrimary,
            LateReplies,
            OnlyPrimary,
        ),
        (Rule::ReadsWaitForTheRepair, LateReplies, OnlyPrimary),
        (Rule::RepairStartsAtTheShardsMarker, LateReplies, EntryShard),
        (Rule::LogRefusesThePreviousRun, Load, EntryShard),
        (Rule::WriterRecordsMissedDeletions, ShardAway, EntryShard),
        (
            Rule::MemberLearnsOfThemBeforeItAcknowledges,
            ShardAway,
            EntryShard,
        ),
        (
            Rule::RepairDeletesBeforeItRemovesTheRecord,
            ShardAway,
            EntryShard,
        ),
        (
            Rule::MarkerStaysBeforeMissedDeletions,
            ShardAway,
            EntryShard,
        ),
    ];
    for (rule, scenario, failing) in cases {
        let without = Some(rule);
        let checker = Protocol {
            scenario,
            failing,
            without,
        }
        .checker();
        let checker = checker.finish_when(HasDiscoveries::AnyFailures);
        let violation = checker.spawn_bfs().join().discovery(C2);
        assert!(violation.is_some(), "C2 holds without {rule:?}");
    }
}
