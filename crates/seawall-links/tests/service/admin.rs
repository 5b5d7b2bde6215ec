//! The admin page in Chromium. Its screenshots go to `target/tmp/`.

use serde_json::json;

use crate::rig::browser::Browser;
use crate::rig::{Database, Engine, Service};

const LINKS: &str = "slug,target,title,group,visits,enabled,expires_at
webinar,https://events.example.org/2024/caching,Caching webinar,Events,311,true,2024-06-01
beta,https://www.example.org/beta/sign-up,Beta sign-up,,87,false,
jobs,https://www.example.org/careers?team=platform,Open positions,,1520,true,
guide,https://docs.example.org/guide#install,Installation guide,Docs,4096,true,
spring,https://shop.example.org/sale?season=spring&ref=mail,Spring sale,Shop,412,true,
";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[tokio::test]
#[ignore = "needs chromium"]
async fn an_admin_works_through_the_page() {
    let database = Database::start(Engine::Sqlite);
    database.import(LINKS, &[]).ok();
    let service = Service::start(&database, &["--public-url=https://go.example.org"]);
    let mut browser = Browser::start().await;
    let page = &mut browser;
    page.resize(1100, 760).await;
    page.go_to(&format!("http://127.0.0.1:{}/admin", service.port))
        .await;

    sign_in(page, "wrong").await;
    page.shows("#sign-in .error", "not valid").await;
    sign_in(page, &service.key).await;
    page.shows("#link-list", "1,520 visits").await;
    page.photograph("admin-desktop").await;

    creates_and_copies(page, &service).await;
    searches_edits_and_disables(page, &service).await;
    charts_visits(page, &service).await;
    fits_a_phone(page).await;
    manages_groups_and_deletes(page, &service).await;

    page.click("#sign-out").await;
    sign_in(
        page,
        database
            .run(&["key", "create", "viewer", "--read-only"])
            .ok()
            .trim(),
    )
    .await;
    page.shows("#link-list", "Spring sale").await;
    assert_eq!(
        page.run("$('#create').checkVisibility() || $('.edit').checkVisibility()")
            .await,
        false
    );
    assert!(page.complaints.is_empty(), "{:#?}", page.complaints);
    browser.close().await;
}

async fn sign_in(page: &mut Browser, key: &str) {
    page.fill("#sign-in input", key).await;
    page.click("#sign-in button").await;
}

async fn creates_and_copies(page: &mut Browser, service: &Service) {
    page.fill(
        "#create [name=target]",
        &format!("https://to.example/{}", "long".repeat(60)),
    )
    .await;
    page.click("#create summary").await;
    page.fill("#create [name=slug]", "jobs").await;
    page.click("#create .primary").await;
    page.shows("#create .error", "is taken").await;

    page.fill("#create [name=slug]", "fresh").await;
    page.fill("#create [name=title]", MARKUP).await;
    page.fill("#create [name=group]", MARKUP).await;
    page.click("#create .primary").await;
    page.shows("#link-list li", MARKUP).await;
    assert_eq!(page.run("document.images.length").await, 0);
    page.click("#created button").await;
    page.shows("#toast", "Copied").await;
    assert_eq!(
        page.run("navigator.clipboard.readText()").await,
        "https://go.example.org/fresh"
    );
    assert!(service.visit("fresh").await.is_ok());
}

async fn searches_edits_and_disables(page: &mut Browser, service: &Service) {
    page.fill("#search", "WEBINAR").await;
    page.until("$('#link-list').children.length == 1").await;
    page.shows("#link-list", "expired").await;
    page.click(".edit").await;
    page.fill("#edit [name=target]", "https://to.example/recording")
        .await;
    page.run("$('#edit [name=expires_at]').value = ''").await;
    page.photograph("admin-edit").await;
    page.click("#edit .primary").await;
    page.shows("#link-list", "/recording").await;
    assert_eq!(
        service.visit("webinar").await.unwrap(),
        "https://to.example/recording"
    );

    page.click(".toggle").await;
    page.shows("#link-list", "disabled").await;
    assert_eq!(service.visit("webinar").await, Err(404));
    page.fill("#search", "example").await;
    page.until("$('#link-list').children.length == 6").await;
}

async fn charts_visits(page: &mut Browser, service: &Service) {
    service.visit_often("fresh", 11).await;
    service.stats_at("/links/6", 12).await;
    page.click("#link-list .visits").await;
    page.shows("#totals dd", "12").await;
    page.shows("#breakdowns", "Firefox").await;
    let bars = "[...$$('#chart i:not(.visitors)')].map((bar) => bar.offsetHeight > 0)";
    let bars = page
        .run(&format!(
            "[{bars}.length, {bars}.includes(true), {bars}[0]]"
        ))
        .await;
    assert_eq!(bars, json!([30, true, false]));
    page.photograph("admin-statistics").await;
}

async fn fits_a_phone(page: &mut Browser) {
    page.resize(360, 760).await;
    page.photograph("admin-phone-statistics").await;
    page.click("nav [href='#links']").await;
    page.click("#create summary").await;
    page.photograph("admin-phone").await;
}

async fn manages_groups_and_deletes(page: &mut Browser, service: &Service) {
    page.click("nav [href='#groups']").await;
    page.fill("#new-group input", "Press").await;
    page.click("#new-group button").await;
    page.shows("#group-list", "Press").await;
    page.photograph("admin-phone-groups").await;
    page.click(".rename").await;
    page.shows("#group-list", "Typed name").await;
    page.click("#group-list li:last-child .danger").await;
    page.until("$('#group-list').children.length == 4").await;

    page.click("nav [href='#links']").await;
    page.until("!$('#link-list li:first-child .badge')").await;
    page.click(".edit").await;
    page.click("#edit .danger").await;
    page.until("$('#link-list').children.length == 5").await;
    assert_eq!(service.visit("fresh").await, Err(404));
}
