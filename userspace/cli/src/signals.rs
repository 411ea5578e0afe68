//! Signals have a thread of their own, so they are served whatever the main thread is waiting for.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use memsampler_facts::SECOND;
use memsampler_process::now;
use memsampler_session::Attachments;
use memsampler_top::Terminal;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::emulate_default_handler;

/// Ignores `signal` from now on, and returns whether it was ignored already.
#[expect(unsafe_code, reason = "signal-hook cannot ignore a signal, or tell that it is")]
fn ignore(signal: i32) -> bool {
    // SAFETY: no handler is installed, so no code of ours runs in a signal's context.
    unsafe { libc::signal(signal, libc::SIG_IGN) == libc::SIG_IGN }
}

/// Lets `signal` stop or end memsampler, with the terminal as the shell expects it.
fn run_default_action(signal: i32, terminal: Option<&Terminal>) {
    let run = || {
        let _ = emulate_default_handler(signal);
    };
    match terminal {
        Some(terminal) => terminal.while_aside(run),
        None => run(),
    }
}

/// Whether the user has asked memsampler to finish.
#[derive(Clone, Default)]
pub struct Interruption {
    /// The signal that asked to finish, or 0. It is negated if it came from the terminal.
    signal: Arc<AtomicI32>,
    /// Whether the next repeated request is only noted in `is_repeated`, and does not end memsampler at once.
    takes_repeat: Arc<AtomicBool>,
    is_repeated: Arc<AtomicBool>,
    terminal: Arc<OnceLock<Terminal>>,
}

impl Interruption {
    /// Handles signals from now on.
    pub fn watch(attachments: Arc<Attachments>) -> Result<Self> {
        // If SIGHUP is ignored already, as it is under nohup, it stays ignored.
        Self::start(attachments, (!ignore(SIGHUP)).then_some(SIGHUP))
    }

    /// Like [`Self::watch`], for a caller that has its own use for SIGHUP.
    pub fn watch_except_sighup(attachments: Arc<Attachments>) -> Result<Self> {
        Self::start(attachments, None)
    }

    fn start(attachments: Arc<Attachments>, hang_up: Option<i32>) -> Result<Self> {
        let interruption = Self::default();
        let Self { signal: received, takes_repeat, is_repeated, terminal } = interruption.clone();
        // A background job that uses its terminal would otherwise be stopped, with its streams open.
        ignore(SIGTTIN);
        ignore(SIGTTOU);
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new([SIGINT, SIGTERM, SIGTSTP, SIGXFSZ].into_iter().chain(hang_up))?;
        let serve = move || {
            let mut first_at = None;
            for info in &mut signals {
                let signal = info.si_signo;
                match signal {
                    SIGTSTP => attachments.while_suspended(|| run_default_action(signal, terminal.get())),
                    // The write that raised it also fails, and that error is reported.
                    SIGXFSZ => {}
                    // sudo and timeout may deliver one request twice, so only a later one means "at once".
                    _ if *first_at.get_or_insert_with(now) + SECOND < now() => {
                        if takes_repeat.load(Ordering::Relaxed) && !is_repeated.swap(true, Ordering::Relaxed) {
                            first_at = Some(now());
                        } else {
                            run_default_action(signal, terminal.get());
                        }
                    }
                    _ => received
                        .store(if info.si_code == libc::SI_KERNEL { -signal } else { signal }, Ordering::Relaxed),
                }
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(serve).context("cannot start a thread")?;
        Ok(interruption)
    }

    /// Registers `terminal` to be restored before a signal stops or ends memsampler.
    pub fn set_terminal(&self, terminal: Terminal) {
        self.terminal.get_or_init(|| terminal);
    }

    pub fn is_requested(&self) -> bool {
        self.signal.load(Ordering::Relaxed) != 0
    }

    /// Whether the user has asked again. From the first call on, it takes a third request to end memsampler at once.
    pub fn is_repeated(&self) -> bool {
        self.takes_repeat.store(true, Ordering::Relaxed);
        self.is_repeated.load(Ordering::Relaxed)
    }

    /// Returns the signal to send to a launched command, unless the terminal has sent it to the whole job already.
    pub fn signal_to_forward(&self) -> Option<Signal> {
        Signal::from_named_raw(self.signal.load(Ordering::Relaxed))
    }
}
