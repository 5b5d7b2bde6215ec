//! The page tells the truth when answers are late, lost or bad, and when others change its links.

use serde_json::json;

use super::Page;
use crate::fixture::browser::ENTER;

const TARGET: &str = "#create [name=target]";

pub async fn all(page: &mut Page) {
    a_list_that_is_loading_or_has_failed_is_not_called_empty(page).await;
    figures_are_shown_only_under_their_own_name(page).await;
    a_double_click_disables_once(page).await;
    the_created_link_follows_a_rename_and_a_delete(page).await;
    a_late_answer_belongs_to_its_own_dialog(page).await;
    a_save_shows_in_a_list_that_was_loading(page).await;
    the_dialog_starts_from_the_link_as_it_is_now(page).await;
    a_url_entered_during_shorten_is_kept(page).await;
    trying_again_makes_no_second_link(page).await;
    an_expiry_is_checked_and_a_date_is_enough(page).await;
    a_revoked_key_is_explained_and_the_entry_kept(page).await;
}

async fn a_list_that_is_loading_or_has_failed_is_not_called_empty(page: &mut Page) {
    page.open("#links/1").await;
    for (tab, call, part) in [
        ("links", "GET /links?", "link"),
        ("groups", "GET /groups", "group"),
    ] {
        let (status, list) = (format!("#{part}-results .status"), format!("#{part}-list"));
        page.set_fault(call, "hang").await;
        page.run(&format!("location.hash = {tab:?}")).await;
        page.shows(&status, "Loading").await;
        page.shows("#waiting", "Waiting for the service").await;
        assert!(!page.is_visible(&list).await);
        page.run("network.timeOut()").await;
        page.shows(&status, "doesn't answer").await;
        assert!(!page.is_visible(&list).await);
        page.heal().await;
        page.click(&format!("{status} button")).await;
        page.shows(&list, "Shop").await;
    }
}

async fn figures_are_shown_only_under_their_own_name(page: &mut Page) {
    // This link has only imported visits, which are older than any period.
    page.open("#links/3").await;
    page.shows("#breakdowns", "No visits in this period").await;
    page.set_fault("GET /links/3/stats", "fail").await;
    page.pick("#period", "7").await;
    page.shows("#report .status", "doesn't answer").await;
    assert!(!page.is_visible("#totals").await);

    page.open("#groups/999").await;
    page.shows("#report .status", "no such group").await;
    assert!(!page.is_visible("#chart").await);
}

async fn a_double_click_disables_once(page: &mut Page) {
    let (path, row) = page.add_link("twice").await;
    page.open("").await;
    page.double_click(&format!("{row} .toggle")).await;
    page.shows(&row, "Enable").await;
    // The second click may also arrive after the answer to the first.
    let second = "new MouseEvent('click', { detail: 2, bubbles: true })";
    page.run(&format!("$(\"{row} .toggle\").dispatchEvent({second})"))
        .await;
    page.settle().await;
    assert_eq!(page.service.get(&path).await["enabled"], false);

    page.set_fault("PATCH", "fail").await;
    page.click(&format!("{row} .toggle")).await;
    page.shows("#errors", "Could not enable").await;
    page.click("#errors button").await;
    assert!(!page.is_visible("#errors").await);
}

async fn the_created_link_follows_a_rename_and_a_delete(page: &mut Page) {
    page.open("").await;
    page.fill(TARGET, "https://to.example/banner").await;
    page.click("#create .primary").await;
    page.shows("#link-list li", "/banner").await;
    page.click(".edit").await;
    page.fill("#edit [name=slug]", "renamed").await;
    page.click("#edit .primary").await;
    page.shows("#created", "/renamed").await;
    page.click("#created button").await;
    page.until("copied.endsWith('/renamed')").await;

    page.click(".edit").await;
    page.click("#edit .danger").await;
    page.until("!$('#created').checkVisibility()").await;
    page.has_focus("#link-list, #link-list *").await;
    assert_eq!(page.service.visit("renamed").await, Err(404));
}

async fn a_late_answer_belongs_to_its_own_dialog(page: &mut Page) {
    let ((_, first), (_, second)) = (page.add_link("first").await, page.add_link("second").await);
    page.open("").await;
    for (slug, outcome_in, outcome) in [
        ("jobs", "#errors", "is taken"),
        ("first-2", &first, "first-2"),
    ] {
        page.click(&format!("{first} .edit")).await;
        page.fill("#edit [name=slug]", slug).await;
        page.set_fault("PATCH", "hold").await;
        page.click("#edit .primary").await;
        page.has_held(1).await;
        page.click("#edit [name=cancel]").await;
        page.click(&format!("{second} .edit")).await;
        page.until("$('#edit [name=slug]').value == 'second'").await;
        page.heal().await;
        page.shows(outcome_in, outcome).await;
        assert!(page.is_visible("#edit").await && !page.is_visible("#edit form > .error").await);
        page.click("#edit [name=cancel]").await;
    }
}

async fn a_save_shows_in_a_list_that_was_loading(page: &mut Page) {
    let (_, row) = page.add_link("behind").await;
    page.open("").await;
    page.click(&format!("{row} .edit")).await;
    page.fill("#edit [name=title]", "Saved behind").await;
    // A search begins before the save, and is answered after it with the old title.
    page.set_fault("GET /links?", "hold").await;
    page.pick("#search", "behind").await;
    page.has_held(1).await;
    page.run("network.faults = {}").await;
    page.click("#edit .primary").await;
    page.until("!$('#edit').open").await;
    page.settle().await;
    page.heal().await;
    page.has_rows(1).await;
    page.shows(&row, "Saved behind").await;
}

async fn the_dialog_starts_from_the_link_as_it_is_now(page: &mut Page) {
    let (path, row) = page.add_link("shared").await;
    page.open("").await;
    page.service.patch(&path, json!({"title": "Before"})).await;
    page.click(&format!("{row} .edit")).await;
    page.until("$('#edit [name=title]').value == 'Before'")
        .await;

    let others = json!({"title": "Theirs", "target": "https://to.example/theirs"});
    page.service.patch(&path, others).await;
    page.fill("#edit [name=title]", "Before").await;
    page.fill("#edit [name=slug]", " ").await;
    page.click("#edit .primary").await;
    page.shows("#edit form > .error", "must have 1 to 100 characters")
        .await;
    page.fill("#edit [name=slug]", "shared").await;
    page.click("#edit .primary").await;
    page.shows(&row, "/theirs").await;
    assert_eq!(page.service.get(&path).await["title"], "Before");
}

async fn a_url_entered_during_shorten_is_kept(page: &mut Page) {
    page.open("").await;
    page.set_fault("POST", "hold").await;
    for (held, url) in (1..).zip(["https://quick.example/1", "https://quick.example/2"]) {
        page.fill(TARGET, url).await;
        page.press_keys(ENTER).await;
        page.has_held(held).await;
    }
    page.fill(TARGET, "https://quick.example/3").await;
    page.heal().await;
    page.until("$('#created').children.length == 2").await;
    assert_eq!(
        page.run(&format!("$({TARGET:?}).value")).await,
        "https://quick.example/3"
    );
}

async fn trying_again_makes_no_second_link(page: &mut Page) {
    page.open("").await;
    page.fill(TARGET, "https://once.example/").await;
    for (fault, message) in [("lose", "doesn't answer"), ("cut", "cut off")] {
        page.set_fault("POST", fault).await;
        page.click("#create .primary").await;
        page.shows("#create .error", message).await;
        assert!(!page.is_visible("#created").await);
    }
    page.heal().await;
    page.click("#create .primary").await;
    page.shows("#created", "once.example").await;
    assert_eq!(page.search("once.example").await.len(), 1);
}

async fn an_expiry_is_checked_and_a_date_is_enough(page: &mut Page) {
    const DATE: &str = "#create [name=expiry_date]";
    page.open("").await;
    page.fill(TARGET, "https://expiring.example/").await;
    page.click("#create summary").await;
    page.run(&format!("$({DATE:?}).focus()")).await;
    page.press_keys("12").await;
    page.click("#create .primary").await;
    page.shows("#create .error", "incomplete").await;
    for (date, message) in [("0027-06-01", "four digits"), ("2020-06-01", "has passed")] {
        page.pick(DATE, date).await;
        page.click("#create .primary").await;
        page.shows("#create .error", message).await;
    }
    assert!(page.search("expiring.example").await.is_empty());

    page.pick(DATE, "2999-06-01").await;
    page.click("#create .primary").await;
    page.shows("#link-list li", "2999").await;
    page.click(".edit").await;
    page.until("$('#edit [name=expiry_time]').value == '23:59'")
        .await;
}

async fn a_revoked_key_is_explained_and_the_entry_kept(page: &mut Page) {
    let key = page.database.run(&["key", "create", "brief"]).ok();
    page.run("sessionStorage.clear()").await;
    page.open("").await;
    page.sign_in(&key).await;
    page.click(".edit").await;
    page.fill("#edit [name=title]", "Kept").await;
    page.database.run(&["key", "revoke", "brief"]).ok();
    page.click("#edit .primary").await;
    page.shows("#sign-in .error", "no longer valid").await;

    page.sign_in(&page.service.key.clone()).await;
    page.until("$('#edit').open").await;
    assert!(!page.is_visible("#edit form > .error").await && !page.is_visible("#errors").await);
    page.click("#edit .primary").await;
    page.shows("#link-list li", "Kept").await;
}
