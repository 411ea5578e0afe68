//! Locking that ignores poisoning.

/// Locks even after a panic on another thread, since what is in the target must come out again.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
