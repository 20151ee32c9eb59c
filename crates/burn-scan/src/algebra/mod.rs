//! The arithmetic of the scans, written once for every backend. It uses no other folder.

mod backward;
pub(crate) mod dtype;
mod gain;
mod operator;
mod operators;
mod segmented;
mod signature;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod value;

pub(crate) use backward::{Backward, Saved};
pub(crate) use gain::Gain;
pub(crate) use operator::{Draft, Element, Fields, Operator, fields};
pub(crate) use operators::{OperatorId, Sum, WithOperator};
pub(crate) use segmented::{Segmented, State};
pub(crate) use signature::{MAX_FIELDS, MAX_INPUTS, MAX_OUTPUTS, Signature};
pub(crate) use value::{MAX_POSITIONS, POSITION_BIAS, Value};
