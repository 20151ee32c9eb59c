//! The levels of the tree above a leaf of a direct tile, kept in registers.

use super::OperatorKernel;
use super::block::States;
use crate::algebra::Operator;
use crate::cpu::number::Accumulator;
use crate::cpu::scan::matrix::Matrix;

/// These levels serve a lane of 2^24 steps.
const NEAR: usize = 5;

/// For `N` columns, the total of the earlier siblings of each of a leaf's ancestors.
#[derive(Clone, Copy)]
pub(super) struct Ancestors<'a, V, const N: usize> {
    near: [States<V, N>; NEAR],
    far: &'a [Matrix<V>],
    column: usize,
    in_tile: usize,
    levels: usize,
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    pub(super) const FIXED_ORDER: bool = O::SIGNATURE.fixed_order && V::FLOAT;

    /// Of the first leaf of a tile that has `in_tile` levels, at most two, below the `upper` ones.
    #[inline(always)]
    pub(super) fn ancestors<'a, const N: usize>(
        &self,
        in_tile: usize,
        upper: &'a [Matrix<V>],
        column: usize,
    ) -> Ancestors<'a, V, N> {
        let mut near = [States::all(self.identity); NEAR];
        for (level, states) in near.iter_mut().enumerate() {
            if let Some(matrix) = upper.get(level.wrapping_sub(in_tile)) {
                *states = Self::read(matrix, column);
            }
        }
        let far = upper.get(NEAR - in_tile..).unwrap_or_default();
        Ancestors { near, far, column, in_tile, levels: in_tile + upper.len() }
    }

    /// Where the order is free, the levels are combined once for a leaf rather than for each step.
    #[inline(always)]
    pub(super) fn fold<const N: usize>(&self, ancestors: &Ancestors<V, N>) -> States<V, N> {
        let mut folded = States::all(self.identity);
        if !Self::FIXED_ORDER {
            for (level, states) in ancestors.near.iter().enumerate() {
                if level < ancestors.levels {
                    Self::prepend(states, &mut folded);
                }
            }
            for matrix in ancestors.far {
                Self::prepend(&Self::read::<N>(matrix, ancestors.column), &mut folded);
            }
        }
        folded
    }

    /// Prepends all that comes before the leaf. There are as many `states` as columns, or any number
    /// of one column.
    #[inline(always)]
    pub(super) fn prepend_ancestors<const N: usize, const M: usize>(
        ancestors: &Ancestors<V, N>,
        folded: &States<V, N>,
        states: &mut States<V, M>,
    ) {
        if !Self::FIXED_ORDER {
            return Self::prepend(folded, states);
        }
        // Adding a zero costs less than a branch for each level.
        let [first, second, third, fourth, fifth] = &ancestors.near;
        Self::prepend(first, states);
        if ancestors.levels > 1 {
            Self::prepend(second, states);
            Self::prepend(third, states);
        }
        if ancestors.levels > 3 {
            Self::prepend(fourth, states);
            Self::prepend(fifth, states);
            for matrix in ancestors.far {
                Self::prepend(&Self::read::<N>(matrix, ancestors.column), states);
            }
        }
    }

    /// Moves on from a leaf with this total.
    #[inline(always)]
    pub(super) fn pass_leaf<const N: usize>(
        ancestors: &mut Ancestors<V, N>,
        mut total: States<V, N>,
    ) {
        Self::prepend(&ancestors.near[0], &mut total);
        ancestors.near[0] = total;
    }

    /// Moves on from the last leaf of a node. After the last of a whole tile, gives the tile's total.
    #[inline(always)]
    pub(super) fn pass_node<const N: usize>(
        &self,
        ancestors: &mut Ancestors<V, N>,
    ) -> States<V, N> {
        let Ancestors { near: [leaves, nodes, ..], in_tile, .. } = ancestors;
        let mut total = std::mem::replace(leaves, States::all(self.identity));
        if *in_tile > 1 {
            Self::prepend(nodes, &mut total);
            *nodes = total;
        }
        total
    }
}
