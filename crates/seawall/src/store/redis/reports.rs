use std::time::Duration;

use async_trait::async_trait;

use super::{RedisStore, shared};
use crate::redis::Script;
use crate::store::{Member, ReportStore, StoreResult};

static WRITE_REPORT: Script = Script::new(include_str!("write_report.lua"));
static LIST_REPORTS: Script = Script::new(include_str!("list_reports.lua"));
static REMOVE_REPORT: Script = Script::new(include_str!("remove_report.lua"));
static MEMBERS: Script = Script::new(include_str!("members.lua"));

/// So that reading a large fleet's reports never holds Redis up.
const REPORTS_A_CALL: usize = 16;

impl RedisStore {
    /// `list` is the key of a sorted set of names. A report's key is that key and its name.
    async fn write_listed(
        &self,
        list: String,
        name: &str,
        report: &[u8],
        keep: Duration,
    ) -> StoreResult<()> {
        let mut call = WRITE_REPORT.call(&[list.clone(), list + name]);
        call.arg(name).arg(report).arg(keep.as_millis());
        self.data.run(&call).await.map_err(shared)
    }

    async fn read_listed(&self, list: String) -> StoreResult<Vec<(Duration, Vec<u8>)>> {
        let connection = self.data.connection().await.map_err(shared)?;
        let call = LIST_REPORTS.call(&[&list]);
        let listed: Vec<(String, u64)> = connection.run(&call).await.map_err(shared)?;

        let mut reports = Vec::new();
        for listed in listed.chunks(REPORTS_A_CALL) {
            let key = |(name, _): &(String, u64)| format!("{list}{name}").into_bytes();
            let keys: Vec<_> = listed.iter().map(key).collect();
            let found = connection.get_many(&keys).await.map_err(shared)?;
            let ages = listed.iter().map(|&(_, age)| Duration::from_millis(age));
            reports.extend(ages.zip(found).filter_map(|(age, r)| Some((age, r?))));
        }
        Ok(reports)
    }
}

#[async_trait]
impl ReportStore for RedisStore {
    async fn write_report(&self, report: &[u8], keep: Duration) -> StoreResult<()> {
        let (list, process) = (self.keys.reports(), &self.keys.process);
        self.write_listed(list, process, report, keep).await
    }

    async fn reports(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>> {
        self.read_listed(self.keys.reports()).await
    }

    async fn write_follower(&self, id: &str, report: &[u8], keep: Duration) -> StoreResult<()> {
        let list = self.keys.followers();
        self.write_listed(list, id, report, keep).await
    }

    async fn remove_follower(&self, id: &str) -> StoreResult<()> {
        let list = self.keys.followers();
        let mut call = REMOVE_REPORT.call(&[list.clone(), list + id]);
        call.arg(id);
        self.data.run(&call).await.map_err(shared)
    }

    async fn followers(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>> {
        self.read_listed(self.keys.followers()).await
    }

    async fn members(&self) -> StoreResult<Vec<Member>> {
        let call = MEMBERS.call(&self.keys.log);
        let members: Vec<(String, u64, u64)> = self.data.run(&call).await.map_err(shared)?;
        let member = |(inbox, behind, silent_millis): (String, u64, u64)| Member {
            process: self.keys.process_of(&inbox).to_owned(),
            behind,
            silent_millis,
        };
        Ok(members.into_iter().map(member).collect())
    }
}
