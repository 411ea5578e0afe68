//! The key under which tables that were read from a mapped file are cached.

use memsampler_unwind::Image;

/// Tells the versions of a file apart, as its inode does not. It holds while the image lives.
pub(crate) fn file_key(image: &Image) -> usize {
    std::sync::Arc::as_ptr(&image.file).addr()
}
