//! The public functions. Each builds a call and hands it to `backends`.

pub(crate) mod index;
pub(crate) mod install;
pub(crate) mod loss;
pub(crate) mod scan;
pub(crate) mod sequence;
pub(crate) mod sort;

/// The value of an `option` that a second one could not replace without losing the first.
#[track_caller]
fn given_once<T>(option: &str, first: Option<T>, second: Option<T>) -> Option<T> {
    assert!(
        first.is_none() || second.is_none(),
        "burn_scan::{option}: this option is given twice, and the first would be lost; combine the two, and give it once"
    );
    first.or(second)
}
