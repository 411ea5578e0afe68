//! Reads single objects by their addresses: maps, identifiers, and the names of functions and variables.

use memsampler_process::TargetMemory;

use super::words::{WORD, field, read_words, small_integer, strong, word_at};
use crate::v8::layout::{Kind, Layout};

/// A longer name is more likely data.
const MAX_IDENTIFIER: usize = 100;
/// Bounds the arrays that are searched for names.
const MAX_ARRAY: usize = 1 << 18;
/// Where a map has the prototype of its objects.
const PROTOTYPE: usize = 3;
/// The words of a `ScopeInfo`.
const PARAMETER_COUNT: usize = 2;
const VARIABLE_COUNT: usize = 3;
/// A `ScopeInfo` has at most this many words between its lists.
const SCOPE_EXTRAS: usize = 5;
/// A hash table starts with its map, its length and three counts.
pub(super) const TABLE_HEADER: usize = 5;

/// V8's description of the objects of one shape.
#[derive(Debug, Clone, Copy)]
pub(super) struct Map {
    pub address: u64,
    pub kind: Kind,
    pub label: &'static str,
    /// Zero if each object has its own.
    pub size: u64,
    pub prototype: u64,
    /// The word of the first property that lies in the object itself.
    pub first_field: usize,
    /// Whether `new` was applied to the map's constructor itself, and not to a subclass.
    pub is_of_base_class: bool,
    pub is_of_prototype: bool,
    pub is_dictionary: bool,
    pub own_properties: usize,
}

/// What a `ScopeInfo` says.
pub(super) struct ScopeInfo {
    pub parameters: usize,
    /// The strings that name the variables in its contexts, in their order.
    pub variables: Vec<u64>,
    /// The strings that follow them: the function's own name, and the one that V8 has inferred.
    function_names: Vec<u64>,
}

impl ScopeInfo {
    pub fn is_anonymous(&self, objects: &Objects<'_>) -> bool {
        self.function_names.iter().all(|&name| objects.identifier(name).is_none())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Objects<'a> {
    pub memory: &'a dyn TargetMemory,
    pub layout: &'a Layout,
}

impl Objects<'_> {
    /// The map at `address`, if its own map says that it is one.
    pub fn map_at(&self, address: u64) -> Option<Map> {
        let mut words = [0u64; 4];
        self.memory.read_exact(address, bytemuck::cast_slice_mut(&mut words))?;
        let meta_type = (word_at(self.memory, strong(words[0])?, 1)? >> 32) as u16;
        (self.layout.classify(meta_type).0 == Kind::Map).then_some(())?;
        let [size, first_field, _, _, low_type, high_type, _, flags] = words[1].to_le_bytes();
        let (kind, label) = self.layout.classify(u16::from_le_bytes([low_type, high_type]));
        Some(Map {
            address,
            kind,
            label,
            size: u64::from(size) * WORD,
            prototype: words[PROTOTYPE],
            first_field: first_field.into(),
            is_of_base_class: flags & 1 != 0,
            is_of_prototype: (words[2] >> 20) & 1 != 0,
            is_dictionary: (words[2] >> 21) & 1 != 0,
            own_properties: (words[2] >> 10) as usize % 1024,
        })
    }

    pub fn map_of(&self, object: u64) -> Option<Map> {
        self.map_at(field(self.memory, object, 0)?)
    }

    pub fn kind_of(&self, object: u64) -> Option<Kind> {
        Some(self.map_of(object)?.kind)
    }

    /// All the words of an array or a hash table, its header included.
    pub fn array(&self, address: u64) -> Option<Vec<u64>> {
        matches!(self.kind_of(address)?, Kind::Array(2)).then_some(())?;
        let length = small_integer(word_at(self.memory, address, 1)?).filter(|&length| length <= MAX_ARRAY)?;
        read_words(self.memory, address, 2 + length)
    }

    /// The text of a string, if it is an identifier or several with dots between them.
    pub fn identifier(&self, string: u64) -> Option<String> {
        let Kind::Text(width) = self.kind_of(string)? else { return None };
        let length = Some((word_at(self.memory, string, 1)? >> 32) as usize).filter(|&n| n <= MAX_IDENTIFIER)?;
        let mut bytes = vec![0; length * width as usize];
        self.memory.read_exact(string.checked_add(2 * WORD)?, &mut bytes)?;
        let character = |unit: &[u8]| char::from_u32(unit.iter().rfold(0, |code, &byte| (code << 8) | u32::from(byte)));
        let text: String = bytes.chunks(width as usize).map(character).collect::<Option<_>>()?;
        text.split('.').all(is_identifier).then_some(text)
    }

    pub fn scope_info(&self, address: u64) -> Option<ScopeInfo> {
        (self.kind_of(address)? == Kind::ScopeInfo).then_some(())?;
        let number = |index| small_integer(word_at(self.memory, address, index)?);
        let count = number(VARIABLE_COUNT).filter(|&count| count <= MAX_ARRAY)?;
        let words = read_words(self.memory, address, VARIABLE_COUNT + 1 + 2 * count + 2 * SCOPE_EXTRAS)?;
        // What lies between the lists differs between releases, but is all small integers.
        let first = words.iter().skip(VARIABLE_COUNT).position(|&word| strong(word).is_some())? + VARIABLE_COUNT;
        let table = self.array(words[first] - 1).filter(|_| count > 0);
        let (variables, name_words) = match table {
            Some(table) => (variables_in_table(&table, count), 1),
            None => (words.get(first..first + count)?.iter().map(|&word| strong(word).unwrap_or(0)).collect(), count),
        };
        let later = words.get(first + name_words + count..)?.iter().take(SCOPE_EXTRAS).filter_map(|&word| strong(word));
        let function_names = later.take_while(|&name| matches!(self.kind_of(name), Some(Kind::Text(_)))).collect();
        Some(ScopeInfo { parameters: number(PARAMETER_COUNT)?, variables, function_names })
    }

    /// The name in a `SharedFunctionInfo`. It comes from the source, unlike a function's `name` property.
    pub fn function_name(&self, shared_info: u64) -> Option<String> {
        self.function_names(shared_info)?.into_iter().find_map(|name| self.identifier(name))
    }

    /// The strings with a function's own name and with the one that V8 has inferred for it. Either may be empty.
    pub fn function_names(&self, shared_info: u64) -> Option<Vec<u64>> {
        let name_or_scope = field(self.memory, shared_info, self.layout.name_or_scope)?;
        Some(self.scope_info(name_or_scope).map_or(vec![name_or_scope], |scope| scope.function_names))
    }

    pub fn instance_type(&self, object: u64) -> Option<u16> {
        Some((word_at(self.memory, field(self.memory, object, 0)?, 1)? >> 32) as u16)
    }
}

/// A scope with many variables has a hash table from their names to their numbers.
fn variables_in_table(table: &[u64], count: usize) -> Vec<u64> {
    let mut variables = vec![0; count];
    for &[name, number] in table.get(TABLE_HEADER..).unwrap_or_default().as_chunks().0 {
        if let Some(variable) = small_integer(number).and_then(|number| variables.get_mut(number)) {
            *variable = strong(name).unwrap_or(0);
        }
    }
    variables
}

fn is_identifier(text: &str) -> bool {
    let text = text.strip_prefix('#').unwrap_or(text);
    let is_allowed = |character: char| character.is_alphanumeric() || matches!(character, '_' | '$');
    text.starts_with(|first: char| !first.is_numeric()) && text.chars().all(is_allowed)
}
