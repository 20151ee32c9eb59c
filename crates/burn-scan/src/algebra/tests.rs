//! What the compile-time checks reject, shown here at run time.

use std::panic::{UnwindSafe, catch_unwind};

use super::{Backward, OperatorId, Saved, Signature};

#[track_caller]
fn assert_rejected(cause: &str, check: impl FnOnce() + UnwindSafe) {
    let payload = catch_unwind(check).expect_err(cause);
    let message = payload.downcast_ref::<&str>().expect("a message");
    assert!(message.contains(cause), "{message:?} is not about {cause:?}");
}

#[test]
fn a_signature_that_cannot_work_is_rejected() {
    let optional = || Signature { inputs: &["x", "y"], ..Signature::PLAIN };
    for (cause, signature) in [
        ("too many inputs", Signature { inputs: &["x"; 5], ..Signature::PLAIN }),
        ("four fields", Signature { fields: 5, ..Signature::PLAIN }),
        ("too many outputs", Signature { outputs: 4, ..Signature::PLAIN }),
        ("is a value", Signature { positions: true, ..Signature::PLAIN }),
        ("place of an optional", Signature { outputs: 2, ..optional() }),
        ("overwritten", Signature { reads_ahead: Some(0), ..Signature::PLAIN }),
        ("to read ahead", Signature { reads_ahead: Some(2), ..optional() }),
    ] {
        assert_rejected(cause, move || signature.check());
    }
}

#[test]
fn a_rule_that_would_lose_a_gradient_is_rejected() {
    use OperatorId::*;
    use Saved::{Input, Output};
    let rules: [(&str, OperatorId, OperatorId, &[Saved]); 5] = [
        ("only one output", LogSumExpParts, Sum, &[]),
        ("each input", Recurrence, Sum, &[]),
        ("no such input", Product, ProductGradient, &[Input(1), Input(0)]),
        ("not the gradient's inputs", Product, ProductGradient, &[Input(0)]),
        ("optional", Recurrence, RecurrenceGradient, &[Input(2), Output { for_input: 1 }]),
    ];
    for (cause, forward, operator, reads) in rules {
        assert_rejected(cause, move || Backward { operator, reads }.check(forward.signature()));
    }
}
