//! Caches what is at each address in the code cache, for as long as it is certain to stay there.
//!
//! The JVM is read some milliseconds after a stack was copied. What was read both before and after that moment is
//! certain. What is read only afterwards is trusted if no class has been unloaded in between.

use std::collections::BTreeMap;

use std::sync::Arc;

use memsampler_facts::SECOND;
use memsampler_facts::text::printable;
use memsampler_process::now;
use rustc_hash::FxHashMap;

use crate::api::frame_numbers::FrameNumbers;
use crate::jvm::hotspot::code_cache::{Blob, Identity, Kind};
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::methods::Method;
use crate::jvm::hotspot::read_ahead::{self, Rule};
use crate::jvm::hotspot::unloads::Unloads;
use crate::jvm::hotspot::vm::{Unnamed, Vm};

/// Nothing new is read from the JVM for a sample older than this. Code can be replaced while its class stays loaded,
/// though only after collections that do not find it on any stack. The limit also keeps a JVM that is slow to read from
/// holding up the ring buffer.
const MAX_DELAY: u64 = 5 * SECOND;
/// Cached methods expire after this long, because the old methods of a class that an agent has redefined are freed
/// without being counted as unloaded.
const METHOD_LIFETIME: u64 = 2 * SECOND;
const MAX_SITES: usize = 1 << 17;
const MAX_METHOD_BYTES: usize = 16 << 20;
pub(crate) const IS_ARM64: bool = cfg!(target_arch = "aarch64");
const IN_SWAP: &str = "[Java method in swap]";

/// The frames at one address in a blob, and the rule for finding their caller.
pub(crate) struct Site {
    /// Innermost first.
    pub frames: Vec<u64>,
    pub rule: Option<Rule>,
}

struct CachedBlob {
    blob: Arc<Blob>,
    /// The blob is known to have had its address from this time until `checked`.
    since: u64,
    checked: u64,
}

pub(crate) struct Sites {
    pub vm: Arc<Vm>,
    pub numbers: FrameNumbers,
    unloads: Unloads,
    /// The known blobs, by the start of their code.
    blobs: BTreeMap<u64, CachedBlob>,
    sites: FxHashMap<(Identity, u64, bool), Option<Arc<Site>>>,
    unnamed: FxHashMap<Identity, u64>,
    methods: FxHashMap<u64, Arc<Method>>,
    /// Interpreted frames, by the addresses of the method and of its bytecode. A method that only links a lambda or a
    /// method handle has no frame.
    interpreted: FxHashMap<(u64, Option<u64>), Option<u64>>,
    method_bytes: usize,
    methods_expire: u64,
}

impl Sites {
    pub fn new(vm: Arc<Vm>) -> Self {
        Self {
            unloads: vm.unloads,
            vm,
            numbers: FrameNumbers::new("Java"),
            blobs: BTreeMap::new(),
            sites: FxHashMap::default(),
            unnamed: FxHashMap::default(),
            methods: FxHashMap::default(),
            interpreted: FxHashMap::default(),
            method_bytes: 0,
            methods_expire: 0,
        }
    }

    /// Drops the cached methods if classes have been unloaded, or if the cache is full or has expired. The more often
    /// this is called, the fewer stacks are in doubt after an unloading.
    pub fn check_unloads(&mut self) {
        let has_unloaded = self.unloads.check(&self.vm.tables, &self.vm.memory);
        let is_full = self.method_bytes > MAX_METHOD_BYTES || self.interpreted.len() > MAX_SITES;
        if has_unloaded || is_full || now() > self.methods_expire {
            self.methods = FxHashMap::default();
            self.interpreted = FxHashMap::default();
            self.method_bytes = 0;
            self.methods_expire = now() + METHOD_LIFETIME;
        }
    }

    /// The blob that held `address` at `time`, if that is beyond doubt.
    pub fn blob(&mut self, address: u64, time: u64) -> Option<Arc<Blob>> {
        let found = self.blobs.range_mut(..=address).next_back();
        if let Some((&start, known)) = found.filter(|(_, known)| known.blob.code.contains(&address)) {
            if known.checked < time {
                known.checked = now();
                if !self.vm.code.still_has(&self.vm.memory, &known.blob.identity) {
                    self.blobs.remove(&start);
                    return self.read_blob(address, time);
                }
            }
            let blob = known.blob.clone();
            let since = known.since;
            return self.if_trusted(blob, since, time);
        }
        self.read_blob(address, time)
    }

    fn read_blob(&mut self, address: u64, time: u64) -> Option<Arc<Blob>> {
        let checked = Some(now()).filter(|_| is_recent(time))?;
        let blob = Arc::new(self.vm.code.find(&self.vm.memory, address)?);
        if self.blobs.len().max(self.sites.len()) >= MAX_SITES {
            self.blobs = BTreeMap::new();
            self.sites = FxHashMap::default();
            self.unnamed = FxHashMap::default();
        }
        let gone: Vec<u64> = self.blobs.range(blob.code.clone()).map(|(&start, _)| start).collect();
        for start in &gone {
            self.blobs.remove(start);
        }
        let since = now();
        self.blobs.insert(blob.code.start, CachedBlob { blob: blob.clone(), since, checked });
        self.check_unloads();
        self.if_trusted(blob, since, time)
    }

    fn if_trusted(&self, blob: Arc<Blob>, since: u64, time: u64) -> Option<Arc<Blob>> {
        let is_lasting = !matches!(blob.kind, Kind::Compiled | Kind::Wrapper);
        (is_lasting || since <= time || self.unloads.none_since(time)).then_some(blob)
    }

    /// Describes `ip` in `blob`. Returns `None` if no thread can have been at that address.
    pub fn site(&mut self, blob: &Blob, ip: u64, after_call: bool, time: u64) -> Option<Arc<Site>> {
        let key = (blob.identity, ip, after_call);
        if let Some(known) = self.sites.get(&key) {
            return known.clone();
        }
        is_recent(time).then_some(())?;
        // A method that was read earlier may have been unloaded before this blob was made.
        self.check_unloads();
        let misses = self.vm.memory.reads_out_of_reach();
        let site = self.read_site(blob, ip, after_call, time).map(Arc::new);
        self.vm.code.still_has(&self.vm.memory, &blob.identity).then_some(())?;
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        // A page that was in swap may be back for the next sample.
        if !self.has_met_swap(misses) {
            self.sites.insert(key, site.clone());
        }
        site
    }

    /// Whether a read has ended at a page in swap since the count of such reads was `before`.
    fn has_met_swap(&self, before: u64) -> bool {
        self.vm.memory.reads_out_of_reach() != before && self.vm.is_running()
    }

    fn read_site(&mut self, blob: &Blob, ip: u64, after_call: bool, time: u64) -> Option<Site> {
        let vm = self.vm.clone();
        let safepoints = blob.safepoints(&vm.memory);
        let scope_at = |address: u64| Some(safepoints[safepoints.binary_search_by_key(&address, |one| one.0).ok()?].1);
        let scope = scope_at(ip).filter(|_| after_call);
        let is_checkable = vm.knows_frames() && blob.kind == Kind::Compiled && after_call;
        if is_checkable && scope.is_none() && !follows_a_call(&vm.memory, ip) {
            return None;
        }
        let frames = match blob.kind {
            Kind::Compiled | Kind::Wrapper if vm.knows_names() => self.compiled_frames(blob, scope, time)?,
            Kind::Compiled | Kind::Wrapper => vec![self.unnamed_frame(blob)],
            _ => vec![self.numbers.of_stub(&printable(format!("[stub {}]", blob.name)))],
        };
        let rule = match (blob.kind, blob.frame_bytes) {
            (Kind::Wrapper, _) if after_call => Some(Rule::FramePointer),
            (kind, bytes) if !vm.knows_frames() => {
                let has_pointer = after_call && (kind == Kind::Compiled || bytes.is_some());
                (has_pointer && vm.switch("PreserveFramePointer")?).then_some(Rule::FramePointer)
            }
            (Kind::Compiled, Some(bytes)) if scope.is_some() => Some(Rule::of_whole_frame(bytes)),
            (Kind::Stub, Some(bytes)) if after_call => Some(Rule::of_whole_frame(bytes)),
            // Only the code of x86-64 is read ahead.
            _ if IS_ARM64 => None,
            (Kind::Stub, _) if blob.name == "vtable chunks" => Some(Rule::Stack { return_address: 0, saved_bp: None }),
            (kind, bytes) => {
                let bytes = bytes.filter(|_| kind == Kind::Compiled);
                let is_safepoint = |at| scope_at(at).is_some();
                read_ahead::find_rule(&vm.memory, &blob.code, ip, bytes, &is_safepoint)
            }
        };
        Some(Site { frames, rule })
    }

    /// Away from a safepoint, only the method that was compiled is known, and not its line or what it inlined.
    fn compiled_frames(&mut self, blob: &Blob, scope: Option<u64>, time: u64) -> Option<Vec<u64>> {
        let inlined = scope.zip(blob.scopes).and_then(|(offset, (scopes, methods))| {
            self.vm.methods.as_ref()?.scopes(&self.vm.memory, scopes, methods, offset)
        });
        let scopes = match inlined.filter(|scopes| scopes.last().is_some_and(|outer| outer.0 == blob.method)) {
            Some(scopes) => scopes.into_iter().map(|(method, bytecode)| (method, Some(bytecode))).collect(),
            None => vec![(blob.method, None)],
        };
        let mut frames = Vec::new();
        for (address, bytecode) in scopes {
            let misses = self.vm.memory.reads_out_of_reach();
            match self.method(address, time) {
                Some(method) => frames.extend(self.frame(&method, bytecode)),
                None if self.has_met_swap(misses) => frames.push(self.numbers.of_stub(IN_SWAP)),
                None => return None,
            }
        }
        Some(frames)
    }

    fn unnamed_frame(&mut self, blob: &Blob) -> u64 {
        *self.unnamed.entry(blob.identity).or_insert_with(|| match self.numbers.unnamed() {
            Ok(number) => {
                let method = Unnamed { number, code: blob.code.start, identity: blob.identity };
                self.numbers.facts.extend(self.vm.add_unnamed(method));
                number
            }
            Err(overflow) => overflow,
        })
    }

    fn method(&mut self, address: u64, time: u64) -> Option<Arc<Method>> {
        if let Some(known) = self.methods.get(&address) {
            return Some(known.clone());
        }
        let method = Arc::new(self.vm.methods.as_ref()?.read(&self.vm.memory, address)?);
        // Cache the method only if no class has been unloaded since the sample. An unloaded method can still be read,
        // and no later unloading would signal that another method has taken its address.
        if self.unloads.none_since(time) {
            self.method_bytes += method.weight();
            self.methods.insert(address, method.clone());
        }
        Some(method)
    }

    fn frame(&mut self, method: &Method, bytecode: Option<u32>) -> Option<u64> {
        let source = || bytecode.and_then(|index| method.source(index));
        (!method.name.is_stub).then(|| self.numbers.of_method(&method.name.text, source()))
    }

    /// The frame of the interpreted method that was at `address` at `time`, and at the bytecode at `bytecode`.
    pub fn interpreted(&mut self, address: u64, bytecode: Option<u64>, time: u64) -> Result<Option<u64>, FrameError> {
        if !self.unloads.is_checked_after(time) {
            self.check_unloads();
        }
        let frame = self.interpreted.get(&(address, bytecode)).copied().or_else(|| {
            (is_recent(time) && self.unloads.none_since(time)).then_some(())?;
            let misses = self.vm.memory.reads_out_of_reach();
            let frame = self.read_interpreted(address, bytecode, time);
            let frame = frame.or_else(|| self.has_met_swap(misses).then(|| Some(self.numbers.of_stub(IN_SWAP))));
            self.check_unloads();
            frame
        });
        if self.unloads.none_since(time) { frame.ok_or(FrameError::NoMethod) } else { Err(FrameError::Unnamed) }
    }

    fn read_interpreted(&mut self, address: u64, bytecode: Option<u64>, time: u64) -> Option<Option<u64>> {
        let method = self.method(address, time)?;
        let index = match bytecode.filter(|_| !method.bytecodes.is_empty()) {
            Some(at) => Some(method.bytecodes.contains(&at).then(|| (at - method.bytecodes.start) as u32)?),
            None => None,
        };
        let frame = self.frame(&method, index);
        self.interpreted.insert((address, bytecode), frame);
        Some(frame)
    }
}

/// Why an interpreted frame has no name.
pub(crate) enum FrameError {
    /// The method's class may have been unloaded since the sample, or names cannot be read.
    Unnamed,
    /// The frame holds no method, so it is not an interpreted one.
    NoMethod,
}

fn is_recent(time: u64) -> bool {
    now().saturating_sub(time) <= MAX_DELAY
}

/// Whether `address` follows a `call rel32` or an indirect call such as `call r10`, or on arm64 a `bl` or a `blr`. This
/// recognizes calls of routines that cannot stop for the GC, which have no safepoint.
fn follows_a_call(memory: &impl Memory, address: u64) -> bool {
    if IS_ARM64 {
        return matches!(memory.array::<4>(address.wrapping_sub(4), 0), Some([.., 0x94..=0x97] | [.., 0x3f, 0xd6]));
    }
    matches!(memory.array::<5>(address.wrapping_sub(5), 0), Some([0xe8, ..] | [_, _, _, 0xff, 0xd0..=0xd7]))
}
