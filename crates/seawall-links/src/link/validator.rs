//! Decides whether links fit in with the stored ones and with each other.

use std::collections::{HashMap, HashSet};

use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::group_ids::GroupIds;
use super::{DefaultDomain, Draft, Target, sites};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::{Error, Result, invalid, require};

const MOST_DOMAINS: usize = 1000;

/// It only reads the database, and remembers what it has accepted. So a dry run gets the same
/// answers as a real one.
#[derive(Default)]
pub struct LinkValidator {
    pub default_domain: DefaultDomain,
    pub groups: GroupIds,
    /// The ids of new links that have the slug of a link on the default domain. If their domain
    /// turns out to be the default domain's name, they answer in that link's place.
    pub shadowing: HashSet<i64>,
    /// The host that an API call was sent to. It stands in for a default domain that has no name.
    called_host: String,
    /// Where the service answers, apart from its domains: see [`sites::site`].
    pub(super) sites: HashSet<String>,
    /// The number of links on each domain.
    pub(super) domains: HashMap<String, i64>,
    pub(super) last_link_id: i64,
    /// The target of each link that has been looked up or accepted, by [`Self::key`]. It is `None`
    /// for a link that has been removed, and may still be in the database.
    pub(super) targets: HashMap<u64, Option<Target>>,
}

impl LinkValidator {
    pub async fn read(connection: &mut dyn Connection) -> Result<Self> {
        let state = "SELECT default_domain, base_path, last_link_id, last_group_id FROM link_state";
        let (host, base_path, last_link_id, last_group_id) =
            Sql::new(state).one(connection).await?;
        let sites = Sql::new("SELECT site FROM link_sites");
        let sites: Vec<(String,)> = sites.all(connection).await?;
        let domains = Sql::new("SELECT name, links FROM link_domains");
        let domains: Vec<(String, i64)> = domains.all(connection).await?;
        let mut validator = Self {
            default_domain: DefaultDomain { host, base_path },
            sites: sites.into_iter().map(|(site,)| site).collect(),
            domains: domains.into_iter().collect(),
            last_link_id,
            ..Self::default()
        };
        validator.groups.last_id = last_group_id;
        Ok(validator)
    }

    /// Takes note of the URL at which an API call reached the service.
    pub fn set_called_url(&mut self, url: &Url) {
        self.called_host = sites::host(url).into();
        self.sites.insert(sites::site(url));
    }

    /// Gives each draft an id, or the reason for its refusal.
    pub async fn accept_new(
        &mut self,
        connection: &mut dyn Connection,
        drafts: &mut [Draft],
    ) -> Result<Vec<Result<i64>>> {
        let mut outcomes = Vec::with_capacity(drafts.len());
        for drafts in drafts.chunks_mut(ROWS_PER_STATEMENT) {
            let slugs: Vec<&str> = drafts.iter().map(|draft| draft.slug.as_str()).collect();
            self.look_up(connection, &slugs).await?;
            for draft in drafts {
                outcomes.push(match self.add(connection, draft).await {
                    Ok(()) => Ok(self.assign_id(draft)),
                    Err(refusal) if refusal.is_refusal() => Err(refusal),
                    Err(failure) => return Err(failure),
                });
            }
        }
        Ok(outcomes)
    }

    /// Checks only what has changed, so that a link which predates a rule can still be disabled.
    pub(super) async fn accept_change(
        &mut self,
        connection: &mut dyn Connection,
        old: &Draft,
        new: &mut Draft,
    ) -> Result<()> {
        if (&new.domain, &new.slug, &new.target) == (&old.domain, &old.slug, &old.target) {
            return self.groups.resolve(connection, &new.group).await.map(drop);
        }
        self.look_up(connection, &[&old.slug, &new.slug]).await?;
        self.remove(old);
        self.add(connection, new).await?;
        self.check_uncovered_link(connection, old).await
    }

    pub(super) async fn accept_deletion(
        &mut self,
        connection: &mut dyn Connection,
        link: &Draft,
    ) -> Result<()> {
        self.remove(link);
        self.check_uncovered_link(connection, link).await
    }

    /// Names the default domain, unless that gives one URL two links, or closes a loop.
    pub(super) async fn set_default_domain(
        &mut self,
        connection: &mut dyn Connection,
        new: DefaultDomain,
    ) -> Result<()> {
        if new == self.default_domain {
            return Ok(());
        }
        let former = std::mem::replace(&mut self.default_domain, new).host;
        let host = self.default_domain.host.clone();
        let on_both = Sql::new(
            "SELECT a.slug FROM links a JOIN links b ON b.slug = a.slug \
             WHERE a.domain = ? AND b.domain = '' LIMIT 1",
        );
        if self.has_links(&host)
            && let Some((slug,)) = on_both.bind(&host).first::<(String,)>(connection).await?
        {
            return Err(invalid!(
                "/{slug} is a link both on {host} and on the default domain: \
                 start without --public-url, and change one"
            ));
        }
        self.check_links_to(connection, &host).await?;
        if !former.is_empty() && former != host {
            tracing::warn!("the default domain's links move from {former} to {host}");
        }
        Ok(())
    }

    /// Changes nothing if it refuses the link. Its slug must have been looked up.
    async fn add(&mut self, connection: &mut dyn Connection, link: &mut Draft) -> Result<()> {
        match self.target_of(&link.domain, &link.slug) {
            Some(target) if *target == link.target => return Err(Error::Repeated(link.label())),
            Some(_) => return Err(Error::Taken(link.label())),
            None if link.domain == self.default_domain.host => link.domain.clear(),
            None => {}
        }
        let is_new_domain = !(link.domain.is_empty() || self.has_links(&link.domain));
        require!(
            !is_new_domain || self.domains.len() < MOST_DOMAINS,
            "there are {MOST_DOMAINS} domains already"
        );

        // The link has to be in place for a loop to pass through it.
        let key = self.key(&link.domain, &link.slug);
        self.targets.insert(key, Some(link.target.clone()));
        self.count(&link.domain, 1);
        let checks = async {
            self.check_target(connection, &link.target).await?;
            if is_new_domain {
                self.check_links_to(connection, &link.domain).await?;
            }
            self.groups.resolve(connection, &link.group).await.map(drop)
        };
        checks.await.inspect_err(|_| self.remove(link))
    }

    fn remove(&mut self, link: &Draft) {
        self.targets
            .insert(self.key(&link.domain, &link.slug), None);
        self.count(&link.domain, -1);
    }

    fn assign_id(&mut self, link: &Draft) -> i64 {
        self.last_link_id += 1;
        if self.default_domain.host.is_empty()
            && !self.is_default(&link.domain)
            && self.target_of("", &link.slug).is_some()
        {
            self.shadowing.insert(self.last_link_id);
        }
        self.last_link_id
    }

    /// Reads the stored links that have these slugs, on any domain.
    pub(super) async fn look_up(
        &mut self,
        connection: &mut dyn Connection,
        slugs: &[&str],
    ) -> Result<()> {
        let read = Sql::new("SELECT domain, slug, target, target_host FROM links WHERE slug");
        let stored: Vec<(String, String, _, _)> = read.among(slugs).all(connection).await?;
        for (domain, slug, url, host) in stored {
            let known = self.targets.entry(self.key(&domain, &slug));
            known.or_insert(Some(Target { url, host }));
        }
        Ok(())
    }

    pub(super) fn target_of(&self, domain: &str, slug: &str) -> Option<&Target> {
        self.targets.get(&self.key(domain, slug))?.as_ref()
    }

    pub(super) fn has_links(&self, domain: &str) -> bool {
        self.domains.contains_key(domain)
    }

    fn count(&mut self, domain: &str, change: i64) {
        if domain.is_empty() {
            return;
        }
        match self.domains.get(domain).unwrap_or(&0) + change {
            0 => self.domains.remove(domain),
            links => self.domains.insert(domain.into(), links),
        };
    }

    /// Links that were stored before the public URL was set spell the default domain's name out.
    fn is_default(&self, domain: &str) -> bool {
        let name = match self.default_domain.host.as_str() {
            "" => &self.called_host,
            name => name,
        };
        domain.is_empty() || domain == name
    }

    /// A hash of domain and slug, which takes less memory than they do.
    fn key(&self, domain: &str, slug: &str) -> u64 {
        let domain = if self.is_default(domain) { "" } else { domain };
        xxh3_64_with_seed(slug.as_bytes(), xxh3_64(domain.as_bytes()))
    }
}
