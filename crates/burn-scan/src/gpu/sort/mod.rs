//! Sorting lanes, and the radix sort that the sums at indices use too.
//!
//! | Lane | How it is sorted |
//! |---|---|
//! | Up to a tile | In shared memory, in one launch |
//! | Longer, with a small `k` | A [tournament](tournament) of groups finds a tile of candidates. |
//! | Any other | By the [radix sort](radix) |

pub(super) mod keys;
pub(super) mod lanes;
mod long;
pub(super) mod network;
pub(super) mod nonzero;
pub(super) mod radix;
pub(super) mod search;
mod tile;
mod tournament;

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::device::limits::Limits;
use super::device::tensor::{output, sizes};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{SortCall, Spec};
use lanes::SortJob;
use tile::Candidates;

/// A tournament needs groups of at least this many to be worth its launches.
const LEAST_GROUP: usize = 4;

/// Refuses a call whose scratch the device cannot hold.
pub(super) fn admit(call: &SortCall, x: &Spec, limits: Limits) -> Result<()> {
    let is_by_radix = call.k * LEAST_GROUP > tile::len(x.dtype, limits);
    limits
        .admit(&[], Option::as_slice(&is_by_radix.then(|| Spec { dtype: DType::U32, ..x.clone() })))
}

pub(super) fn run(
    call: &SortCall,
    x: &CubeTensor,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let outputs =
        [0, 1].map(|place| output(x, &specs[place], &DimOrder::rows(specs[place].sizes())));
    if !specs[0].sizes().contains(&0) {
        let (len, tile) = (sizes(x)[sizes(x).len() - 1], tile::len(x.dtype, limits));
        let job = SortJob { call, x, count: specs[0].shape.num_elements() / call.k, len, limits };
        if len <= tile {
            tile::sort(
                &job,
                Candidates { winners: None, entries: len, chosen: None },
                Some(&outputs[0]),
                &outputs[1],
            );
        } else if call.k * LEAST_GROUP <= tile {
            tournament::run(&job, &outputs);
        } else {
            long::run(&job, &outputs);
        }
    }
    outputs.into()
}
