//! Links: what is allowed, and how they are written and found.

pub mod field;
mod find;
mod ledger;
pub mod sites;
mod target;
mod turn;

pub use self::find::{Search, by_id, in_order};
pub use self::ledger::Ledger;
pub use self::target::Target;
pub use self::turn::Turn;
use crate::time::Moment;

/// A link whose fields are each valid. Whether it fits in with the others is the [`Ledger`]'s say.
#[derive(Debug, Clone)]
pub struct Draft {
    /// Empty for the default domain.
    pub domain: String,
    pub slug: String,
    pub target: Target,
    pub title: String,
    /// Empty for none.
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

    /// The link's name in messages.
    fn label(&self) -> String {
        format!("{}/{}", self.domain, self.slug)
    }
}

/// A stored link.
#[derive(Debug, Clone)]
pub struct Link {
    pub id: i64,
    pub fields: Draft,
    /// By people, ever, with those that were imported.
    pub visits: i64,
}
