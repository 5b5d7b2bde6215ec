//! The conformance suite. A case knows nothing of its backend but the URL.
//!
//! A backend cannot miss a part by accident: [`conformance!`] does not compile unless it is told
//! `yes` or `no` for each, and a case that is not listed here is dead code, which fails the lints.

pub mod jobs;
pub mod lease;
pub mod mutex;
pub mod network;
pub mod process;
pub mod queue;
pub mod rwlock;
pub mod semaphore;
pub mod stress;
pub mod unsupported;

/// Makes the suite's tests for the backend at `$url`. The parts that a backend may lack are those
/// in the table of `docs/lock-backends.md`.
macro_rules! conformance {
    (
        $(#[$needs:meta])? url: $url:expr,
        rwlock: $rwlock:tt, semaphore: $semaphore:tt, queue: $queue:tt,
        processes: $processes:tt, network: $network:tt $(,)?
    ) => {
        $crate::suite::cases! { [$($needs)?] $url;
            [yes] mutex::{
                a_holder_excludes_others_until_it_unlocks,
                a_dropped_guard_wakes_the_waiter,
                a_try_succeeds_just_after_the_clients_own_drop,
                a_timeout_leaves_nothing_behind,
                tokens_rise_within_and_across_clients,
                an_owner_reenters_and_others_stay_out,
                any_name_is_a_lock_of_its_own,
                opposite_orders_of_lock_all_do_not_deadlock,
                try_lock_all_takes_all_or_none,
                a_busy_client_does_not_starve_another,
                the_holder_can_be_inspected_and_listed,
                shutdown_releases_holders_and_fails_waiters,
            }
            [yes] lease::{
                a_live_holder_outlasts_its_lease,
                force_unlock_tells_the_holder_before_the_next_grant,
                the_longest_hold_ends_a_guard_that_is_kept,
                a_holder_that_blocks_its_runtime_keeps_its_lock_up_to_max_hold,
            }
            [yes] jobs::{
                one_of_many_callers_runs_in_a_period,
                runs_never_outnumber_their_periods,
                a_run_that_outlasts_its_period_is_not_joined_by_another,
                a_leader_that_loses_its_lock_is_stopped_and_stands_again,
                a_run_that_hangs_ends_at_its_own_longest_hold,
            }
            [$processes] jobs::{ a_killed_run_has_used_its_period_up, }
            [$network] jobs::{ a_leader_that_is_cut_off_stops_before_the_next_begins, }
            [yes] stress::{
                cancelling_at_any_step_leaves_the_lock_free,
                a_mutex_keeps_its_promises_under_random_cancellation,
            }
            [$rwlock] rwlock::{
                readers_share_and_a_writer_is_alone,
                a_downgrade_admits_readers_and_no_writer,
                an_owner_reenters_both_sides,
                an_upgrade_is_an_error,
            }
            [$rwlock] stress::{ a_rwlock_keeps_its_promises_under_random_cancellation, }
            [not $rwlock] unsupported::{ a_rwlock_is_a_clear_error, }
            [$semaphore] semaphore::{
                no_more_than_the_limit_is_given_out,
                another_limit_is_an_error_while_the_name_is_in_use,
                a_large_claim_is_not_overtaken,
            }
            [$semaphore] stress::{ a_semaphore_keeps_its_promises_under_random_cancellation, }
            [not $semaphore] unsupported::{ a_semaphore_is_a_clear_error, }
            [$queue] queue::{
                waiters_are_served_in_order_after_a_long_hold,
                a_reader_between_two_writers_goes_second,
                readers_cannot_starve_a_writer,
                a_cancelled_writer_lets_the_readers_behind_it_in,
                inspection_names_holders_and_waiters,
            }
            [$processes] process::{
                a_killed_holder_frees_the_lock,
                a_paused_holder_wakes_up_invalid_and_fenced,
            }
            [$processes $rwlock] process::{ a_killed_reader_lets_the_writer_in, }
            [$processes $semaphore] process::{ a_killed_process_gives_its_permits_back, }
            [$processes $queue] process::{ killed_waiters_drop_out_together, }
            [$network] stress::{ a_lock_that_changes_hands_all_the_time_can_be_inspected, }
            [$network] network::{
                an_acquire_dropped_before_its_reply_leaves_the_lock_free,
                a_release_sent_again_harms_nobody,
                a_short_break_costs_no_lock,
                a_release_during_the_waiters_reconnect_is_noticed,
                a_cut_off_holder_is_told_before_a_rival_is_granted,
                one_lock_can_have_a_lease_of_its_own,
                a_wrong_wall_clock_cannot_take_a_live_lock,
            }
        }
    };
}

macro_rules! cases {
    ($needs:tt $url:expr; $($when:tt $part:ident::{ $($case:ident,)* })*) => {
        $($($crate::suite::case! { $when $needs $url; $part $case })*)*
    };
}

macro_rules! case {
    ([not no] $($rest:tt)*) => { $crate::suite::case! { [yes] $($rest)* } };
    ([$(yes)+] [$($needs:meta)?] $url:expr; $part:ident $case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$needs])?
        async fn $case() {
            match testkit::Role::current() {
                Some(role) => $crate::child_client::run(role).await,
                None => {
                    let name = concat!(module_path!(), "::", stringify!($case));
                    let fixture = $crate::fixture::Fixture::new($url, name);
                    $crate::suite::$part::$case(&fixture).await;
                }
            }
        }
    };
    ([not yes] $($rest:tt)*) => {};
    ([no $($other:tt)?] $($rest:tt)*) => {};
    ([yes no] $($rest:tt)*) => {};
}

pub(crate) use {case, cases, conformance};
