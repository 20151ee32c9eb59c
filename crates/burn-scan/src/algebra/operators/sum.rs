//! Running sums.

use crate::algebra::{Backward, Element, Fields, Operator, OperatorId, Signature, Value, fields};

pub(crate) struct Sum;

impl Operator for Sum {
    const SIGNATURE: Signature =
        Signature { integers: true, fixed_order: true, ..Signature::PLAIN };
    const BACKWARD: Option<Backward> = Some(Backward { operator: OperatorId::Sum, reads: &[] });

    fn identity<V: Value>(lowest: V, _highest: V) -> Fields<V> {
        fields([lowest.constant(0.)])
    }

    #[inline(always)]
    fn lift<V: Value>(element: &Element<V>) -> Fields<V> {
        fields([element.inputs[0]])
    }

    #[inline(always)]
    fn combine<V: Value>(earlier: Fields<V>, later: Fields<V>) -> Fields<V> {
        fields([earlier[0].plus(later[0])])
    }
}
