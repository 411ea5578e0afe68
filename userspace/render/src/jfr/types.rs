//! The file's description of its own types.
//!
//! async-profiler's converter reads the types that it knows by position, and does not skip further fields. So those
//! have exactly its fields, in its order.

use rustc_hash::FxHashMap;

use super::bytes::Bytes;

pub(super) const STRING: &str = "java.lang.String";
pub(super) const THREAD: &str = "java.lang.Thread";
pub(super) const CLASS: &str = "java.lang.Class";
pub(super) const SYMBOL: &str = "jdk.types.Symbol";
pub(super) const METHOD: &str = "jdk.types.Method";
pub(super) const STACK: &str = "jdk.types.StackTrace";
pub(super) const FRAME_TYPE: &str = "jdk.types.FrameType";
pub(super) const THREAD_STATE: &str = "jdk.types.ThreadState";
const FRAME: &str = "jdk.types.StackFrame";
const LOADER: &str = "jdk.types.ClassLoader";
const PACKAGE: &str = "jdk.types.Package";
const LABEL: &str = "jdk.jfr.Label";
const CATEGORY: &str = "jdk.jfr.Category";
const CONTENT_TYPE: &str = "jdk.jfr.ContentType";
const UNITS: [&str; 3] = ["jdk.jfr.Timestamp", "jdk.jfr.Timespan", "jdk.jfr.DataAmount"];
/// The lower numbers are those of the records that hold the types and the constants.
const FIRST_ID: u64 = 100;

/// What a field holds.
#[derive(Clone, Copy)]
pub(super) enum FieldType {
    Plain(&'static str),
    /// The number of a constant.
    Pooled(&'static str),
    Array(&'static str),
    Time,
    Duration,
    Size,
}

use FieldType::*;

pub(super) const TEXT: FieldType = Plain(STRING);
pub(super) const LONG: FieldType = Plain("long");

const VALUE_TYPES: [(&str, &[(&str, FieldType)]); 14] = [
    ("boolean", &[]),
    ("int", &[]),
    ("long", &[]),
    (STRING, &[]),
    (SYMBOL, &[("string", TEXT)]),
    (FRAME_TYPE, &[("description", TEXT)]),
    (THREAD_STATE, &[("name", TEXT)]),
    (THREAD, &[("osName", TEXT), ("osThreadId", LONG), ("javaName", TEXT), ("javaThreadId", LONG)]),
    (LOADER, &[("type", Pooled(CLASS)), ("name", Pooled(SYMBOL))]),
    (PACKAGE, &[("name", Pooled(SYMBOL))]),
    (
        CLASS,
        &[
            ("classLoader", Pooled(LOADER)),
            ("name", Pooled(SYMBOL)),
            ("package", Pooled(PACKAGE)),
            ("modifiers", Plain("int")),
        ],
    ),
    (
        METHOD,
        &[
            ("type", Pooled(CLASS)),
            ("name", Pooled(SYMBOL)),
            ("descriptor", Pooled(SYMBOL)),
            ("modifiers", Plain("int")),
            ("hidden", Plain("boolean")),
        ],
    ),
    (
        FRAME,
        &[
            ("method", Pooled(METHOD)),
            ("lineNumber", Plain("int")),
            ("bytecodeIndex", Plain("int")),
            ("type", Pooled(FRAME_TYPE)),
        ],
    ),
    (STACK, &[("truncated", Plain("boolean")), ("frames", Array(FRAME))]),
];

struct Element {
    name: &'static str,
    attributes: Vec<(&'static str, String)>,
    children: Vec<Element>,
}

impl Element {
    fn new(name: &'static str, attributes: &[(&'static str, &str)], children: Vec<Self>) -> Self {
        Self { name, attributes: attributes.iter().map(|&(key, value)| (key, value.to_owned())).collect(), children }
    }

    fn write<'a>(&'a self, strings: &mut Strings<'a>, output: &mut Bytes) {
        output.numbers(&[strings.number(self.name), self.attributes.len() as u64]);
        for (key, value) in &self.attributes {
            output.numbers(&[strings.number(key), strings.number(value)]);
        }
        output.number(self.children.len() as u64);
        self.children.iter().for_each(|child| child.write(strings, output));
    }
}

#[derive(Default)]
struct Strings<'a> {
    numbers: FxHashMap<&'a str, u64>,
    encoded: Bytes,
}

impl<'a> Strings<'a> {
    fn number(&mut self, text: &'a str) -> u64 {
        let next = self.numbers.len() as u64;
        *self.numbers.entry(text).or_insert_with(|| {
            self.encoded.text(text);
            next
        })
    }
}

pub(super) struct Types {
    ids: FxHashMap<String, u64>,
    classes: Vec<Element>,
}

impl Types {
    pub fn new() -> Self {
        let names = VALUE_TYPES.iter().map(|(name, _)| *name).chain([LABEL, CATEGORY, CONTENT_TYPE]).chain(UNITS);
        let mut types = Self { ids: names.map(str::to_owned).zip(FIRST_ID..).collect(), classes: Vec::new() };
        for (name, fields) in VALUE_TYPES {
            let is_simple = [SYMBOL, FRAME_TYPE, THREAD_STATE].contains(&name);
            types.add(name, if is_simple { &[("simpleType", "true")] } else { &[] }, fields, Vec::new());
        }
        let annotation = [("superType", "java.lang.annotation.Annotation")];
        types.add(LABEL, &annotation, &[("value", TEXT)], Vec::new());
        types.add(CATEGORY, &annotation, &[("value", Array(STRING))], Vec::new());
        types.add(CONTENT_TYPE, &annotation, &[], Vec::new());
        for unit in UNITS {
            types.add(unit, &annotation, &[("value", TEXT)], vec![types.annotation(CONTENT_TYPE, &[])]);
        }
        types
    }

    pub fn id(&self, name: &str) -> Option<u64> {
        self.ids.get(name).copied()
    }

    fn id_text(&self, name: &str) -> String {
        self.id(name).unwrap_or_default().to_string()
    }

    /// Adds a type of event, whose first field is its time. `name` must be new, and a Java name.
    pub fn event(&mut self, name: &str, label: &str, category: &str, fields: &[(&str, FieldType)]) -> u64 {
        let id = FIRST_ID + self.ids.len() as u64;
        self.ids.insert(name.to_owned(), id);
        let about =
            vec![self.annotation(LABEL, &[("value", label)]), self.annotation(CATEGORY, &[("value-0", category)])];
        self.add(name, &[("superType", "jdk.jfr.Event")], &[&[("startTime", Time)], fields].concat(), about);
        id
    }

    fn annotation(&self, name: &str, values: &[(&'static str, &str)]) -> Element {
        Element::new("annotation", &[&[("class", &*self.id_text(name))], values].concat(), Vec::new())
    }

    fn add(&mut self, name: &str, traits: &[(&'static str, &str)], fields: &[(&str, FieldType)], about: Vec<Element>) {
        let children = fields.iter().map(|&(name, field_type)| self.field(name, field_type)).chain(about).collect();
        let id = self.id_text(name);
        self.classes.push(Element::new("class", &[&[("name", name), ("id", &id)], traits].concat(), children));
    }

    fn field(&self, name: &str, field_type: FieldType) -> Element {
        let (class, shape, unit): (_, &[_], _) = match field_type {
            Plain(class) => (class, &[], None),
            Pooled(class) => (class, &[("constantPool", "true")], None),
            Array(class) => (class, &[("dimension", "1")], None),
            Time => ("long", &[], Some((UNITS[0], "TICKS"))),
            Duration => ("long", &[], Some((UNITS[1], "TICKS"))),
            Size => ("long", &[], Some((UNITS[2], "BYTES"))),
        };
        let unit = unit.map(|(kind, value)| self.annotation(kind, &[("value", value)]));
        let about = unit.into_iter().chain([self.annotation(LABEL, &[("value", name)])]).collect();
        Element::new("field", &[&[("name", name), ("class", &self.id_text(class))], shape].concat(), about)
    }

    /// The body of the record that holds them.
    pub fn finish(self) -> Bytes {
        const KIND_TIME_DURATION_AND_SERIAL: [u64; 4] = [0, 0, 0, 1];
        let region = Element::new("region", &[("locale", "en_US"), ("gmtOffset", "0")], Vec::new());
        let root = Element::new("root", &[], vec![Element::new("metadata", &[], self.classes), region]);
        let mut strings = Strings::default();
        let mut tree = Bytes::default();
        root.write(&mut strings, &mut tree);
        let mut body = Bytes::default();
        body.numbers(&KIND_TIME_DURATION_AND_SERIAL).number(strings.numbers.len() as u64);
        body.append(&strings.encoded).append(&tree);
        body
    }
}
