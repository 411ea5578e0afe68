//! The threads, classes, methods and stacks that events refer to by number.

use memsampler_analysis::frames::{self, NO_STACK};
use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::types::{self, Types};

/// Twice the deepest stack that the unwinder walks.
const MAX_DEPTH: usize = 8192;
const USUAL_STACK_BYTES: usize = 512;
/// async-profiler goes by their numbers, so the order is fixed.
const FRAME_TYPES: [&str; 6] = ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel"];
const COMPILED: u64 = 1;
const NATIVE: u64 = 3;
const KERNEL: u64 = 5;
/// The one state of a thread, under the name that async-profiler takes for a CPU sample.
pub(super) const RUNNING: u64 = 1;

/// Constants, numbered from 1.
#[derive(Default)]
struct Pool {
    numbers: FxHashMap<Bytes, u64>,
    encoded: Bytes,
}

impl Pool {
    fn add(&mut self, encode: impl FnOnce(&mut Bytes) -> &mut Bytes) -> u64 {
        let mut constant = Bytes::default();
        let next = self.numbers.len() as u64 + 1;
        encode(&mut constant);
        *self.numbers.entry(constant).or_insert_with_key(|constant| {
            self.encoded.number(next).append(constant);
            next
        })
    }
}

pub(super) struct Pools<'a> {
    tables: &'a Tables,
    symbols: Pool,
    classes: Pool,
    methods: Pool,
    threads: Pool,
    stacks: Pool,
    /// For each frame of the tables. It is empty until it is first needed.
    encoded_frames: Vec<Bytes>,
    stack_numbers: FxHashMap<(u32, Option<String>), u64>,
}

/// A managed name's type, method and parameters, as the format writes them.
fn parts(name: &str) -> (&str, &str, String) {
    let class = frames::namespace(name, 1).unwrap_or_default();
    let member = name[class.len()..].strip_prefix('.').filter(|_| !class.is_empty()).unwrap_or(name);
    let call =
        member.strip_suffix(')').and_then(|call| call.split_once('(')).filter(|(_, list)| !list.contains(['(', ';']));
    let Some((method, list)) = call else { return (class, member, "()V".to_owned()) };
    // Readers cut a parameter at its last dot, which would garble type arguments.
    let mut depth = 0;
    let outer = list.chars().filter(|&c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0 && c != '>'
    });
    let outer: String = outer.collect();
    let parameters: String = outer.split(", ").filter(|one| !one.is_empty()).map(|one| format!("L{one};")).collect();
    (class, method, format!("({parameters})V"))
}

impl<'a> Pools<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            symbols: Pool::default(),
            classes: Pool::default(),
            methods: Pool::default(),
            threads: Pool::default(),
            stacks: Pool::default(),
            encoded_frames: vec![Bytes::default(); tables.frames().len()],
            stack_numbers: FxHashMap::default(),
        }
    }

    fn symbol(&mut self, text: &str) -> u64 {
        self.symbols.add(|bytes| bytes.text(text))
    }

    pub fn class(&mut self, name: &str) -> u64 {
        // A leading bracket would mean a JVM's array.
        let name =
            self.symbol(&if name.starts_with('[') { name.replace('[', "(").replace(']', ")") } else { name.into() });
        self.classes.add(|bytes| bytes.numbers(&[0, name, 0, 0]))
    }

    /// `tid` is 0 for a metric's sums, which keep only the name of their thread.
    pub fn thread(&mut self, tid: u32, labels: u32) -> u64 {
        let named = self.tables.labels(labels).iter().find(|label| label.key == "thread");
        let name = named.map_or("unknown", |label| &label.text);
        self.threads.add(|bytes| bytes.text(name).number(tid.into()).text(name).number(0))
    }

    fn encode(&mut self, (class, method, descriptor): (&str, &str, &str), line: u32, kind: u64) -> Bytes {
        let method = [self.class(class), self.symbol(method), self.symbol(descriptor), 0, 0];
        let method = self.methods.add(|bytes| bytes.numbers(&method));
        let line = if line == 0 { u32::MAX } else { line };
        Bytes::default().numbers(&[method, line.into(), 0, kind]).clone()
    }

    fn note(&mut self, text: &str) -> Bytes {
        self.encode(("memsampler", text, "()V"), 0, NATIVE)
    }

    fn frame(&mut self, frame: &Frame) -> Bytes {
        let name = frames::name(self.tables, frame);
        let library = frames::module_name(self.tables, frame);
        match frame.kind() {
            FrameKind::Managed if !frame.name.is_empty() => {
                let (class, method, descriptor) = parts(&name);
                self.encode((class, method, &descriptor), frame.line, COMPILED)
            }
            FrameKind::Kernel => self.encode(("kernel", &name, "()V"), 0, KERNEL),
            FrameKind::Note | FrameKind::Data => self.note(&name),
            _ => self.encode((library.unwrap_or("native"), &name, "()V"), frame.line, NATIVE),
        }
    }

    /// `root` is the group that `--group-by` puts the stack in.
    pub fn stack(&mut self, stack: u32, root: Option<String>) -> u64 {
        let key = (stack, root);
        if let Some(&known) = self.stack_numbers.get(&key) {
            return known;
        }
        let tables = self.tables;
        let mut encoded = Bytes(Vec::with_capacity(USUAL_STACK_BYTES));
        let mut depth = 0;
        let mut ids = tables.frame_ids(stack);
        for (id, frame) in ids.by_ref().take(MAX_DEPTH).filter_map(|id| Some((id, tables.frame(id)?))) {
            let index = id as usize - 1;
            if self.encoded_frames[index].0.is_empty() {
                self.encoded_frames[index] = self.frame(frame);
            }
            encoded.append(&self.encoded_frames[index]);
            depth += 1;
        }
        for note in (depth == 0).then_some(NO_STACK).into_iter().chain(key.1.as_deref()) {
            encoded.append(&self.note(note));
            depth += 1;
        }
        let number = self.stacks.add(|bytes| bytes.numbers(&[ids.next().is_some().into(), depth]).append(&encoded));
        self.stack_numbers.insert(key, number);
        number
    }

    /// The body of the record that holds them.
    pub fn finish(self, types: &Types) -> Bytes {
        const KIND_TIME_DURATION_LINK_AND_PURPOSE: [u64; 5] = [1, 0, 0, 0, 1];
        let mut frame_types = Bytes::default();
        for (number, name) in (0..).zip(FRAME_TYPES) {
            frame_types.number(number).text(name);
        }
        let mut states = Bytes::default();
        states.number(RUNNING).text("STATE_DEFAULT");
        let grown = [
            (types::SYMBOL, self.symbols),
            (types::CLASS, self.classes),
            (types::METHOD, self.methods),
            (types::THREAD, self.threads),
            (types::STACK, self.stacks),
        ];
        let fixed = [(types::FRAME_TYPE, FRAME_TYPES.len(), frame_types), (types::THREAD_STATE, 1, states)];
        // The JDK refuses an empty pool.
        let grown = grown.into_iter().map(|(name, pool)| (name, pool.numbers.len(), pool.encoded));
        let pools: Vec<_> = grown.filter(|(_, count, _)| *count > 0).chain(fixed).collect();
        let mut body = Bytes::default();
        body.numbers(&KIND_TIME_DURATION_LINK_AND_PURPOSE).number(pools.len() as u64);
        for (name, count, encoded) in pools {
            body.numbers(&[types.id(name).unwrap_or_default(), count as u64]).append(&encoded);
        }
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_managed_name_comes_apart_as_a_java_one_does() {
        for (name, class, method, descriptor) in [
            ("Shop.Cart.Checkout(int, string)", "Shop.Cart", "Checkout", "(Lint;Lstring;)V"),
            ("A.List<A.B>.Add(A.Map<A.B, int>, int)", "A.List<A.B>", "Add", "(LA.Map;Lint;)V"),
            ("A.Stream..ctor()", "A.Stream", ".ctor", "()V"),
            ("A.B.Pair((int, int))", "A.B", "Pair((int, int))", "()V"),
            ("resize", "", "resize", "()V"),
        ] {
            assert_eq!(parts(name), (class, method, descriptor.to_owned()));
        }
    }
}
