//! Signals have a thread of their own, so they are served whatever the main thread is waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use memsampler_facts::SECOND;
use memsampler_process::now;
use memsampler_session::Hold;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};
use signal_hook::low_level::emulate_default_handler;

/// Whether the user has asked memsampler to finish.
#[derive(Clone, Default)]
pub struct Interruption(Arc<AtomicI32>);

impl Interruption {
    /// Handles signals from now on.
    pub fn watch(hold: Arc<Hold>) -> Result<Self> {
        let interruption = Self::default();
        let received = interruption.0.clone();
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP, SIGTSTP, SIGXFSZ])?;
        let serve = move || {
            let mut first_at = None;
            for signal in &mut signals {
                match signal {
                    SIGTSTP => hold.while_released(|| drop(emulate_default_handler(SIGTSTP))),
                    // The write fails as well, and that is dealt with.
                    SIGXFSZ => {}
                    // sudo and timeout may deliver one request twice, so only a later one means "at once".
                    _ if *first_at.get_or_insert_with(now) + SECOND < now() => drop(emulate_default_handler(signal)),
                    _ => received.store(signal, Ordering::Relaxed),
                }
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(serve).context("cannot start a thread")?;
        Ok(interruption)
    }

    /// The signal that asked.
    pub fn signal(&self) -> Option<Signal> {
        Signal::from_named_raw(self.0.load(Ordering::Relaxed))
    }
}
