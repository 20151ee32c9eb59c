//! Why a call cannot run.

use std::fmt;

/// A message for the caller that names the cause.
#[derive(Debug)]
pub(crate) struct Refusal(pub String);

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Returns a formatted [`Refusal`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::call::shared::refusal::Refusal(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Turns a refusal into a panic at the line that called the public `function`.
#[track_caller]
pub(crate) fn or_panic<T>(function: &str, result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(refusal) => panic!("burn_scan::{function}: {refusal}"),
    }
}
