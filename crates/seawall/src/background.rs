//! One thread of Seawall's own, for work that must go on while the application's runtime is
//! blocked, such as renewing locks.

use std::future::pending;
use std::{io, thread};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// Returns the thread's runtime. The first call starts the thread, which lasts as long as the process.
///
/// All clients in the process share it, so its tasks must never block, and each needs an owner that
/// stops it. A socket is driven by the runtime that opened it, so a task here needs connections
/// that were opened here. Its clock is the real one, even if the caller's runtime has paused time.
pub(crate) fn runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);

    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    // The runtime is built on its thread, because dropping one in an async caller would panic.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(pending())
        }
        Err(error) => _ = sender.send(Err(error)),
    };
    thread::Builder::new().name("seawall".into()).spawn(run)?;
    let handle = receiver.recv().map_err(io::Error::other)??;
    Ok(started.insert(handle).clone())
}
