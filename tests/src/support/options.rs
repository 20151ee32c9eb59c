//! A scan's options, in a form that the references can read.

use burn::tensor::{Device, Int, Tensor, TensorData};
use burn_scan::Scan;

use super::host::{Host, places};

#[derive(Clone, Debug)]
pub struct Options<const D: usize> {
    pub dims: Vec<usize>,
    pub exclusive: bool,
    pub reverse: bool,
    pub chunk: Option<usize>,
    pub segment_chunk: Option<usize>,
    pub offsets: Option<Vec<i32>>,
    pub restarts: Option<Host<D>>,
}

/// A place in the tensor, and its position along its lane.
pub type Member<const D: usize> = ([usize; D], usize);

impl<const D: usize> Options<D> {
    pub fn along(dim: usize) -> Self {
        Self::over(&[dim])
    }

    pub fn over(dims: &[usize]) -> Self {
        Self {
            dims: dims.to_vec(),
            exclusive: false,
            reverse: false,
            chunk: None,
            segment_chunk: None,
            offsets: None,
            restarts: None,
        }
    }

    /// These options with each choice of `exclusive` and `reverse`.
    pub fn each_way(&self) -> [Self; 4] {
        [(false, false), (true, false), (false, true), (true, true)]
            .map(|(exclusive, reverse)| Self { exclusive, reverse, ..self.clone() })
    }

    pub fn scan(&self, device: &Device) -> Scan {
        let mut scan = Scan::over(&self.dims).exclusive(self.exclusive).reverse(self.reverse);
        if let Some(size) = self.chunk {
            scan = scan.chunks(size);
        }
        if let Some(size) = self.segment_chunk {
            scan = scan.segment_chunks(size);
        }
        if let Some(offsets) = &self.offsets {
            let data = TensorData::new(offsets.clone(), [offsets.len()]);
            scan = scan.offsets(Tensor::<1, Int>::from_data(data, device));
        }
        if let Some(mask) = &self.restarts {
            scan = scan.restarts(mask.floats(device).greater_elem(0.5));
        }
        scan
    }

    /// Gives `work` the members of each segment, in scan order.
    pub fn for_each_segment(&self, shape: [usize; D], mut work: impl FnMut(&[Member<D>])) {
        let part = |scanned: bool| -> [usize; D] {
            std::array::from_fn(
                |dim| if self.dims.contains(&dim) == scanned { shape[dim] } else { 1 },
            )
        };
        let steps: Vec<[usize; D]> = places(part(true)).collect();
        for origin in places(part(false)) {
            let member = |(position, step): (usize, &[usize; D])| {
                (std::array::from_fn(|dim| origin[dim] + step[dim]), position)
            };
            let mut lane: Vec<Member<D>> = steps.iter().enumerate().map(member).collect();
            for segment in lane.chunk_by_mut(|_, next| !self.starts_segment(*next)) {
                if self.reverse {
                    segment.reverse();
                }
                work(segment);
            }
        }
    }

    pub fn starts_segment(&self, member: Member<D>) -> bool {
        self.restarts_at(member) || self.offsets.iter().flatten().any(|&at| at as usize == member.1)
    }

    /// Whether a carried state is forgotten just below the member. No chunk begins a segment.
    pub fn restarts_at(&self, (place, position): Member<D>) -> bool {
        let offsets = self.offsets.iter().flatten().map(|&at| at as usize);
        let start = offsets.filter(|&at| at <= position).max().unwrap_or(0);
        let begins_chunk = self.chunk.is_some_and(|size| position % size == 0)
            || self.segment_chunk.is_some_and(|size| (position - start) % size == 0);
        (begins_chunk && position > start)
            || self.restarts.as_ref().is_some_and(|mask| mask.at(place) != 0.)
    }
}
