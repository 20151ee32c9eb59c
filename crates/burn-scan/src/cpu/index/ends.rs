//! The two ends of each edge, checked, and the rows that are read at them.

use std::borrow::Cow;

use fearless_simd::Level;

use crate::call::shared::refusal::{Refusal, Result};
use crate::call::{EdgeInputs, EdgesCall, IndexError, IndexRule};
use crate::cpu::View;
use crate::cpu::memory::scratch;
use crate::cpu::memory::view::Source;
use crate::cpu::scan::offsets::segments;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch;

/// Each edge's source and its target. Both ends of an edge that is dropped lie just past the last row.
pub(super) fn resolve(
    call: &EdgesCall,
    inputs: &EdgeInputs<View>,
    simd_level: Level,
) -> Result<[Vec<i32>; 2]> {
    let (nodes, rows, edges) =
        (call.nodes(inputs.x.spec.sizes()), call.rows, inputs.sources.spec.shape[0]);
    let [mut sources, mut targets] =
        [nodes, rows].map(|past| scratch::filled(edges, || past as i32));
    let mut in_bags = edges;
    if call.bags {
        for (bag, ids) in segments(inputs.targets, edges, simd_level)?.into_iter().enumerate() {
            in_bags = ids.start;
            targets[ids].fill(bag as i32);
        }
    }
    let mut given = (!call.bags).then(|| inputs.targets.integers(simd_level));
    for (edge, source) in inputs.sources.integers(simd_level).take(in_bags).enumerate() {
        let target = given.as_mut().and_then(Iterator::next);
        let Some(source) = call.rule.resolve(source, edge, nodes).map_err(bad_source)? else {
            targets[edge] = rows as i32;
            continue;
        };
        sources[edge] = source as i32;
        if let Some(target) = target {
            let bad = |error: IndexError| {
                Refusal(format!("among the targets, {}", error.without_advice()))
            };
            targets[edge] =
                IndexRule::default().resolve(target, edge, rows).map_err(bad)?.unwrap_or(rows)
                    as i32;
        }
    }
    Ok([sources, targets])
}

fn bad_source(error: IndexError) -> Refusal {
    let (fault, index) = (error.without_advice(), error.index);
    Refusal(format!("among the sources, {fault}. To drop its edges, call `Edges::ignore({index})`"))
}

/// The rows of a tensor along dim 0, as `T`.
pub(super) struct Rows<'a, T: Clone> {
    source: Source<'a, T>,
    dense: Option<Cow<'a, [T]>>,
    pub width: usize,
}

impl<'a, T: Number> Rows<'a, T> {
    /// A tensor that is not dense is copied if so many `reads` would gather each row several times.
    pub fn new(view: &'a View, reads: usize, simd_level: Level) -> Self {
        let sizes = view.spec.sizes();
        let source = view.rows(sizes, simd_level);
        let dense = match reads > 2 * sizes[0] {
            true => Some(source.to_dense()),
            false => source.borrow(0, source.elements).map(Cow::Borrowed),
        };
        Self { source, dense, width: sizes[1..].iter().product() }
    }

    /// `scratch` is as long as a row.
    #[inline(always)]
    pub fn get<'b>(&'b self, row: usize, scratch: &'b mut [T]) -> &'b [T] {
        match &self.dense {
            Some(dense) => &dense[row * self.width..][..self.width],
            None => self.source.row(row, scratch),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, row: usize) {
        if let Some(dense) = &self.dense {
            prefetch::whole_row(dense, row, self.width);
        }
    }
}
