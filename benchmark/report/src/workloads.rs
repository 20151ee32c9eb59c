//! The report's workloads, at any power of two of elements.

use burn::tensor::activation::log_softmax;
use burn::tensor::{DType, Device, Distribution, IndexingUpdateOp, Int, Tensor};
use burn_scan::{
    CrossEntropy, Edges, LinearAttention, Order, Reduce, Scan, cross_entropy, cumsum,
    gather_reduce, index_add, linear_attention, linear_recurrence, topk,
};
use serde::Serialize;

use crate::case::Case;
use crate::chunked::{CHUNK, chunked_delta_rule};

const HEAD_SIZE: usize = 128;
const TOP: usize = 50;

#[derive(Serialize)]
pub struct Workload {
    pub name: &'static str,
    /// What it is, for a reader who knows models but not this crate.
    pub about: &'static str,
    /// Gives none if the device lacks the dtype.
    #[serde(skip)]
    pub(crate) make: fn(&Device, usize) -> Option<Case>,
}

pub const WORKLOADS: [Workload; 15] = [
    Workload {
        name: "long",
        about: "cumsum of one long sequence",
        make: |device, elements| Some(sum(random(device, [1, elements, 1]))),
    },
    Workload {
        name: "tall",
        about: "cumsum down 8 long columns",
        make: |device, elements| Some(sum(random(device, [1, elements / 8, 8]))),
    },
    Workload {
        name: "vocab",
        about: "cumsum along long rows, as in sampling from a vocabulary",
        make: |device, elements| Some(sum(random(device, rows(elements, 32768)))),
    },
    Workload {
        name: "vocab, backward",
        about: "the gradient of that, which is a cumsum in reverse",
        make: |device, elements| {
            Some(Case {
                ours: |case| cumsum(case.input(0), Scan::along(1).reverse(true)),
                burn: Some(|case| case.input(0).flip([1]).cumsum(1).flip([1])),
                ..sum(random(device, rows(elements, 32768)))
            })
        },
    },
    Workload {
        name: "vocab, f16",
        about: "cumsum along long rows in half precision",
        make: |device, elements| {
            // Away from zero, since a GPU may flush subnormal numbers. Of both signs, since Burn's
            // total is an f16, which stops growing at 2048.
            let x = random(device, rows(elements, 32768));
            let x = x.clone() * 0.25 + x.sign() * 0.75;
            device.supports_dtype(DType::F16).then(|| sum(x.cast(DType::F16)))
        },
    },
    Workload {
        name: "short",
        about: "cumsum along many rows of 64",
        make: |device, elements| Some(sum(random(device, rows(elements, 64)))),
    },
    Workload {
        name: "ragged",
        about: "cumsum along rows of an odd length",
        make: |device, elements| Some(sum(random(device, rows(elements, 50257)))),
    },
    Workload {
        name: "sequence",
        about: "cumsum over time, in a tensor of [batch, time, channels]",
        make: |device, elements| {
            let inner = 1024.min(elements / 256);
            let len = 4096.min(elements / inner);
            Some(sum(random(device, [elements / inner / len, len, inner])))
        },
    },
    Workload {
        name: "recurrence, vocab",
        about: "the linear recurrence h = a * h + b along long rows",
        make: |device, elements| {
            let inputs = Vec::from([(); 2].map(|()| random(device, rows(elements, 32768))));
            Some(Case::new(inputs, |case| linear_recurrence(case.input(1), case.input(0), None, 1)))
        },
    },
    Workload {
        name: "index_add, embed",
        about: "adding rows of 768 at indices, as the gradient of an embedding does",
        make: |device, elements| {
            let items = elements / 2048;
            Some(add(device, [1, items.min(50257), 768], items))
        },
    },
    Workload {
        name: "index_add, graph",
        about: "adding rows of 16 at indices, as a graph sums its messages",
        make: |device, elements| Some(add(device, [1, elements / 128, 16], elements / 32)),
    },
    Workload {
        name: "gather_reduce",
        about: "summing weighted rows of 128 along a graph's edges, beside Burn's select and select_assign",
        make: |device, elements| Some(propagate(device, (elements / 4096).max(2))),
    },
    Workload {
        name: "cross_entropy",
        about: "a language model's loss and its gradient, beside Burn's log_softmax and gather",
        make: |device, elements| Some(loss(device, rows(elements, 50257))),
    },
    Workload {
        name: "linear_attention",
        about: "the gated delta rule on heads of 128, beside a chunked form in Burn's operators",
        make: |device, elements| Some(attention(device, (elements / 1024).max(CHUNK))),
    },
    Workload {
        name: "topk",
        about: "the 50 greatest values of each long row, and their indices",
        make: |device, elements| {
            Some(Case {
                ours: |case| topk(case.input(0), TOP, 1, Order::Descending).0,
                burn: Some(|case| case.input(0).topk_with_indices(TOP, 1).0),
                ..sum(random(device, rows(elements, 131_072)))
            })
        },
    },
];

pub fn random(device: &Device, shape: [usize; 3]) -> Tensor<3> {
    Tensor::random(shape, Distribution::Uniform(-1., 1.), device)
}

/// A copy, as one elementwise operation.
pub fn duplicate(x: &Tensor<3>) -> Tensor<3> {
    x.clone().neg()
}

/// Rows of `len`, or of less where that would leave few of them.
fn rows(elements: usize, len: usize) -> [usize; 3] {
    let len = len.min(elements / 8 + len % 2);
    [elements / len, len, 1]
}

fn random_indices(device: &Device, count: usize, len: usize) -> Tensor<1, Int> {
    Tensor::<1, Int>::random([count], Distribution::Uniform(0., len as f64), device)
        .clamp(0, len as i64 - 1)
}

fn sum(x: Tensor<3>) -> Case {
    Case {
        burn: Some(|case| case.input(0).cumsum(1)),
        exact: true,
        ..Case::new(vec![x], |case| cumsum(case.input(0), 1))
    }
}

fn add(device: &Device, table: [usize; 3], items: usize) -> Case {
    let inputs = vec![random(device, table), random(device, [1, items, table[2]])];
    Case {
        indices: Some(random_indices(device, items, table[1])),
        burn: Some(|case| {
            case.input(0).select_assign(1, case.indices(), case.input(1), IndexingUpdateOp::Add)
        }),
        exact: true,
        ..Case::new(inputs, |case| index_add(case.input(0), 1, case.indices(), case.input(1)))
    }
}

/// Each node has 16 edges on average. The indices are the sources, and then the targets.
fn propagate(device: &Device, nodes: usize) -> Case {
    fn ends(case: &Case) -> [Tensor<1, Int>; 2] {
        let edges = case.inputs[1].dims()[0];
        [0, edges].map(|first| case.indices().narrow(0, first, edges))
    }
    Case {
        indices: Some(random_indices(device, 32 * nodes, nodes)),
        burn: Some(|case| {
            let ([sources, targets], x) = (ends(case), case.input(0));
            x.zeros_like().select_assign(
                0,
                targets,
                x.select(0, sources) * case.input(1),
                IndexingUpdateOp::Add,
            )
        }),
        exact: true,
        reads: 16,
        ..Case::new(
            vec![random(device, [nodes, 1, 128]), random(device, [16 * nodes, 1, 1])],
            |case| {
                let [sources, targets] = ends(case);
                let edges = Edges::new(sources, targets, case.inputs[0].dims()[0]);
                gather_reduce(
                    case.input(0),
                    edges.weights(case.input(1).flatten::<1>(0, 2)),
                    Reduce::Sum,
                )
            },
        )
    }
}

fn loss(device: &Device, shape: [usize; 3]) -> Case {
    fn gradient(case: &Case, loss: fn(Tensor<2>, Tensor<1, Int>) -> Tensor<1>) -> Tensor<3> {
        let logits = Tensor::<2>::from_inner(case.input(0).squeeze_dim(2)).require_grad();
        let mut gradients = loss(logits.clone(), case.indices()).backward();
        logits.grad_remove(&mut gradients).expect("a gradient").unsqueeze_dim(2)
    }
    Case {
        indices: Some(random_indices(device, shape[0], shape[1])),
        burn: Some(|case| {
            gradient(case, |x, labels| -log_softmax(x, 1).gather(1, labels.unsqueeze_dim(1)).mean())
        }),
        reads: 2,
        ..Case::new(vec![random(device, shape)], |case| {
            gradient(case, |x, labels| cross_entropy(x, labels, CrossEntropy::new()))
        })
    }
}

/// `steps` counts the tokens of every head of every sequence.
fn attention(device: &Device, steps: usize) -> Case {
    fn by_head(case: &Case) -> [Tensor<4>; 3] {
        let [batch, len, heads] = case.inputs[3].dims();
        [0, 1, 2].map(|place| case.input(place).reshape([batch, len, heads, HEAD_SIZE]))
    }
    let heads = (steps / CHUNK).min(16);
    let len = (steps / heads).min(1024);
    let noise = |width: usize| random(device, [steps / heads / len, len, heads * width]);
    // The keys are a little shorter than 1, which keeps the rule stable.
    let [q, k, v] = [1., 1. / 7., 1.].map(|scale| noise(HEAD_SIZE) * scale);
    let (log_decay, beta) = (noise(1).abs() * -0.1, noise(1).abs());
    Case {
        burn: Some(|case| {
            chunked_delta_rule(by_head(case), case.input(3), case.input(4)).flatten(2, 3)
        }),
        ..Case::new(vec![q, k, v, log_decay, beta], |case| {
            let [q, k, v] = by_head(case);
            let options = LinearAttention::new().log_decay(case.input(3)).beta(case.input(4));
            linear_attention(q, k, v, options).0.flatten(2, 3)
        })
    }
}
