//! The values that spans and events carry.

/// A label of a span, or a field of an event.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// A whole number.
    Number(i64),
    /// Any other number.
    Real(f64),
    /// The texts of one span or event are cut at 600 bytes together.
    Text(&'a str),
}

macro_rules! whole_numbers {
    ($($type:ty)*) => {$(
        impl From<$type> for Value<'_> {
            #[inline]
            fn from(number: $type) -> Self {
                Self::Number((number as i128).min(i64::MAX.into()) as i64)
            }
        }
    )*};
}
whole_numbers!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

impl From<f64> for Value<'_> {
    #[inline]
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}
