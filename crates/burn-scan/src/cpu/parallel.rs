//! Sharing work among rayon's threads.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// With less than this to do, a thread would take longer to wake than to work.
const ELEMENTS_PER_THREAD: usize = 1 << 17;
/// Enough for the cost of taking a task not to show, and few enough to share out evenly.
const ELEMENTS_PER_TASK: usize = 1 << 16;
/// Threads take this much at a time of a large job, so that two seldom fault on one huge page.
const ELEMENTS_PER_LARGE_TASK: usize = 1 << 20;

/// How many threads are worth using on this many elements.
pub(super) fn threads_for(elements: usize) -> usize {
    match elements / ELEMENTS_PER_THREAD {
        0 | 1 => 1,
        most => most.min(rayon::current_num_threads()),
    }
}

/// Runs `work` on each task. Each thread has a `scratch` of its own, and tasks start in order.
pub(super) fn for_each_task<S>(
    tasks: usize,
    threads: usize,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, usize) + Sync,
) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks);
    let worker = || {
        let mut own = None;
        while let Some(task) = take() {
            work(own.get_or_insert_with(&scratch), task);
        }
    };
    share(threads.min(tasks), &worker);
}

/// The calling thread works too: it is awake already.
fn share(threads: usize, worker: &(dyn Fn() + Sync)) {
    if threads <= 1 {
        return worker();
    }
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| worker()));
        worker();
    });
}

/// Runs `work` on ranges that cover `items`, each of which has about `item_size` elements.
pub(super) fn for_each_range<S>(
    items: usize,
    item_size: usize,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, Range<usize>) + Sync,
) {
    let elements = items.saturating_mul(item_size);
    let threads = threads_for(elements);
    let task_size = (elements / threads / 8).clamp(ELEMENTS_PER_TASK, ELEMENTS_PER_LARGE_TASK);
    let batch = (task_size / item_size.max(1)).max(1);
    for_each_task(items.div_ceil(batch), threads, scratch, |scratch, task| {
        work(scratch, task * batch..items.min((task + 1) * batch));
    });
}

/// A value that the tasks of [`for_each_task`] use one after another, in order.
///
/// Tasks start in order, so the one that is waited for is always running.
pub(super) struct Relay<T> {
    turn: AtomicUsize,
    value: Mutex<T>,
}

const ABANDONED: usize = usize::MAX;

impl<T> Relay<T> {
    pub fn new(value: T) -> Self {
        Self { turn: AtomicUsize::new(0), value: Mutex::new(value) }
    }

    /// Held through each task, so that a panic does not leave the other threads waiting for ever.
    pub fn guard(&self) -> impl Drop {
        struct Guard<'a>(&'a AtomicUsize);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.store(ABANDONED, Ordering::Release);
                }
            }
        }
        Guard(&self.turn)
    }

    /// Waits for every task before `task` to have had its turn.
    pub fn in_turn(&self, task: usize, exchange: impl FnOnce(&mut T)) {
        loop {
            match self.turn.load(Ordering::Acquire) {
                turn if turn == task => break,
                ABANDONED => panic!("another thread of this scan panicked"),
                _ => std::thread::yield_now(),
            }
        }
        exchange(&mut self.value.lock().expect("a panic abandons the relay"));
        self.turn.fetch_max(task + 1, Ordering::Release);
    }
}
