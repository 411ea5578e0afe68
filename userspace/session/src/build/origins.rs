//! Gives each change its origin: the stack and the labels that are charged for it.

use memsampler_facts::{Area, Change, FrameKind};
use memsampler_model::{Origin, Source};
use memsampler_recording::notes;
use memsampler_recording::schema::Label;
use memsampler_runtimes::detect::is_diagnostics_thread;
use memsampler_runtimes::frames::{find_function_table, open_code_reader};
use memsampler_symbolize::{ProcessCode, Symbolizer};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ingest::input::UnwoundCaller;

const MAX_THREAD_NAMES: usize = 4096;

/// Such as `pool-#-thread-#`.
fn without_numbers(name: &str) -> String {
    let marked = name.chars().map(|letter| if letter.is_ascii_digit() { '#' } else { letter });
    let mut letters = Vec::from_iter(marked);
    letters.dedup_by(|letter, before| *letter == '#' && *before == '#');
    String::from_iter(letters)
}

pub(crate) struct Origins {
    pub(crate) symbolizer: Symbolizer,
    pub(crate) code: ProcessCode,
    thread_labels: FxHashMap<[u8; 16], u32>,
    /// Whether the process keeps making up names, as by numbering a thread for each task.
    has_many_thread_names: bool,
    stackless: FxHashSet<u32>,
}

/// Whether the thread works for memsampler and tools like it, and not for the program.
pub(crate) fn is_diagnostics(caller: &UnwoundCaller) -> bool {
    is_diagnostics_thread(&caller.comm)
}

impl Origins {
    pub(crate) fn new() -> Self {
        Self {
            symbolizer: Symbolizer::default(),
            code: ProcessCode::new(find_function_table, open_code_reader),
            thread_labels: FxHashMap::default(),
            has_many_thread_names: false,
            stackless: FxHashSet::default(),
        }
    }

    /// `is_ours` says that the memory is for memsampler's sake, whichever thread asks for it.
    pub(crate) fn of_caller(
        &mut self,
        caller: &UnwoundCaller,
        change: &Change,
        time: u64,
        min_size: u64,
        is_ours: bool,
    ) -> Origin {
        let notes = [
            (is_ours || is_diagnostics(caller)).then_some(notes::DIAGNOSTICS),
            match &caller.stack {
                Some(stack) => (!stack.whole).then_some(notes::TRUNCATED),
                None if !caller.function.is_empty() && caller.bytes < min_size => Some(notes::BELOW_MIN_SIZE),
                None => Some(notes::STACK_LOST),
            },
        ];
        let symbolizer = &mut self.symbolizer;
        let mut stack =
            notes.iter().flatten().fold(0, |root, note| symbolizer.catalog.push(root, FrameKind::Note, note));
        if let Some(raw) = &caller.stack {
            stack = symbolizer.user_stack(&mut self.code, stack, raw, time);
        }
        // An allocation's stack is taken after its function has returned.
        if matches!(change, Change::Allocated { .. }) || (caller.stack.is_none() && !caller.function.is_empty()) {
            stack = symbolizer.catalog.push(stack, FrameKind::Native, caller.function);
        }
        stack = symbolizer.kernel_stack(stack, &caller.kernel_frames);
        Origin { stack, labels: self.thread_label(caller.comm, || caller.thread_name()) }
    }

    fn thread_label(&mut self, comm: [u8; 16], name: impl FnOnce() -> String) -> u32 {
        if self.thread_labels.len() >= MAX_THREAD_NAMES {
            self.thread_labels.clear();
            self.has_many_thread_names = true;
        }
        *self.thread_labels.entry(comm).or_insert_with(|| {
            let name = if self.has_many_thread_names { without_numbers(&name()) } else { name() };
            self.symbolizer.catalog.label_set(vec![Label::new("thread", name)])
        })
    }

    pub(crate) fn of_area(&mut self, area: &Area, source: Source) -> Origin {
        let catalog = &mut self.symbolizer.catalog;
        let note = match source {
            Source::BeforeAttach => notes::BEFORE_ATTACH,
            Source::Unseen => notes::UNSEEN,
            Source::Unsampled => notes::UNSAMPLED,
            Source::TouchedBy(origin) => {
                return Origin { labels: catalog.relabel(origin.labels, "owner", area.owner.label()), ..origin };
            }
        };
        let root = catalog.push(0, FrameKind::Note, note);
        let stack = catalog.push(root, FrameKind::Note, &area.name);
        self.stackless.insert(stack);
        Origin { stack, labels: catalog.relabel(0, "owner", area.owner.label()) }
    }

    /// Whether `origin` is a call, and not a note about memory that was merely found.
    pub(crate) fn is_call(&self, origin: Origin) -> bool {
        !self.stackless.contains(&origin.stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_thread_for_each_task_does_not_fill_the_table_of_labels() {
        let mut origins = Origins::new();
        let mut label = |task: u128| origins.thread_label(task.to_le_bytes(), || format!("pool-1-task-{task}"));
        let labels = Vec::from_iter((0..100_000).map(&mut label));
        let catalog = &origins.symbolizer.catalog;
        assert_eq!(catalog.labels(labels[7]), [Label::new("thread", "pool-1-task-7")]);
        assert_eq!(catalog.labels(labels[99_999]), [Label::new("thread", "pool-#-task-#")]);
        assert_eq!(catalog.overflowed(), 0);
    }
}
