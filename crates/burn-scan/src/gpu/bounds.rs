//! The index rule, as a kernel applies it.

use burn_core::tensor::DType;
use cubecl::prelude::*;

use super::device::tensor::{element, sequence};
use crate::algebra::dtype::{accumulator, integer_range};
use crate::call::IndexRule;

/// Turns an index into a *key*: the row that it names, `rows` if it is ignored, or one more if it is
/// bad. Bad indices therefore sort last.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Bounds {
    pub rows: usize,
    key_out_of_range: usize,
    ignored: Sequence<InputScalar>,
    #[cube(comptime)]
    wraps_negative: bool,
}

/// For indices of type `dtype`.
pub(super) fn bind_bounds(rule: IndexRule, rows: usize, dtype: DType) -> BoundsLaunch {
    let [lowest, highest] = integer_range(dtype);
    let ignored = rule.ignored.iter().filter(|&index| (lowest..=highest).contains(&index.into()));
    BoundsLaunch::new(
        rows,
        rows + usize::from(!rule.ignores_out_of_range),
        sequence(ignored.map(|index| InputScalar::new(index, element(index_types(dtype)[1])))),
        rule.wraps_negative,
    )
}

#[cube]
impl Bounds {
    /// `W` is the index's own type, or a wider one with the same sign, so that no high bit is lost
    /// before the comparison.
    pub fn key<I: Numeric, W: Numeric>(&self, index: I) -> usize {
        let given = W::cast_from(index);
        let len = W::cast_from(self.rows);
        let mut row = given;
        if self.wraps_negative {
            row = select(given < W::from_int(0), given + len, given);
        }
        let is_row = row >= W::from_int(0) && row < len;
        let mut key = select(is_row, usize::cast_from(row), self.key_out_of_range);
        #[unroll]
        for place in 0..self.ignored.len().comptime() {
            key = select(given == self.ignored[place].get::<W>(), self.rows, key);
        }
        key
    }
}

/// `I` and `W` for [`Bounds::key`].
pub(super) fn index_types(dtype: DType) -> [DType; 2] {
    [dtype, accumulator(dtype, dtype)]
}
