//! The admin page in real browsers. Screenshots of it go to `target/tmp/`.

mod faults;
mod navigation;
mod tour;

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use crate::fixture::browser::{Brand, Browser};
use crate::fixture::{Database, Engine, Service};

const LINKS: &str = "slug,target,title,group,visits,enabled,expires_at
webinar,https://events.example.org/2024/caching,Caching webinar,Events,311,true,2024-06-01
beta,https://www.example.org/beta/sign-up,Beta sign-up,,87,false,
jobs,https://www.example.org/careers?team=platform,Open positions,,1520,true,
guide,https://docs.example.org/guide#install,Installation guide,Docs,4096,true,
spring,https://shop.example.org/sale?season=spring&ref=mail,Spring sale,Shop,412,true,
";

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn chromium() {
    check(Brand::Chromium, "").await;
}

#[tokio::test]
#[ignore = "needs firefox-esr"]
async fn firefox() {
    // The base path shows that all URLs in the page are relative.
    check(Brand::Firefox, "/s").await;
}

/// The claims share one browser, which is slow to start.
async fn check(brand: Brand, base_path: &'static str) {
    let database = Database::start(Engine::Sqlite);
    database.import(LINKS, &[]).ok();
    let public_url = format!("--public-url=https://go.example.org{base_path}");
    let mut page = Page {
        service: Service::start(&database, &[&public_url]),
        browser: Browser::start(brand).await,
        database,
        base_path,
    };
    page.resize(1100, 760).await;
    tour::all(&mut page).await;
    faults::all(&mut page).await;
    navigation::all(&mut page).await;
    page.browser.close().await;
}

/// A browser that shows the admin page, and the service behind it.
struct Page {
    browser: Browser,
    service: Service,
    database: Database,
    base_path: &'static str,
}

impl Page {
    /// Loads the page afresh. It stays signed in.
    async fn open(&mut self, fragment: &str) {
        let (port, base_path) = (self.service.port, self.base_path);
        self.go_to(&format!(
            "http://127.0.0.1:{port}{base_path}/admin{fragment}"
        ))
        .await;
        self.until("$('#app').checkVisibility() || $('#sign-in').checkVisibility()")
            .await;
        self.settle().await;
    }

    async fn sign_in(&mut self, key: &str) {
        self.fill("#sign-in input", key.trim()).await;
        self.click("#sign-in button").await;
    }

    /// See `browser.js` for the faults.
    async fn set_fault(&mut self, calls: &str, fault: &str) {
        self.run(&format!("network.faults[{calls:?}] = {fault:?}"))
            .await;
    }

    async fn has_held(&mut self, answers: usize) {
        self.until(&format!("network.held.length == {answers}"))
            .await;
    }

    /// Ends all faults, and waits for the page to act on the answers that were held.
    async fn heal(&mut self) {
        self.run("network.release()").await;
        self.settle().await;
    }

    async fn has_rows(&mut self, count: usize) {
        let list = "$('#link-list')";
        self.until(&format!(
            "{list}.checkVisibility() && {list}.children.length == {count}"
        ))
        .await;
    }

    /// Creates a link behind the page's back. Returns its path in the API and its row's selector.
    async fn add_link(&self, slug: &str) -> (String, String) {
        let path = self.service.shorten(slug, "https://to.example/").await;
        let row = format!("#link-list [data-id='{}']", &path["/links/".len()..]);
        (path, row)
    }

    async fn search(&self, words: &str) -> Vec<Value> {
        let mut found = self.service.get(&format!("/links?q={words}")).await;
        serde_json::from_value(found["links"].take()).unwrap()
    }

    async fn fill_group(&self, name: &str, links: usize) {
        let link = json!({"target": "https://bulk.example/", "group": name});
        let batch = json!({"links": vec![link; links]});
        self.service
            .call("POST", "/links/batch", batch)
            .await
            .expect(200);
    }
}

impl Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut Browser {
        &mut self.browser
    }
}
