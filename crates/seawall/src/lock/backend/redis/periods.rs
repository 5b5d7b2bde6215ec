//! The records of jobs that run once in each period. They are the same in every layout.

use super::link::LockLink;
use crate::lock::backend::PeriodState;
use crate::lock::error::Result;
use crate::redis::{Call, Script};

static PERIODS: Script = Script::new(include_str!("periods.lua"));

pub(super) async fn read(link: &LockLink, name: &str) -> Result<PeriodState> {
    let connection = link.link.connection_or_degraded().await?;
    let (now_ms, used_until_ms) = connection.run(&call(link, name)).await?;
    Ok(PeriodState {
        now_ms,
        used_until_ms,
    })
}

pub(super) async fn record(link: &LockLink, name: &str, end_ms: u64) -> Result<()> {
    let connection = link.link.connection_or_degraded().await?;
    Ok(connection
        .run_confirmed(call(link, name).arg(end_ms))
        .await?)
}

fn call(link: &LockLink, name: &str) -> Call {
    let mut call = PERIODS.call(&[format!("{}:periods:v1", link.client.namespace)]);
    call.arg(name);
    call
}
