//! Windows, and a pusher with a spool of its own.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use memsampler_export::{Counters, Destination, PushSettings, Pusher};
use memsampler_recording::schema::{Changes, Definitions, Frame, Interval, Label, LabelSet, Metric, Process};
use memsampler_recording::{Chunk, Recording};
use tempfile::TempDir;

pub const SECOND: u64 = 1_000_000_000;
/// Only a hang takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);
const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recordings");

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// A real recording of .NET, moved to the present.
pub fn real_window() -> Recording {
    let mut window = Recording::read(std::fs::File::open(format!("{RECORDINGS}/version-1.msrec")).unwrap()).unwrap();
    window.header.wall_clock = now() - window.duration;
    window
}

/// What was noted when that was recorded.
pub fn known(pointer: &str) -> i64 {
    let text = std::fs::read(format!("{RECORDINGS}/version-1.json")).unwrap();
    serde_json::from_slice::<serde_json::Value>(&text).unwrap()[pointer].as_i64().unwrap()
}

/// Has one resident byte for each name of a frame, with its labels.
pub fn made_window(pid: u32, samples: impl IntoIterator<Item = (String, Vec<Label>)>) -> Recording {
    let (frames, label_sets): (Vec<_>, _) =
        samples.into_iter().map(|(name, labels)| (Frame { name, ..Frame::default() }, LabelSet { labels })).unzip();
    let ids: Vec<u32> = (1..=frames.len() as u32).collect();
    let stack_callers = vec![0; ids.len()];
    let stack_frames = ids.clone();
    let metric = Metric::Resident.into();
    let values = vec![1; ids.len()];
    let changes = vec![Changes { metric, values, stacks: ids.clone(), label_sets: ids, ..Changes::default() }];
    let mut window = Recording::default();
    window.header.wall_clock = now();
    for chunk in [
        Chunk::Process(Process { id: 1, pid, comm: "shop".into(), ..Process::default() }),
        Chunk::Definitions(Definitions { frames, label_sets, stack_callers, stack_frames, ..Definitions::default() }),
        Chunk::Interval(Interval { process: 1, end: SECOND, changes, ..Interval::default() }),
    ] {
        window.add(chunk).unwrap();
    }
    window
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub struct Fixture {
    pub pusher: Arc<Pusher>,
    pub settings: PushSettings,
    lines: Arc<Mutex<String>>,
    _folder: TempDir,
}

impl Fixture {
    pub fn new(destinations: impl IntoIterator<Item = Destination>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let lines = Arc::<Mutex<String>>::default();
        let destinations = destinations.into_iter().collect();
        let spool_dir = folder.path().join("spool");
        let settings = PushSettings { destinations, spool_dir, ..PushSettings::default() };
        let pusher = Arc::new(Pusher::new(Arc::new(|_| {})));
        let mut fixture = Self { pusher, settings, lines, _folder: folder };
        fixture.restart();
        fixture
    }

    pub fn restart(&mut self) {
        self.pusher.finish(Duration::ZERO);
        let lines = self.lines.clone();
        self.pusher = Arc::new(Pusher::new(Arc::new(move |line| *lines.lock().unwrap() += &format!("{line}\n"))));
        self.reload();
    }

    pub fn reload(&self) {
        self.pusher.configure(&self.settings).unwrap();
    }

    /// Submits a window of one request for each pid.
    pub fn submit(&self, pids: impl IntoIterator<Item = u32>) {
        pids.into_iter().for_each(|pid| self.pusher.submit(made_window(pid, [("main".into(), vec![])]).into()));
    }

    /// Waits until the first destination's counters are so.
    #[track_caller]
    pub fn until(&self, condition: impl Fn(&Counters) -> bool) -> Counters {
        let mut counters = None;
        wait_until("the counters are as expected", || condition(counters.insert(self.pusher.counters().remove(0))));
        counters.unwrap()
    }

    pub fn log(&self) -> String {
        self.lines.lock().unwrap().clone()
    }

    /// In order of age.
    pub fn files(&self) -> Vec<PathBuf> {
        let inside = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = inside(&self.settings.spool_dir).flat_map(|folder| inside(&folder)).collect();
        files.sort();
        files
    }
}
