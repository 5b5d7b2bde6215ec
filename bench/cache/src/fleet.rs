//! Other processes of this benchmark.

use testkit::{Child, Role};

use crate::contenders::Contender;

/// Starts `count` processes in `role`, and waits until each is ready. Their arguments are the
/// contender's name and `url`.
pub async fn start<C: Contender>(role: &str, url: &str, count: usize) -> Vec<Child> {
    let spawn = |_| Child::spawn_program(role, &[C::NAME, url]);
    let mut fleet: Vec<Child> = (0..count).map(spawn).collect();
    for child in &mut fleet {
        child.expect("ready").await;
    }
    fleet
}

/// Sends `question` to all, and returns the number that each answers with.
pub async fn ask(fleet: &mut [Child], question: &str) -> Vec<f64> {
    for child in fleet.iter_mut() {
        child.say(question);
    }
    listen(fleet).await
}

/// The next number that each process says.
pub async fn listen(fleet: &mut [Child]) -> Vec<f64> {
    let mut answers = Vec::new();
    for child in fleet {
        answers.push(number(child).await);
    }
    answers
}

/// Has this process say `numbers` to its parent.
pub fn say<const N: usize>(role: &Role, numbers: [f64; N]) {
    for number in numbers {
        role.say(number.to_string());
    }
}

/// The next numbers that `child` says.
pub async fn numbers<const N: usize>(child: &mut Child) -> [f64; N] {
    let mut numbers = [0.0; N];
    for place in &mut numbers {
        *place = number(child).await;
    }
    numbers
}

/// The next number that `child` says, however long it takes.
pub async fn number(child: &mut Child) -> f64 {
    let line = child.next_line().await.expect("a process failed");
    line.parse().expect("a number")
}
