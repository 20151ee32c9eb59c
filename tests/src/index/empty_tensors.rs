//! A table without elements may still be given indices, and one with elements may be given none.

use crate::support::reference::reductions;

use crate::support::*;

/// Every shape of rank 3 with one or more sizes of zero.
fn empty_shapes() -> impl Iterator<Item = [usize; 3]> {
    (0..7).map(|bits: usize| [(bits & 1) * 2, (bits >> 1 & 1) * 5, (bits >> 2) * 4])
}

#[apply(on_every_backend)]
fn at_indices(device: &Device) {
    for (shape @ [outer, rows, inner], items) in
        empty_shapes().flat_map(|shape| [(shape, 0), (shape, 1), (shape, 70)])
    {
        // A table without rows has no index that is not ignored.
        let along = Indexing::along(1).ignore(if rows == 0 { 0 } else { -1 });
        let (list, each) = (
            Tensor::<1, Int>::zeros([items], device),
            Tensor::<3, Int>::zeros([outer, items, inner], device),
        );
        let (x, added) =
            (Tensor::<3>::ones(shape, device), Tensor::<3>::ones([outer, items, inner], device));
        let check = |output: [usize; 3], function: &dyn Fn(Tensor<3>) -> Tensor<3>| {
            assert_eq!(function(x.clone()).into_data().shape().as_slice(), output);
            assert_eq!(gradient_of_sum(x.clone(), function).into_data().shape().as_slice(), shape);
        };
        check(added.dims(), &|x| index_select(x, along, list.clone()));
        check(added.dims(), &|x| gather(x, along, each.clone()));
        for reduction in
            reductions().map(|(reduce, include_self)| reduce.include_self(include_self))
        {
            check(shape, &|x| index_reduce(x, along, list.clone(), added.clone(), reduction));
            check(shape, &|x| scatter_reduce(x, along, each.clone(), added.clone(), reduction));
        }
    }
}
