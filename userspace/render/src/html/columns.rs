//! Columns of whole numbers, as zigzag varints in one buffer.

use prost::encoding::encode_varint;
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Columns(Vec<u8>);

impl Columns {
    /// Adds a column, and returns where the page finds it.
    pub(super) fn add<N: TryInto<i64>>(&mut self, numbers: impl IntoIterator<Item = N>) -> Value {
        let offset = self.0.len();
        let mut length = 0usize;
        for number in numbers {
            let number = number.try_into().unwrap_or(i64::MAX);
            encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut self.0);
            length += 1;
        }
        json!({"offset": offset, "length": length})
    }

    /// Adds a column as differences, which are shorter where each number is near the one before.
    pub(super) fn add_differences<N: TryInto<i64>>(&mut self, numbers: impl IntoIterator<Item = N>) -> Value {
        let numbers = numbers.into_iter().map(|number| number.try_into().unwrap_or(i64::MAX));
        let differences = numbers.scan(0, |last, number| Some(number.saturating_sub(std::mem::replace(last, number))));
        let mut column = self.add(differences);
        column["isDifferences"] = true.into();
        column
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}
