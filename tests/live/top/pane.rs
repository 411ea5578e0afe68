//! A shell in a real terminal: a tmux server of the test's own.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use memsampler_process::Process;
use rustix::termios::{InputModes, LocalModes};
use tempfile::TempDir;

use crate::support::*;

pub struct Pane {
    folder: TempDir,
    /// The terminal's device.
    pub tty: File,
    mode: (LocalModes, InputModes),
}

fn tmux(folder: &TempDir, arguments: &[&str]) -> String {
    let mut command = Command::new("tmux");
    command.args(["-u", "-f", "/dev/null", "-S"]).arg(folder.path().join("socket")).args(arguments);
    command.current_dir(folder).env("LC_ALL", "C.UTF-8").env("PS1", "$ ").env_remove("NO_COLOR").env_remove("ENV");
    String::from_utf8(command.output().expect("tmux is installed; run scripts/test").stdout).unwrap()
}

fn mode_of(tty: &File) -> (LocalModes, InputModes) {
    rustix::termios::tcgetattr(tty).map(|mode| (mode.local_modes, mode.input_modes)).unwrap()
}

impl Pane {
    /// The shell has no line editor, which would hide a mode that was not put back.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let shell = "PS1='$ ' exec sh -i +o emacs";
        let tty = tmux(&folder, &["new-session", "-d", "-x80", "-y24", "-PF#{pane_tty}", "sh", "-c", shell]);
        let tty = File::options().read(true).custom_flags(libc::O_NOCTTY).open(tty.trim()).unwrap();
        wait_until("the shell is ready", || tmux(&folder, &["capture-pane", "-p"]).contains('$'));
        Self { folder, mode: mode_of(&tty), tty }
    }

    /// Returns once top shows the ledger.
    pub fn top(target: &Target, options: &str) -> Self {
        let pane = Self::new();
        pane.enter(&format!("'{MEMSAMPLER}' top --pid {} {options}", target.pid()));
        pane.wait_for(&["where it is", "q quit"]);
        pane
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        tmux(&self.folder, arguments)
    }

    /// A file in the shell's folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Keys by tmux's names for them.
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn enter(&self, line: &str) {
        self.press(&["-l", line]);
        self.press(&["Enter"]);
    }

    pub fn resize(&self, width: u16, height: u16) {
        self.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    /// The screen, once it passes `test`.
    #[track_caller]
    pub fn wait(&self, what: &str, test: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-pJ"]);
            if test(&screen) {
                return screen;
            }
            assert!(start.elapsed() < patience(), "still waiting for {what} in:\n{screen}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The screen, once it has all `texts` in this order. Runs of spaces count as one.
    #[track_caller]
    pub fn wait_for(&self, texts: &[&str]) -> String {
        self.wait(&format!("{texts:?}"), |screen| {
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            texts.iter().try_fold(&words[..], |rest, text| Some(rest.split_once(text)?.1)).is_some()
        })
    }

    /// What the shell runs.
    pub fn job(&self) -> Process {
        let shell = Process::open(self.tmux(&["display", "-p", "#{pane_pid}"]).trim().parse().unwrap()).unwrap();
        let children = shell.read_proc(&format!("task/{}/children", shell.pid())).unwrap();
        Process::open(children.trim().parse().unwrap()).unwrap()
    }

    /// Waits until the shell has a terminal as it was at first, and says what the last command ended with.
    #[track_caller]
    pub fn status_when_restored(&self) -> i32 {
        let flags = || self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]);
        self.wait("the prompt", |screen| screen.trim_end().ends_with('$') && flags().trim() == "0 1 1");
        assert_eq!(mode_of(&self.tty), self.mode);
        let file = self.file("status");
        self.enter("echo $? >status");
        let status = || std::fs::read_to_string(&file).ok()?.trim().parse().ok();
        wait_until("the shell answers", || status().is_some());
        status().inspect(|_| std::fs::remove_file(&file).unwrap()).unwrap()
    }

    /// Everything on the screen and above it, with its colours.
    pub fn scrollback(&self) -> String {
        self.tmux(&["capture-pane", "-peJ", "-S-"])
    }
}

impl Drop for Pane {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
