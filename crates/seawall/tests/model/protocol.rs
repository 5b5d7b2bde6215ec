//! The steps that the model's processes and servers can take, and the rules that guard them.

use stateright::{Model, Property};

use crate::C2;
use crate::state::*;

/// The rules that C2 rests on. `docs/failover-design.md` gives the reason for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    WriterWaitsForMembers,
    TrustCountsFromTheRequest,
    InvalidationRevokesTheLease,
    InvalidationDetachesTheLoad,
    EntriesOfAnotherEpochAreMisses,
    WriterWaitsForTheOldPrimarysMembers,
    ChangeReachesReplicasOrWitnesses,
    WitnessIsForgottenOnlyOnceReplicated,
    CopyListsTheWitness,
    CopyIsRecent,
    ServerHasNotRestarted,
    WitnessReplaysItsChanges,
    WitnessNeverReturnsToTheOldPrimary,
    ReadsWaitForTheRepair,
    RepairStartsAtTheShardsMarker,
    LogRefusesThePreviousRun,
    WriterRecordsMissedDeletions,
    MemberLearnsOfThemBeforeItAcknowledges,
    RepairDeletesBeforeItRemovesTheRecord,
    MarkerStaysBeforeMissedDeletions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Commit,
    Delete(Run),
    FailToDelete(Run),
    Append,
    Return,
    Sync(usize, Run),
    Receive(usize),
    Expire(usize, Run),
    Forget(usize),
    /// So much time passes that the witness is forgotten whatever the replica holds.
    Outlast(usize),
    Mark,
    Evict,
    Repair(Run),
    EndRepair,
    Claim(Run),
    Fill(Run),
    Replicate,
    Promote,
    Restart,
    CarryOver(usize),
    BeginEpoch,
    Complete,
}

pub struct Protocol {
    pub scenario: Scenario,
    pub failing: Failing,
    pub without: Option<Rule>,
}

impl Model for Protocol {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self.scenario)]
    }

    fn actions(&self, _: &State, steps: &mut Vec<Step>) {
        use Step::*;
        steps.extend([Commit, Append, Return, Mark]);
        steps.extend([Replicate, Promote, Restart, BeginEpoch, Complete]);
        let members = match self.scenario {
            Scenario::TwoMembers => 0..2,
            _ => 0..1,
        };
        for run in [Run::First, Run::Second] {
            steps.push(Delete(run));
            steps.extend(members.clone().flat_map(|m| [Sync(m, run), Expire(m, run)]));
            if matches!(self.scenario, Scenario::Load | Scenario::ShardAway) {
                steps.extend([Claim(run), Fill(run)]);
            }
            if self.scenario == Scenario::ShardAway {
                steps.extend([FailToDelete(run), Repair(run), EndRepair, Evict]);
            }
        }
        steps.extend(members.flat_map(|m| [Receive(m), Forget(m), Outlast(m), CarryOver(m)]));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        self.take(&mut next, step)?;
        self.erase_what_no_step_reads(&mut next);
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(C2, |protocol: &Self, state: &State| {
                state.writer != Writer::Returned || !protocol.can_read_old_value(state)
            }),
            Property::sometimes("an entry is kept", |protocol: &Self, state: &State| {
                let kept = protocol.readable(state, Run::Second);
                kept.is_some_and(|entry| entry.epoch == Run::First)
            }),
            Property::sometimes("Ok without a member", |_, state: &State| {
                state.writer == Writer::Returned && !state.members[LOADER].has_applied
            }),
            Property::sometimes("Ok without the replica", |_, state: &State| {
                state.writer == Writer::Returned && !state.logs[1].has_change
            }),
        ]
    }
}

/// Makes a step impossible unless `condition` holds.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl Protocol {
    fn has(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn require_by(&self, rule: Rule, condition: bool) -> Option<()> {
        require(condition || !self.has(rule))
    }

    /// Which copy of the log a process reaches in `run`.
    fn log(&self, run: Run) -> usize {
        usize::from(run == Run::Second && self.failing != Failing::EntryShard)
    }

    fn shard(&self, run: Run) -> usize {
        usize::from(run == Run::Second && self.failing != Failing::LogShard)
    }

    fn is_usable(&self, state: &State, run: Run) -> bool {
        match run {
            Run::First => state.failover < Failover::Complete,
            Run::Second => state.failover >= Failover::Adopted,
        }
    }

    /// The entry that a read in `run` would be answered with.
    fn readable(&self, state: &State, run: Run) -> Option<Entry> {
        let is_early = run == Run::Second && state.failover == Failover::Promoted;
        require(self.is_usable(state, run) || is_early && !self.has(Rule::ReadsWaitForTheRepair))?;
        let entry = state.shards[self.shard(run)].entry?;
        let is_of_this_epoch = entry.epoch == state.logs[self.log(run)].epoch;
        self.require_by(Rule::EntriesOfAnotherEpochAreMisses, is_of_this_epoch)?;
        require(entry.is_after_change || self.has_reader_unaware_of_missed(state, run))?;
        Some(entry)
    }

    /// A member with trust goes by its last sync. Any other process asks the log, which answers only
    /// in its own run.
    fn has_reader_unaware_of_missed(&self, state: &State, run: Run) -> bool {
        let log = &state.logs[self.log(run)];
        let is_unaware =
            |member: &Member| member.has_trust && member.run == run && !member.knows_missed;
        self.scenario != Scenario::ShardAway
            || log.run == run && !log.has_missed
            || state.members.iter().any(is_unaware)
    }

    fn can_read_old_value(&self, state: &State) -> bool {
        let is_old = |member: &Member| member.has_trust && member.local == Some(Value::Old);
        let stored = [Run::First, Run::Second].map(|run| self.readable(state, run));
        state.members.iter().any(is_old) || stored.iter().flatten().any(|e| e.value == Value::Old)
    }

    fn take(&self, state: &mut State, step: Step) -> Option<()> {
        match step {
            Step::Commit => {
                require(state.writer == Writer::Idle)?;
                state.writer = Writer::Committed;
            }
            Step::Delete(run) | Step::FailToDelete(run) => {
                // A writer starts again if the primary changes before its `Ok`.
                require(match state.writer {
                    Writer::Deleted(before)
                    | Writer::Missed(before)
                    | Writer::Appended(before, _) => before < run,
                    writer => writer == Writer::Committed,
                })?;
                require(self.is_usable(state, run))?;
                state.writer = Writer::Missed(run);
                if step == Step::Delete(run) {
                    self.delete(&mut state.shards[self.shard(run)]);
                    state.writer = Writer::Deleted(run);
                }
            }
            Step::Evict => {
                require(state.failover == Failover::NotYet)?;
                state.shards[0].entry = None;
            }
            Step::Repair(run) => {
                require(self.is_usable(state, run) && state.logs[self.log(run)].has_missed)?;
                if self.has(Rule::RepairDeletesBeforeItRemovesTheRecord) {
                    self.delete(&mut state.shards[self.shard(run)]);
                }
                state.repaired_in = Some(run);
            }
            Step::EndRepair => {
                let run = state.repaired_in.take()?;
                let log = &mut state.logs[self.log(run)];
                log.has_missed &= log.run != run;
            }
            Step::Append => self.append(state)?,
            Step::Return => self.return_ok(state)?,
            Step::Sync(member, run) => self.sync(state, member, run)?,
            Step::Receive(member) => self.receive(state, member)?,
            Step::Expire(member, run) => self.expire(state, member, run)?,
            Step::Forget(member) => {
                require(state.failover == Failover::NotYet)?;
                let is_replicated = !state.logs[1].members[member].is_listed();
                self.require_by(Rule::WitnessIsForgottenOnlyOnceReplicated, is_replicated)?;
                forget(state, member)?;
            }
            Step::Outlast(member) => {
                require(state.failover < Failover::Adopted)?;
                forget(state, member)?;
                state.is_too_old[member] = true;
            }
            Step::Mark => {
                require(self.failing == Failing::EntryShard)?;
                require(state.failover == Failover::NotYet && state.logs[0].has_change)?;
                self.require_by(
                    Rule::MarkerStaysBeforeMissedDeletions,
                    !state.logs[0].has_missed,
                )?;
                state.shards[0].is_marked = true;
            }
            Step::Claim(run) => self.claim(state, run)?,
            Step::Fill(run) => self.fill(state, run)?,
            Step::Replicate => {
                require(state.failover == Failover::NotYet)?;
                if self.failing != Failing::LogShard {
                    state.shards[1] = state.shards[0];
                }
                if self.failing != Failing::EntryShard {
                    state.logs[1] = state.logs[0];
                    state.is_too_old = [false; 2];
                }
            }
            Step::Promote => {
                require(state.failover == Failover::NotYet)?;
                state.failover = Failover::Promoted;
            }
            Step::Restart => {
                require(state.failover == Failover::NotYet)?;
                let snapshot = State::new(self.scenario);
                (state.shards[1], state.logs[1]) = (snapshot.shards[1], snapshot.logs[1]);
                state.has_restarted = self.failing != Failing::EntryShard;
                state.failover = Failover::Promoted;
            }
            Step::CarryOver(witness) => self.carry_over(state, witness)?,
            Step::BeginEpoch => {
                require(state.failover == Failover::Promoted)?;
                state.logs[self.log(Run::Second)] = Log {
                    run: Run::Second,
                    epoch: Run::Second,
                    has_change: false,
                    has_missed: false,
                    members: [Membership::Forgotten; 2],
                };
                state.failover = Failover::Adopted;
            }
            Step::Complete => {
                require(state.failover == Failover::Adopted)?;
                for member in &mut state.members {
                    self.end_trust(member, Run::First);
                }
                state.failover = Failover::Complete;
            }
        }
        Some(())
    }

    /// Makes states equal that differ only in what can no longer matter.
    fn erase_what_no_step_reads(&self, state: &mut State) {
        if state.failover < Failover::Adopted {
            return;
        }
        state.is_too_old = [false; 2];
        state.has_restarted = false;
        if state.failover == Failover::Complete {
            if matches!(
                state.writer,
                Writer::Deleted(Run::First) | Writer::Missed(Run::First)
            ) {
                state.writer = Writer::Committed;
            }
            state.members.iter_mut().for_each(|m| m.has_vouched = false);
            state.shards = [state.shards[self.shard(Run::Second)]; 2];
            if !matches!(state.writer, Writer::Appended(Run::First, _)) {
                state.logs = [state.logs[self.log(Run::Second)]; 2];
            }
        }
    }

    fn delete(&self, shard: &mut Shard) {
        shard.entry = None;
        shard.has_lease &= !self.has(Rule::InvalidationRevokesTheLease);
    }

    fn append(&self, state: &mut State) -> Option<()> {
        let (Writer::Deleted(run) | Writer::Missed(run)) = state.writer else {
            return None;
        };
        let is_current = run == Run::Second || state.failover < Failover::Adopted;
        match self.failing {
            Failing::EntryShard => self.require_by(Rule::LogRefusesThePreviousRun, is_current)?,
            // Neither the replicas nor the Sentinels confirm an append on a replaced primary.
            _ => require(is_current)?,
        }
        let log = &mut state.logs[self.log(run)];
        log.has_change = true;
        if state.writer == Writer::Missed(run) && self.has(Rule::WriterRecordsMissedDeletions) {
            // A repair that read the log before this append leaves the record in place.
            (log.has_missed, state.repaired_in) = (true, None);
        }
        let awaited = log.members.map(|member| member == Membership::Listed);
        state.writer = Writer::Appended(run, awaited);
        Some(())
    }

    fn return_ok(&self, state: &mut State) -> Option<()> {
        let Writer::Appended(run, awaited) = state.writer else {
            return None;
        };
        self.require_by(Rule::WriterWaitsForMembers, awaited == [false; 2])?;
        if run == Run::Second {
            let has_waited = state.failover == Failover::Complete;
            self.require_by(Rule::WriterWaitsForTheOldPrimarysMembers, has_waited)?;
        } else if self.failing != Failing::EntryShard {
            let is_covered = |m| matches!(m, Membership::Acknowledged | Membership::Forgotten);
            let is_witnessed = state.logs[0].members.into_iter().all(is_covered);
            let is_replicated = state.logs[1].has_change || state.has_restarted;
            let is_safe = is_replicated || is_witnessed;
            self.require_by(Rule::ChangeReachesReplicasOrWitnesses, is_safe)?;
        }
        state.writer = Writer::Returned;
        Some(())
    }

    /// A hint and its acknowledgement do what two syncs do, less the trust, so need no steps.
    fn sync(&self, state: &mut State, index: usize, run: Run) -> Option<()> {
        require(self.is_usable(state, run))?;
        let (log, member) = (&mut state.logs[self.log(run)], &mut state.members[index]);
        require(log.run == run)?;
        let is_returning = run == Run::First && member.has_vouched;
        self.require_by(Rule::WitnessNeverReturnsToTheOldPrimary, !is_returning)?;
        let acknowledges = log.has_change && member.has_applied && member.run == run;
        log.members[index] = match acknowledges {
            true => Membership::Acknowledged,
            false => Membership::Listed,
        };
        member.reply = Some(Reply {
            run,
            epoch: log.epoch,
            has_change: log.has_change,
            has_missed: log.has_missed,
            grants_trust: true,
        });
        if acknowledges {
            self.stop_waiting(state, index, run);
        }
        if self.scenario != Scenario::LateReplies {
            self.receive(state, index)?;
        }
        Some(())
    }

    fn receive(&self, state: &mut State, index: usize) -> Option<()> {
        let member = &mut state.members[index];
        let reply = member.reply.take()?;
        let is_new_change = reply.has_change && !(member.has_applied && member.run == reply.run);
        // After a new epoch a held value is served only as stale, which is promise C4's concern.
        if is_new_change || reply.epoch != member.epoch {
            member.local = None;
            if let (LOADER, Some(load)) = (index, &mut state.load) {
                load.is_detached |= self.has(Rule::InvalidationDetachesTheLoad);
            }
        }
        member.knows_missed =
            reply.has_missed && self.has(Rule::MemberLearnsOfThemBeforeItAcknowledges);
        (member.run, member.epoch) = (reply.run, reply.epoch);
        (member.has_applied, member.has_trust) = (reply.has_change, reply.grants_trust);
        Some(())
    }

    fn expire(&self, state: &mut State, member: usize, run: Run) -> Option<()> {
        let log = &mut state.logs[self.log(run)];
        require(log.run == run && log.members[member].is_listed())?;
        log.members[member] = Membership::Lapsed;
        self.end_trust(&mut state.members[member], run);
        self.stop_waiting(state, member, run);
        Some(())
    }

    fn end_trust(&self, member: &mut Member, run: Run) {
        // One log serves both runs when only the entry's shard fails over.
        let is_from_it =
            |from| from == run || run == Run::Second && self.log(from) == self.log(run);
        member.has_trust &= !is_from_it(member.run);
        if let Some(reply) = member.reply.as_mut().filter(|reply| is_from_it(reply.run)) {
            reply.grants_trust &= !self.has(Rule::TrustCountsFromTheRequest);
        }
    }

    fn stop_waiting(&self, state: &mut State, member: usize, run: Run) {
        if let Writer::Appended(appended, awaited) = &mut state.writer
            && self.log(*appended) == self.log(run)
        {
            awaited[member] = false;
        }
    }

    fn claim(&self, state: &mut State, run: Run) -> Option<()> {
        require(state.load.is_none() && self.is_usable(state, run))?;
        require(self.readable(state, run).is_none())?;
        let (value, epoch) = (state.row(), state.logs[self.log(run)].epoch);
        state.shards[self.shard(run)].has_lease = true;
        // Each lease has a token of its own, so an earlier load's lease is of no use to this one.
        state.shards[1 - self.shard(run)].has_lease = false;
        state.load = Some(Load {
            entry: Entry {
                value,
                epoch,
                is_after_change: self.scenario == Scenario::ShardAway
                    && state.logs[self.log(run)].has_change,
            },
            is_detached: false,
        });
        Some(())
    }

    /// A fill goes to whichever primary its process has by then, even before the repair.
    fn fill(&self, state: &mut State, run: Run) -> Option<()> {
        require(run == Run::First || state.failover > Failover::NotYet)?;
        let load = state.load.take()?;
        let shard = &mut state.shards[self.shard(run)];
        if std::mem::take(&mut shard.has_lease) {
            shard.entry = Some(load.entry);
        }
        if !load.is_detached {
            state.members[LOADER].local = Some(load.entry.value);
        }
        Some(())
    }

    fn carry_over(&self, state: &mut State, witness: usize) -> Option<()> {
        require(state.failover == Failover::Promoted)?;
        let log = &mut state.logs[self.log(Run::Second)];
        self.require_by(Rule::CopyListsTheWitness, log.members[witness].is_listed())?;
        self.require_by(Rule::CopyIsRecent, !state.is_too_old[witness])?;
        self.require_by(Rule::ServerHasNotRestarted, !state.has_restarted)?;

        let is_replayed = !log.has_change
            && state.members[witness].has_applied
            && self.has(Rule::WitnessReplaysItsChanges);
        log.has_change |= is_replayed;
        let shard = &mut state.shards[self.shard(Run::Second)];
        let is_past_the_marker = self.failing == Failing::EntryShard
            && log.has_change
            && !shard.is_marked
            && self.has(Rule::RepairStartsAtTheShardsMarker);
        if is_replayed || is_past_the_marker {
            self.delete(shard);
        }
        log.run = Run::Second;
        state.members[witness].has_vouched = true;
        state.failover = Failover::Adopted;
        Some(())
    }
}

fn forget(state: &mut State, member: usize) -> Option<()> {
    let membership = &mut state.logs[0].members[member];
    require(*membership == Membership::Lapsed)?;
    *membership = Membership::Forgotten;
    Some(())
}
