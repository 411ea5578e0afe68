//! The metrics as events. A recording holds sums by second, so one event stands for all that a stack did in one.

use memsampler_analysis::rows::Row;
use memsampler_analysis::{METRICS, frames, metrics};
use memsampler_facts::{FrameKind, SECOND};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use super::file::{File, THREAD_AND_STACK, labels_text};
use super::live::LiveBytes;
use super::pools;
use super::types::FieldType::{Pooled, Size};
use super::types::{CLASS, LONG, TEXT, THREAD_STATE};

impl<'a> File<'a> {
    /// What each second in the range added to a metric that only rises, with that second's start and end.
    fn additions(&self, metric: Metric) -> impl Iterator<Item = (u64, u64, Row)> + use<'a> {
        let view = self.view;
        let is_wanted = self.wants(metric);
        let intervals = view.intervals_until(view.to).filter(move |_| is_wanted);
        intervals.flat_map(move |interval| {
            let rows =
                view.changes_in(interval, metric).filter(|row| row.born >= view.first_born() && row.sum.value > 0);
            rows.map(|row| (interval.start.max(interval.end.saturating_sub(SECOND)), interval.end, row))
        })
    }

    fn thread_and_stack(&mut self, row: &Row, stack: u32) -> [u64; 2] {
        let numbers = || [self.pools.thread(0, row.labels), self.pools.stack(stack, self.view.root_of(row))];
        *self.threads_and_stacks.entry((row.stack, row.labels, stack)).or_insert_with(numbers)
    }

    /// What is still live has an address of its own that is never freed, which is how the converter finds leaks.
    pub(super) fn add_mallocs(&mut self) {
        let fields = [THREAD_AND_STACK[0], THREAD_AND_STACK[1], ("address", LONG), ("size", Size)];
        let malloc = self.types.event("profiler.Malloc", "malloc", "Native Memory", &fields);
        let free = self.types.event("profiler.Free", "free", "Native Memory", &fields[..3]);
        let mut live = LiveBytes::of(self.view);
        let mut address = 0;
        for (start, end, row) in self.additions(Metric::MallocTotal) {
            let kept = live.take(&row);
            let [thread, stack] = self.thread_and_stack(&row, row.stack);
            for (size, is_freed) in [(kept, false), (row.sum.value - kept, true)].into_iter().filter(|part| part.0 > 0)
            {
                address += 1;
                self.add(|event| event.numbers(&[malloc, start, thread, stack, address, size as u64]));
                if is_freed {
                    self.add(|event| event.numbers(&[free, end.max(start.saturating_add(1)), thread, 0, address]));
                }
            }
        }
    }

    pub(super) fn add_managed_allocations(&mut self) {
        let fields = [THREAD_AND_STACK[0], THREAD_AND_STACK[1], ("objectClass", Pooled(CLASS)), ("weight", Size)];
        let kind = self.types.event("jdk.ObjectAllocationSample", "Object Allocation Sample", "Managed Heap", &fields);
        let tables = self.view.tables;
        let mut classes = FxHashMap::default();
        for (start, _, row) in self.additions(Metric::GcAlloc) {
            let leaf = tables.stack_node(row.stack).and_then(|(caller, leaf)| Some((caller, tables.frame(leaf)?)));
            let (stack, class) = match leaf.filter(|(_, leaf)| leaf.kind() == FrameKind::Data) {
                Some((caller, leaf)) => (caller, frames::name(tables, leaf)),
                None => (row.stack, "unknown".into()),
            };
            let [thread, stack] = self.thread_and_stack(&row, stack);
            let class = *classes.entry(class).or_insert_with_key(|name| self.pools.class(name));
            self.add(|event| event.numbers(&[kind, start, thread, stack, class, row.sum.value as u64]));
        }
    }

    pub(super) fn cpu_samples(&self) -> i64 {
        self.additions(Metric::Cpu).fold(0, |count, (.., row)| count.saturating_add(row.sum.value))
    }

    /// Readers count these, so each sample is an event, spread evenly over its second.
    pub(super) fn add_cpu_samples(&mut self) {
        let fields = [("sampledThread", THREAD_AND_STACK[0].1), THREAD_AND_STACK[1], ("state", Pooled(THREAD_STATE))];
        let kind = self.types.event("jdk.ExecutionSample", "Method Profiling Sample", "Profiling", &fields);
        for (start, end, row) in self.additions(Metric::Cpu) {
            let [thread, stack] = self.thread_and_stack(&row, row.stack);
            let count = row.sum.value as u64;
            for time in (0..count).map(|index| start + end.saturating_sub(start) / count * index) {
                self.add(|event| event.numbers(&[kind, time, thread, stack, pools::RUNNING]));
            }
        }
    }

    /// The metrics that the format has no event for, as they stand at the end.
    pub(super) fn add_totals(&mut self) {
        let fields = [THREAD_AND_STACK[1], ("metric", TEXT), ("bytes", Size), ("objects", LONG), ("labels", TEXT)];
        let memory = self.types.event("memsampler.Memory", "Memory by Stack", "memsampler", &fields);
        let view = self.view;
        let mut texts = FxHashMap::default();
        for (metric, name, _) in METRICS {
            if self.wants(metric)
                && !metrics::is_count(metric)
                && !matches!(metric, Metric::MallocTotal | Metric::GcAlloc)
            {
                for row in view.rows(metric) {
                    let stack = self.pools.stack(row.stack, view.root_of(&row));
                    let amounts = [row.sum.value as u64, row.sum.objects() as u64];
                    let labels = texts.entry(row.labels).or_insert_with(|| labels_text(view.tables.labels(row.labels)));
                    self.add(|event| {
                        event.numbers(&[memory, view.to, stack]).text(name).numbers(&amounts).text(labels)
                    });
                }
            }
        }
    }
}
