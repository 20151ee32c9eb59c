//! The report's workloads, at any power of two of elements.

use anyhow::Result;
use burn::tensor::{DType, Device, Distribution, IndexingUpdateOp, Int, Tensor};
use burn_scan::{Scan, cumsum, index_add, linear_recurrence};

pub type Operator = fn(&Case) -> Tensor<3>;
/// Gives none if the device lacks the dtype.
type Workload = fn(&Device, usize) -> Option<Case>;

pub const WORKLOADS: [(&str, Workload); 11] = [
    ("long", |device, elements| Some(sum(random(device, [1, elements, 1])))),
    ("tall", |device, elements| Some(sum(random(device, [1, elements / 8, 8])))),
    ("vocab", |device, elements| Some(sum(random(device, rows(elements, 32768))))),
    ("vocab, backward", |device, elements| {
        Some(Case {
            ours: |case| cumsum(case.input(0), Scan::along(1).reverse(true)),
            burn: Some(|case| case.input(0).flip([1]).cumsum(1).flip([1])),
            ..sum(random(device, rows(elements, 32768)))
        })
    }),
    ("vocab, f16", |device, elements| {
        // Away from zero, since a GPU may flush subnormal numbers.
        let x = random(device, rows(elements, 32768)) * 0.25 + 0.75;
        device.supports_dtype(DType::F16).then(|| sum(x.cast(DType::F16)))
    }),
    ("short", |device, elements| Some(sum(random(device, rows(elements, 64))))),
    ("ragged", |device, elements| Some(sum(random(device, rows(elements, 50257))))),
    ("sequence", |device, elements| {
        let inner = 1024.min(elements / 256);
        let len = 4096.min(elements / inner);
        Some(sum(random(device, [elements / inner / len, len, inner])))
    }),
    ("recurrence, vocab", |device, elements| {
        Some(Case {
            inputs: Vec::from([(); 2].map(|()| random(device, rows(elements, 32768)))),
            indices: None,
            ours: |case| linear_recurrence(case.input(1), case.input(0), None, 1),
            burn: None,
            exact: false,
        })
    }),
    ("index_add, embed", |device, elements| {
        let items = elements / 2048;
        Some(add(device, [1, items.min(50257), 768], items))
    }),
    ("index_add, graph", |device, elements| {
        Some(add(device, [1, elements / 128, 16], elements / 32))
    }),
];

/// A call along dim 1. It keeps its inputs, so every side writes a new tensor.
pub struct Case {
    pub inputs: Vec<Tensor<3>>,
    indices: Option<Tensor<1, Int>>,
    pub ours: Operator,
    pub burn: Option<Operator>,
    /// Every backend gives the same bits.
    pub exact: bool,
}

impl Case {
    pub fn largest_input(&self) -> &Tensor<3> {
        self.inputs.iter().max_by_key(|x| x.shape().num_elements()).expect("an input")
    }

    pub fn shape(&self) -> [usize; 3] {
        self.largest_input().dims()
    }

    /// The same call on another device.
    pub async fn on(&self, device: &Device) -> Result<Self> {
        let (mut inputs, mut indices) = (Vec::new(), None);
        for x in &self.inputs {
            inputs.push(Tensor::from_data(x.to_data_async().await?, (device, x.dtype())));
        }
        if let Some(list) = &self.indices {
            indices = Some(Tensor::from_data(list.to_data_async().await?, device));
        }
        Ok(Self { inputs, indices, ..*self })
    }

    fn input(&self, place: usize) -> Tensor<3> {
        self.inputs[place].clone()
    }

    fn indices(&self) -> Tensor<1, Int> {
        self.indices.clone().expect("a call with indices")
    }
}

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

fn sum(x: Tensor<3>) -> Case {
    Case {
        inputs: vec![x],
        indices: None,
        ours: |case| cumsum(case.input(0), 1),
        burn: Some(|case| case.input(0).cumsum(1)),
        exact: true,
    }
}

fn add(device: &Device, table: [usize; 3], items: usize) -> Case {
    let rows = Distribution::Uniform(0., table[1] as f64);
    let indices = Tensor::<1, Int>::random([items], rows, device);
    Case {
        inputs: vec![random(device, table), random(device, [1, items, table[2]])],
        indices: Some(indices.clamp(0, table[1] as i64 - 1)),
        ours: |case| index_add(case.input(0), 1, case.indices(), case.input(1)),
        burn: Some(|case| {
            case.input(0).select_assign(1, case.indices(), case.input(1), IndexingUpdateOp::Add)
        }),
        exact: true,
    }
}
