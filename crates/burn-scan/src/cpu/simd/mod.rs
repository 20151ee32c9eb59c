//! Numbers, vectors of them, and their arithmetic.

pub(super) mod block;
pub(super) mod float_bits;
pub(super) mod math;
pub(super) mod number;
pub(super) mod prefetch;
pub(super) mod transpose;
pub(super) mod vector;
