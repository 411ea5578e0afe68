//! Locking that ignores poisoning.

/// Locks `mutex` even if another thread panicked while holding it, because probes and the shim must still be removed
/// from the target.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
