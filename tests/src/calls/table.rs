//! Every public call, with a way to draw its inputs and a naive reference.

use burn::tensor::Float;

use super::array::{AnyTensor, Array, Inputs, Kind};
use super::entry::{Entry, Sizes, Work};
use crate::loss::cross_entropy::{IGNORED, MEAN, SMOOTH_ROWS};
use crate::sequence::convolution::Convolution;
use crate::support::attention::{Attention, Gate, SCALE};
use crate::support::host::places;
use crate::support::reference::{add_at, count_below, read_at, reduce_at};
use crate::support::sequences::Model;
use crate::support::*;

pub fn table() -> Vec<Entry> {
    let mut table = Vec::new();
    for cut in [Cut::Whole, Cut::Packed] {
        table.extend(Op::ALL.map(|op| scan(op, cut)));
        table.extend([
            recurrence_with_state(cut),
            selective(cut),
            attention(cut),
            convolution(cut),
            associative(cut),
        ]);
    }
    table.extend(
        selections().into_iter().chain(reductions()).chain(checks()).chain(losses()).chain(sorts()),
    );
    table.extend(along_edges().into_iter().chain(parts()).chain([distinct(), log_probs()]));
    table.extend(linear_losses());
    table
}

/// Whether a call's last input is its offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cut {
    Whole,
    Packed,
}

impl Cut {
    /// One segment is empty, and the last fifth of the steps belongs to none.
    fn options(self, len: usize) -> Options<3> {
        let offsets = [0, len / 4, len / 4, len - len / 5].map(|offset| offset as i32);
        Options { offsets: (self == Self::Packed).then(|| offsets.into()), ..Options::along(1) }
    }

    /// The models of a state for each sequence take packed sequences as a batch of one.
    fn sizes(self, [batch, len, inner]: Sizes) -> Sizes {
        if self == Self::Packed { [1, batch * len, inner] } else { [batch, len, inner] }
    }

    fn with_offsets(self, len: usize, inputs: impl IntoIterator<Item = Array>) -> Vec<Array> {
        let array = |offsets: Vec<i32>| {
            Array::ints(Host {
                shape: [offsets.len()],
                values: offsets.into_iter().map(f64::from).collect(),
            })
        };
        inputs.into_iter().chain(self.options(len).offsets.map(array)).collect()
    }
}

fn along_steps(inputs: &mut Inputs) -> Scan {
    Scan::along(1).offsets(inputs.offsets())
}

fn float_hosts<const D: usize>(inputs: &[Array]) -> Vec<Host<D>> {
    inputs.iter().filter(|input| input.kind == Kind::Float).map(Array::host).collect()
}

fn one(output: impl Into<AnyTensor>) -> Vec<AnyTensor> {
    vec![output.into()]
}

fn two((first, second): (impl Into<AnyTensor>, impl Into<AnyTensor>)) -> Vec<AnyTensor> {
    vec![first.into(), second.into()]
}

/// The packed case is also exclusive and in reverse.
fn scan(op: Op, cut: Cut) -> Entry {
    let function = match op {
        Op::Sum => "cumsum",
        Op::Product => "cumprod",
        Op::Max => "cummax",
        Op::Min => "cummin",
        Op::MaxWithIndices => "cummax_with_indices",
        Op::MinWithIndices => "cummin_with_indices",
        Op::LogSumExp => "logcumsumexp",
        Op::Recurrence | Op::RecurrenceFromInitial => "linear_recurrence",
    };
    let (is_turned, count) = (cut == Cut::Packed, op.inputs([1], &[0], &mut Random::new(0)).len());
    let entry = Entry::new(
        function,
        (op, cut),
        move |sizes, random| {
            cut.with_offsets(
                sizes[1],
                op.inputs(sizes, &[1], random).into_iter().map(Array::floats),
            )
        },
        move |x| {
            let inputs = (0..count).map(|_| x.float::<3>()).collect();
            let (output, positions) =
                op.apply_owned(inputs, along_steps(x).exclusive(is_turned).reverse(is_turned));
            [output.into()].into_iter().chain(positions.map(AnyTensor::from)).collect()
        },
        move |x| {
            let options =
                Options { exclusive: is_turned, reverse: is_turned, ..cut.options(x[0].shape[1]) };
            let [output, positions] = op.by_loop(&float_hosts(x), &options);
            let positions = function.ends_with("indices").then(|| Array::ints(positions));
            [Array::floats(output)].into_iter().chain(positions).collect()
        },
    );
    Entry { reuses: Some(0), ..entry }
}

fn of_model(
    function: &'static str,
    model: Model,
    cut: Cut,
    call: fn(&mut Inputs) -> Vec<AnyTensor>,
) -> Entry {
    let draw = move |sizes: Sizes, random: &mut Random| {
        let sizes = cut.sizes(sizes);
        let mut inputs = Vec::from_iter(
            model.inputs(sizes, &cut.options(sizes[1]), random).into_iter().map(Array::floats),
        );
        if let Model::Selective { .. } = model {
            // The reference's `a` has a leading 1.
            inputs[2].shape.remove(0);
        }
        cut.with_offsets(sizes[1], inputs)
    };
    let reference = move |x: &[Array]| {
        model.by_loop(&float_hosts(x), &cut.options(x[0].shape[1])).map(Array::floats).into()
    };
    Entry::new(function, cut, draw, call, reference)
}

fn recurrence_with_state(cut: Cut) -> Entry {
    of_model("linear_recurrence_with_state", Model::Recurrence, cut, |x| {
        two(linear_recurrence_with_state(x.float::<3>(), x.next(), Some(x.next()), along_steps(x)))
    })
}

fn selective(cut: Cut) -> Entry {
    of_model("selective_scan", Model::Selective { states: 2, groups: 1 }, cut, |x| {
        two(selective_scan(
            x.next(),
            x.next(),
            x.next(),
            x.next(),
            x.next(),
            Some(x.next()),
            along_steps(x),
        ))
    })
}

fn associative(cut: Cut) -> Entry {
    let entry = of_model("associative_scan", Model::Associative, cut, |x| {
        two(Model::Associative.apply(&[x.next(), x.next()], along_steps(x)))
    });
    Entry { work: Work::Composed, ..entry }
}

/// The inner size is the number of values, which may not be 0. Two value heads share one head of three keys.
fn attention(cut: Cut) -> Entry {
    let gate = if cut == Cut::Packed { Gate::PerKey } else { Gate::PerHead };
    let case = move |[batch, len, values]: Sizes| Attention {
        offsets: cut.options(len).offsets,
        ..Attention::new((gate, true), [batch, len, 1, 2, 3, values.max(1)])
    };
    let entry = Entry::new(
        "linear_attention",
        cut,
        move |sizes, _| {
            let sizes = cut.sizes(sizes);
            cut.with_offsets(sizes[1], case(sizes).inputs().into_iter().map(Array::floats))
        },
        |x| {
            let (q, k, v) = (x.next(), x.next(), x.next());
            let options = LinearAttention::new()
                .scale(SCALE)
                .log_decay(x.float::<4>())
                .beta(x.float::<4>().squeeze_dim(3));
            two(linear_attention(q, k, v, options.state(x.float::<4>()).offsets(x.offsets())))
        },
        move |x| {
            let [batch, len, _, values] = x[2].host().shape;
            let results = case([batch, len, values]).by_loop(&float_hosts(x));
            [&x[2], &x[5]]
                .into_iter()
                .zip(results)
                .map(|(like, values)| Array { values, ..like.clone() })
                .collect()
        },
    );
    Entry { reuses: Some(5), ..entry }
}

fn convolution(cut: Cut) -> Entry {
    let case = move |shape: Sizes| Convolution {
        shape,
        width: 3,
        silu: true,
        offsets: cut.options(shape[1]).offsets,
    };
    Entry::new(
        "causal_conv1d",
        cut,
        move |sizes, _| {
            let sizes @ [_, len, channels] = cut.sizes(sizes);
            let mut inputs = Vec::from_iter(case(sizes).inputs().into_iter().map(Array::floats));
            (inputs[1].shape, inputs[2].shape) = (vec![channels, 3], vec![channels]);
            cut.with_offsets(len, inputs)
        },
        |x| {
            let (tokens, weight) = (x.next(), x.next());
            let options = CausalConv::new().silu(true).bias(x.float::<1>()).state(x.float::<3>());
            two(causal_conv1d(tokens, weight, options.offsets(x.offsets())))
        },
        move |x| {
            let results = case(x[0].host().shape).by_loop(&float_hosts(x));
            [&x[0], &x[3]]
                .into_iter()
                .zip(results)
                .map(|(like, values)| Array { values, ..like.clone() })
                .collect()
        },
    )
}

/// Twice as many indices as rows, which are a list or have a lane for each column. Some are negative.
fn indices([outer, len, inner]: Sizes, is_list: bool, random: &mut Random) -> Array {
    let range = -(len as i64)..len as i64;
    if is_list {
        Array::ints(random.integers([2 * len], range))
    } else {
        Array::ints(random.integers([outer, 2 * len, inner], range))
    }
}

/// Indices as the references take them.
fn along_dim_1(indices: &Array) -> Host<3> {
    match indices.shape[..] {
        [_, _, _] => indices.host(),
        _ => Host { shape: [1, indices.values.len(), 1], values: indices.values.clone() },
    }
}

fn selections() -> [Entry; 5] {
    let draw = |is_list: bool| {
        move |sizes: Sizes, random: &mut Random| {
            vec![Array::floats(random.signed(sizes)), indices(sizes, is_list, random)]
        }
    };
    let reference =
        |x: &[Array]| vec![Array::floats(read_at(&x[0].host(), 1, &along_dim_1(&x[1])))];
    let last_row = |x: &[Array]| {
        let row = read_at(&x[0].host(), 1, &Host { shape: [1; 3], values: vec![-1.] });
        vec![Array::floats(row).reshaped(&[x[0].shape[0], x[0].shape[2]])]
    };
    let with_last = |sizes: Sizes, random: &mut Random| {
        vec![
            Array::floats(random.signed(sizes)),
            Array::ints(Host { shape: [1], values: vec![-1.] }),
        ]
    };
    let by_number = Entry::new(
        "select",
        "by number",
        |sizes, random| vec![Array::floats(random.signed(sizes))],
        |x| one(select::<3, 2, Float>(x.next(), 1, -1)),
        last_row,
    );
    let by_tensor = Entry::new(
        "select",
        "by tensor",
        with_last,
        |x| one(select::<3, 2, Float>(x.next(), 1, x.next::<1, Int>())),
        last_row,
    );
    [
        Entry { needs_steps: true, ..by_number },
        Entry { needs_steps: true, ..by_tensor },
        Entry::new(
            "index_select",
            (),
            draw(true),
            |x| one(index_select(x.float::<3>(), wrapping(1), x.next())),
            reference,
        ),
        Entry::new(
            "gather",
            (),
            draw(false),
            |x| one(gather(x.float::<3>(), wrapping(1), x.next())),
            reference,
        ),
        Entry {
            copies_views: true,
            ..Entry::new(
                "take",
                (),
                |sizes, random| {
                    vec![
                        Array::floats(random.signed(sizes)),
                        indices(sizes, true, random).reshaped(&[2, sizes[1]]),
                    ]
                },
                |x| one(take::<3, 2, 4, Float>(x.next(), wrapping(1), x.next())),
                move |x| {
                    let [outer, len, inner] = x[0].host().shape;
                    vec![reference(x).remove(0).reshaped(&[outer, 2, len, inner])]
                },
            )
        },
    ]
}

fn reductions() -> Vec<Entry> {
    let draw = |is_list: bool| {
        move |sizes @ [outer, len, inner]: Sizes, random: &mut Random| {
            vec![
                Array::floats(random.signed(sizes)),
                indices(sizes, is_list, random),
                Array::floats(random.signed([outer, 2 * len, inner])),
            ]
        }
    };
    let sums = |x: &[Array]| {
        vec![Array::floats(add_at(&x[0].host(), 1, &along_dim_1(&x[1]), &x[2].host()))]
    };
    let mut entries = vec![
        Entry::new(
            "index_add",
            (),
            draw(true),
            |x| one(index_add(x.float::<3>(), wrapping(1), x.next(), x.next())),
            sums,
        ),
        Entry::new(
            "scatter_add",
            (),
            draw(false),
            |x| one(scatter_add(x.float::<3>(), wrapping(1), x.next(), x.next())),
            sums,
        ),
    ];
    for case @ (reduce, include_self) in
        [(Reduce::Mean, false), (Reduce::Max, true), (Reduce::Last, true)]
    {
        let reduction = reduce.include_self(include_self);
        let reference = move |x: &[Array]| {
            let [result, ..] = reduce_at(&x[0].host(), 1, &along_dim_1(&x[1]), &x[2].host(), case);
            vec![Array::floats(result)]
        };
        entries.extend([
            Entry::new(
                "index_reduce",
                case,
                draw(true),
                move |x| {
                    one(index_reduce(x.float::<3>(), wrapping(1), x.next(), x.next(), reduction))
                },
                reference,
            ),
            Entry::new(
                "scatter_reduce",
                case,
                draw(false),
                move |x| {
                    one(scatter_reduce(x.float::<3>(), wrapping(1), x.next(), x.next(), reduction))
                },
                reference,
            ),
        ]);
    }
    entries.into_iter().map(|entry| Entry { reuses: Some(0), ..entry }).collect()
}

/// The outer size is the number of heads. There are twice as many edges as nodes, some ignored, and one more row.
fn along_edges() -> [Entry; 3] {
    [(Reduce::Sum, Cut::Whole), (Reduce::Max, Cut::Whole), (Reduce::Mean, Cut::Packed)].map(
        |case @ (reduce, cut)| {
            let draw = move |[heads, nodes, width]: Sizes, random: &mut Random| {
                let edges = 2 * nodes;
                let mut inputs = vec![
                    Array::floats(random.signed([nodes, heads, width])),
                    Array::floats(random.signed([edges, heads])),
                    Array::ints(random.integers([edges], -1..nodes as i64)),
                ];
                inputs.extend(
                    (cut == Cut::Whole)
                        .then(|| Array::ints(random.integers([edges], 0..nodes as i64 + 1))),
                );
                cut.with_offsets(edges, inputs)
            };
            let call = move |x: &mut Inputs| {
                let (nodes, weights) = (x.float::<3>(), x.float::<2>());
                let edges = match cut {
                    Cut::Whole => Edges::new(x.next(), x.next(), nodes.dims()[0] + 1),
                    Cut::Packed => Edges::bags(x.next(), x.next()),
                };
                one(gather_reduce(nodes, edges.weights(weights).ignore(-1), reduce))
            };
            let reference = move |x: &[Array]| {
                let (nodes, weights, ends) = (x[0].host::<3>(), x[1].host::<2>(), &x[3].values);
                let ([count, heads, width], edges) = (nodes.shape, weights.shape[0]);
                let rows = if cut == Cut::Whole { count + 1 } else { ends.len() - 1 };
                let enters = |edge: usize, row: usize| match cut {
                    Cut::Whole => ends[edge] == row as f64,
                    Cut::Packed => (ends[row]..ends[row + 1]).contains(&(edge as f64)),
                };
                let element = |[row, head, column]: [usize; 3]| {
                    let kept =
                        (0..edges).filter(|&edge| x[2].values[edge] >= 0. && enters(edge, row));
                    let terms = kept.map(|edge| {
                        nodes.at([x[2].values[edge] as usize, head, column])
                            * weights.at([edge, head])
                    });
                    let divisor =
                        if reduce == Reduce::Mean { terms.clone().count().max(1) } else { 1 };
                    let join = |left: f64, right: f64| {
                        if reduce == Reduce::Max { left.max(right) } else { left + right }
                    };
                    terms.reduce(join).unwrap_or(0.) / divisor as f64
                };
                let shape = [rows, heads, width];
                vec![Array::floats(Host { shape, values: places(shape).map(element).collect() })]
            };
            Entry::new("gather_reduce", case, draw, call, reference)
        },
    )
}

fn parts() -> [Entry; 2] {
    let draw = |sizes: Sizes, random: &mut Random| vec![Array::floats(random.signed(sizes))];
    let steps = |x: &Array, first: usize, count: usize| {
        let steps = Host {
            shape: [1, count, 1],
            values: (first..first + count).map(|step| step as f64).collect(),
        };
        Array::floats(read_at(&x.host(), 1, &steps))
    };
    let sizes = |len: usize| [len / 3, 0, len - len / 3];
    [
        Entry::new(
            "unbind",
            (),
            draw,
            |x| unbind::<3, 2, Float>(x.next(), 1).into_iter().map(AnyTensor::from).collect(),
            move |x| {
                (0..x[0].shape[1])
                    .map(|step| steps(&x[0], step, 1).reshaped(&[x[0].shape[0], x[0].shape[2]]))
                    .collect()
            },
        ),
        Entry::new(
            "split",
            (),
            draw,
            move |x| {
                let x = x.float::<3>();
                split(x.clone(), 1, &sizes(x.dims()[1])).into_iter().map(AnyTensor::from).collect()
            },
            move |x| {
                let [first, _, last] = sizes(x[0].shape[1]);
                vec![steps(&x[0], 0, first), steps(&x[0], first, 0), steps(&x[0], first, last)]
            },
        ),
    ]
    .map(|entry| Entry { work: Work::BurnsOperators, ..entry })
}

/// The ids are made of floats, which the check of a captured graph can change.
fn distinct() -> Entry {
    let entry = Entry::new(
        "unique",
        (),
        |sizes, random| vec![Array::floats(random.integers([sizes.iter().product()], -3..9))],
        |x| {
            let (values, inverse, count) = unique(x.float::<1>().int());
            vec![values.into(), inverse.into(), count.into()]
        },
        |x| {
            let (ids, mut values) = (&x[0].values, x[0].values.clone());
            values.sort_by(f64::total_cmp);
            values.dedup();
            let inverse =
                ids.iter().map(|id| values.partition_point(|value| value < id) as f64).collect();
            let count = vec![values.len() as f64];
            values.resize(ids.len(), -1.);
            [values, inverse, count]
                .map(|values| Array::ints(Host { shape: [values.len()], values }))
                .into()
        },
    );
    Entry { work: Work::Composed, ..entry }
}

/// Each gives whether the indices lie in `0..3`, and whether they lie in `0..4`.
fn checks() -> [Entry; 2] {
    type Check = fn(&Tensor<3, Int>, usize) -> Result<(), IndexError>;
    let awaited: Check = |indices, len| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
        runtime.block_on(check_indices_async(indices, len))
    };
    [("check_indices", check_indices as Check), ("check_indices_async", awaited)].map(
        |(function, check)| {
            let entry = Entry::new(
                function,
                (),
                |sizes, random| vec![Array::ints(random.integers(sizes, 0..4))],
                move |x| {
                    let indices = x.next();
                    one(ints::<1>(
                        [3, 4].map(|len| i32::from(check(&indices, len).is_ok())),
                        &indices.device(),
                    ))
                },
                |x| {
                    let fits = |len: f64| f64::from(x[0].values.iter().all(|&index| index < len));
                    vec![Array::ints(Host { shape: [2], values: vec![fits(3.), fits(4.)] })]
                },
            );
            Entry { work: Work::ReadsBack, ..entry }
        },
    )
}

/// The length is the number of classes.
fn losses() -> [Entry; 2] {
    [MEAN, SMOOTH_ROWS].map(|case| {
        let entry = Entry::new(
            "cross_entropy",
            case,
            |[outer, classes, inner], random| {
                let labels = random.integers([outer * inner], -1..classes as i64);
                vec![
                    Array::floats(random.signed([outer * inner, classes])),
                    Array::ints(
                        labels.map(|label| if label < 0. { IGNORED as f64 } else { label }),
                    ),
                ]
            },
            move |x| one(cross_entropy(x.next(), x.next(), case.options())),
            move |x| {
                let [values, _] = case.by_loop(&x[0].host(), &x[1].host());
                vec![Array::floats(Host { shape: [values.len()], values })]
            },
        );
        Entry { needs_steps: true, ..entry }
    })
}

/// The sizes are the width, the classes and half of the rows, which come in chunks of two or of the width.
fn linear_losses() -> [Entry; 2] {
    [MEAN, SMOOTH_ROWS].map(|case| {
        let draw = |[width, classes, half]: Sizes, random: &mut Random| {
            let labels = random.integers([2 * half + 1], -1..classes as i64);
            vec![
                Array::floats(random.signed([2 * half + 1, width])),
                Array::floats(random.signed([width, classes])),
                Array::floats(random.signed([classes])),
                Array::ints(labels.map(|label| if label < 0. { IGNORED as f64 } else { label })),
            ]
        };
        let call = move |x: &mut Inputs| {
            force::limit_logits(0);
            one(linear_cross_entropy(x.next(), x.next(), Some(x.next()), x.next(), case.options()))
        };
        let reference = move |x: &[Array]| {
            let (rows, weight) = (x[0].host::<2>(), x[1].host::<2>());
            let logit = |[row, class]: [usize; 2]| {
                x[2].values[class]
                    + (0..rows.shape[1])
                        .map(|at| rows.at([row, at]) * weight.at([at, class]))
                        .sum::<f64>()
            };
            let shape = [rows.shape[0], weight.shape[1]];
            let [values, _] = case
                .by_loop(&Host { shape, values: places(shape).map(logit).collect() }, &x[3].host());
            vec![Array::floats(Host { shape: [values.len()], values })]
        };
        Entry {
            needs_steps: true,
            work: Work::Composed,
            ..Entry::new("linear_cross_entropy", case, draw, call, reference)
        }
    })
}

/// The length is the number of classes, and each lane has three indices.
fn log_probs() -> Entry {
    let entry = Entry::new(
        "gather_log_softmax",
        (),
        |sizes @ [outer, classes, inner], random| {
            vec![
                Array::floats(random.signed(sizes)),
                Array::ints(random.integers([outer, 3, inner], -1..classes as i64)),
            ]
        },
        |x| {
            let found = gather_log_softmax(x.float::<3>(), Indexing::along(1).ignore(-1), x.next());
            vec![found.chosen.into(), found.log_sum_exp.into(), found.entropy.into()]
        },
        |x| crate::loss::log_probs::by_loop(&x[0].host(), &x[1].host()).map(Array::floats).into(),
    );
    Entry { needs_steps: true, ..entry }
}

/// For each lane along dim 1, the `size` numbers that `choose` makes of it.
fn per_lane(x: &Array, size: usize, choose: impl Fn(&[f64]) -> Vec<f64>) -> Host<3> {
    let x = x.host::<3>();
    let [outer, len, inner] = x.shape;
    let mut result = Host::zeros([outer, size, inner]);
    for [row, _, column] in places([outer, 1, inner]) {
        let lane = Vec::from_iter((0..len).map(|step| x.at([row, step, column])));
        for (step, value) in choose(&lane).into_iter().take(size).enumerate() {
            *result.at_mut([row, step, column]) = value;
        }
    }
    result
}

fn sorts() -> [Entry; 4] {
    let draw = |sizes: Sizes, random: &mut Random| vec![Array::floats(random.signed(sizes))];
    let first = |x: &Array, k: usize, sign: f64| {
        let positions = per_lane(x, k, |lane| {
            let mut positions = Vec::from_iter(0..lane.len());
            positions.sort_by(|&left, &right| (sign * lane[left]).total_cmp(&(sign * lane[right])));
            positions.into_iter().map(|position| position as f64).collect()
        });
        vec![Array::floats(read_at(&x.host(), 1, &positions)), Array::ints(positions)]
    };
    const K: usize = 3;
    let largest = |x: Tensor<3>| topk(x.clone(), K.min(x.dims()[1]), 1, Order::Descending);
    [
        Entry::new(
            "sort",
            (),
            draw,
            |x| two(sort(x.float::<3>(), 1, Order::Ascending)),
            move |x| first(&x[0], x[0].shape[1], 1.),
        ),
        Entry::new(
            "topk",
            (),
            draw,
            move |x| two(largest(x.next())),
            move |x| first(&x[0], K.min(x[0].shape[1]), -1.),
        ),
        Entry::new(
            "nonzero_along",
            (),
            |sizes, random| vec![Array::new(Kind::Bool, random.mask(sizes, 2))],
            |x| two(nonzero_along::<3>(x.next(), 1, K)),
            |x| {
                let set = |lane: &[f64]| {
                    Vec::from_iter(
                        (0..lane.len()).filter(|&step| lane[step] != 0.).map(|step| step as f64),
                    )
                };
                let positions = per_lane(&x[0], K, |lane| [set(lane), vec![-1.; K]].concat());
                [positions, per_lane(&x[0], 1, |lane| vec![set(lane).len() as f64])]
                    .map(Array::ints)
                    .into()
            },
        ),
        Entry::new(
            "searchsorted",
            (),
            |[outer, len, inner], random| {
                let [mut sorted, sought] = [(); 2].map(|()| random.signed([outer, inner, len]));
                sorted.values.chunks_mut(len.max(1)).for_each(|lane| lane.sort_by(f64::total_cmp));
                [sorted, sought].map(Array::floats).into()
            },
            |x| one(searchsorted(x.float::<3>(), x.next(), Side::Right)),
            |x| {
                vec![Array {
                    kind: Kind::Int,
                    values: count_below::<3>(&x[0].host(), &x[1].host(), Side::Right),
                    ..x[1].clone()
                }]
            },
        ),
    ]
}
