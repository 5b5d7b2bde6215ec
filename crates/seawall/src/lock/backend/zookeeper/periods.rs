//! The records of jobs that run once in each period.
//!
//! Each is a persistent node, whose data is the end of the period in decimal milliseconds. They are
//! the children of one node for each namespace.

use futures_util::future::try_join_all;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::ensemble::Ensemble;
use super::path;
use crate::lock::backend::PeriodState;

/// How many records one sweep looks at.
const SWEEP_SAMPLE: usize = 500;

pub(super) struct Periods<'a> {
    zk: &'a Client,
    parent: String,
    acls: Acls<'static>,
}

impl<'a> Periods<'a> {
    pub fn new(zk: &'a Client, ensemble: &Ensemble, namespace: &str) -> Self {
        // No lock has this path, since `%` in a lock's name is encoded.
        let parent = format!(
            "{}/%periods-v1:{}",
            ensemble.base,
            path::encode_flat(namespace)
        );
        Self {
            zk,
            parent,
            acls: ensemble.acls,
        }
    }

    pub async fn read(&self, name: &str) -> Result<PeriodState, Error> {
        let now_ms = match self.now_ms().await {
            Err(Error::NoNode) => {
                let persistent = CreateMode::Persistent.with_acls(self.acls);
                self.zk.mkdir(&self.parent, &persistent).await?;
                self.now_ms().await?
            }
            now_ms => now_ms?,
        };
        let record = self.get(&self.path_of(name)).await?;
        let used_until_ms = record.map_or(0, |(end_ms, _)| end_ms);
        Ok(PeriodState {
            now_ms,
            used_until_ms,
        })
    }

    pub async fn record(&self, name: &str, end_ms: u64) -> Result<(), Error> {
        let (path, data) = (self.path_of(name), end_ms.to_string().into_bytes());
        let persistent = CreateMode::Persistent.with_acls(self.acls);
        loop {
            let written = match self.get(&path).await? {
                Some((recorded, _)) if recorded >= end_ms => return Ok(()),
                Some((_, version)) => self
                    .zk
                    .set_data(&path, &data, Some(version))
                    .await
                    .map(drop),
                None => self.zk.create(&path, &data, &persistent).await.map(drop),
            };
            match written {
                // Another client has changed the record, or has swept it.
                Err(Error::BadVersion | Error::NodeExists | Error::NoNode) => {}
                written => return written,
            }
        }
    }

    /// Deletes records of periods that are over, for as long as much of each sample is.
    pub async fn sweep(&self) -> Result<(), Error> {
        let mut names = match self.zk.list_children(&self.parent).await {
            Err(Error::NoNode) => return Ok(()),
            names => names?,
        };
        fastrand::shuffle(&mut names);
        for sample in names.chunks(SWEEP_SAMPLE) {
            let now_ms = self.now_ms().await?;
            let deleted =
                try_join_all(sample.iter().map(|name| self.delete_if_over(name, now_ms))).await?;
            if deleted.iter().filter(|&&was_over| was_over).count() * 4 < sample.len() {
                break;
            }
        }
        Ok(())
    }

    async fn delete_if_over(&self, child: &str, now_ms: u64) -> Result<bool, Error> {
        let path = format!("{}/{child}", self.parent);
        let Some((_, version)) = self
            .get(&path)
            .await?
            .filter(|(end_ms, _)| *end_ms <= now_ms)
        else {
            return Ok(false);
        };
        match self.zk.delete(&path, Some(version)).await {
            Err(Error::BadVersion | Error::NoNode) => Ok(false),
            deleted => deleted.map(|()| true),
        }
    }

    /// ZooKeeper tells its time only as that of a write. The write also brings the server that this
    /// client reads from up to date.
    async fn now_ms(&self) -> Result<u64, Error> {
        Ok(self.zk.set_data(&self.parent, b"", None).await?.mtime as u64)
    }

    /// The recorded end, and the version of its node.
    async fn get(&self, path: &str) -> Result<Option<(u64, i32)>, Error> {
        let (data, stat) = match self.zk.get_data(path).await {
            Err(Error::NoNode) => return Ok(None),
            node => node?,
        };
        let end_ms = str::from_utf8(&data)
            .ok()
            .and_then(|text| text.parse().ok());
        let end_ms = end_ms.ok_or(Error::BadArguments(
            &"the record of a period is not a number",
        ))?;
        Ok(Some((end_ms, stat.version)))
    }

    fn path_of(&self, name: &str) -> String {
        format!("{}/{}", self.parent, path::encode_flat(name))
    }
}
