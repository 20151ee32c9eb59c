//! The summation tree: for each level, the total of the nodes that a scan has passed.

use std::marker::PhantomData;

use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Operator, Segmented, State};
use crate::cpu::memory::scratch::Aligned;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::vector::{Vector, four};

/// How a kernel lays out its states.
#[derive(Clone, Copy)]
pub(super) struct StateLayout<T> {
    /// The slots in one of the kernel's vectors.
    pub vector_len: usize,
    pub fields: usize,
    pub identity: State<T>,
}

/// Names one of the states that a [`Tree`] keeps for each slot.
#[derive(Clone, Copy)]
pub(super) enum Row {
    /// The state within the current leaf, or a total that is about to be carried.
    Current,
    /// The total of the earlier siblings of the leaf's ancestor at this level. Level 0 is the leaf itself.
    Level(usize),
}

/// The states of a tile's slots. They lie by vector, then by row, then by field.
#[derive(Clone)]
pub(super) struct Tree<T: Accumulator> {
    values: Aligned<T>,
    layout: StateLayout<T>,
    pub levels: usize,
}

impl<T: Accumulator> Tree<T> {
    pub fn new(layout: StateLayout<T>, slots: usize, levels: usize) -> Self {
        let len = slots.next_multiple_of(layout.vector_len) * layout.fields * (1 + levels);
        let mut tree = Self { values: Aligned::zeroed(len), layout, levels };
        tree.reset();
        tree
    }

    /// Goes back to the start of a lane. The kernel starts the current state itself.
    pub fn reset(&mut self) {
        if self.levels > 0 {
            let StateLayout { vector_len, fields, identity } = self.layout;
            let vectors = self.values.chunks_exact_mut(vector_len);
            vectors.zip(identity[..fields].iter().cycle()).for_each(|(to, &value)| to.fill(value));
        }
    }

    /// Sets the slots of `row` to states of `from`. `pairs` has each slot here, and then the one there.
    pub fn copy(
        &mut self,
        row: Row,
        (from, from_row): (&Self, Row),
        pairs: impl Iterator<Item = (usize, usize)>,
    ) {
        let StateLayout { vector_len, fields, .. } = self.layout;
        for (slot, from_slot) in pairs {
            let (here, there) = (self.position(row, slot), from.position(from_row, from_slot));
            for field in 0..fields {
                self.values[here + field * vector_len] = from.values[there + field * vector_len];
            }
        }
    }

    fn position(&self, row: Row, slot: usize) -> usize {
        let StateLayout { vector_len, fields, .. } = self.layout;
        let row = if let Row::Level(level) = row { 1 + level } else { 0 };
        // A vector's length is a power of two.
        let in_vector = slot & (vector_len - 1);
        (slot - in_vector) * fields * (1 + self.levels) + row * fields * vector_len + in_vector
    }

    /// The states from the vector at `slot` on, and how many values each vector of slots has among them.
    #[inline(always)]
    pub fn by_vector(&mut self, slot: usize) -> (&mut [T], usize) {
        let StateLayout { vector_len, fields, .. } = self.layout;
        let per_slot = fields * (1 + self.levels);
        (&mut self.values[slot * per_slot..], vector_len * per_slot)
    }
}

/// An operator's states in vectors of type `V`.
pub(super) struct States<O, V, const SEGMENTED: bool> {
    pub identity: State<V>,
    operator: PhantomData<O>,
}

impl<O, V: Copy, const SEGMENTED: bool> Clone for States<O, V, SEGMENTED> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O, V: Copy, const SEGMENTED: bool> Copy for States<O, V, SEGMENTED> {}

impl<O: Operator, V: Vector, const SEGMENTED: bool> States<O, V, SEGMENTED> {
    const FIELDS: usize = Segmented::<O, SEGMENTED>::FIELDS;
    /// The values in one row of one vector of slots.
    pub const ROW: usize = Self::FIELDS * V::LEN;

    #[inline(always)]
    pub fn new(like: V, [lowest, highest]: [V::Element; 2]) -> Self {
        let identity = Segmented::<O, SEGMENTED>::identity(like.splat(lowest), like.splat(highest));
        Self { identity, operator: PhantomData }
    }

    #[inline(always)]
    pub fn load(&self, row: &[V::Element]) -> State<V> {
        let (like, last) = (self.identity[0], Self::FIELDS - 1);
        let [a, b, c, d] = four!(|field| like.load(&row[field.min(last) * V::LEN..]));
        [a, b, c, d, like.load(&row[last * V::LEN..])]
    }

    #[inline(always)]
    pub fn store(&self, state: State<V>, row: &mut [V::Element]) {
        let last = Self::FIELDS - 1;
        four!(|field| if field < last {
            state[field].store(&mut row[field * V::LEN..]);
        });
        state[last].store(&mut row[last * V::LEN..]);
    }

    /// Adds the total of child number `child` to the lowest of the `levels`. A level that then has all
    /// of its children is added to the next one, and starts again.
    #[inline(always)]
    pub fn carry(&self, mut levels: &mut [V::Element], mut total: State<V>, mut child: usize) {
        while let Some((level, above)) = levels.split_at_mut_checked(Self::ROW) {
            total = Segmented::<O, SEGMENTED>::combine(self.load(level), total);
            if child % FAN_OUT < FAN_OUT - 1 || above.is_empty() {
                return self.store(total, level);
            }
            self.store(self.identity, level);
            (levels, child) = (above, child / FAN_OUT);
        }
    }
}
