//! Tensors whose rank and kind are known only at run time, so that one check serves every call.

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::Float;
use burn::tensor::kind::Basic;

use crate::support::*;

/// Evaluates `$body` with the constant `$D` set to `$rank`.
macro_rules! with_rank {
    ($rank:expr, $D:ident => $body:expr) => {
        with_rank!($rank, $D => $body; 1 2 3 4)
    };
    ($rank:expr, $D:ident => $body:expr; $($each:literal)+) => {
        match $rank {
            $($each => {
                const $D: usize = $each;
                $body
            })+
            rank => panic!("the table has no tensors of rank {rank}"),
        }
    };
}
pub(super) use with_rank;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Float,
    Int,
    Bool,
}

/// A tensor on the host, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new<const D: usize>(kind: Kind, Host { shape, values }: Host<D>) -> Self {
        Self { kind, shape: shape.into(), values }
    }

    pub fn floats<const D: usize>(host: Host<D>) -> Self {
        Self::new(Kind::Float, host)
    }

    pub fn ints<const D: usize>(host: Host<D>) -> Self {
        Self::new(Kind::Int, host)
    }

    /// The same values in another shape.
    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self }
    }

    /// Missing dims come first, with a size of 1.
    pub fn host<const D: usize>(&self) -> Host<D> {
        let mut shape = [1; D];
        shape[D - self.shape.len()..].copy_from_slice(&self.shape);
        Host { shape, values: self.values.clone() }
    }

    pub fn on(&self, device: &Device) -> AnyTensor {
        self.laid_out(device, false)
    }

    /// A view whose dims lie in memory in reverse order. A vector is itself reversed.
    pub fn view_on(&self, device: &Device) -> AnyTensor {
        self.laid_out(device, true)
    }

    fn laid_out(&self, device: &Device, is_view: bool) -> AnyTensor {
        fn lay_out<const D: usize, K: Basic>(dense: Tensor<D, K>, is_view: bool) -> AnyTensor {
            if !is_view {
                return dense.into();
            }
            let turn = |x: Tensor<D, K>| {
                if D == 1 { x.flip([0]) } else { x.permute(std::array::from_fn(|dim| D - 1 - dim)) }
            };
            let (device, dtype) = (dense.device(), dense.dtype());
            turn(Tensor::from_data(turn(dense).into_data(), (&device, dtype))).into()
        }
        with_rank!(self.shape.len(), D => {
            let host = self.host::<D>();
            match self.kind {
                Kind::Float => lay_out(host.floats(device), is_view),
                Kind::Int => lay_out(host.on::<Int>(device, DType::I32), is_view),
                Kind::Bool => lay_out(host.floats(device).greater_elem(0), is_view),
            }
        })
    }
}

/// A tensor on a device.
#[derive(Clone, Debug)]
pub struct AnyTensor(DispatchTensor);

impl<const D: usize, K: Basic> From<Tensor<D, K>> for AnyTensor {
    fn from(tensor: Tensor<D, K>) -> Self {
        Self(tensor.into_dispatch())
    }
}

impl AnyTensor {
    pub fn rank(&self) -> usize {
        self.0.shape().len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.shape().num_elements() == 0
    }

    pub fn kind(&self) -> Kind {
        match self.0.dtype() {
            DType::Bool(_) => Kind::Bool,
            dtype if dtype.is_float() => Kind::Float,
            _ => Kind::Int,
        }
    }

    pub fn typed<const D: usize, K: Basic>(self) -> Tensor<D, K> {
        assert_eq!(self.rank(), D);
        Tensor::from_dispatch(self.0)
    }

    /// A tensor of floats takes the `dtype`, and any other stays as it is.
    pub fn floats_as(self, dtype: DType) -> Self {
        match self.kind() {
            Kind::Float => {
                with_rank!(self.rank(), D => self.typed::<D, Float>().cast(dtype).into())
            }
            _ => self,
        }
    }

    pub fn read(self) -> Array {
        let kind = self.kind();
        with_rank!(self.rank(), D => Array::new(kind, match kind {
            Kind::Float => Host::of(self.typed::<D, Float>()),
            Kind::Int => Host::of(self.typed::<D, Int>()),
            Kind::Bool => Host::of(self.typed::<D, Bool>().int()),
        }))
    }
}

/// A call's inputs, which it takes in order.
pub struct Inputs(pub std::vec::IntoIter<AnyTensor>);

impl Inputs {
    pub fn next<const D: usize, K: Basic>(&mut self) -> Tensor<D, K> {
        self.0.next().expect("one more input").typed()
    }

    pub fn float<const D: usize>(&mut self) -> Tensor<D> {
        self.next()
    }

    /// The last input of a packed case.
    pub fn offsets(&mut self) -> Option<Tensor<1, Int>> {
        self.0.next().map(AnyTensor::typed)
    }
}
