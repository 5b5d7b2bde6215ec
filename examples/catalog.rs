//! A shop's three-level category tree. Every page needs it, so it is one very hot key.
//!
//! ```text
//! cargo run --bin catalog
//! curl localhost:3000/categories
//! curl -X PUT localhost:3000/categories/3/name -d 'Smartphones'
//! ```
//!
//! The server prints a line for each load from SQL: one at first, and one after each edit,
//! however many callers there are. To see that hold across processes, start several with the same
//! `REDIS_URL=redis://127.0.0.1` and `DATABASE_URL=sqlite://shop.db?mode=rwc`, each on its own
//! `PORT`.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use seawall::{Cache, Seawall};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqlitePool, SqlitePoolOptions};
use tokio::net::TcpListener;

const TREE: &str = "tree";
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS category (
        id INTEGER PRIMARY KEY,
        parent INTEGER REFERENCES category,
        name TEXT NOT NULL
    );
    INSERT OR IGNORE INTO category VALUES
        (1, NULL, 'Electronics'),
            (2, 1, 'Phones'), (3, 2, 'Mobile phones'), (4, 2, 'Chargers'),
            (5, 1, 'Computers'), (6, 5, 'Laptops'), (7, 5, 'Monitors'),
        (8, NULL, 'Home'),
            (9, 8, 'Kitchen'), (10, 9, 'Kettles'), (11, 9, 'Knives');
";

#[derive(Serialize, Deserialize)]
struct Category {
    id: i64,
    name: String,
    children: Vec<Category>,
}

#[derive(Clone)]
struct Shop {
    db: SqlitePool,
    categories: Cache<String, Vec<Category>>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    // An in-memory database lasts only as long as a connection to it.
    let pool = SqlitePoolOptions::new()
        .idle_timeout(None)
        .max_lifetime(None);
    let db = pool
        .connect(&setting("DATABASE_URL", "sqlite::memory:"))
        .await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;

    let wall = Seawall::builder().timeout(Duration::from_secs(2));
    let wall = wall.connect(&setting("REDIS_URL", "memory://")).await?;
    let categories = wall
        .cache("categories")
        .ttl(Duration::from_secs(3600))
        .build({
            let db = db.clone();
            move |_: String| load_tree(db.clone())
        })?;

    let app = Router::new()
        .route("/categories", get(show_tree))
        .route("/categories/{id}/name", put(rename))
        .with_state(Shop { db, categories });
    let listener = TcpListener::bind(format!("127.0.0.1:{}", setting("PORT", "3000"))).await?;
    println!("listening on {}", listener.local_addr()?);
    let ctrl_c = async {
        tokio::signal::ctrl_c()
            .await
            .expect("cannot listen for Ctrl-C")
    };
    axum::serve(listener, app)
        .with_graceful_shutdown(ctrl_c)
        .await?;
    // Says goodbye, so that the other processes' next edit doesn't wait for this one.
    wall.shutdown().await?;
    Ok(())
}

async fn show_tree(State(shop): State<Shop>) -> Result<Json<Arc<Vec<Category>>>, StatusCode> {
    let tree = shop.categories.get(TREE).await.map_err(unavailable)?;
    Ok(Json(tree.unwrap_or_default()))
}

async fn rename(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    name: String,
) -> Result<StatusCode, StatusCode> {
    if !(1..=100).contains(&name.chars().count()) {
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let update = sqlx::query("UPDATE category SET name = ? WHERE id = ?")
        .bind(name)
        .bind(id);
    if update
        .execute(&shop.db)
        .await
        .map_err(unavailable)?
        .rows_affected()
        == 0
    {
        return Err(StatusCode::NOT_FOUND);
    }
    // After the commit. Once this returns, no process serves the old tree.
    shop.categories
        .invalidate(TREE)
        .await
        .map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

type Row = (i64, Option<i64>, String);

async fn load_tree(db: SqlitePool) -> sqlx::Result<Option<Vec<Category>>> {
    println!("loading the tree from SQL");
    let select = sqlx::query_as("SELECT id, parent, name FROM category ORDER BY id");
    Ok(Some(children_of(None, &select.fetch_all(&db).await?)))
}

fn children_of(parent: Option<i64>, rows: &[Row]) -> Vec<Category> {
    let children = rows.iter().filter(|row| row.1 == parent);
    children
        .map(|(id, _, name)| Category {
            id: *id,
            name: name.clone(),
            children: children_of(Some(*id), rows),
        })
        .collect()
}

fn unavailable(error: impl std::error::Error) -> StatusCode {
    eprintln!("{error}");
    StatusCode::SERVICE_UNAVAILABLE
}
