//! One member of a fleet, on its way from the queue to its last chunk.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use memsampler_census::{Census, Reading};
use memsampler_facts::{Change, SECOND};
use memsampler_process::now;

use super::attacher::Request;
use super::rounds::Activity;
use super::sink::MemberSink;
use super::{FleetSink, ROLL_CALL};
use crate::DELAY;
use crate::inbox::Delivery;
use crate::member::{Member, MemberId};
use crate::vigil::Vigil;

/// What the threads that attach and detach report.
pub(super) enum Step {
    /// The hooks come next. With what the user must know.
    Began(u64, Option<String>),
    Attached(Option<Box<Reading>>, Box<Census>),
    Failed(anyhow::Error),
    /// With the time of the end.
    Detached(u64, Option<Box<Reading>>),
}

pub(super) enum Stage {
    /// With its request, until no earlier process of its pid is left.
    Waiting(Box<Request>),
    Attaching,
    Attached,
    Detaching,
    /// The recording ends when the ring has been emptied up to `detached`.
    Draining {
        end: u64,
        detached: u64,
        last: Option<Box<Reading>>,
    },
}

pub(super) struct Entry {
    id: MemberId,
    pub(super) member: Member,
    pub(super) stage: Stage,
    pub(super) is_leaving: bool,
    pub(super) activity: Arc<Activity>,
    vigil: Vigil,
    /// When the kernel side was last asked, and when it last had news.
    met_kernel: u64,
    stirred: u64,
    /// The end of the last interval that the sink got.
    written_until: Option<u64>,
}

impl Entry {
    pub(super) fn new(member: Member, request: Request) -> Self {
        let id = request.id;
        let activity = request.activity.clone();
        let vigil = Vigil::new(&request.options, ROLL_CALL);
        let stage = Stage::Waiting(Box::new(request));
        Self { id, member, stage, is_leaving: false, activity, vigil, met_kernel: 0, stirred: 0, written_until: None }
    }

    pub(super) fn begin(&mut self, time: u64, warning: Option<String>, sink: &mut impl FleetSink) {
        let sink = &mut MemberSink::new(self.id, &mut self.written_until, sink);
        self.member.hear_runtime(sink);
        self.member.pipeline.begin(time);
        warning.into_iter().for_each(|warning| self.member.pipeline.journal.warn(warning, sink));
    }

    pub(super) fn start_from(&mut self, first: Option<Reading>, sink: &mut impl FleetSink) {
        self.is_leaving |= first.is_none();
        self.member.pipeline.start_from(first, &mut MemberSink::new(self.id, &mut self.written_until, sink));
        self.stage = Stage::Attached;
    }

    pub(super) fn take(&mut self, delivery: Delivery, time: u64, sink: &mut impl FleetSink) {
        if let Delivery::Batch(batch) = &delivery {
            self.is_leaving |= batch.changes.iter().any(|(_, change, _)| matches!(change, Change::Exited { .. }));
            self.activity.add(batch.changes.len());
            self.stirred = if batch.changes.is_empty() { self.stirred } else { time };
        }
        self.vigil.hear(&delivery);
        self.member.take(delivery, &mut MemberSink::new(self.id, &mut self.written_until, sink));
    }

    /// Says whether its recording has ended.
    pub(super) fn tend(&mut self, time: u64, complete_until: u64, sink: &mut impl FleetSink) -> bool {
        let sink = &mut MemberSink::new(self.id, &mut self.written_until, sink);
        self.member.hear_runtime(sink);
        // Its events take a while to pass the queue.
        if self.met_kernel < self.stirred + SECOND && time >= self.met_kernel + SECOND / 5 {
            self.met_kernel = time;
            self.member.meet_kernel();
        }
        match &mut self.stage {
            Stage::Attached => {
                self.is_leaving |= !self.vigil.check(&mut self.member, time, sink);
                self.member.pipeline.advance(complete_until.saturating_sub(DELAY), sink);
            }
            Stage::Draining { end, detached, last } if complete_until >= *detached => {
                sink.keep_all();
                self.member.pipeline.finish(*end, last.take().map(|last| *last), sink);
                return true;
            }
            _ => {}
        }
        false
    }

    pub(super) fn detach(&mut self, steps: &Sender<(MemberId, Step)>) {
        self.stage = Stage::Detaching;
        self.member.meet_kernel();
        let id = self.id;
        let hold = self.member.hold.0.clone();
        let process = self.member.process.clone();
        let steps = steps.clone();
        let detach = move || {
            hold.finish_watcher();
            let last = Census::new(process.clone()).take().ok().map(Box::new);
            let end = now();
            hold.unfollow();
            let _ = steps.send((id, Step::Detached(end, last)));
        };
        if std::thread::Builder::new().name("detach".into()).spawn(detach.clone()).is_err() {
            detach();
        }
    }
}
