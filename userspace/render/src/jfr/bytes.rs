//! How the format encodes numbers, text and records.

use memsampler_analysis::printable;

#[derive(Default, Clone, PartialEq, Eq, Hash)]
pub(super) struct Bytes(pub Vec<u8>);

impl Bytes {
    /// Seven bits a byte, except that a ninth byte holds eight. A negative number goes as its two's complement.
    pub fn number(&mut self, mut number: u64) -> &mut Self {
        for _ in 0..8 {
            if number < 0x80 {
                break;
            }
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn numbers(&mut self, numbers: &[u64]) -> &mut Self {
        numbers.iter().fold(self, |bytes, &number| bytes.number(number))
    }

    /// The JDK's tool prints text as it is, so control characters are escaped here.
    pub fn text(&mut self, text: &str) -> &mut Self {
        const UTF_8: u64 = 3;
        let text = printable(text);
        self.numbers(&[UTF_8, text.len() as u64]).0.extend_from_slice(text.as_bytes());
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// Adds `body` after its size, which counts itself.
    pub fn record(&mut self, body: &Self) {
        self.number(body.record_size()).append(body);
    }

    /// What [`Self::record`] puts before `body`.
    pub fn size_of_record(body: &Self) -> Self {
        Self::default().number(body.record_size()).clone()
    }

    fn record_size(&self) -> u64 {
        let length = self.0.len() as u64;
        length + (1..9).find(|width| length + width < 1 << (7 * width)).unwrap_or(9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_takes_at_most_nine_bytes() {
        let encoded = |number| Bytes::default().number(number).0.clone();
        assert_eq!([encoded(127), encoded(128), encoded(u64::MAX)], [vec![127], vec![0x80, 1], vec![0xff; 9]]);
    }

    #[test]
    fn a_size_counts_itself_at_every_border() {
        for length in (120..135).chain(16_375..16_390) {
            let mut record = Bytes::default();
            record.record(&Bytes(vec![0; length]));
            let size = &record.0[..record.0.len() - length];
            assert_eq!(size, Bytes::default().number(record.0.len() as u64).0);
        }
    }
}
