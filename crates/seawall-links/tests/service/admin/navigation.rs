//! Long lists, and finding one's place in them again.

use super::Page;

pub async fn all(page: &mut Page) {
    page.fill_group("Many", 70).await;
    page.fill_group("Few", 3).await;
    show_more_never_mixes_two_filters(page).await;
    back_and_reload_keep_the_search_the_filter_and_the_place(page).await;
}

async fn show_more_never_mixes_two_filters(page: &mut Page) {
    page.open("#links?group=Many").await;
    page.has_rows(50).await;
    page.set_fault("GET /links?", "hold").await;
    page.click("#more").await;
    page.has_held(1).await;
    page.pick("#group-filter", "Few").await;
    page.has_held(2).await;
    assert!(!page.is_visible("#more").await);
    // The answers arrive in the opposite order.
    page.run("network.held.reverse()").await;
    page.heal().await;
    page.has_rows(3).await;
}

async fn back_and_reload_keep_the_search_the_filter_and_the_place(page: &mut Page) {
    const LINK: &str = "#link-list li:nth-child(60) .visits";
    page.open("").await;
    page.pick("#group-filter", "Many").await;
    page.fill("#search", "bulk").await;
    page.until("location.hash == '#links?q=bulk&group=Many'")
        .await;
    page.click("#more").await;
    page.has_rows(70).await;
    page.has_focus("#link-list li:nth-child(51) a").await;
    page.run(&format!(
        "$({LINK:?}).scrollIntoView({{ block: 'center' }})"
    ))
    .await;
    let is_restored = format!(
        "Math.abs(scrollY - {}) < 2 && $('#search').value == 'bulk' && $('#group-filter').value == 'Many'",
        page.run("scrollY").await
    );

    page.click(LINK).await;
    page.shows("#breakdowns", "No visits yet").await;
    page.run("history.back()").await;
    page.has_rows(70).await;
    page.until(&is_restored).await;
    page.has_focus(LINK).await;
    page.reload().await;
    page.has_rows(70).await;
    page.until(&is_restored).await;
}
