//! A shop whose product page is made of three cached things, and that never calls `invalidate`.
//!
//! ```text
//! cargo run --bin catalog
//! curl localhost:3000/products/1
//! curl -X PUT localhost:3000/brands/1/name -d 'Acme & Sons'
//! sqlite3 shop.db 'UPDATE product SET price = 179 WHERE id = 1'
//! ```
//!
//! A follower invalidates each row that changes, whoever wrote it. A page depends on what its
//! loader read, so it goes too. The server prints a line for each load from SQL. To see that hold
//! across processes, start several with the same `REDIS_URL=redis://127.0.0.1`, each on its own
//! `PORT`.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use seawall::{Cache, Seawall};
use seawall_follow::{Follower, Progress, Rule};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, SqlitePool};
use tokio::net::TcpListener;

const TREE: &str = "tree";
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS brand (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS category (
        id INTEGER PRIMARY KEY,
        parent INTEGER REFERENCES category,
        name TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS product (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        price INTEGER NOT NULL,
        brand INTEGER NOT NULL REFERENCES brand,
        category INTEGER NOT NULL REFERENCES category
    );
    INSERT OR IGNORE INTO brand VALUES (1, 'Acme'), (2, 'Globex');
    INSERT OR IGNORE INTO category VALUES
        (1, NULL, 'Electronics'), (2, 1, 'Phones'), (3, 2, 'Mobile phones'), (4, 2, 'Chargers'),
        (5, NULL, 'Home'), (6, 5, 'Kitchen'), (7, 6, 'Kettles');
    INSERT OR IGNORE INTO product VALUES
        (1, 'Pocket phone', 199, 1, 3), (2, 'Quick charger', 25, 1, 4), (3, 'Steel kettle', 40, 2, 7);
";

#[derive(Serialize, Deserialize)]
struct Product {
    name: String,
    price: i64,
    brand: i64,
    category: i64,
}

#[derive(Serialize, Deserialize)]
struct Category {
    id: i64,
    name: String,
    children: Vec<Category>,
}

#[derive(Serialize, Deserialize)]
struct Page {
    name: String,
    price: i64,
    brand: Option<String>,
    categories: Vec<String>,
}

/// The caches that read SQL.
#[derive(Clone)]
struct Rows {
    products: Cache<i64, Product>,
    brands: Cache<i64, String>,
    /// The whole tree under one key. Every page needs it, so that key is very hot.
    categories: Cache<String, Vec<Category>>,
}

#[derive(Clone)]
struct Shop {
    db: SqlitePool,
    progress: Progress,
    rows: Rows,
    pages: Cache<i64, Page>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let database_url = setting("DATABASE_URL", "sqlite://shop.db?mode=rwc");
    let db = SqlitePool::connect(&database_url).await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;

    let wall = Seawall::builder().timeout(Duration::from_secs(2));
    let wall = wall.connect(&setting("REDIS_URL", "memory://")).await?;
    let rows = Rows {
        products: wall
            .cache("products")
            .build_with(db.clone(), load_product)?,
        brands: wall.cache("brands").build_with(db.clone(), load_brand)?,
        categories: wall.cache("categories").build_with(db.clone(), load_tree)?,
    };
    let pages = wall.cache("pages").build_with(rows.clone(), compose_page)?;

    // No rule names the pages.
    let follower = Follower::builder(&wall, &database_url)
        .rule(Rule::key("products", "product", ["id"]))
        .rule(Rule::key("brands", "brand", ["id"]))
        .rule(Rule::clear("categories", "category"));
    // SQLite has no log to read, so triggers write one. A real shop installs them in a migration.
    let triggers = follower.trigger_sql().await?;
    sqlx::raw_sql(AssertSqlSafe(triggers)).execute(&db).await?;
    let follower = follower.start().await?;
    follower.caught_up().await?;

    let progress = follower.progress().clone();
    let app = Router::new()
        .route("/products/{id}", get(show_page))
        .route("/categories", get(show_tree))
        .route("/brands/{id}/name", put(rename_brand))
        .with_state(Shop {
            db,
            progress,
            rows,
            pages,
        });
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
    // Hands over and says goodbye, so that the other processes don't wait for this one.
    follower.shutdown().await?;
    wall.shutdown().await?;
    Ok(())
}

async fn show_page(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
) -> Result<Json<Arc<Page>>, StatusCode> {
    let page = shop.pages.get(&id).await.map_err(unavailable)?;
    page.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn show_tree(State(shop): State<Shop>) -> Result<Json<Arc<Vec<Category>>>, StatusCode> {
    let tree = shop.rows.categories.get(TREE).await.map_err(unavailable)?;
    Ok(Json(tree.unwrap_or_default()))
}

async fn rename_brand(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    name: String,
) -> Result<StatusCode, StatusCode> {
    if !(1..=100).contains(&name.chars().count()) {
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let update = sqlx::query("UPDATE brand SET name = ? WHERE id = ?");
    let outcome = update.bind(name).bind(id).execute(&shop.db).await;
    if outcome.map_err(unavailable)?.rows_affected() == 0 {
        return Err(StatusCode::NOT_FOUND);
    }
    // Only so that the editor sees the new name on the very next page, whichever process serves it.
    shop.progress.caught_up().await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn compose_page(rows: Rows, id: i64) -> Result<Option<Page>, seawall::Error> {
    let Some(product) = rows.products.get(&id).await? else {
        return Ok(None);
    };
    let brand = rows.brands.get(&product.brand).await?;
    let tree = rows.categories.get(TREE).await?.unwrap_or_default();
    Ok(Some(Page {
        name: product.name.clone(),
        price: product.price,
        brand: brand.as_deref().cloned(),
        categories: path_to(product.category, &tree).unwrap_or_default(),
    }))
}

fn path_to(id: i64, categories: &[Category]) -> Option<Vec<String>> {
    categories.iter().find_map(|category| {
        let below = if category.id == id {
            Vec::new()
        } else {
            path_to(id, &category.children)?
        };
        Some([vec![category.name.clone()], below].concat())
    })
}

async fn load_product(db: SqlitePool, id: i64) -> sqlx::Result<Option<Product>> {
    println!("loading product {id}");
    let select = sqlx::query_as("SELECT name, price, brand, category FROM product WHERE id = ?");
    let row = select.bind(id).fetch_optional(&db).await?;
    Ok(row.map(|(name, price, brand, category)| Product {
        name,
        price,
        brand,
        category,
    }))
}

async fn load_brand(db: SqlitePool, id: i64) -> sqlx::Result<Option<String>> {
    println!("loading brand {id}");
    let select = sqlx::query_scalar("SELECT name FROM brand WHERE id = ?");
    select.bind(id).fetch_optional(&db).await
}

async fn load_tree(db: SqlitePool, _: String) -> sqlx::Result<Option<Vec<Category>>> {
    println!("loading the tree");
    let select = sqlx::query_as("SELECT id, parent, name FROM category ORDER BY id");
    Ok(Some(children_of(None, &select.fetch_all(&db).await?)))
}

fn children_of(parent: Option<i64>, rows: &[(i64, Option<i64>, String)]) -> Vec<Category> {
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
