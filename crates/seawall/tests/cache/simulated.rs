//! `seawall::testing`, as its users see it.

use seawall::testing::TestFleet;
use seawall::{Error, Footing};

use crate::database::Database;
use crate::fleet::*;

async fn time_an_outage_and_locks() {
    let (fleet, db) = (TestFleet::new(), Database::default());
    let walls = [fleet.connect(), fleet.connect()];
    let [a, b] = walls.each_ref().map(|wall| {
        wall.cache("rows")
            .ttl(HOUR)
            .build_with(db.clone(), Database::find)
            .unwrap()
    });
    db.set(1, 1);
    assert_eq!(
        (get(&a, 1).await, get(&b, 1).await, db.queries()),
        (Some(1), Some(1), 1)
    );

    db.set(1, 2);
    fleet.advance(HOUR / 2).await;
    assert_eq!(get(&b, 1).await, Some(1));
    fleet.advance(HOUR / 2).await;
    assert_eq!(get(&b, 1).await, Some(2));

    fleet.start_outage();
    assert!(matches!(
        a.invalidate(&1).await,
        Err(Error::Deferred { .. })
    ));
    fleet.advance(ms(2000)).await;
    assert_eq!(walls[1].snapshot().footing, Footing::CutOff);
    fleet.end_outage();
    walls[0].flush().await.unwrap();

    let _guard = walls[0].locks().mutex("job").lock().await.unwrap();
    assert!(
        walls[1]
            .locks()
            .mutex("job")
            .try_lock()
            .await
            .unwrap()
            .is_none()
    );
}

#[tokio::test]
async fn it_works_in_real_time() {
    time_an_outage_and_locks().await;
}

#[tokio::test(start_paused = true)]
async fn it_works_in_paused_time() {
    time_an_outage_and_locks().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_on_several_threads() {
    let (fleet, db) = (TestFleet::new(), Database::default());
    let [a, b] = [(); 2].map(|()| {
        fleet
            .connect()
            .cache("rows")
            .build_with(db.clone(), Database::find)
            .unwrap()
    });
    hold(&a, 1).await;
    db.set(1, 1);
    b.invalidate(&1).await.unwrap();
    assert_eq!(get(&a, 1).await, Some(1));
}
