//! Passes totals along a lane that several threads share, without making one wait for another.
//!
//! This is the single-pass scan of Merrill and Garland, "Single-pass Parallel Prefix Scan with
//! Decoupled Look-back" (2016), for threads that the system may stop at any time. A task whose
//! earlier totals are late leaves its own behind, and is scanned in a second pass.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::cpu::memory::scratch;

/// `Total` is what a task adds to the lane, and `Prefix` what all earlier tasks have added.
pub(super) struct LookBack<Total, Prefix> {
    /// The first task that is not yet in the prefix. It changes only under the lock.
    next: AtomicUsize,
    shared: Mutex<Shared<Total, Prefix>>,
}

struct Shared<Total, Prefix> {
    prefix: Prefix,
    /// By task: the totals that came before their turn.
    early: Vec<Option<Total>>,
    deferred: Vec<(usize, Prefix)>,
}

impl<Total: Clone, Prefix: Clone> LookBack<Total, Prefix> {
    pub fn new(tasks: usize, prefix: Prefix) -> Self {
        let mut early = scratch::with_capacity(tasks);
        early.resize_with(tasks, || None);
        let shared = Shared { prefix, early, deferred: scratch::with_capacity(tasks) };
        Self { next: AtomicUsize::new(0), shared: Mutex::new(shared) }
    }

    /// Spins until the tasks before `task` are in, for at most `timeout`. Yielding would give a
    /// loaded machine the rest of this thread's time slice.
    ///
    /// A task more than `threads` behind has lost its core, and is not waited for at all.
    pub fn wait(&self, task: usize, threads: usize, timeout: Duration) {
        let start = Instant::now();
        while (1..threads).contains(&(task - self.next.load(Ordering::Relaxed)))
            && start.elapsed() < timeout
        {
            std::hint::spin_loop();
        }
    }

    /// Hands in a task's total. If all earlier ones are in, gives `take` the task's prefix and
    /// returns true; otherwise the task is deferred. `advance` moves a prefix past a task.
    pub fn publish(
        &self,
        task: usize,
        total: &Total,
        advance: impl Fn(&mut Prefix, usize, &Total),
        take: impl FnOnce(&Prefix),
    ) -> bool {
        // A panic on another thread reaches the caller by itself.
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let Shared { prefix, early, deferred } = &mut *shared;
        if task != self.next.load(Ordering::Relaxed) {
            early[task] = Some(total.clone());
            return false;
        }
        take(prefix);
        advance(prefix, task, total);
        let mut next = task + 1;
        while let Some(total) = early.get_mut(next).and_then(Option::take) {
            deferred.push((next, prefix.clone()));
            advance(prefix, next, &total);
            next += 1;
        }
        self.next.store(next, Ordering::Relaxed);
        true
    }

    /// Each deferred task and its prefix, once every task has published.
    pub fn into_deferred(self) -> Vec<(usize, Prefix)> {
        self.shared.into_inner().unwrap_or_else(PoisonError::into_inner).deferred
    }
}

#[test]
fn every_task_gets_its_prefix_in_any_order_of_arrival() {
    let look_back = LookBack::<char, String>::new(6, String::new());
    let mut prefixes = Vec::new();
    for task in [2, 1, 0, 3, 5, 4] {
        let append = |prefix: &mut String, _: usize, total: &char| prefix.push(*total);
        let take = |prefix: &String| prefixes.push((task, prefix.clone()));
        let in_turn = look_back.publish(task, &char::from(b'a' + task as u8), append, take);
        assert_eq!(in_turn, [0, 3, 4].contains(&task));
    }
    prefixes.extend(look_back.into_deferred());
    prefixes.sort();
    assert_eq!(prefixes, Vec::from_iter((0..6).map(|task| (task, "abcdef"[..task].to_owned()))));
}
