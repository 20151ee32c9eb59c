//! One level of the tree within a tile: a serial scan of the children of each node.

use super::OperatorKernel;
use super::block::States;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{MAX_FIELDS, Operator};
use crate::cpu::number::Accumulator;
use crate::cpu::scan::matrix::Matrix;

/// The nodes in a vector.
const SIDE_BY_SIDE: usize = 8;

/// The rows of a matrix of states.
type Fields<'a, V> = [&'a mut [V]; MAX_FIELDS];

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// Scans each node of each lane. `CHILD` is the number of slots that each sibling covers.
    #[inline(always)]
    pub(super) fn scan_nodes<const CHILD: usize>(
        &self,
        leaves: usize,
        slots: usize,
        totals: &mut Matrix<V>,
        prefixes: &mut Matrix<V>,
    ) {
        let (mut totals, mut prefixes) = (totals.rows_mut(), prefixes.rows_mut());
        let (mut start, mut lane_end) = (0, 0);
        // The first slots of the nodes that are waiting to be scanned side by side, and their length.
        let (mut waiting, mut count, together) = ([0; SIDE_BY_SIDE], 0, leaves.min(FAN_OUT));
        while start < slots {
            if start == lane_end {
                lane_end += leaves;
            }
            let len = (lane_end - start).min(CHILD * FAN_OUT);
            if const { O::SIGNATURE.has_gain && CHILD == 1 } && len == together {
                (waiting[count], count) = (start, count + 1);
                if count == SIDE_BY_SIDE {
                    self.scan_side_by_side(&mut totals, &mut prefixes, waiting, together);
                    count = 0;
                }
            } else if const { !O::SIGNATURE.has_gain } && len == CHILD * FAN_OUT {
                // A whole node has a constant length, which unrolls its loops.
                self.scan_node::<CHILD>(&mut totals, &mut prefixes, start, CHILD * FAN_OUT);
            } else {
                self.scan_node::<CHILD>(&mut totals, &mut prefixes, start, len);
            }
            start += len;
        }
        if const { O::SIGNATURE.has_gain && CHILD == 1 } && count > 0 {
            let last = waiting[count - 1];
            waiting[count..].fill(last);
            self.scan_side_by_side(&mut totals, &mut prefixes, waiting, together);
        }
    }

    /// Scans nodes of `len` leaves in the lanes of a vector. Combining gains takes so long that this is
    /// worth moving them there. A node may be given twice.
    #[inline(always)]
    fn scan_side_by_side(
        &self,
        totals: &mut Fields<V>,
        prefixes: &mut Fields<V>,
        starts: [usize; SIDE_BY_SIDE],
        len: usize,
    ) {
        // The prefix of each child and then the node's total. Each is first the total of the child before.
        let mut states = [States::<V, SIDE_BY_SIDE>::all(self.identity); FAN_OUT + 1];
        for (field, totals) in totals.iter().enumerate().take(Self::FIELDS) {
            for (node, &start) in starts.iter().enumerate() {
                for (states, &total) in states[1..].iter_mut().zip(&totals[start..start + len]) {
                    states.field_mut(field)[node] = total;
                }
            }
        }
        for child in 0..len {
            let (earlier, later) = states.split_at_mut(child + 1);
            Self::prepend(&earlier[child], &mut later[0]);
        }
        for field in 0..Self::FIELDS {
            for (node, &start) in starts.iter().enumerate() {
                for (prefix, states) in
                    prefixes[field][start..start + len].iter_mut().zip(&mut states)
                {
                    *prefix = states.field_mut(field)[node];
                }
                totals[field][start] = states[len].field_mut(field)[node];
            }
        }
    }

    /// Fills each child's slots with the total before it, and leaves the node's in its first slot.
    #[inline(always)]
    fn scan_node<const CHILD: usize>(
        &self,
        totals: &mut Fields<V>,
        prefixes: &mut Fields<V>,
        start: usize,
        len: usize,
    ) {
        let (totals, prefixes) =
            (Self::slice_fields(totals, start, len), Self::slice_fields(prefixes, start, len));
        let mut before = self.identity;
        let mut visit = |child: usize, len: usize| {
            let mut total = before;
            for field in 0..Self::FIELDS {
                total[field] = totals[field][child];
                prefixes[field][child..child + len].fill(before[field]);
            }
            before = Self::combine(before, total);
        };
        for child in 0..len / CHILD {
            visit(child * CHILD, CHILD);
        }
        if !len.is_multiple_of(CHILD) {
            visit(len - len % CHILD, len % CHILD);
        }
        for (field, total) in totals.into_iter().zip(before).take(Self::FIELDS) {
            field[0] = total;
        }
    }

    #[inline(always)]
    fn slice_fields<'a>(fields: &'a mut Fields<V>, start: usize, len: usize) -> Fields<'a, V> {
        let [first, second, third, fourth, fifth] = fields;
        let part = |field: usize, values: &'a mut [V]| match field < Self::FIELDS {
            true => &mut values[start..start + len],
            false => values,
        };
        [part(0, first), part(1, second), part(2, third), part(3, fourth), part(4, fifth)]
    }
}
