//! Lets a test or the benchmark force the path that a call takes, and see which one it took.
//!
//! Nothing can be forced without the internal feature `_force`.

use std::cell::{Cell, RefCell};

pub use super::index::AddPath;
pub use super::scan::ScanPath;
#[cfg(feature = "_force")]
pub use crate::call::{limit_logits, mark_fresh_memory};

/// A choice that is `None`, or that is not valid for a call, is left to the planner.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forced {
    /// The path of a scan.
    pub scan_path: Option<ScanPath>,
    /// Whether a scan splits its lanes into parts that threads can share.
    pub split_lanes: Option<bool>,
    /// The path of a sum at indices.
    pub add_path: Option<AddPath>,
    /// Divides the least work that is worth a thread, so that small tensors are shared too.
    pub shrink: Option<usize>,
}

/// The paths that calls took, in order.
#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// Each scan's path, and whether it split its lanes.
    pub scans: Vec<(ScanPath, bool)>,
    /// The path of each sum at indices.
    pub adds: Vec<AddPath>,
    /// The most threads that any work was offered to.
    pub threads: usize,
}

const ENABLED: bool = cfg!(any(test, feature = "_force"));

thread_local! {
    static FORCED: Cell<Forced> = Cell::default();
    static TAKEN: RefCell<Option<Taken>> = const { RefCell::new(None) };
}

/// Applies `forced` to the calls that `work` makes on this thread.
#[cfg(any(test, feature = "_force"))]
pub fn with<R>(forced: Forced, work: impl FnOnce() -> R) -> (R, Taken) {
    FORCED.set(forced);
    TAKEN.set(Some(Taken::default()));
    let result = work();
    FORCED.take();
    (result, TAKEN.take().expect("calls of `with` are not nested"))
}

pub(super) fn forced() -> Forced {
    if ENABLED { FORCED.get() } else { Forced::default() }
}

pub(super) fn record(note: impl FnOnce(&mut Taken)) {
    if ENABLED {
        TAKEN.with_borrow_mut(|taken| taken.as_mut().map(note));
    }
}
