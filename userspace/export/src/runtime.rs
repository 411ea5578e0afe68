//! The async runtime that the server and the pushes share.
//!
//! It has one thread, which only waits for sockets and timers. Whatever uses the disk, takes a lock that is held while
//! the disk is used, or computes for long must go through [`unblock`], or it would stall every connection.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_process::lock;
use tokio::runtime::{Builder, Handle};

/// How long an idle thread for blocking work is kept. With tokio's 10 s, each window would start a thread, and fail
/// if the agent had reached its limit on threads.
const THREAD_KEEP_ALIVE: Duration = Duration::from_secs(3600);

/// Returns the runtime, and starts it on the first call. An agent that neither serves nor pushes has none.
pub(crate) fn handle() -> Result<Handle> {
    static HANDLE: Mutex<Option<Handle>> = Mutex::new(None);
    let mut handle = lock(&HANDLE);
    match &*handle {
        Some(handle) => Ok(handle.clone()),
        None => Ok(handle.insert(start().context("cannot start a thread")?).clone()),
    }
}

fn start() -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name("export-blocking")
        .thread_keep_alive(THREAD_KEEP_ALIVE)
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("export".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Runs `work` on a thread that may block. A panic in `work` goes on in the calling task.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // The runtime is never shut down, so the work is never cancelled.
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
