//! Shares a scan among threads: by whole strips, or where those are too few by parts of one.

use std::time::Instant;

use super::geometry::Geometry;
use super::kernel::TileKernel;
use super::look_back::LookBack;
use super::matrix::Matrix;
use super::strip::{StripScanner, Tiling, carry};
use crate::algebra::tree::FAN_OUT;
use crate::call::layout::Lanes;
use crate::cpu::number::Accumulator;
use crate::cpu::parallel::{for_each_range, for_each_task, threads_for};

pub(super) fn scan<V: Accumulator>(
    lanes: &Lanes,
    reverse: bool,
    tiling: &Tiling<V>,
    kernel: &dyn TileKernel<V>,
) {
    let geometry = Geometry::new(*lanes, reverse, matches!(tiling, Tiling::Direct(_)));
    let scanner = || StripScanner::new(&geometry, tiling, kernel);
    let (strips, threads) = (geometry.strips(), threads_for(lanes.elements()));
    // Sharing a strip totals it twice, which is worth it only if threads would otherwise idle.
    let busy = strips * 4 >= strips.next_multiple_of(threads) * 3;
    if busy || geometry.tiles <= FAN_OUT {
        return for_each_range(strips, geometry.strip_size(), scanner, |scanner, strips| {
            for strip in strips {
                scanner.reset(geometry.levels_in_tile());
                // SAFETY: strips do not overlap, and each is in one range.
                unsafe { scanner.scan(strip, 0..geometry.tiles, 1) }
            }
        });
    }

    share_strips(&geometry, threads, scanner);
}

/// A task is a node of 16 tiles. It totals them, learns what came before, and scans them from
/// cache, meanwhile prefetching the node that this thread is likely to take next.
fn share_strips<'a, V: Accumulator>(
    geometry: &Geometry,
    threads: usize,
    scanner: impl Fn() -> StripScanner<'a, V> + Sync,
) {
    let (nodes, level) = (geometry.tiles.div_ceil(FAN_OUT), geometry.levels_in_tile());
    let tiles =
        |task: usize| task % nodes * FAN_OUT..geometry.tiles.min((task % nodes + 1) * FAN_OUT);
    let mut first = scanner();
    first.reset(level);
    let (kernel, tasks) = (first.kernel, geometry.strips() * nodes);
    let look_back = LookBack::new(tasks, first.prefixes.split_off(level + 1));
    let advance = |prefixes: &mut Vec<Matrix<V>>, task: usize, total: &Matrix<V>| {
        if task % nodes == nodes - 1 {
            prefixes.iter_mut().for_each(|prefix| prefix.fill(kernel.identity()));
        } else {
            carry(kernel, prefixes, total, task % nodes, geometry.slots());
        }
    };
    for_each_task(tasks, threads, &scanner, |scanner, task| {
        let start = Instant::now();
        scanner.reduce(task / nodes, tiles(task));
        // Earlier tasks began first, so unless one was stopped they need no longer than this one.
        look_back.wait(task, threads, start.elapsed());
        let (own, upper) = scanner.prefixes.split_at_mut(level + 1);
        if look_back.publish(task, &own[level], advance, |prefixes| copy_levels(upper, prefixes)) {
            own[level].fill(kernel.identity());
            // SAFETY: each node of each strip is one task, which is scanned here or deferred.
            unsafe { scanner.scan(task / nodes, tiles(task), threads * FAN_OUT) }
        }
    });
    let deferred = look_back.into_deferred();
    for_each_task(deferred.len(), threads, &scanner, |scanner, place| {
        let (task, prefixes) = &deferred[place];
        scanner.reset(level);
        copy_levels(&mut scanner.prefixes[level + 1..], prefixes);
        // SAFETY: a task is deferred at most once.
        unsafe { scanner.scan(task / nodes, tiles(*task), 1) }
    });
}

fn copy_levels<V: Accumulator>(to: &mut [Matrix<V>], from: &[Matrix<V>]) {
    to.iter_mut().zip(from).for_each(|(to, from)| to.copy_from(from));
}
