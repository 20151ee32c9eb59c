//! A workload at one size, on one device.

use anyhow::Result;
use burn::tensor::{Device, Int, Tensor};

pub type Operator = fn(&Case) -> Tensor<3>;

/// A call along dim 1. It keeps its inputs, so every side writes a new tensor.
pub struct Case {
    pub inputs: Vec<Tensor<3>>,
    pub indices: Option<Tensor<1, Int>>,
    pub ours: Operator,
    pub burn: Option<Operator>,
    /// Every backend gives the same bits.
    pub exact: bool,
    /// How many times the work has to read its inputs.
    pub reads: usize,
}

impl Case {
    pub fn new(inputs: Vec<Tensor<3>>, ours: Operator) -> Self {
        Self { inputs, indices: None, ours, burn: None, exact: false, reads: 1 }
    }

    pub fn largest_input(&self) -> &Tensor<3> {
        self.inputs.iter().max_by_key(|x| x.shape().num_elements()).expect("an input")
    }

    pub fn shape(&self) -> [usize; 3] {
        self.largest_input().dims()
    }

    /// The bytes that the work reads and writes, over those of a copy of its largest input.
    pub fn traffic(&self, output: &Tensor<3>) -> f64 {
        let bytes = |x: &Tensor<3>| x.shape().num_elements() * x.dtype().size();
        let moved = self.reads * self.inputs.iter().map(bytes).sum::<usize>() + bytes(output);
        moved as f64 / (2 * bytes(self.largest_input())) as f64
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

    pub fn input(&self, place: usize) -> Tensor<3> {
        self.inputs[place].clone()
    }

    pub fn indices(&self) -> Tensor<1, Int> {
        self.indices.clone().expect("a call with indices")
    }
}
