//! Reads one ring. A reader writes only the lease, which is the time until which the program keeps recording, so any
//! number of readers can share a ring.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use memsampler_facts::SECOND;
use memsampler_facts::spans::RingUpdate;
use memsampler_spans::format::{BLOCKS, LANES, MAX_DEPTH, Ring, TYPES};

use super::lane::{LaneReader, ReadPass};
use super::records::Types;

/// How long the program goes on recording after its last reader has gone.
pub(super) const LEASE: u64 = 5 * SECOND;
/// How long to wait for a writer's store to become visible to other processors. This is far longer than it takes.
const SETTLING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Reader {
    /// How far the target's clock is ahead of ours, modulo 2^64.
    lead: u64,
    /// Whether changes from before the first read count as lost.
    is_late: bool,
    lease: u64,
    last_look: Option<u64>,
    types: Types,
    lanes: Vec<LaneReader>,
    is_damaged: bool,
    has_warned: [bool; 5],
}

impl Reader {
    pub fn new(lead: i64, is_late: bool) -> Self {
        Self { lead: lead as u64, is_late, ..Self::default() }
    }

    pub fn has_looked(&self) -> bool {
        self.last_look.is_some()
    }

    /// Keeps the program recording. It must be called before each read of the ring.
    pub fn renew_lease(&mut self, ring: &Ring, clock: &dyn Fn() -> u64) {
        let lead = self.lead;
        let their_time = || clock().wrapping_add(lead);
        if self.has_looked() || self.is_late {
            self.add_lanes(ring);
        } else {
            let lanes = &ring.lanes[..lanes_in_use(ring)];
            self.lanes = lanes.iter().map(|lane| LaneReader::from_now_on(lane, clock())).collect();
        }
        let lease = their_time().wrapping_add(LEASE);
        // The expiry of our own lease counts too, since another reader may have renewed a lease that had run out.
        let earlier = ring.header.listen_until.swap(lease, SeqCst).min(std::mem::replace(&mut self.lease, lease));
        if earlier <= their_time() {
            self.lanes.iter_mut().for_each(|lane| lane.has_lapsed = true);
            // Writers use no fence, so a change whose writer saw no lease takes a moment to show.
            std::thread::sleep(if cfg!(any(test, fuzzing)) { Duration::ZERO } else { SETTLING });
        }
    }

    fn add_lanes(&mut self, ring: &Ring) {
        let unused = || LaneReader::unused_until(self.last_look.unwrap_or(0));
        self.lanes.resize_with(lanes_in_use(ring).max(self.lanes.len()), unused);
    }

    pub fn look(&mut self, ring: &Ring, clock: &dyn Fn() -> u64) -> RingUpdate {
        let started = clock();
        self.add_lanes(ring);
        let mut look = ReadPass {
            ring,
            clock,
            lead: self.lead,
            started,
            types: &mut self.types,
            blocks_left: BLOCKS,
            steps: Vec::new(),
            lost: 0,
            is_damaged: false,
        };
        self.lanes.iter_mut().zip(&ring.lanes).for_each(|(reader, lane)| reader.catch_up(lane, &mut look));
        let ReadPass { mut steps, lost, is_damaged, .. } = look;
        steps.sort_by_key(|step| step.time);
        self.is_damaged |= is_damaged;
        self.last_look = Some(started);
        RingUpdate { steps, complete_until: started, lost, ..RingUpdate::default() }
    }

    /// The warnings that are due. Each is given only once.
    pub fn take_warnings(&mut self, ring: &Ring) -> impl Iterator<Item = String> {
        let header = &ring.header;
        let any = |count: &AtomicU64| count.load(Relaxed) > 0;
        let problems: [(bool, fn() -> String); 5] = [
            (self.is_damaged, || {
                "a ring of spans is damaged, so spans and events are missing; look for a stray write in the program"
                    .into()
            }),
            (any(&header.refused_types), || {
                format!("some types of span are not recorded; register at most {}, of 245 bytes each", TYPES - 1)
            }),
            (any(&header.refused_threads), || {
                format!("some threads' spans are not recorded; use spans on at most {LANES} threads at a time")
            }),
            (any(&header.too_deep), || format!("some spans are not recorded; nest them at most {MAX_DEPTH} deep")),
            (any(&header.unmatched_ends), || {
                "the program has ended a span twice, after its outer one or on another thread, so some samples may \
                 have the wrong span; end each span once, on the thread that began it"
                    .into()
            }),
        ];
        let update = problems.into_iter().zip(&mut self.has_warned);
        update.filter_map(|((is_so, text), has_warned)| (is_so && !std::mem::replace(has_warned, true)).then(text))
    }
}

fn lanes_in_use(ring: &Ring) -> usize {
    ring.header.lanes.load(Acquire).min(LANES as u64) as usize
}
