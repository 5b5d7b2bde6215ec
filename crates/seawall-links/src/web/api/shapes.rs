//! Links as JSON, coming and going.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::home::Home;
use crate::error::{Result, require};
use crate::link::{self, Draft, Target, field};
use crate::time::Moment;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    /// An http, https, mailto, tel or sms URL of up to 4,096 bytes.
    target: String,
    /// Up to 100 characters. By default 11 random ones.
    slug: Option<String>,
    /// By default the link answers on every host that has no link of its own with this slug.
    domain: Option<String>,
    /// A group's name. The group is created if it is new.
    group: Option<String>,
    title: Option<String>,
    expires_at: Option<Moment>,
}

impl NewLink {
    pub fn into_draft(self) -> Result<Draft> {
        let slug = match &self.slug {
            Some(slug) => field::slug(slug)?,
            None => field::random_slug(),
        };
        Ok(Draft {
            domain: field::domain(&self.domain.unwrap_or_default())?,
            group: field::group(&self.group.unwrap_or_default())?,
            title: field::title(&self.title.unwrap_or_default())?,
            expires_at: expiry(self.expires_at)?,
            ..Draft::new(slug, Target::parse(&self.target)?)
        })
    }
}

/// A time that has passed is accepted, since that is how a program ends a link at once. A time
/// before the year 2000 can only be a year with digits missing.
fn expiry(moment: Option<Moment>) -> Result<Option<Moment>> {
    const YEAR_2000: Moment = Moment(946_684_800_000);
    require!(
        moment.is_none_or(|moment| moment >= YEAR_2000),
        "expires_at: the year must be 2000 or later"
    );
    Ok(moment)
}

/// A field that is left out stays as it is. `null` clears one.
#[derive(Deserialize, ToSchema, Default)]
#[serde(default, deny_unknown_fields)]
pub struct LinkChange {
    #[serde(deserialize_with = "given")]
    #[schema(nullable = false)]
    target: Option<String>,
    #[serde(deserialize_with = "given")]
    #[schema(nullable = false)]
    slug: Option<String>,
    #[serde(deserialize_with = "given")]
    domain: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    group: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    title: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    expires_at: Option<Option<Moment>>,
    #[serde(deserialize_with = "given")]
    #[schema(nullable = false)]
    enabled: Option<bool>,
}

/// Tells `null` from a field that is missing.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

impl LinkChange {
    pub fn apply(self, link: &mut Draft) -> Result<()> {
        if let Some(target) = self.target {
            link.target = Target::parse(&target)?;
        }
        if let Some(slug) = self.slug {
            link.slug = field::slug(&slug)?;
        }
        if let Some(domain) = self.domain {
            link.domain = field::domain(&domain.unwrap_or_default())?;
        }
        if let Some(group) = self.group {
            link.group = field::group(&group.unwrap_or_default())?;
        }
        if let Some(title) = self.title {
            link.title = field::title(&title.unwrap_or_default())?;
        }
        if let Some(moment) = self.expires_at {
            link.expires_at = expiry(moment)?;
        }
        link.enabled = self.enabled.unwrap_or(link.enabled);
        Ok(())
    }
}

#[derive(Serialize, ToSchema)]
pub struct Link {
    id: i64,
    /// `null` for the default domain.
    domain: Option<String>,
    slug: String,
    short_url: String,
    target: String,
    title: Option<String>,
    group: Option<String>,
    enabled: bool,
    expires_at: Option<Moment>,
    created_at: Moment,
    /// All visits by people, including those that were imported.
    visits: i64,
}

impl Link {
    pub fn new(link: link::Link, home: &Home) -> Self {
        let link::Link {
            id, fields, visits, ..
        } = link;
        let if_any = |text: String| (!text.is_empty()).then_some(text);
        Self {
            id,
            short_url: home.short_url(&fields),
            domain: if_any(fields.domain),
            slug: fields.slug,
            target: fields.target.url,
            title: if_any(fields.title),
            group: if_any(fields.group),
            enabled: fields.enabled,
            expires_at: fields.expires_at,
            created_at: fields.created_at,
            visits,
        }
    }
}
