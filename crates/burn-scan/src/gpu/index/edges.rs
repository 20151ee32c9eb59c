//! Reduces the rows that edges read, with the sort and the kernel of a reduction at indices.
//!
//! One more launch first finds the *ends*: for each edge, the [key](Bounds) of the row that it enters, and that of
//! the row that it reads. Both keys of a dropped edge are those of an ignored index. One such edge follows the last.

use burn_core::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::zspace::metadata::Metadata;

use super::fill::Fill;
use super::total::Target;
use super::values::Gathered;
use super::{IndexJob, dot, reduce_sorted};
use crate::algebra::dtype::accumulator;
use crate::algebra::tree::INDEX_BLOCK;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{EdgeInputs, EdgePass, EdgesCall, Ignored, IndexRule, NonzeroCall, Spec};
use crate::gpu::bounds::{Bounds, bind_bounds, index_types};
use crate::gpu::device::limits::{Limits, UNITS, cube_dim, require_short_loop};
use crate::gpu::device::tensor::{
    FlatTensor, bindable, buffer, output, scratch, sequence, sizes, types, vector_dividing,
};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan::check_offsets::poison_if_bad;
use crate::gpu::scan::offsets::{Segments, bind_segments};
use crate::gpu::sort::keys::Sorted;
use crate::gpu::sort::nonzero;

/// Refuses edges whose ends, or whose blocks of up to two fields, would not fit in a buffer.
pub(crate) fn admit(inputs: &[Spec], limits: Limits) -> Result<()> {
    let (x, edges) = (&inputs[0], inputs[1].shape[0]);
    let ends = Spec { shape: Shape::new([edges + 1, 2]), dtype: DType::U32 };
    let blocks = x.resized(0, 2 * (edges / (INDEX_BLOCK - 1)));
    require_short_loop(
        "a unit would loop over a row's columns for turns of",
        x.resized(0, 1).shape.num_elements() / UNITS,
    )?;
    limits.admit(&[], &[ends, Spec { dtype: accumulator(x.dtype, x.dtype), ..blocks }])
}

pub(crate) fn run(
    call: &EdgesCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let inputs = call.name(inputs).expect("a checked call");
    let order = DimOrder::rows(specs[0].sizes());
    let outputs = Vec::from_iter(specs.iter().map(|spec| output(inputs.x, spec, &order)));
    let edges = sizes(inputs.sources)[0];
    if !specs[0].sizes().contains(&0) {
        let flat = Vec::from_iter(outputs.iter().map(|output| FlatTensor::new(output, &order)));
        // Without edges there is nothing else to do. With them, a reduction fills its table along with its sort.
        for zeros in &flat[usize::from(edges > 0)..] {
            Fill::copy(None, zeros).run(limits);
        }
        if edges > 0 {
            write_outputs(call, &inputs, &flat[0], outputs.get(1), limits);
        }
    }
    if call.bags {
        poison_if_bad(inputs.targets, edges, &outputs[..1], limits);
    }
    outputs
}

fn write_outputs(
    call: &EdgesCall,
    inputs: &EdgeInputs<CubeTensor>,
    output: &FlatTensor,
    winners: Option<&CubeTensor>,
    limits: Limits,
) {
    let (edges, width) = (sizes(inputs.sources)[0], sizes(inputs.x)[1..].iter().product::<usize>());
    let heads = inputs.weights.and_then(|weights| sizes(weights).get(1).copied()).unwrap_or(1);
    let (ends, in_order) = resolve(call, inputs, limits);
    let read = [Some(inputs.x), inputs.weights, inputs.upstream, inputs.winners]
        .map(|input| input.map(bindable));
    let [x, weights, upstream, won] = read
        .each_ref()
        .map(|input| input.as_ref().map(|input| FlatTensor::rows(input, sizes(input))));
    let tables = [&x, &upstream, &won].into_iter().flatten();
    let vector = tables
        .map(|table| vector_dividing(table.vector(), &[width / heads, table.elements()]))
        .min();
    let (x, vector) = (x.expect("an input"), vector.unwrap_or(1));
    // A reduction that selects has its winners to bind, and no room for the keys.
    let has_no_keys = in_order.is_some() || call.reduce.selects();
    let gathered = Gathered {
        ends: &ends,
        has_no_keys,
        rows: sizes(inputs.x)[0],
        weights,
        heads,
        winners: won,
        vector,
    };
    if let Some(upstream) = upstream {
        return dot::run(&gathered, [&x, &upstream], call.rows, width, output.tensor, limits);
    }

    let (rows, mut keys) = (sizes(output.tensor)[0], ends.clone());
    *keys.meta = Metadata::new([edges], [2]);
    let ignored = Ignored::default().with(rows as i64).expect("room for one");
    let rule = IndexRule { ignored, ..IndexRule::default() };
    let job = IndexJob::new(&keys, 0, rule, rows, &DimOrder::row_major(&[rows, width], 0), limits);
    let job = IndexJob { edges: Some(gathered), ..job };
    let target =
        Target { table: output, winners, reduction: call.kernels_reduce().include_self(false) };
    let fill = Fill::copy(None, output);
    match in_order {
        Some(items) => {
            fill.run(limits);
            reduce_sorted::run(&job, &Sorted { keys: items.clone(), items }, &x, &target);
        }
        None => job.reduce(Some(fill), &x, &target),
    }
}

/// The ends. Bags are in order already, so for those it also lists the edges, with any that are ignored left out.
fn resolve(
    call: &EdgesCall,
    inputs: &EdgeInputs<CubeTensor>,
    limits: Limits,
) -> (CubeTensor, Option<CubeTensor>) {
    let EdgeInputs { sources, targets, .. } = *inputs;
    let (edges, compacts) = (sizes(sources)[0], call.rule.ignored.iter().next().is_some());
    let ends = scratch(sources, 2 * (edges + 1), DType::U32);
    let is_in_order = call.bags && matches!(call.pass, EdgePass::Forward { .. });
    let list = is_in_order.then(|| scratch(sources, edges, DType::U32));
    let ([source, wide_source], [target, wide_target]) =
        (index_types(sources.dtype), index_types(targets.dtype));
    find_ends::launch(
        &sources.client,
        limits.grid_of_units(edges + 1),
        cube_dim(),
        FlatTensor::list(sources).view(1),
        bind_bounds(call.rule, call.nodes(sizes(inputs.x)), source),
        sequence((!call.bags).then(|| FlatTensor::list(targets).view(1))),
        bind_bounds(IndexRule::default(), call.rows, target),
        bind_segments(call.bags.then_some(targets), 1, edges).0,
        buffer(&ends),
        sequence(list.as_ref().map(buffer)),
        matches!(call.pass, EdgePass::OfX { .. }),
        compacts && is_in_order,
        types([source, wide_source, target, wide_target]),
    );
    let compacted = |is_kept: CubeTensor| {
        let specs = [edges, 1].map(|len| Spec { shape: Shape::new([len]), dtype: DType::I32 });
        nonzero::run(
            &NonzeroCall { dim: 0, size: edges, dtype: DType::I32 },
            is_kept,
            &specs,
            limits,
        )
        .swap_remove(0)
    };
    (ends, if compacts { list.map(compacted) } else { list })
}

/// `list` gets each edge's number, or if it `marks_kept`, whether that edge is kept.
#[cube(launch)]
fn find_ends<I: Numeric, W: Numeric, J: Numeric, V: Numeric>(
    sources: &FlatView<I, Const<1>>,
    nodes: &Bounds,
    targets: &Sequence<FlatView<J, Const<1>>>,
    rows: &Bounds,
    bags: &Segments<J>,
    ends: &mut [u32],
    list: &mut Sequence<Box<[u32]>>,
    #[comptime] reverses: bool,
    #[comptime] marks_kept: bool,
    #[define(I, W, J, V)] _types: [ElemType; 4],
) {
    let edge = ABSOLUTE_POS;
    let (mut source, mut target) = (nodes.rows, rows.rows);
    if edge < bags.len {
        let from = nodes.key::<I, W>(sources.element(edge));
        let to = if targets.len().comptime() > 0 {
            rows.key::<J, V>(targets[0usize].element(edge))
        } else {
            bags.find::<V>(edge)
        };
        let is_kept = from != nodes.rows && to != rows.rows;
        source = select(is_kept, from, source);
        target = select(is_kept, to, target);
        if list.len().comptime() > 0 {
            list.index_mut(0usize)[edge] =
                if marks_kept { u32::cast_from(is_kept) } else { edge as u32 };
        }
    }
    if edge <= bags.len {
        ends[2 * edge + comptime![reverses as usize]] = target as u32;
        ends[2 * edge + comptime![!reverses as usize]] = source as u32;
    }
}
