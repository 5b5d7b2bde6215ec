//! A link may lead to another link of this service, but never round in a loop.
//!
//! Three kinds of change can close a loop, and each has its check here: a new target, a host that
//! becomes one of ours, and a link that goes away so that the default domain's link answers there.

use url::Url;

use super::field::quoted;
use super::{Draft, LinkValidator, Target};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::{Result, require};

/// The most links that a visitor may be passed through. A longer chain counts as a loop.
pub const MOST_HOPS: usize = 10;

impl LinkValidator {
    pub(super) async fn check_target(
        &mut self,
        connection: &mut dyn Connection,
        target: &Target,
    ) -> Result<()> {
        require!(
            !self.is_loop(connection, target).await?,
            "the target {} leads round in a loop through this service's own links, \
             or through more than {MOST_HOPS} of them",
            quoted(&target.url)
        );
        Ok(())
    }

    /// Checks the links that lead to a host which the service has just begun to answer on.
    pub(super) async fn check_links_to(
        &mut self,
        connection: &mut dyn Connection,
        host: &str,
    ) -> Result<()> {
        let accepted = self.targets.values().flatten();
        let mut targets: Vec<Target> = accepted.filter(|to| to.host == host).cloned().collect();
        let mut after = 0;
        loop {
            for target in targets.drain(..) {
                require!(
                    !self.is_loop(connection, &target).await?,
                    "the link that leads to {} would lead round in a loop if {host} were a domain \
                     for short links: change that link first",
                    quoted(&target.url)
                );
            }
            let read = Sql::new("SELECT id, target FROM links WHERE target_host = ? AND id > ? ");
            let read = read.push("ORDER BY id LIMIT ?").bind(host).bind(after);
            let rows: Vec<(i64, String)> =
                read.bind(ROWS_PER_STATEMENT as i64).all(connection).await?;
            let Some((last, _)) = rows.last() else {
                return Ok(());
            };
            after = *last;
            targets.extend(rows.into_iter().map(|(_, url)| Target {
                url,
                host: host.into(),
            }));
        }
    }

    /// Checks the default domain's link that answers where `removed` did.
    pub(super) async fn check_uncovered_link(
        &mut self,
        connection: &mut dyn Connection,
        removed: &Draft,
    ) -> Result<()> {
        if removed.domain.is_empty() {
            return Ok(());
        }
        self.look_up(connection, &[&removed.slug]).await?;
        let Some(target) = self.target_of("", &removed.slug).cloned() else {
            return Ok(());
        };
        require!(
            !self.is_loop(connection, &target).await?,
            "the default domain's /{} would then answer on {}, and lead round in a loop: \
             change that link first",
            removed.slug,
            removed.domain
        );
        Ok(())
    }

    /// Disabled and expired links are followed too, as they can come back.
    async fn is_loop(&mut self, connection: &mut dyn Connection, start: &Target) -> Result<bool> {
        let mut next = self.follow(connection, start).await?;
        for _ in 1..MOST_HOPS {
            let Some(target) = &next else {
                break;
            };
            next = self.follow(connection, target).await?;
        }
        Ok(next.is_some())
    }

    /// If `target` is the short URL of one of our links, that link's target.
    async fn follow(
        &mut self,
        connection: &mut dyn Connection,
        target: &Target,
    ) -> Result<Option<Target>> {
        let Some(url) = self.own_url(target) else {
            return Ok(None);
        };
        for slug in self.default_domain.slugs(url.path()) {
            self.look_up(connection, &[&slug]).await?;
            let on = |domain| self.target_of(domain, &slug);
            if let Some(next) = on(&target.host).or_else(|| on("")) {
                return Ok(Some(next.clone()));
            }
        }
        Ok(None)
    }

    /// The target as a URL, if this service answers it.
    fn own_url(&self, target: &Target) -> Option<Url> {
        let site = target.site()?;
        let is_served = self.has_links(&target.host)
            || site == self.default_domain.host
            || self.sites.contains(&site);
        let url = is_served.then(|| Url::parse(&target.url).ok())??;
        (!self.default_domain.is_outside(&target.host, url.path())).then_some(url)
    }
}
