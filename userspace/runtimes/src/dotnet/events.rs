//! The live session for the event sources that the user names.

use std::str::FromStr;
use std::sync::Arc;

use memsampler_facts::runtime::{RaisedEvent, RuntimeFact, Value};
use memsampler_facts::text::{printable, shortened};
use rustc_hash::FxHashMap;

use super::commands::Provider;
use super::providers::RUNTIME_PROVIDER;
use super::session::Handler;
use crate::api::cursor::Cursor;
use crate::api::options::EventSource;
use crate::api::queue::Queue;
use crate::dotnet::nettrace::{Event, Layout, Metadata};

pub(super) const BUFFER_MEGABYTES: u32 = 32;
/// The runtime adds this provider's events to every session, without being asked.
pub(super) const SESSION_PROVIDER: &str = "Microsoft-DotNETCore-EventPipe";
/// These make the runtime collect and walk its heap, at the start and end of every session of any tool.
const HEAP_WALK_KEYWORDS: u64 = 0x10_0000 | 0x80_0000;
const EXCEPTION_THROWN: u32 = 80;
const LEVELS: [&str; 6] = ["logalways", "critical", "error", "warning", "informational", "verbose"];
const MAX_NAME: usize = 256;

impl FromStr for EventSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':').map(str::trim);
        let [name, keywords, level, rest] = std::array::from_fn(|_| parts.next().filter(|part| !part.is_empty()));
        let name = name.filter(|name| name.len() <= MAX_NAME && rest.is_none());
        let name = name.ok_or("write PROVIDER[:KEYWORDS[:LEVEL]], such as Shop-Orders:0x4:verbose")?;
        let keywords = match keywords {
            None | Some("*") => u64::MAX,
            // As in dotnet-trace, keywords are hexadecimal with or without a prefix.
            Some(digits) => u64::from_str_radix(digits.trim_start_matches("0x").trim_start_matches("0X"), 16)
                .map_err(|_| "write the keywords in hexadecimal, such as 0x4, or * for all")?,
        };
        let level = level.unwrap_or("verbose").to_ascii_lowercase();
        let is_meant =
            |(number, name): &(u32, &str)| level == number.to_string() || level.len() > 3 && name.starts_with(&level);
        let (level, _) = (0..)
            .zip(LEVELS)
            .find(is_meant)
            .ok_or_else(|| format!("write the level as 0 to 5, or as one of {}", LEVELS.join(", ")))?;
        if name.eq_ignore_ascii_case(RUNTIME_PROVIDER) && keywords & HEAP_WALK_KEYWORDS != 0 {
            return Err(format!(
                "the keywords {HEAP_WALK_KEYWORDS:#x} of this provider force blocking collections; name others, such as \
                 {RUNTIME_PROVIDER}:0x8000 for exceptions, or use `memsampler heap`"
            ));
        }
        Ok(Self { name: name.to_owned(), keywords, level })
    }
}

impl EventSource {
    pub(super) fn provider(&self) -> Provider<'_> {
        Provider { name: &self.name, keywords: self.keywords, level: self.level, events: &[] }
    }
}

pub(super) struct LiveEvents {
    queue: Arc<Queue>,
    layouts: FxHashMap<usize, Layout>,
}

impl LiveEvents {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, layouts: FxHashMap::default() }
    }

    /// Decodes the payload with a cached layout. The cache needs no limit of its own, because the reader limits the
    /// number and size of the schemas.
    fn decode(&mut self, event: &Event) -> Vec<(String, Value)> {
        let layout = self.layouts.entry(event.type_number).or_insert_with(|| Layout::of(event.metadata));
        layout.decode(event.payload)
    }
}

/// Decodes the runtime's event for a thrown exception. Most of the runtime's own events carry neither a name nor a
/// schema, so this one, which users ask for, has its own decoder.
fn exception(event: &Event) -> Option<(String, Vec<(String, Value)>)> {
    if event.metadata.event_id != EXCEPTION_THROWN || event.metadata.provider != RUNTIME_PROVIDER {
        return None;
    }
    let mut fields = Cursor::new(event.payload);
    let mut text = |key: &str| Some((key.to_owned(), Value::Text(shortened(fields.string()?))));
    Some(("ExceptionThrown".into(), vec![text("type")?, text("message")?]))
}

impl Handler for LiveEvents {
    fn event(&mut self, event: &Event, time: u64, _pointer_size: usize) {
        let Metadata { provider, event_id, name, .. } = event.metadata;
        if provider == SESSION_PROVIDER {
            return;
        }
        let (name, fields) = exception(event)
            .unwrap_or_else(|| (if name.is_empty() { event_id.to_string() } else { name.clone() }, self.decode(event)));
        let provider = printable(provider.clone());
        let name = printable(name);
        self.queue.push(RuntimeFact::Raised(Box::new(RaisedEvent {
            time,
            callsite: event.callsite(),
            provider,
            name,
            fields,
        })));
    }

    fn lost(&mut self, events: u64) {
        self.queue.count_lost(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sources_as_people_type_them() {
        let parse = |text: &str| text.parse().map(|EventSource { name, keywords, level }| (name, keywords, level));
        assert_eq!(parse("Shop"), Ok(("Shop".into(), u64::MAX, 5)));
        assert_eq!(parse("Shop::Info"), Ok(("Shop".into(), u64::MAX, 4)));
        assert_eq!(parse(" Shop : 0x1C : 2"), Ok(("Shop".into(), 0x1c, 2)));
        assert_eq!(parse("Shop:10:Warning"), Ok(("Shop".into(), 0x10, 3)));
        for (wrong, cause) in
            [("", "PROVIDER"), ("Shop:fast", "hexadecimal"), ("Shop:1:9", "level"), ("a:1:1:x", "PROVIDER")]
        {
            assert!(parse(wrong).unwrap_err().contains(cause), "{wrong}");
        }
    }

    #[test]
    fn nothing_forces_a_collection_by_accident() {
        assert!(RUNTIME_PROVIDER.parse::<EventSource>().unwrap_err().contains("blocking collections"));
        assert!(format!("{RUNTIME_PROVIDER}:0x8000").parse::<EventSource>().is_ok());
    }
}
