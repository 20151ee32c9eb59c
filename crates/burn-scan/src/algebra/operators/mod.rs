//! The operators, a file for each with the operators of its backward rule.

mod extreme;
mod log_sum_exp;
mod product;
mod recurrence;
mod sum;

use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

pub(crate) use sum::Sum;

use super::{Backward, Operator, Signature};

/// Work that is generic over the operator, to be run for one chosen at run time.
pub(crate) trait WithOperator {
    type Output;
    fn run<O: Operator>(self) -> Self::Output;
}

macro_rules! register {
    ($($name:ident: $operator:ty,)+) => {
        /// The name of an operator, which a call can hold.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub(crate) enum OperatorId { $($name,)+ }

        $(const _: () = {
            <$operator>::SIGNATURE.check();
            if let Some(backward) = <$operator>::BACKWARD {
                backward.check(&<$operator>::SIGNATURE);
            }
        };)+

        impl OperatorId {
            #[cfg(test)]
            pub fn of_floats() -> impl Iterator<Item = Self> + Clone {
                [$(Self::$name,)+].into_iter().filter(|operator| operator.signature().floats)
            }

            pub const fn signature(self) -> &'static Signature {
                match self { $(Self::$name => &<$operator>::SIGNATURE,)+ }
            }

            pub fn backward(self) -> Option<Backward> {
                match self { $(Self::$name => <$operator>::BACKWARD,)+ }
            }

            pub fn with<W: WithOperator>(self, work: W) -> W::Output {
                match self { $(Self::$name => work.run::<$operator>(),)+ }
            }
        }
    };
}

register! {
    Sum: Sum,
    IntegerProduct: product::IntegerProduct,
    Product: product::Product,
    ProductGradient: product::ProductGradient,
    Recurrence: recurrence::Recurrence,
    RecurrenceGradient: recurrence::RecurrenceGradient,
    LogGateRecurrence: recurrence::LogGateRecurrence,
    LogSumExp: log_sum_exp::LogSumExp,
    Max: extreme::Extreme<true, false>,
    Min: extreme::Extreme<false, false>,
    MaxWithPositions: extreme::Extreme<true, true>,
    MinWithPositions: extreme::Extreme<false, true>,
    MaxGradient: extreme::ExtremeGradient<true>,
    MinGradient: extreme::ExtremeGradient<false>,
    LogSumExpParts: log_sum_exp::LogSumExpParts,
    LogSumExpGradient: log_sum_exp::LogSumExpGradient,
}

impl OperatorId {
    pub fn product_of(dtype: DType) -> Self {
        if dtype.is_float() { Self::Product } else { Self::IntegerProduct }
    }
}
