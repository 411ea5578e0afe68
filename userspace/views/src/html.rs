//! The report as one page.

use std::io::{self, Write};

use crate::view::View;

pub(crate) fn write(_view: &View<'_>, _output: &mut dyn Write) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
