//! The day changes in UTC while the service runs.

use serde_json::json;
use testkit::{Clock, eventually};

use crate::fixture::{Database, Engine, Service};

const DAY: i64 = 86_400;

#[tokio::test]
#[ignore = "needs faketime"]
async fn each_day_has_its_own_salt_and_deleted_figures_go_after_two_midnights() {
    let now = jiff::Timestamp::now().as_second();
    let (first_day, to_midnight) = (now / DAY + 1, DAY - now % DAY);
    // An hour before the end of `first_day`, and an hour into each of the next two.
    let offsets = [DAY - 3600, DAY + 3600, 2 * DAY + 3600].map(|time| to_midnight + time);
    let (database, clock) = (Database::start(Engine::Sqlite), Clock::off_by(offsets[0]));
    let service = Service::start_on(&clock, &database);
    let link = |slug| json!({"slug": slug, "group": "Both", "target": "https://to.example/"});
    let (kept, deleted) = (
        service.create(link("kept")).await,
        service.create(link("gone")).await,
    );
    assert_eq!(service.visit_often("kept", 2).await, 2);
    assert!(service.visit("gone").await.is_ok());
    service.stats_at("/groups/1", 3).await;
    service.call("DELETE", &deleted, "").await.expect(204);

    clock.set_off_by(offsets[1]);
    assert!(service.visit("kept").await.is_ok());
    let stats = service.stats_at(&kept, 3).await;
    let last_days = [28, 29].map(|day| ["visits", "visitors"].map(|of| &stats["days"][day][of]));
    assert_eq!(json!(last_days), json!([[2, 1], [1, 1]]));
    assert_eq!(stats["visitors"], 2);
    let salts = "(SELECT DISTINCT salt FROM visit_salts WHERE salt IS NOT NULL)";
    assert_eq!(database.count(salts).await, 2);
    assert_eq!(database.count("visit_days WHERE subject = 2").await, 1);

    clock.set_off_by(offsets[2]);
    eventually("the deleted link's figures are erased", async || {
        database.count("visit_days WHERE subject = 2").await == 0
    })
    .await;
    for erased in [
        "visit_totals WHERE subject = 2",
        "visit_purges",
        "link_tombstones",
        &format!("visit_salts WHERE day = {first_day} AND salt IS NOT NULL"),
    ] {
        assert_eq!(database.count(erased).await, 0, "{erased}");
    }
    assert_eq!(database.count(salts).await, 1);

    // A link takes the figures of every day with it to another group.
    service.patch(&kept, json!({"group": "Other"})).await;
    service.stats_at("/groups/1", 0).await;
    assert_eq!(
        service.stats_at("/groups/2", 3).await["days"][27]["visits"],
        2
    );
    let today = service.get(&format!("{kept}/stats?days=1")).await;
    assert_eq!(
        (&today["visits"], &today["total_visits"]),
        (&json!(0), &json!(3))
    );
}
