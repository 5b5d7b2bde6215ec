//! A record of who was inside a lock when, and the check that it shows no broken promise.

use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub token: u64,
    /// The part of the lock's capacity that the holder takes: all of it if it is exclusive.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Enter(Hold),
    Leave(Hold),
}

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Vec<Event>>>);

impl History {
    /// Records a hold that lasts as long as `inside`.
    pub async fn record(&self, hold: Hold, inside: impl Future<Output = ()>) {
        self.0.lock().unwrap().push(Event::Enter(hold));
        inside.await;
        self.0.lock().unwrap().push(Event::Leave(hold));
    }

    /// Returns the number of holds.
    pub fn check(&self, capacity: u32) -> Result<usize, String> {
        check(&self.0.lock().unwrap(), capacity)
    }
}

fn check(events: &[Event], capacity: u32) -> Result<usize, String> {
    let (mut taken, mut earlier) = (0, Vec::<Hold>::new());
    for event in events {
        match *event {
            Event::Leave(hold) => taken -= hold.weight,
            Event::Enter(hold) => {
                taken += hold.weight;
                if taken > capacity {
                    return Err(format!("L1: {hold:?} entered a full lock"));
                }
                let mut conflicting = earlier.iter().filter(|e| e.weight + hold.weight > capacity);
                if let Some(old) = conflicting.find(|old| old.token >= hold.token) {
                    return Err(format!("L2: {hold:?} came after {old:?}"));
                }
                earlier.push(hold);
            }
        }
    }
    Ok(earlier.len())
}

#[test]
fn the_check_rejects_an_overlap_and_a_falling_token() {
    use Event::{Enter, Leave};
    let [first, second] = [1, 2].map(|token| Hold { token, weight: 1 });
    let overlap = [Enter(first), Enter(second)];
    let falling = [Enter(second), Leave(second), Enter(first)];
    assert!(check(&overlap, 1).unwrap_err().starts_with("L1"));
    assert!(check(&falling, 1).unwrap_err().starts_with("L2"));
    assert_eq!(check(&overlap, 2), Ok(2));
}
