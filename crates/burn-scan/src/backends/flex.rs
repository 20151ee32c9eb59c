//! Lends burn-flex's tensors to the CPU kernels.

use burn_core::tensor::Bytes;
use burn_flex::{Flex, FlexTensor, Layout};
use fearless_simd::Level;

use super::{ScanBackend, SinglePrimitive, Tensors};
use crate::call::shared::refusal::Result;
use crate::call::{Call, Spec};
use crate::cpu::{self, Filled, HostTensor, View, with_bits, with_number};

impl ScanBackend for Flex {
    fn run(call: &Call, inputs: Tensors<Self>, outputs: &[Spec]) -> Result<Tensors<Self>> {
        let results = cpu::run(call, Self::primitives(inputs), outputs, Level::new())?;
        Ok(Self::tensors(results, outputs))
    }
}

impl HostTensor for FlexTensor {
    fn view(&mut self, write: bool) -> View<'_> {
        let (layout, spec) = (self.layout().clone(), Spec::of(self));
        let (strides, start) = (layout.strides().to_vec(), layout.start_offset());
        if write && self.is_unique() {
            let bytes =
                with_number!(spec.dtype, |T| bytemuck::cast_slice_mut(self.storage_mut::<T>()));
            return View::of_unique_bytes(bytes, start, spec, strides);
        }
        View::of_bytes(self.bytes(), start, spec, strides)
    }

    fn from_memory(memory: Filled, spec: &Spec, strides: Vec<usize>) -> Self {
        let bytes = with_bits!(spec.dtype, |Bits| Bytes::from_elems(memory.into_vec::<Bits>()));
        let strides = strides.into_iter().map(|stride| stride as isize).collect();
        Self::new(bytes, Layout::new(spec.shape.clone(), strides, 0), spec.dtype)
    }
}
