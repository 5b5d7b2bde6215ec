//! A record of who was inside a lock when, and the check that it shows no broken promise.

use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    pub token: u64,
    /// The part of the lock's capacity that the holder takes: all of it if it is exclusive.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Enter(Stay),
    Leave(Stay),
}

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Vec<Event>>>);

impl History {
    /// Records a stay that lasts as long as `inside`.
    pub async fn record(&self, stay: Stay, inside: impl Future<Output = ()>) {
        self.0.lock().unwrap().push(Event::Enter(stay));
        inside.await;
        self.0.lock().unwrap().push(Event::Leave(stay));
    }

    /// Returns the number of stays.
    pub fn check(&self, capacity: u32) -> Result<usize, String> {
        check(&self.0.lock().unwrap(), capacity)
    }
}

fn check(events: &[Event], capacity: u32) -> Result<usize, String> {
    let (mut taken, mut earlier) = (0, Vec::<Stay>::new());
    for event in events {
        match *event {
            Event::Leave(stay) => taken -= stay.weight,
            Event::Enter(stay) => {
                taken += stay.weight;
                if taken > capacity {
                    return Err(format!("L1: {stay:?} entered a full lock"));
                }
                let mut conflicting = earlier.iter().filter(|e| e.weight + stay.weight > capacity);
                if let Some(old) = conflicting.find(|old| old.token >= stay.token) {
                    return Err(format!("L2: {stay:?} came after {old:?}"));
                }
                earlier.push(stay);
            }
        }
    }
    Ok(earlier.len())
}

#[test]
fn the_check_rejects_an_overlap_and_a_falling_token() {
    use Event::{Enter, Leave};
    let [first, second] = [1, 2].map(|token| Stay { token, weight: 1 });
    let overlap = [Enter(first), Enter(second)];
    let falling = [Enter(second), Leave(second), Enter(first)];
    assert!(check(&overlap, 1).unwrap_err().starts_with("L1"));
    assert!(check(&falling, 1).unwrap_err().starts_with("L2"));
    assert_eq!(check(&overlap, 2), Ok(2));
}
