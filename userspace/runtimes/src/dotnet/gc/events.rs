//! The layouts of the GC's events. Fields that later versions appended are optional.

use crate::api::cursor::Cursor;
use crate::dotnet::nettrace::Event;

const START: u32 = 1;
const END: u32 = 2;
const RESTART_END: u32 = 3;
const HEAP_STATS: u32 = 4;
const SUSPEND_BEGIN: u32 = 9;
const FINALIZERS_END: u32 = 13;
const FINALIZERS_BEGIN: u32 = 14;
const DYNAMIC: u32 = 39;
const PER_HEAP_HISTORY: u32 = 204;
const GLOBAL_HISTORY: u32 = 205;

/// Two reasons for which the runtime suspends the program.
const FOR_GC: u32 = 1;
const FOR_GC_PREPARATION: u32 = 6;

pub(super) const IDS: &[u32] = &[
    START,
    END,
    RESTART_END,
    HEAP_STATS,
    SUSPEND_BEGIN,
    FINALIZERS_END,
    FINALIZERS_BEGIN,
    DYNAMIC,
    PER_HEAP_HISTORY,
    GLOBAL_HISTORY,
];

/// Generations 0, 1 and 2, then the large and pinned object heaps.
pub(super) type Generations = [u64; 5];

pub(super) enum GcEvent {
    /// The program is being suspended for a collection to start.
    Suspending,
    /// The program is being suspended in the middle of a background collection, by this thread.
    SuspendingAgain(u64),
    /// This thread has let the program run again.
    Restarted(u64),
    Start {
        index: u32,
        generation: u32,
        reason: &'static str,
        is_background: bool,
    },
    End {
        index: u32,
        generation: u32,
    },
    Stats(Stats),
    Global(Global),
    Heap(Heap),
    Committed {
        total: u64,
        bookkeeping: u64,
    },
    Finalizers(Option<u32>),
}

#[derive(Default)]
pub(super) struct Stats {
    pub sizes: Generations,
    pub promoted: u64,
    pub finalizable_bytes: u64,
    pub finalizable_objects: u64,
    pub pinned_objects: u32,
    pub handles: u32,
}

#[derive(Default)]
pub(super) struct Global {
    pub budget_per_heap: u64,
    pub heaps: u32,
    pub is_background: bool,
    pub is_compacting: bool,
    pub memory_load: u32,
}

#[derive(Default)]
pub(super) struct Heap {
    pub size_before: u64,
    pub sizes: Generations,
    pub fragmentation: Generations,
}

/// Whether the timeline needs this event. An event that is too short to tell counts as needed, and is then reported as
/// damaged.
pub(super) fn is_of_use(event: &Event) -> bool {
    let mut fields = Cursor::new(event.payload);
    match event.metadata.event_id {
        SUSPEND_BEGIN => matches!(fields.u32(), None | Some(FOR_GC | FOR_GC_PREPARATION)),
        DYNAMIC => fields.string().is_none_or(|name| name == "CommittedUsage"),
        id => IDS.contains(&id),
    }
}

/// Decodes an event that [`is_of_use`], or gives `None` if it is damaged.
pub(super) fn decode(event: &Event, pointer_size: usize) -> Option<GcEvent> {
    const BACKGROUND: u32 = 1;
    let mut fields = Cursor::new(event.payload);
    Some(match event.metadata.event_id {
        START => GcEvent::Start {
            index: fields.u32()?,
            generation: fields.u32()?,
            reason: reason(fields.u32()?),
            is_background: fields.u32()? == BACKGROUND,
        },
        END => GcEvent::End { index: fields.u32()?, generation: fields.u32()? },
        SUSPEND_BEGIN => match fields.u32()? {
            FOR_GC => GcEvent::Suspending,
            FOR_GC_PREPARATION => GcEvent::SuspendingAgain(event.thread),
            _ => return None,
        },
        RESTART_END => GcEvent::Restarted(event.thread),
        HEAP_STATS => GcEvent::Stats(stats(fields)?),
        GLOBAL_HISTORY => GcEvent::Global(global(fields)?),
        PER_HEAP_HISTORY => GcEvent::Heap(heap(fields, pointer_size)?),
        DYNAMIC => committed(fields)?,
        FINALIZERS_BEGIN => GcEvent::Finalizers(None),
        FINALIZERS_END => GcEvent::Finalizers(Some(fields.u32()?)),
        _ => return None,
    })
}

fn reason(code: u32) -> &'static str {
    match code {
        0 => "small allocation",
        1 => "induced",
        2 | 9 | 11 | 13 => "low memory",
        4 => "large allocation",
        5 => "out of space for small objects",
        6 => "out of space for large objects",
        7 => "induced, not forced",
        8 => "stress",
        10 => "induced compacting",
        12 => "provisional mode",
        14..=16 => "background tuning",
        17 => "induced aggressive",
        _ => "other",
    }
}

fn stats(mut fields: Cursor) -> Option<Stats> {
    let mut stats = Stats::default();
    for size in &mut stats.sizes[..4] {
        *size = fields.u64()?;
        stats.promoted = stats.promoted.saturating_add(fields.u64()?);
    }
    stats.finalizable_bytes = fields.u64()?;
    stats.finalizable_objects = fields.u64()?;
    let pinned_objects = fields.u32()?;
    let _sync_blocks = fields.u32()?;
    let handles = fields.u32()?;
    let _instance = fields.u16()?;
    stats.sizes[4] = fields.u64().unwrap_or(0);
    Some(Stats { promoted: stats.promoted.saturating_add(fields.u64().unwrap_or(0)), pinned_objects, handles, ..stats })
}

fn global(mut fields: Cursor) -> Option<Global> {
    const CONCURRENT: u32 = 1;
    const COMPACTION: u32 = 2;
    let budget_per_heap = fields.u64()?;
    let heaps = fields.u32()?;
    let _generation = fields.u32()?;
    let _reductions = fields.u32()?;
    let _reason = fields.u32()?;
    let mechanisms = fields.u32()?;
    let _instance = fields.u16();
    let _pause_mode = fields.u32();
    Some(Global {
        budget_per_heap,
        heaps,
        is_background: mechanisms & CONCURRENT != 0,
        is_compacting: mechanisms & COMPACTION != 0,
        memory_load: fields.u32().unwrap_or(0),
    })
}

fn heap(mut fields: Cursor, pointer_size: usize) -> Option<Heap> {
    // Skip an instance id, six allocation counters, six numbers about the GC's decisions and one more size.
    let generations = fields.skip(2 + 6 * pointer_size + 6 * 4 + pointer_size)?.u32()?;
    let mut heap = Heap::default();
    for (size, gaps) in heap.sizes.iter_mut().zip(&mut heap.fragmentation).take(generations as usize) {
        let mut values = [0; 10];
        for value in &mut values {
            *value = fields.pointer(pointer_size)?;
        }
        let [before, _, _, after, free_list, free_objects, ..] = values;
        heap.size_before = heap.size_before.saturating_add(before);
        *size = after;
        *gaps = free_list.saturating_add(free_objects);
    }
    Some(heap)
}

fn committed(mut fields: Cursor) -> Option<GcEvent> {
    let _name = fields.string()?;
    let _size = fields.u32()?;
    let _version = fields.u16()?;
    // The heap's committed bytes: in use, awaiting decommit, free within a heap, and free globally.
    let heap = [fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?];
    let bookkeeping = fields.u64()?;
    Some(GcEvent::Committed { total: heap.into_iter().fold(bookkeeping, u64::saturating_add), bookkeeping })
}
