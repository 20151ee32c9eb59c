//! A training step frees most of what it allocates, and the next step allocates it again.

/// The variables that have the same effect as [`keep_freed_memory`] on any program.
pub const KEEP_FREED_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "1000000000000")];

/// Has glibc keep freed memory, which it would otherwise hand back to the system and fault in again, a page at a
/// time. It does nothing with another C library. Call it first in `main`.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these set two thresholds under the allocator's own lock, and no block depends on them.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, -1);
    }
}
