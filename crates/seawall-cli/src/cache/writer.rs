//! Sends the invalidations of one cache, and waits until Redis has confirmed them.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use seawall::{Error, Invalidator, KeyShape, Seawall};
use serde::{Serialize, Serializer};
use tokio::time::{Instant, timeout};

use super::{columns, keys, lookup};
use crate::server::Server;

/// A shape grows as keys are used, and a pipe may stay open for days.
const SHAPE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct WriterArgs {
    /// The cache's name
    cache: String,
    /// If the cache loads from a replica: repeat the invalidation after this long
    #[arg(long, value_parser = humantime::parse_duration, default_value = "0s")]
    replica_lag: Duration,
    /// How long to keep trying if Redis goes away
    #[arg(long, value_parser = humantime::parse_duration, default_value = "1m")]
    patience: Duration,
    /// Go on even if no cache of this name is known
    #[arg(long)]
    force: bool,
}

pub struct Writer {
    wall: Seawall,
    args: WriterArgs,
    invalidator: Invalidator,
    shape: KeyShape,
    shape_read_at: Instant,
}

/// Serializes as a key whose text form is these bytes.
struct TextForm<'a>(&'a [u8]);

impl Serialize for TextForm<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Writer {
    pub async fn open(server: &Server, wall: &Seawall, args: WriterArgs) -> Result<Self> {
        let invalidator = wall.invalidator(&args.cache)?.replica_lag(args.replica_lag);
        let shape = match args.force {
            true => (lookup::registered_shape(wall, &args.cache).await?).unwrap_or_default(),
            false => lookup::shape(server, wall, &args.cache).await?,
        };
        Ok(Self {
            wall: wall.clone(),
            args,
            invalidator,
            shape,
            shape_read_at: Instant::now(),
        })
    }

    /// The last known shape stays in use while Redis is away or has lost the registry.
    pub async fn shape(&mut self) -> &KeyShape {
        if self.shape_read_at.elapsed() >= SHAPE_INTERVAL {
            if let Ok(Some(shape)) = lookup::registered_shape(&self.wall, &self.args.cache).await
                && shape != KeyShape::Unknown
            {
                self.shape = shape;
            }
            self.shape_read_at = Instant::now();
        }
        &self.shape
    }

    pub async fn invalidate(&self, texts: &[impl AsRef<[u8]>]) -> Result<()> {
        let keys: Vec<_> = texts.iter().map(|text| TextForm(text.as_ref())).collect();
        self.confirm(self.invalidator.invalidate_many(&keys).await)
            .await
    }

    pub async fn invalidate_arguments(&self, arguments: &[String]) -> Result<()> {
        let (mut texts, mut bad) = (Vec::new(), 0);
        for (number, argument) in (1..).zip(arguments) {
            let mut keys = keys::of_text(&self.shape, argument);
            if keys.is_empty() {
                let reason = keys::mismatch(&self.shape, argument);
                eprintln!("seawall: argument {number} {reason}");
                bad += 1;
                // The shape shows only the keys that have been used, so this may be one after all.
                keys = KeyShape::Unknown.parse_text(argument);
            }
            texts.extend(keys);
        }
        self.invalidate(&texts).await?;
        ensure!(
            bad == 0,
            "{bad} argument(s) could not be read as keys; all the others were invalidated"
        );
        Ok(())
    }

    /// Spaces or quotes around a tag may or may not belong to it, so both tags are invalidated.
    pub async fn invalidate_tags(&self, tags: &[String]) -> Result<()> {
        let tags = tags.iter().flat_map(|tag| columns::values(tag)).flatten();
        let all = tags.fold(self.wall.invalidation(), |all, tag| {
            all.tag(&self.invalidator, &tag)
        });
        self.confirm(all.send().await).await
    }

    pub async fn clear(&self) -> Result<()> {
        self.confirm(self.invalidator.clear().await).await
    }

    pub async fn forget(&self) -> Result<()> {
        self.confirm(self.wall.forget_cache(&self.invalidator).await)
            .await
    }

    /// A deferred invalidation would be lost with this process, so it waits until that is sent.
    async fn confirm(&self, outcome: Result<(), Error>) -> Result<()> {
        let Err(Error::Deferred { source }) = outcome else {
            return Ok(outcome?);
        };
        eprintln!("seawall: waiting for Redis: {source}");
        match timeout(self.args.patience, self.wall.flush()).await {
            Ok(flushed) => Ok(flushed?),
            Err(_) => bail!("Redis has not confirmed the invalidation: {source}"),
        }
    }
}
