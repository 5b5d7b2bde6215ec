//! API keys. Only their hashes are stored.

use serde::Serialize;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::database::{Connection, Sql};
use crate::error::{Error, Result};
use crate::link::field::{self, quoted};
use crate::random;
use crate::time::Moment;

const PREFIX: &str = "swl_";
/// This gives 190 bits. That is too many to guess, so the hash need not be a slow one.
const SECRET_LENGTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    ReadOnly,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::ReadOnly => "read-only",
        }
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Key {
    pub name: String,
    pub role: Role,
    pub created_at: Moment,
}

/// Returns the secret. Only its hash is stored, so it cannot be shown again.
pub async fn create(connection: &mut dyn Connection, name: &str, role: Role) -> Result<String> {
    let name = field::name("key", name)?;
    let secret = format!("{PREFIX}{}", random::text(SECRET_LENGTH));
    let insert =
        Sql::new("INSERT INTO link_keys (name, sha256, role, created_at) VALUES (?,?,?,?)")
            .bind(&name)
            .bind(hash(&secret))
            .bind(role.name())
            .bind(Moment::now().0);
    match insert.run(connection).await {
        Ok(_) => Ok(secret),
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
            Err(Error::Taken(format!("the name {}", quoted(&name))))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn revoke(connection: &mut dyn Connection, name: &str) -> Result<()> {
    let delete = Sql::new("DELETE FROM link_keys WHERE name = ?").bind(name.trim());
    match delete.run(connection).await? {
        0 => Err(Error::NotFound("key")),
        _ => Ok(()),
    }
}

pub async fn all(connection: &mut dyn Connection) -> Result<Vec<Key>> {
    read(connection, select().push("ORDER BY name")).await
}

/// Whether `text` has the form of a key. If not, the database need not be asked.
pub fn is_well_formed(text: &str) -> bool {
    text.strip_prefix(PREFIX).map(str::len) == Some(SECRET_LENGTH)
}

/// Not cached, so that a revoked key stops working at once.
pub async fn find(connection: &mut dyn Connection, secret: &str) -> Result<Option<Key>> {
    let select = select().push("WHERE sha256 = ?").bind(hash(secret));
    Ok(read(connection, select).await?.pop())
}

fn select() -> Sql {
    Sql::new("SELECT name, role, created_at FROM link_keys ")
}

async fn read(connection: &mut dyn Connection, select: Sql) -> Result<Vec<Key>> {
    let rows: Vec<(String, String, i64)> = select.all(connection).await?;
    let keys = rows.into_iter().map(|(name, role, created_at)| Key {
        name,
        role: match role == Role::Admin.name() {
            true => Role::Admin,
            false => Role::ReadOnly,
        },
        created_at: Moment(created_at),
    });
    Ok(keys.collect())
}

fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
