//! The key under which tables that were read from a mapped file are cached.

use memsampler_unwind::Image;

/// Returns a key that tells the versions of a file apart, which its inode does not. The key is valid while the image
/// lives.
pub(crate) fn file_key(image: &Image) -> usize {
    std::sync::Arc::as_ptr(&image.file).addr()
}
