//! An admin uses each part of the page, and nothing goes wrong.

use serde_json::json;

use super::Page;
use crate::fixture::FIREFOX;
use crate::fixture::browser::PROMPT_ANSWER;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

pub async fn all(page: &mut Page) {
    signs_in(page).await;
    creates_and_copies(page).await;
    searches_edits_and_disables(page).await;
    charts_visits_and_accounts_for_every_referrer(page).await;
    page.resize(360, 760).await;
    page.screenshot("phone-statistics").await;
    manages_groups(page).await;
    a_read_only_key_is_announced_on_a_phone(page).await;
    page.resize(1100, 760).await;
}

async fn signs_in(page: &mut Page) {
    page.open("/").await;
    page.sign_in("wrong").await;
    page.shows("#sign-in .error", "not valid").await;
    page.sign_in(&page.service.key.clone()).await;
    page.shows("#link-list", "1,520 visits").await;
    page.screenshot("desktop").await;
}

async fn creates_and_copies(page: &mut Page) {
    let long = format!("https://to.example/{}", "long".repeat(60));
    page.fill("#create [name=target]", &long).await;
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
    let short_url = format!("https://go.example.org{}/fresh", page.base_path);
    assert_eq!(page.run("copied").await, short_url);
    assert_eq!(page.service.visit("fresh").await, Ok(long));
    page.screenshot("created").await;
}

async fn searches_edits_and_disables(page: &mut Page) {
    page.fill("#search", "WEBINAR").await;
    page.has_rows(1).await;
    page.shows("#link-list", "expired").await;
    page.click(".edit").await;
    page.fill("#edit [name=target]", "https://to.example/recording")
        .await;
    page.pick("#edit [name=expiry_date]", "").await;
    page.pick("#edit [name=expiry_time]", "").await;
    page.screenshot("edit").await;
    page.click("#edit .primary").await;
    page.shows("#link-list", "/recording").await;
    page.has_focus(".edit").await;
    let target = page.service.visit("webinar").await;
    assert_eq!(target.unwrap(), "https://to.example/recording");

    page.click(".toggle").await;
    page.shows("#link-list", "disabled").await;
    page.has_focus(".toggle").await;
    assert_eq!(page.service.visit("webinar").await, Err(404));
    page.fill("#search", "").await;
    page.has_rows(6).await;
}

async fn charts_visits_and_accounts_for_every_referrer(page: &mut Page) {
    for referrer in (0..24).map(|visit| format!("Referer: https://site{}.example/", visit / 2)) {
        page.service.open("/fresh", &[FIREFOX, &referrer]).await;
    }
    page.service.stats_at("/links/6", 25).await;
    // The browser's clock is a year behind.
    page.run("Date.now = () => new Date() - 365 * 86400e3")
        .await;
    page.click("#link-list .visits").await;
    page.shows("#totals dd", "25").await;
    page.shows("#breakdowns", "Firefox").await;
    page.shows("#breakdowns", "(direct)").await;
    page.shows("#breakdowns summary", "The rest: 8 visits")
        .await;
    page.shows("#report", "Days are in UTC").await;
    let bars = "$$('#chart i:not(.visitors)').map((bar) => bar.offsetHeight > 0)";
    let shape = format!("[{bars}.length, {bars}.includes(true), {bars}[0]]");
    assert_eq!(page.run(&shape).await, json!([30, true, false]));
    page.screenshot("statistics").await;

    page.pick("#period", "365").await;
    page.until("$$('#days tbody tr').length == 365").await;
    page.until(r"/\d{4}/.test($('#axis > :first-child').innerText)")
        .await;
    page.click("#days summary").await;
    let sum = "$$('#days tbody tr').reduce((sum, row) => sum + Number(row.cells[1].innerText), 0)";
    assert_eq!(page.run(sum).await, 25);
    page.click("#days summary").await;
}

async fn manages_groups(page: &mut Page) {
    let long_name = "Campaigns of the northern region for the spring of next year, part two";
    page.click("nav [href='#groups']").await;
    page.fill("#new-group input", long_name).await;
    page.click("#new-group button").await;
    page.shows("#group-list", long_name).await;
    let is_whole = "(name) => name.scrollWidth <= name.clientWidth";
    page.until(&format!("$$('#group-list .name > *').every({is_whole})"))
        .await;
    page.screenshot("phone-groups").await;

    page.click(".rename").await;
    page.shows("#group-list", PROMPT_ANSWER).await;
    page.click("#group-list li:last-child .delete").await;
    page.until("$('#group-list').children.length == 4").await;
    page.has_focus("#group-list .delete").await;

    page.click("#group-list li:last-child .group").await;
    page.has_rows(1).await;
    page.shows("#link-list", "Spring sale").await;
    page.until("$('#group-filter').value == 'Shop'").await;
    page.screenshot("phone").await;
}

async fn a_read_only_key_is_announced_on_a_phone(page: &mut Page) {
    let key = page
        .database
        .run(&["key", "create", "viewer", "--read-only"])
        .ok();
    page.run("sessionStorage.clear()").await;
    page.open("").await;
    page.sign_in(&key).await;
    page.shows("#link-list", "Spring sale").await;
    page.shows("main", "This key is read-only").await;
    assert!(!page.is_visible("#create").await && !page.is_visible(".edit").await);
    page.click("#sign-out").await;
    page.until("!$('#sign-in').hidden").await;
    page.sign_in(&page.service.key.clone()).await;
    page.shows("#link-list", "Spring sale").await;
    assert!(!page.is_visible("#read-only").await);
}
