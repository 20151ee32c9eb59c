//! Sharing work among rayon's threads.

use std::any::Any;
use std::error::Error;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};

/// With less than this to do, a thread would take longer to wake than to work.
const ELEMENTS_PER_THREAD: usize = 1 << 17;
/// Enough for the cost of taking a task not to show, and few enough to share out evenly.
const ELEMENTS_PER_TASK: usize = 1 << 16;
/// Threads take this much at a time of a large job, so that two seldom fault on one huge page.
const ELEMENTS_PER_LARGE_TASK: usize = 1 << 20;
/// The bytes that must be free before a thread is started: its stack, and plenty to spare.
const ROOM_FOR_A_THREAD: usize = 64 << 20;

fn share_of(elements: usize) -> usize {
    elements.div_ceil(super::force::forced().shrink.unwrap_or(1))
}

/// How many threads are worth using on this many elements.
pub(super) fn threads_for(elements: usize) -> usize {
    match elements / share_of(ELEMENTS_PER_THREAD) {
        0 | 1 => 1,
        // Even with a pool of workers, a page has no `Instant` and may not wait for a lock.
        _ if cfg!(target_family = "wasm") => 1,
        most if rayon::current_thread_index().is_some() || *HAS_GLOBAL_POOL => {
            most.min(rayon::current_num_threads())
        }
        _ => 1,
    }
}

/// Starts rayon's global pool if nothing has yet. Left to itself, rayon would panic if the system
/// refused one of the threads.
static HAS_GLOBAL_POOL: LazyLock<bool> = LazyLock::new(|| {
    let mut started = Vec::new();
    let spawn = |thread: rayon::ThreadBuilder| {
        // A thread that starts in the last of the address space can abort the process.
        std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(ROOM_FOR_A_THREAD)?;
        started.push(std::thread::Builder::new().spawn(|| thread.run())?);
        Ok(())
    };
    match rayon::ThreadPoolBuilder::new().spawn_handler(spawn).build_global() {
        Err(error) if error.source().is_some() => {
            // Rayon has told them to stop. The call needs the memory of their stacks.
            started.into_iter().for_each(|thread| _ = thread.join());
            false
        }
        // An earlier attempt by other code may have failed, and only a panic tells.
        _ => catch_unwind(rayon::current_num_threads).is_ok(),
    }
});

/// Runs `work` on each task. Each thread has a `scratch` of its own, and tasks start in order.
pub(super) fn for_each_task<S>(
    tasks: usize,
    threads: usize,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, usize) + Sync,
) {
    share_tasks(tasks, threads, &scratch, &work);
}

/// Takes trait objects, so that it is compiled once for each kind of scratch and not for each caller.
fn share_tasks<S>(
    tasks: usize,
    threads: usize,
    scratch: &(dyn Fn() -> S + Sync),
    work: &(dyn Fn(&mut S, usize) + Sync),
) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks);
    let worker = || {
        let mut own = None;
        while let Some(task) = take() {
            work(own.get_or_insert_with(scratch), task);
        }
    };
    super::force::record(|taken| taken.threads = taken.threads.max(threads.min(tasks)));
    share(threads.min(tasks), &worker);
}

/// What the calling thread shares with the helpers that it asks of the pool.
struct SharedWork {
    /// A helper holds the read lock while it works. `None` once the caller has finished.
    worker: RwLock<Option<&'static (dyn Fn() + Sync)>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl SharedWork {
    fn work(&self) {
        if let Ok(Some(worker)) = self.worker.try_read().as_deref()
            && let Err(payload) = catch_unwind(AssertUnwindSafe(worker))
        {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

/// When dropped, takes the worker back and waits for the helpers that are running it.
struct WorkGuard<'a>(&'a SharedWork);

impl Drop for WorkGuard<'_> {
    fn drop(&mut self) {
        *self.0.worker.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Runs `worker` here, and on up to `threads - 1` helpers if they start before it ends.
///
/// A rayon scope would wait for every helper to start, which in a busy pool may be never.
fn share(threads: usize, worker: &(dyn Fn() + Sync)) {
    if threads <= 1 {
        return worker();
    }
    // SAFETY: helpers use the reference only under the read lock, and the guard removes it
    // under the write lock before this function returns or unwinds.
    let unbounded =
        unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(worker) };
    let shared =
        Arc::new(SharedWork { worker: RwLock::new(Some(unbounded)), panic: Mutex::new(None) });
    let guard = WorkGuard(&shared);
    for _ in 1..threads {
        let shared = Arc::clone(&shared);
        rayon::spawn(move || shared.work());
    }
    worker();
    drop(guard);
    let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

/// Runs `work` on ranges that cover `items`, each of which has about `item_size` elements.
pub(super) fn for_each_range<S>(
    items: usize,
    item_size: usize,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, Range<usize>) + Sync,
) {
    share_ranges(items, item_size, &scratch, &work);
}

fn share_ranges<S>(
    items: usize,
    item_size: usize,
    scratch: &(dyn Fn() -> S + Sync),
    work: &(dyn Fn(&mut S, Range<usize>) + Sync),
) {
    let (threads, batch) =
        (threads_for(items.saturating_mul(item_size)), items_per_task(items, item_size));
    for_each_task(items.div_ceil(batch), threads, scratch, |scratch, task| {
        work(scratch, task * batch..items.min((task + 1) * batch));
    });
}

/// How many of `items`, each of which has about `item_size` elements, a thread should take at a time.
pub(super) fn items_per_task(items: usize, item_size: usize) -> usize {
    let elements = items.saturating_mul(item_size);
    let share = elements / threads_for(elements) / 8;
    (share.clamp(share_of(ELEMENTS_PER_TASK), ELEMENTS_PER_LARGE_TASK) / item_size.max(1)).max(1)
}

/// Runs `work` on the number and the value of each of `pieces`, such as the chunks of a mutable slice.
pub(super) fn for_each_piece<P, S>(
    pieces: impl ExactSizeIterator<Item = P> + Send,
    threads: usize,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, usize, P) + Sync,
) {
    let (tasks, pieces) = (pieces.len(), Mutex::new(pieces.enumerate()));
    for_each_task(tasks, threads, scratch, |scratch, _| {
        let next = pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
        let (number, piece) = next.expect("a piece for each task");
        work(scratch, number, piece);
    });
}

#[test]
fn a_helpers_panic_reaches_the_caller() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().expect("threads");
    let both_started = std::sync::Barrier::new(2);
    let outcome = pool.install(|| {
        let caller = std::thread::current().id();
        let worker = || {
            both_started.wait();
            assert!(std::thread::current().id() == caller, "from the helper");
        };
        catch_unwind(AssertUnwindSafe(|| share(2, &worker)))
    });
    assert_eq!(outcome.expect_err("a panic").downcast_ref(), Some(&"from the helper"));
}
