//! Lends burn-ndarray's tensors to the CPU kernels.
#![allow(deprecated, reason = "Burn has deprecated this backend")]

use burn_core::tensor::DType;
use burn_ndarray::{NdArray, NdArrayTensor};
use fearless_simd::Level;
use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{ScanBackend, SinglePrimitive, Tensors};
use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use crate::cpu::{self, Filled, HostTensor, View};

impl ScanBackend for NdArray {
    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>> {
        // This backend stores Flex32 as F32, and says so.
        for Spec { dtype, .. } in outputs {
            crate::call::shared::refusal::require!(
                *dtype != DType::Flex32,
                "ndarray has no Flex32: use F32"
            );
        }
        let results = cpu::run(call, Self::primitives(inputs), outputs, Level::new())?;
        Ok(Self::tensors(results, outputs))
    }
}

macro_rules! host_tensor {
    ($($variant:ident: $element:ty),+) => {
        impl HostTensor for NdArrayTensor {
            fn view(&mut self, write: bool) -> View<'_> {
                let spec = Spec::of(self);
                let writable;
                let (origin, strides) = match self {
                    $(Self::$variant(storage) => {
                        writable = write && storage.is_unique();
                        if writable {
                            let array = storage.ensure_owned();
                            (array.as_mut_ptr().cast(), array.strides().to_vec())
                        } else {
                            let array = storage.view();
                            (array.as_ptr().cast_mut().cast(), array.strides().to_vec())
                        }
                    })+
                };
                // SAFETY: the pointer and strides are those of an array that `self` keeps alive,
                // and it is only called writable when nothing else holds that array.
                unsafe { View::from_raw(origin, spec, strides, writable) }
            }

            fn from_memory(memory: Filled, spec: &Spec, strides: Vec<usize>) -> Self {
                match spec.dtype {
                    $(DType::$variant { .. } => array::<$element>(memory, spec, &strides)
                        .into_shared()
                        .into(),)+
                    other => unreachable!("{other:?} was refused before the kernel ran"),
                }
            }
        }
    };
}
host_tensor!(
    F64: f64, F32: f32, I64: i64, I32: i32, I16: i16, I8: i8,
    U64: u64, U32: u32, U16: u16, U8: u8, Bool: bool
);

fn array<T>(memory: Filled, spec: &Spec, strides: &[usize]) -> ArrayD<T>
where
    T: bytemuck::CheckedBitPattern,
{
    let (shape, elements) = (IxDyn(spec.sizes()), memory.into_vec());
    let array = if elements.is_empty() {
        ArrayD::from_shape_vec(shape, elements)
    } else {
        ArrayD::from_shape_vec(shape.strides(IxDyn(strides)), elements)
    };
    array.expect("an output is dense")
}
