//! The causal convolution. A task has a span of tokens or a sequence's state, and a strip of channels. It
//! copies the rows of the extended sequence that it needs, so that no loop has to look for an edge.

mod channels_first;
mod tokens;

use std::ops::{Range, RangeFrom};

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{ConvolutionCall, ConvolutionInputs, ConvolutionSizes, Spec};
use crate::cpu::View;
use crate::cpu::memory::output::Finished;
use crate::cpu::memory::scratch;
use crate::cpu::memory::scratch::Aligned;
use crate::cpu::memory::view::Source;
use crate::cpu::memory::writer::{Region, RowWriter, Writer, write_outputs};
use crate::cpu::parallel::{for_each_task, threads_for};
use crate::cpu::scan::offsets;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::vector::{F32x16, F64x8, with_baseline, with_vectors};
use tokens::Tokens;

/// The most channels in a task.
const STRIP: usize = 256;

pub(crate) fn run(
    call: &ConvolutionCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    match specs[0].dtype {
        DType::F64 => {
            with_baseline!(|simd| convolve(F64x8::zeros(simd), call, inputs, specs, simd_level))
        }
        _ => with_vectors!(simd_level, |simd| convolve(
            F32x16::zeros(simd),
            call,
            inputs,
            specs,
            simd_level
        )),
    }
}

fn convolve<V: Block>(
    like: V,
    call: &ConvolutionCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let (sizes, named) = (View::sizes_of(call, inputs)?, call.inputs.name(inputs));

    let sequences = offsets::sequences(named.offsets, [sizes.batch, sizes.len], simd_level)?;
    let bias = named.bias.map(|bias| bias.list(simd_level).to_dense());
    let convolution = Convolution {
        like,
        silu: call.silu,
        sizes,
        sequences: &sequences,
        x: Tokens::new(named.x, simd_level),
        state: named.state.map(|state| state.rows(&sizes.of_states(), simd_level)),
        of_output: named.of_output.map(|view| Tokens::new(view, simd_level)),
        of_last: named.of_last.map(|view| view.rows(view.spec.sizes(), simd_level)),
        weight: &named.weight.rows(named.weight.spec.sizes(), simd_level).to_dense(),
        bias: bias.as_deref(),
    };
    let order = convolution
        .runs_along_tokens(call)
        .then(|| DimOrder::row_major(specs[0].sizes(), 1).with_lanes_apart(1));
    // SAFETY: there is a task for each strip of every span and of every entry, or for every channel of `y`.
    unsafe {
        write_outputs(specs, order.as_ref(), None, simd_level, |writers| {
            convolution.run(call, writers)
        })
    }
}

struct Convolution<'a, V: Block> {
    like: V,
    silu: bool,
    sizes: ConvolutionSizes,
    sequences: &'a [Range<usize>],
    x: Tokens<'a, V::Element>,
    state: Option<Source<'a, V::Element>>,
    of_output: Option<Tokens<'a, V::Element>>,
    of_last: Option<Source<'a, V::Element>>,
    weight: &'a [V::Element],
    bias: Option<&'a [V::Element]>,
}

/// A thread's copy of one strip. Each list has rows of `pitch` elements.
struct Strip<T> {
    channels: Range<usize>,
    pitch: usize,
    /// A row for each column of the weight, and then the bias.
    taps: Vec<T>,
    grad_taps: Vec<T>,
    /// Rows of the extended sequence.
    extended: Vec<T>,
    /// For each token, its output, or in a backward pass the gradient of what the activation was given.
    tokens: Vec<T>,
    row: Vec<T>,
    stage: Aligned<T>,
}

impl<T: Accumulator, V: Block<Element = T>> Convolution<'_, V> {
    fn run(&self, call: &ConvolutionCall, writers: &[Writer<T>]) {
        let ConvolutionSizes { channels, width, entries, .. } = self.sizes;
        let (span, mut spans, strips) =
            (self.sizes.span(), self.sizes.spans(), channels.div_ceil(STRIP));
        if self.runs_along_tokens(call) {
            self.forward_along_tokens(&writers[0]);
            spans = 0;
        }
        let pitch = channels.min(STRIP).next_multiple_of(V::LEN);
        let rows = |count: usize| scratch::zeroed(count.saturating_mul(pitch));
        let tokens = span.min(self.sizes.len);
        let scratch = || Strip {
            channels: 0..0,
            pitch,
            taps: rows(width + 1),
            grad_taps: rows(width + 1),
            extended: rows(tokens + 2 * width),
            tokens: rows(tokens + 2 * width),
            row: rows(width),
            stage: Aligned::zeroed(0),
        };

        let threads = threads_for((self.sizes.tokens() * channels).saturating_mul(width));
        for_each_task(strips * (spans + entries), threads, scratch, |strip, task| {
            let (first, number) = (task / (spans + entries) * STRIP, task % (spans + entries));
            self.load_taps(strip, first..channels.min(first + STRIP));
            let entry = number.checked_sub(spans);
            let regions =
                self.regions(call, &strip.channels, entry.is_none().then_some(number), entry);
            // SAFETY: no two tasks have the same channel of the same span, or of the same entry.
            let mut own = writers.iter().zip(regions).map(|part| unsafe { RowWriter::new(part) });
            if call.inputs.is_gradient() {
                let gradients = call.inputs.name(own);
                match (entry, &gradients.state) {
                    (None, _) => self.backward(strip, number, &gradients),
                    (Some(entry), Some(writer)) => {
                        self.grad_rows(strip, entry, 0..width - 1, writer, entry * (width - 1)..)
                    }
                    (Some(_), None) => {}
                }
            } else {
                let writer = &own.nth(entry.is_some().into()).expect("two outputs");
                match entry {
                    None => {
                        self.pieces(number).for_each(|piece| self.forward(strip, piece, writer))
                    }
                    Some(entry) => self.last_state(strip, entry, writer),
                }
            }
        });
    }

    /// The part of each output that belongs to some channels of a span, or of an entry of the states.
    fn regions(
        &self,
        call: &ConvolutionCall,
        own: &Range<usize>,
        span: Option<usize>,
        entry: Option<usize>,
    ) -> impl Iterator<Item = Region> + use<T, V> {
        let ConvolutionSizes { channels, width, .. } = self.sizes;
        let region = |number: Option<usize>, rows: usize, columns: usize| {
            let rows = number.map_or(0..0, |number| number * rows..(number + 1) * rows);
            Some(Region::of_groups(rows, own.clone(), channels, columns))
        };
        let (tokens, state) = (region(span, self.sizes.span(), 1), region(entry, width - 1, 1));
        let regions = match call.inputs.is_gradient() {
            true => {
                [call.inputs.state.and(state), tokens, region(span, 1, width), region(span, 1, 1)]
            }
            false => [tokens, state, None, None],
        };
        regions.into_iter().flatten()
    }

    /// Each sequence that has tokens in a span, with their places in that sequence.
    fn pieces(&self, span: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let [low, high] = [span, span + 1].map(|span| span * self.sizes.span());
        let first = self.sequences.partition_point(|tokens| tokens.end <= low);
        let sequences = (first..)
            .zip(&self.sequences[first..])
            .take_while(move |(_, tokens)| tokens.start < high);
        sequences
            .map(move |(number, tokens)| {
                (number, low.saturating_sub(tokens.start)..tokens.end.min(high) - tokens.start)
            })
            .filter(|(_, places)| !places.is_empty())
    }

    fn load_taps(&self, strip: &mut Strip<T>, channels: Range<usize>) {
        let width = self.sizes.width;
        if strip.channels != channels {
            for (place, channel) in channels.clone().enumerate() {
                let bias = self.bias.map_or(T::zeroed(), |bias| bias[channel]);
                for (tap, &value) in
                    self.weight[channel * width..][..width].iter().chain([&bias]).enumerate()
                {
                    strip.taps[tap * strip.pitch + place] = value;
                }
            }
            strip.channels = channels;
        }
    }

    fn load_extended(&self, strip: &mut Strip<T>, sequence: usize, positions: Range<usize>) {
        let (channels, history) = (self.sizes.channels, self.sizes.width - 1);
        let state = self.state.as_ref().filter(|_| sequence < self.sizes.entries);
        let of_state = positions.start..positions.end.min(history);
        let (rows, rest) = strip.extended.split_at_mut(of_state.len() * strip.pitch);
        for (position, row) in of_state.zip(rows.chunks_exact_mut(strip.pitch)) {
            let row = &mut row[..strip.channels.len()];
            match state {
                Some(state) => state
                    .read((sequence * history + position) * channels + strip.channels.start, row),
                None => row.fill(T::zeroed()),
            }
        }
        let [start, end] = [positions.start, positions.end]
            .map(|position| self.sequences[sequence].start + position.saturating_sub(history));
        self.x.read(start..end, strip.channels.clone(), (rest, strip.pitch), &mut strip.stage);
    }

    /// What the activation is given at the token whose first row of `extended` holds element `at`.
    #[inline(always)]
    fn weighted_sum(
        &self,
        [taps, extended]: [&[T]; 2],
        pitch: usize,
        at: usize,
        column: usize,
    ) -> V {
        let (like, width) = (self.like, self.sizes.width);
        let mut sum = like.load(&taps[width * pitch + column..]);
        for tap in 0..width {
            sum = like
                .load(&taps[tap * pitch + column..])
                .mul_add(like.load(&extended[at + tap * pitch..]), sum);
        }
        sum
    }

    fn forward(
        &self,
        strip: &mut Strip<T>,
        (sequence, places): (usize, Range<usize>),
        y: &RowWriter<T>,
    ) {
        self.load_extended(strip, sequence, places.start..places.end + self.sizes.width - 1);
        for (row, place) in places.enumerate() {
            let Strip { taps, extended, pitch, .. } = strip;
            self.like.vectorize(
                #[inline(always)]
                || {
                    for (column, to) in
                        (0..).step_by(V::LEN).zip(strip.row[..*pitch].chunks_exact_mut(V::LEN))
                    {
                        let sum = self.weighted_sum(
                            [taps, extended],
                            *pitch,
                            row * *pitch + column,
                            column,
                        );
                        if self.silu { sum.times(sigmoid(sum)) } else { sum }.store(to);
                    }
                },
            );
            y.write(self.sequences[sequence].start + place, &strip.row);
        }
    }

    fn last_state(&self, strip: &mut Strip<T>, entry: usize, last: &RowWriter<T>) {
        let (len, history) = (self.sequences[entry].len(), self.sizes.width - 1);
        self.load_extended(strip, entry, len..len + history);
        for (number, row) in
            (entry * history..(entry + 1) * history).zip(strip.extended.chunks(strip.pitch))
        {
            last.write(number, row);
        }
    }

    fn backward(
        &self,
        strip: &mut Strip<T>,
        span: usize,
        gradients: &ConvolutionInputs<RowWriter<T>>,
    ) {
        let (like, width, pitch) = (self.like, self.sizes.width, strip.pitch);
        strip.grad_taps.fill(T::zeroed());
        for (sequence, places) in self.pieces(span) {
            let positions = places.start + width - 1..places.end + width - 1;
            self.grad_rows(
                strip,
                sequence,
                positions,
                &gradients.x,
                self.sequences[sequence].start + places.start..,
            );
            let Strip { grad_taps, extended, tokens, .. } = strip;
            like.vectorize(
                #[inline(always)]
                || {
                    for (tap, totals) in grad_taps.chunks_exact_mut(pitch).enumerate() {
                        for (row, gradients) in
                            tokens.chunks_exact(pitch).take(places.len()).enumerate()
                        {
                            let inputs =
                                extended[(row + tap) * pitch..][..pitch].chunks_exact(V::LEN);
                            let terms = gradients.chunks_exact(V::LEN).zip(inputs);
                            for (total, (gradient, input)) in
                                totals.chunks_exact_mut(V::LEN).zip(terms)
                            {
                                let input =
                                    if tap < width { like.load(input) } else { like.constant(1.) };
                                like.load(gradient).mul_add(input, like.load(total)).store(total);
                            }
                        }
                    }
                },
            );
        }
        for (channel, to) in strip.row.chunks_exact_mut(width).enumerate() {
            to.iter_mut()
                .enumerate()
                .for_each(|(tap, to)| *to = strip.grad_taps[tap * pitch + channel]);
        }
        gradients.weight.write(span, &strip.row);
        if let Some(bias) = &gradients.bias {
            bias.write(span, &strip.grad_taps[width * pitch..]);
        }
    }

    /// Writes the gradient of some positions of an extended sequence to `rows` of an output. It leaves
    /// `extended` and `tokens` starting at the first token that sees one of those positions.
    fn grad_rows(
        &self,
        strip: &mut Strip<T>,
        sequence: usize,
        positions: Range<usize>,
        writer: &RowWriter<T>,
        rows: RangeFrom<usize>,
    ) {
        let (like, ConvolutionSizes { channels, width, entries, .. }, pitch) =
            (self.like, self.sizes, strip.pitch);
        let of_y = self.of_output.as_ref().expect("a backward pass");
        let of_last = self.of_last.as_ref().filter(|_| sequence < entries);
        let (own, tokens) = (strip.channels.clone(), self.sequences[sequence].clone());
        let places = positions.start.saturating_sub(width - 1)..positions.end.min(tokens.len());
        self.load_extended(strip, sequence, places.start..places.end + width - 1);
        let read = tokens.start + places.start..tokens.start + places.end;
        of_y.read(read, own.clone(), (&mut strip.tokens, pitch), &mut strip.stage);
        let Strip { taps, extended, .. } = strip;
        if self.silu {
            for (row, gradients) in
                strip.tokens.chunks_exact_mut(pitch).take(places.len()).enumerate()
            {
                like.vectorize(
                    #[inline(always)]
                    || {
                        for (column, gradient) in
                            (0..).step_by(V::LEN).zip(gradients.chunks_exact_mut(V::LEN))
                        {
                            let sum = self.weighted_sum(
                                [taps, extended],
                                pitch,
                                row * pitch + column,
                                column,
                            );
                            let (one, sigmoid) = (sum.constant(1.), sigmoid(sum));
                            let slope = sigmoid.times(sum.mul_add(one.minus(sigmoid), one));
                            like.load(gradient).times(slope).store(gradient);
                        }
                    },
                );
            }
        }
        for (position, number) in positions.zip(rows) {
            match of_last.zip(position.checked_sub(tokens.len())) {
                Some((of_last, kept)) => of_last.read(
                    (sequence * (width - 1) + kept) * channels + own.start,
                    &mut strip.row[..own.len()],
                ),
                None => strip.row[..pitch].fill(T::zeroed()),
            }
            like.vectorize(
                #[inline(always)]
                || {
                    for place in position.saturating_sub(width - 1)..places.end.min(position + 1) {
                        let taps =
                            strip.taps[(position - place) * pitch..][..pitch].chunks_exact(V::LEN);
                        let gradients = strip.tokens[(place - places.start) * pitch..][..pitch]
                            .chunks_exact(V::LEN);
                        for (total, (tap, gradient)) in
                            strip.row.chunks_exact_mut(V::LEN).zip(taps.zip(gradients))
                        {
                            like.load(tap)
                                .mul_add(like.load(gradient), like.load(total))
                                .store(total);
                        }
                    }
                },
            );
            writer.write(number, &strip.row);
        }
    }
}

#[inline(always)]
fn sigmoid<V: Block>(x: V) -> V {
    x.constant(1.).divided_by(x.constant(1.).plus(x.constant(0.).minus(x).exponential()))
}
