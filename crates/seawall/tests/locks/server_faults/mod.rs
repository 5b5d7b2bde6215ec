//! The faults under which some backend breaks a promise. Each test asserts its cell of the table
//! in `docs/lock-backends.md`: what is broken, and what is left.

mod clock;
#[cfg(all(
    feature = "postgres",
    feature = "mysql",
    feature = "sqlite",
    feature = "zookeeper"
))]
mod data_loss;
