//! Who may use the machine. The tests that mostly wait go first, a few at a time, and then the others one by one.
//!
//! So no test holds the others up while it waits for a long one to end, given more test threads than tests that run alone.

use std::sync::{Condvar, Mutex};
use std::time::Instant;

use memsampler_process::lock;

/// Each of those that share takes one.
const PLACES: usize = 6;

struct Machine {
    free: usize,
    waiting_to_share: usize,
}

static MACHINE: Mutex<Machine> = Mutex::new(Machine { free: PLACES, waiting_to_share: 0 });
static CHANGED: Condvar = Condvar::new();

/// Some of the machine, until this is dropped.
pub struct Turn {
    places: usize,
    began: Instant,
}

impl Turn {
    pub fn shared() -> Self {
        let mut machine = lock(&MACHINE);
        machine.waiting_to_share += 1;
        let mut machine = CHANGED.wait_while(machine, |machine| machine.free == 0).unwrap();
        machine.waiting_to_share -= 1;
        machine.free -= 1;
        Self { places: 1, began: Instant::now() }
    }

    pub fn alone() -> Self {
        let is_taken = |machine: &mut Machine| machine.free < PLACES || machine.waiting_to_share > 0;
        CHANGED.wait_while(lock(&MACHINE), is_taken).unwrap().free = 0;
        Self { places: PLACES, began: Instant::now() }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        println!("took {:.1} s with {} of {PLACES} places", self.began.elapsed().as_secs_f64(), self.places);
        lock(&MACHINE).free += self.places;
        CHANGED.notify_all();
    }
}
