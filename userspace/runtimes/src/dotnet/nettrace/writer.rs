//! Writes streams for tests.

use super::framing::{MAGIC, SERIALIZER, TAG_BEGIN, TAG_END, TAG_NULL};
use super::header::*;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TestEvent {
    pub provider: String,
    pub id: u32,
    pub thread: u64,
    pub timestamp: u64,
    pub is_sorted: bool,
    pub stack: Vec<u64>,
    pub payload: Vec<u8>,
}

pub(crate) struct Writer {
    pub bytes: Vec<u8>,
    pub is_compressed: bool,
    types: Vec<(String, u32)>,
    sequences: std::collections::BTreeMap<u64, u32>,
    stacks: u32,
}

/// NUL-terminated UTF-16.
pub(crate) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub(crate) fn longs(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl Writer {
    pub fn new(version: u32) -> Self {
        let bytes = [&MAGIC[..], &words(&[20]), SERIALIZER].concat();
        let mut writer = Self { bytes, is_compressed: true, types: vec![], sequences: Default::default(), stacks: 0 };
        writer.begin("Trace", version);
        writer.bytes.extend([longs(&[0, 0, 7, 1_000_000_000]), words(&[8, 42, 2, 0]), vec![TAG_END]].concat());
        writer
    }

    /// Writes one block of events, after the types and stacks that it needs.
    pub fn events(&mut self, events: &[TestEvent]) {
        let records: Vec<_> = events.iter().map(|event| (self.header(event), &event.payload[..])).collect();
        self.records("EventBlock", &records);
    }

    pub fn drop_events(&mut self, thread: u64, count: u32) {
        *self.sequences.entry(thread).or_default() += count;
    }

    pub fn sequence_point(&mut self) {
        let mut content = [longs(&[0]), words(&[self.sequences.len() as u32])].concat();
        for (&thread, &number) in &self.sequences {
            content.extend([longs(&[thread]), words(&[number])].concat());
        }
        self.block("SPBlock", &content);
        self.stacks = 0;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.sequence_point();
        self.bytes.push(TAG_NULL);
        self.bytes
    }

    pub fn block(&mut self, name: &str, content: &[u8]) {
        self.begin(name, 2);
        self.bytes.extend(words(&[content.len() as u32]));
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        self.bytes.extend([content, &[TAG_END]].concat());
    }

    fn begin(&mut self, name: &str, version: u32) {
        let numbers = words(&[version, version, name.len() as u32]);
        self.bytes.extend([&[TAG_BEGIN, TAG_BEGIN, TAG_NULL][..], &numbers, name.as_bytes(), &[TAG_END]].concat());
    }

    fn header(&mut self, event: &TestEvent) -> Header {
        if !event.stack.is_empty() {
            self.stacks += 1;
            let sizes = words(&[self.stacks, 1, event.stack.len() as u32 * 8]);
            self.block("StackBlock", &[sizes, longs(&event.stack)].concat());
        }
        self.drop_events(event.thread, 1);
        Header {
            metadata_id: self.metadata_id(event),
            sequence: self.sequences[&event.thread],
            capture_thread: event.thread,
            thread: event.thread,
            stack_id: if event.stack.is_empty() { 0 } else { self.stacks },
            timestamp: event.timestamp,
            is_sorted: event.is_sorted,
            payload_size: event.payload.len() as u32,
        }
    }

    fn metadata_id(&mut self, event: &TestEvent) -> u32 {
        let key = (event.provider.clone(), event.id);
        if let Some(index) = self.types.iter().position(|known| *known == key) {
            return index as u32 + 1;
        }
        self.types.push(key);
        let id = self.types.len() as u32;
        let payload = [words(&[id]), utf16(&event.provider), words(&[event.id]), utf16(""), words(&[0; 5])].concat();
        self.records(
            "MetadataBlock",
            &[(Header { payload_size: payload.len() as u32, ..Header::default() }, &payload)],
        );
        id
    }

    fn records(&mut self, name: &str, records: &[(Header, &[u8])]) {
        let flags = if self.is_compressed { BLOCK_IS_COMPRESSED } else { 0 };
        let mut content = words(&[20 | u32::from(flags) << 16, 0, 0, 0, 0]);
        let mut last = Header::default();
        for (header, payload) in records {
            content.extend(if self.is_compressed { compressed(header, &last) } else { plain(header) });
            content.extend(*payload);
            content.resize(content.len().next_multiple_of(if self.is_compressed { 1 } else { 4 }), 0);
            last = *header;
        }
        self.block(name, &content);
    }
}

fn plain(header: &Header) -> Vec<u8> {
    let marked_id = header.metadata_id | if header.is_sorted { 0 } else { IS_UNSORTED };
    let parts = [
        words(&[76 + header.payload_size, marked_id, header.sequence]),
        longs(&[header.thread, header.capture_thread]),
        words(&[0, header.stack_id]),
        longs(&[header.timestamp, 0, 0, 0, 0]),
        words(&[header.payload_size]),
    ];
    parts.concat()
}

fn compressed(header: &Header, last: &Header) -> Vec<u8> {
    let mut bytes = vec![if header.is_sorted { IS_SORTED } else { 0 }];
    let mut put = |flag: u8, is_needed: bool, values: &[u64]| {
        if is_needed {
            bytes[0] |= flag;
            bytes.extend(values.iter().copied().flat_map(varint));
        }
    };
    let step = header.sequence.wrapping_sub(last.sequence);
    let jumps = step != u32::from(header.metadata_id != 0) || header.capture_thread != last.capture_thread;
    put(HAS_METADATA_ID, header.metadata_id != last.metadata_id, &[header.metadata_id.into()]);
    put(HAS_SEQUENCE, jumps, &[step.wrapping_sub(1).into(), header.capture_thread, 0]);
    put(HAS_THREAD, header.thread != last.thread, &[header.thread]);
    put(HAS_STACK_ID, header.stack_id != last.stack_id, &[header.stack_id.into()]);
    put(0, true, &[header.timestamp.wrapping_sub(last.timestamp)]);
    put(HAS_ACTIVITY, header.timestamp % 3 == 1, &[9; GUID_SIZE]);
    put(HAS_RELATED_ACTIVITY, header.timestamp % 5 == 1, &[9; GUID_SIZE]);
    put(HAS_PAYLOAD_SIZE, header.payload_size != last.payload_size, &[header.payload_size.into()]);
    bytes
}

pub(crate) fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
