//! Changes a recording beneath its compression and checksums, and reports on it. A seeded test includes this file too.

use memsampler_analysis::{Diff, METRICS, Query, View};
use memsampler_recording::Recording;
use memsampler_render::{Format, Style};

const FILE_HEAD: usize = 12;
const CHUNK_HEAD: usize = 16;

/// Each chunk's kind and message.
fn chunks(mut rest: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let next = || {
        let (head, tail) = rest.split_first_chunk::<CHUNK_HEAD>()?;
        let [kind, stored, size] = [0, 1, 2].map(|index| u32::from_le_bytes(head.as_chunks().0[index]));
        let (body, after) = tail.split_at_checked(stored as usize)?;
        rest = after;
        Some((kind, zstd::bulk::decompress(body, size.min(1 << 22) as usize).ok()?))
    };
    std::iter::from_fn(next).collect()
}

/// `file` with one message passed through `change`, and one chunk perhaps dropped or repeated.
pub fn mutated(file: &[u8], choice: u32, change: impl FnOnce(&mut Vec<u8>)) -> Option<Vec<u8>> {
    let (head, rest) = file.split_at_checked(FILE_HEAD)?;
    let mut chunks = chunks(rest);
    let mut file = head.to_vec();
    let index = (choice as usize >> 4).checked_rem(chunks.len())?;
    change(&mut chunks[index].1);
    match choice % 16 {
        0 => {
            chunks.remove(index);
        }
        1 => chunks.insert(index, chunks[index].clone()),
        _ => {}
    }
    for (kind, message) in chunks {
        let body = zstd::bulk::compress(&message, 1).ok()?;
        let fields = [kind, body.len() as u32, message.len() as u32].map(u32::to_le_bytes).concat();
        let checksum = crc32fast::hash(&[&fields[..], &body].concat());
        file.extend([&fields[..], &checksum.to_le_bytes(), &body].concat());
    }
    Some(file)
}

/// Writes one report and one diff, in a format and for a metric that follow from the file. Says whether it opened.
pub fn report(file: &[u8]) -> bool {
    let Ok(recording) = Recording::read(file) else { return false };
    let choice = crc32fast::hash(file) as usize;
    let format = Format::ALL[choice % Format::ALL.len()].0;
    let metric = METRICS.get((choice >> 8) % (2 * METRICS.len()));
    let group_by = (choice >> 16).is_multiple_of(4).then(|| "module".to_owned());
    let query = Query { metric: metric.map(|row| row.0), group_by, ..Query::default() };
    let style = Style { width: 100, color: false };
    if let Ok(view) = View::new(&recording, &query) {
        format.warnings(&view);
        let _ = format.write(&view, style, &mut std::io::sink());
    }
    if let Ok(diff) = Diff::new(&recording, &recording, &query) {
        let _ = format.write_diff(&diff, style, &mut std::io::sink());
    }
    true
}
