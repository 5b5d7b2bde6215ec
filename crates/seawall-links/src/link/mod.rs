//! Links: what is allowed, and how they are written and found.

mod default_domain;
pub mod field;
mod find;
mod group_ids;
pub mod idempotency;
mod loops;
pub mod search;
pub mod sites;
mod target;
mod transaction;
mod validator;

pub use self::default_domain::{DefaultDomain, PublicUrl};
pub use self::find::{by_id, by_ids, in_order};
pub use self::loops::MOST_HOPS;
pub use self::target::Target;
pub use self::transaction::WriteTransaction;
pub use self::validator::LinkValidator;
use crate::time::Moment;

/// The fields of a link, each valid by itself. A [`LinkValidator`] decides whether the link fits
/// in with the others.
#[derive(Debug, Clone)]
pub struct Draft {
    /// Empty for the default domain.
    pub domain: String,
    pub slug: String,
    pub target: Target,
    pub title: String,
    /// The group's name, or empty for none.
    pub group: String,
    pub enabled: bool,
    pub expires_at: Option<Moment>,
    pub created_at: Moment,
    pub imported_visits: i64,
}

impl Draft {
    /// An enabled link on the default domain, made now.
    pub fn new(slug: String, target: Target) -> Self {
        Self {
            domain: String::new(),
            slug,
            target,
            title: String::new(),
            group: String::new(),
            enabled: true,
            expires_at: None,
            created_at: Moment::now(),
            imported_visits: 0,
        }
    }

    /// The link's name in messages and searches.
    fn label(&self) -> String {
        format!("{}/{}", self.domain, self.slug)
    }
}

/// A stored link.
#[derive(Debug, Clone)]
pub struct Link {
    pub id: i64,
    /// 0 for none.
    pub group_id: i64,
    pub fields: Draft,
    /// All visits by people, including those that were imported.
    pub visits: i64,
}
