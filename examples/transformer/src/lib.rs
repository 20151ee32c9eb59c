//! A causal transformer with contextual position encoding, and two tasks to train it on.

pub mod allocator;
pub mod attention;
pub mod counting;
pub mod device;
pub mod model;
pub mod text;
pub mod training;
