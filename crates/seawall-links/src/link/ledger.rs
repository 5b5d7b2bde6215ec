use std::collections::{HashMap, HashSet};

use sqlx::AnyConnection;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Draft, sites};
use crate::database::{ROWS_A_STATEMENT, Sql};
use crate::error::{Error, Result, invalid, require};
use crate::group;

const MOST_DOMAINS: usize = 1000;
const MOST_GROUPS: i64 = 10_000;

/// Decides whether links fit in with the stored ones and with each other. It only reads, so a dry
/// run gets the same answers as a real one.
///
/// Two rules keep out every loop: no target is on a domain that we serve, and no domain is taken
/// on while a target is on it.
#[derive(Default)]
pub struct Ledger {
    pub(super) default_domain: String,
    /// The host that a call was sent to. It stands in for a default domain that has no name.
    pub called_host: String,
    /// New links that answer in place of one on the default domain, if their host is its name.
    pub hiding: HashSet<i64>,
    pub(super) sites: HashSet<String>,
    /// With the number of links on each.
    pub(super) domains: HashMap<String, i64>,
    pub(super) last_link_id: i64,
    pub(super) last_group_id: i64,
    group_ids: HashMap<String, i64>,
    stored_groups: Option<i64>,
    pub(super) new_groups: Vec<(i64, String)>,
    /// From domain and slug to target. Hashes keep a dry run of millions of rows small.
    taken: HashMap<u64, u64>,
    new_target_hosts: HashSet<u64>,
}

impl Ledger {
    pub async fn read(connection: &mut AnyConnection) -> Result<Self> {
        let state = Sql::new("SELECT default_domain, last_link_id, last_group_id FROM link_state");
        let (default_domain, last_link_id, last_group_id) = state.one(connection).await?;
        let sites = Sql::new("SELECT site FROM link_sites");
        let sites: Vec<(String,)> = sites.all(connection).await?;
        let domains = Sql::new("SELECT name, links FROM link_domains");
        let domains: Vec<(String, i64)> = domains.all(connection).await?;
        Ok(Self {
            default_domain,
            sites: sites.into_iter().map(|(site,)| site).collect(),
            domains: domains.into_iter().collect(),
            last_link_id,
            last_group_id,
            ..Self::default()
        })
    }

    /// Gives each draft an id, or the reason for its refusal.
    pub async fn admit(
        &mut self,
        connection: &mut AnyConnection,
        drafts: &mut [Draft],
    ) -> Result<Vec<Result<i64>>> {
        let mut verdicts = Vec::with_capacity(drafts.len());
        for drafts in drafts.chunks_mut(ROWS_A_STATEMENT) {
            self.look_up(connection, drafts, 0).await?;
            for draft in drafts {
                verdicts.push(match self.admit_one(connection, draft).await {
                    Err(failure) if !failure.is_refusal() => return Err(failure),
                    verdict => verdict,
                });
            }
        }
        Ok(verdicts)
    }

    async fn admit_one(&mut self, connection: &mut AnyConnection, new: &mut Draft) -> Result<i64> {
        self.check_slug(new)?;
        self.check_target(new)?;
        self.check_domain(connection, &new.domain, 0).await?;
        self.enter_group(connection, &new.group).await?;
        self.count(&new.domain, 1);
        let key = self.key(&new.domain, &new.slug);
        self.taken.insert(key, hash(&new.target.url));
        self.new_target_hosts.insert(hash(&new.target.host));
        self.last_link_id += 1;
        let unnamed = self.key("", &new.slug);
        if self.default_domain.is_empty() && unnamed != key && self.taken.contains_key(&unnamed) {
            self.hiding.insert(self.last_link_id);
        }
        Ok(self.last_link_id)
    }

    /// Checks what differs, so that a link which predates a rule can still be disabled.
    pub(super) async fn admit_change(
        &mut self,
        connection: &mut AnyConnection,
        id: i64,
        old: &Draft,
        new: &mut Draft,
    ) -> Result<()> {
        if (&new.domain, &new.slug) != (&old.domain, &old.slug) {
            let same_slug = std::slice::from_ref(&*new);
            self.look_up(connection, same_slug, id).await?;
            self.check_slug(new)?;
            self.check_domain(connection, &new.domain, id).await?;
        }
        self.count(&old.domain, -1);
        if (&new.domain, &new.target) != (&old.domain, &old.target) {
            self.check_target(new)?;
        }
        self.count(&new.domain, 1);
        self.enter_group(connection, &new.group).await
    }

    async fn look_up(
        &mut self,
        connection: &mut AnyConnection,
        drafts: &[Draft],
        except_id: i64,
    ) -> Result<()> {
        let slugs: Vec<&str> = drafts.iter().map(|draft| draft.slug.as_str()).collect();
        let read = Sql::new("SELECT id, domain, slug, target FROM links WHERE slug").among(slugs);
        let stored: Vec<(i64, String, String, String)> = read.all(connection).await?;
        for (id, domain, slug, target) in stored {
            if id != except_id {
                self.taken.insert(self.key(&domain, &slug), hash(&target));
            }
        }
        Ok(())
    }

    /// Also spells the default domain as it is stored.
    fn check_slug(&self, draft: &mut Draft) -> Result<()> {
        match self.taken.get(&self.key(&draft.domain, &draft.slug)) {
            Some(target) if *target == hash(&draft.target.url) => {
                return Err(Error::Repeated(draft.label()));
            }
            Some(_) => return Err(Error::Taken(draft.label())),
            None if draft.domain == self.default_domain => draft.domain.clear(),
            None => {}
        }
        Ok(())
    }

    fn check_target(&self, draft: &Draft) -> Result<()> {
        let host = &draft.target.host;
        let is_served = *host == draft.domain
            || self.has_links(host)
            || (draft.target.site())
                .is_some_and(|site| site == self.default_domain || self.sites.contains(&site));
        match is_served {
            true => Err(draft.target.loop_error()),
            false => Ok(()),
        }
    }

    async fn check_domain(
        &self,
        connection: &mut AnyConnection,
        domain: &str,
        except_id: i64,
    ) -> Result<()> {
        if domain.is_empty() || self.has_links(domain) {
            return Ok(());
        }
        require!(
            self.domains.len() < MOST_DOMAINS,
            "there are {MOST_DOMAINS} domains already"
        );
        let read = Sql::new("SELECT id FROM links WHERE target_host = ? AND id <> ? LIMIT 1");
        let read = read.bind(domain).bind(except_id);
        let is_target = self.new_target_hosts.contains(&hash(domain))
            || read.first::<(i64,)>(connection).await?.is_some();
        require!(
            !is_target,
            "another link leads to {domain}, so it cannot be a domain for short links"
        );
        Ok(())
    }

    /// Makes `host` the default domain's name, unless that gives a loop, or one URL two links.
    pub(super) async fn name_default_domain(
        &mut self,
        connection: &mut AnyConnection,
        host: &str,
    ) -> Result<()> {
        if host == self.default_domain {
            return Ok(());
        }
        let leading = Sql::new("SELECT id FROM links WHERE target_host = ? LIMIT 1").bind(host);
        if !sites::is_address(host)
            && let Some((id,)) = leading.first::<(i64,)>(connection).await?
        {
            return Err(invalid!(
                "link {id} leads to {host}: start without --public-url, and change it"
            ));
        }
        let twins = Sql::new(
            "SELECT a.slug FROM links a JOIN links b ON b.slug = a.slug \
             WHERE a.domain = ? AND b.domain = '' LIMIT 1",
        );
        if self.has_links(host)
            && let Some((slug,)) = twins.bind(host).first::<(String,)>(connection).await?
        {
            return Err(invalid!(
                "/{slug} is a link both on {host} and on the default domain: \
                 start without --public-url, and change one"
            ));
        }
        let former = std::mem::replace(&mut self.default_domain, host.into());
        if !former.is_empty() {
            tracing::warn!("the default domain's links move from {former} to {host}");
        }
        Ok(())
    }

    /// Finds the group, or notes it as new.
    pub async fn enter_group(&mut self, connection: &mut AnyConnection, name: &str) -> Result<()> {
        if name.is_empty() || self.group_ids.contains_key(name) {
            return Ok(());
        }
        let id = match group::id_of(connection, name).await? {
            Some(id) => id,
            None => self.add_group(connection, name).await?,
        };
        self.group_ids.insert(name.into(), id);
        Ok(())
    }

    async fn add_group(&mut self, connection: &mut AnyConnection, name: &str) -> Result<i64> {
        let count = Sql::new("SELECT COUNT(*) FROM link_groups");
        let (stored,) = match self.stored_groups {
            Some(stored) => (stored,),
            None => count.one(connection).await?,
        };
        self.stored_groups = Some(stored);
        require!(
            stored + (self.new_groups.len() as i64) < MOST_GROUPS,
            "there are {MOST_GROUPS} groups already"
        );
        self.last_group_id += 1;
        self.new_groups.push((self.last_group_id, name.into()));
        Ok(self.last_group_id)
    }

    /// The id of a group that was entered, or 0.
    pub fn group_id(&self, name: &str) -> i64 {
        self.group_ids.get(name).copied().unwrap_or_default()
    }

    pub(super) fn count(&mut self, domain: &str, links: i64) {
        if !domain.is_empty() {
            *self.domains.entry(domain.into()).or_default() += links;
        }
    }

    fn has_links(&self, domain: &str) -> bool {
        self.domains.get(domain).is_some_and(|links| *links > 0)
    }

    /// Links that were stored before the public URL was set spell the default domain out.
    fn key(&self, domain: &str, slug: &str) -> u64 {
        let is_default = domain == self.default_domain
            || (self.default_domain.is_empty() && domain == self.called_host);
        xxh3_64_with_seed(slug.as_bytes(), hash(if is_default { "" } else { domain }))
    }
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}
