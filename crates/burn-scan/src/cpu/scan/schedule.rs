//! Shares a scan among threads: by whole strips, or where those are too few, by parts of one.

use std::ops::Range;
use std::time::Instant;

use super::geometry::{Geometry, Strip};
use super::look_back::LookBack;
use super::operands::Operands;
use super::scanner::{Pass, Scanner};
use super::tile::Kernel;
use super::tree::{Row, Tree};
use crate::algebra::tree::{FAN_OUT, levels_over};
use crate::cpu::parallel::{for_each_range, for_each_task};
use crate::cpu::simd::number::Accumulator;

pub(super) fn scan<T: Accumulator>(
    geometry: &Geometry,
    operands: &Operands<T>,
    kernel: &dyn Kernel<T>,
    threads: usize,
) {
    if let Some(task_steps) = geometry.plan.task_steps {
        return SplitLanes::new(geometry, operands, kernel, task_steps).scan(threads);
    }
    let len = geometry.lanes.len;
    let scratch = || {
        let tree = Tree::new(kernel.layout(), geometry.slots(), geometry.levels());
        (Scanner::new(geometry, operands, kernel), tree)
    };
    for_each_range(
        geometry.strips(),
        geometry.strip_size(),
        scratch,
        |(scanner, tree), numbers| {
            let mut strips = geometry.numbered(numbers).peekable();
            while let Some(strip) = strips.next() {
                let then = strips
                    .peek()
                    .map(|next| geometry.window(next, 0..len.min(geometry.tile_steps)));
                tree.reset();
                // SAFETY: strips do not overlap, and each is in one range.
                unsafe { scanner.run(&strip, 0..len, tree, Pass::Scan { then }) }
            }
        },
    );
}

/// A scan whose tasks are nodes of the tree. A task totals its node, learns what came before, and scans
/// the node from cache. Meanwhile it prefetches the node that its thread is likely to take next.
struct SplitLanes<'a, T> {
    geometry: &'a Geometry,
    operands: &'a Operands<'a, T>,
    kernel: &'a dyn Kernel<T>,
    task_steps: usize,
    tasks_in_strip: usize,
    /// The levels of the tree within a task.
    task_levels: usize,
}

/// What each thread has.
struct Worker<'a, T: Accumulator> {
    scanner: Scanner<'a, T>,
    /// Totals the stretch of each slot.
    stretches: Tree<T>,
    /// If the stretches are a node's children, totals those of each column.
    children: Tree<T>,
    /// Has all the levels of the lane.
    whole: Tree<T>,
}

impl<'a, T: Accumulator> SplitLanes<'a, T> {
    fn new(
        geometry: &'a Geometry,
        operands: &'a Operands<T>,
        kernel: &'a dyn Kernel<T>,
        task_steps: usize,
    ) -> Self {
        let (tasks_in_strip, task_levels) =
            (geometry.lanes.len.div_ceil(task_steps), levels_over(task_steps / FAN_OUT));
        Self { geometry, operands, kernel, task_steps, tasks_in_strip, task_levels }
    }

    fn scan(&self, threads: usize) {
        let (geometry, per_strip) = (self.geometry, self.tasks_in_strip);
        let tasks = geometry.strips() * per_strip;
        let above =
            Tree::new(self.kernel.layout(), self.columns(), geometry.levels() - self.task_levels);
        let look_back = LookBack::new(tasks, above);
        let advance = |above: &mut Tree<T>, task: usize, node: &Tree<T>| {
            if task % per_strip == per_strip - 1 {
                return above.reset();
            }
            let columns = (0..self.columns()).map(|column| (column, column));
            above.copy(Row::Current, (node, Row::Level(node.levels - 1)), columns);
            self.kernel.carry(above, task % per_strip);
        };
        let ahead = (threads * self.task_steps * geometry.lanes.inner) as isize;
        let rescan = Pass::Rescan { ahead: if geometry.reverse { -ahead } else { ahead } };

        // Whichever of the two loops below runs a task, no other thread has it at that time.
        let run = |worker: &mut Worker<T>, task: usize, pass: Pass| {
            let (strip, steps) = self.task(task);
            let tree =
                if let Pass::Total = pass { &mut worker.stretches } else { &mut worker.whole };
            // SAFETY: tasks do not overlap, and each is on one thread.
            unsafe { worker.scanner.run(&strip, steps, tree, pass) }
        };
        let total = |worker: &mut Worker<T>, task: usize| {
            worker.stretches.reset();
            worker.whole.reset();
            run(worker, task, Pass::Total);
            if geometry.is_transposed() {
                self.scan_children(worker);
            }
        };
        for_each_task(
            tasks,
            threads,
            || self.worker(),
            |worker, task| {
                // A web page has one thread, and no clock.
                let start = (threads > 1).then(Instant::now);
                total(worker, task);
                if let Some(start) = start {
                    // Earlier tasks began first, so unless one was stopped they need no longer than this one.
                    look_back.wait(task, threads, start.elapsed());
                }
                let node =
                    if geometry.is_transposed() { &worker.children } else { &worker.stretches };
                if look_back.publish(task, node, advance, |above| {
                    self.start_below(above, &mut worker.whole)
                }) {
                    run(worker, task, rescan);
                }
            },
        );
        let deferred = look_back.into_deferred();
        for_each_task(
            deferred.len(),
            threads,
            || self.worker(),
            |worker, place| {
                let (task, above) = &deferred[place];
                match geometry.is_transposed() {
                    true => total(worker, *task),
                    false => worker.whole.reset(),
                }
                self.start_below(above, &mut worker.whole);
                run(worker, *task, Pass::Scan { then: None });
            },
        );
    }

    /// The columns that have states of their own, including those of an overlapping vector.
    fn columns(&self) -> usize {
        self.geometry.plan.width.next_multiple_of(match self.geometry.is_transposed() {
            true => 1,
            false => self.kernel.layout().vector_len,
        })
    }

    fn worker(&self) -> Worker<'a, T> {
        let (geometry, layout) = (self.geometry, self.kernel.layout());
        let stretch_levels = self.task_levels - usize::from(geometry.is_transposed());
        Worker {
            scanner: Scanner::new(geometry, self.operands, self.kernel),
            stretches: Tree::new(layout, geometry.slots(), stretch_levels),
            children: Tree::new(layout, self.columns(), 1),
            whole: Tree::new(layout, geometry.slots(), geometry.levels()),
        }
    }

    /// The strip of a task, and the steps of its first stretch.
    fn task(&self, task: usize) -> (Strip, Range<usize>) {
        let start = task % self.tasks_in_strip * self.task_steps;
        let end =
            self.geometry.lanes.len.min(start + self.task_steps / self.geometry.lanes_in_tile);
        let number = task / self.tasks_in_strip;
        (self.geometry.numbered(number..number + 1).next().expect("one strip"), start..end)
    }

    /// Gives each stretch the total of the stretches before it in the task, and leaves the task's total.
    fn scan_children(&self, Worker { stretches, children, whole, .. }: &mut Worker<T>) {
        let level = stretches.levels;
        children.reset();
        for child in 0..FAN_OUT {
            let slots = (0..self.columns()).map(|column| (column * FAN_OUT + child, column));
            whole.copy(Row::Level(level), (children, Row::Level(0)), slots.clone());
            let columns = slots.map(|(slot, column)| (column, slot));
            children.copy(Row::Current, (stretches, Row::Level(level - 1)), columns);
            self.kernel.carry(children, child);
        }
    }

    /// Gives every slot its column's levels above the task.
    fn start_below(&self, above: &Tree<T>, whole: &mut Tree<T>) {
        let per_column = self.geometry.slots_per_column();
        let slots = (0..self.columns() * per_column).map(|slot| (slot, slot / per_column));
        for level in 0..above.levels {
            whole.copy(
                Row::Level(self.task_levels + level),
                (above, Row::Level(level)),
                slots.clone(),
            );
        }
    }
}
