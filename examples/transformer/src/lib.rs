//! A causal transformer with contextual position encoding, two tasks to train it on, and what the other
//! examples share with it.

pub mod allocator;
pub mod attention;
pub mod counting;
pub mod device;
pub mod gpt2;
pub mod model;
pub mod text;
pub mod training;
