//! Embedding bags with offsets, padding and weights, as PyTorch's `EmbeddingBag` has them.

use burn::prelude::*;
use burn_scan::{Indexing, Side, index_add, index_select, searchsorted};

/// An id that belongs to no bag, and gets no gradient.
const PADDING: i64 = -1;

/// The weighted sum of the `table`'s rows in each bag, as `[bags, width]`. An empty bag gives zeros.
///
/// `ids` and `weights` hold all the bags one after another. `offsets` has the place at which each bag
/// starts, and the first of them is 0.
fn embedding_bag(
    table: Tensor<2>,
    ids: Tensor<1, Int>,
    weights: Tensor<1>,
    offsets: Tensor<1, Int>,
) -> Tensor<2> {
    let (device, [count], [bags]) = (table.device(), ids.dims(), offsets.dims());
    let zeros = Tensor::zeros([bags, table.dims()[1]], (&device, table.dtype()));
    // An id's bag is the last one that starts at or before its place.
    let places = Tensor::arange(0..count as i64, (&device, offsets.dtype()));
    let bag_of_id = searchsorted(offsets, places, Side::Right) - 1;
    let bag_of_id = bag_of_id.mask_fill(ids.clone().equal_elem(PADDING), PADDING);

    let skipping = Indexing::along(0).ignore(PADDING);
    let rows = index_select(table, skipping, ids) * weights.unsqueeze_dim(1);
    index_add(zeros, skipping, bag_of_id, rows)
}

fn main() {
    let device = Device::flex();
    let table = Tensor::from_floats([[1., 0.], [0., 1.], [10., 10.]], &device);
    let ids = Tensor::from_ints([0, 1, PADDING, 2], &device);
    let weights = Tensor::from_floats([1., 2., 3., 0.5], &device);
    println!("{}", embedding_bag(table, ids, weights, Tensor::from_ints([0, 3, 3], &device)));
}

#[test]
fn matches_a_matrix_product_and_its_gradients() {
    use burn::tensor::{Distribution, Tolerance};

    const IDS: [i64; 9] = [4, 1, PADDING, 4, 4, PADDING, 0, 2, 1];
    // The second and the last bag are empty, and the fourth has only padding.
    const OFFSETS: [i64; 6] = [0, 3, 3, 5, 6, 9];
    let device = Device::flex().autodiff();
    device.seed(0);
    let normal =
        |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Normal(0., 1.), &device);
    let (table, weights, upstream) = (normal([5, 3]), normal([1, 9]), normal([6, 3]));

    let ours = |table: Tensor<2>, weights: Tensor<2>| {
        let (ids, offsets) = (Tensor::from_ints(IDS, &device), Tensor::from_ints(OFFSETS, &device));
        embedding_bag(table, ids, weights.squeeze_dim(0), offsets)
    };
    let dense = |table: Tensor<2>, weights: Tensor<2>| {
        let (mut in_bag, mut is_row) = ([[0_f32; 9]; 6], [[0_f32; 5]; 9]);
        for (place, id) in IDS.into_iter().enumerate().filter(|&(_, id)| id != PADDING) {
            let bag = OFFSETS.iter().rposition(|&start| start <= place as i64).expect("a bag");
            (in_bag[bag][place], is_row[place][id as usize]) = (1., 1.);
        }
        let rows = Tensor::from_floats(is_row, &device).matmul(table);
        (Tensor::<2>::from_floats(in_bag, &device) * weights).matmul(rows)
    };
    let run = |function: &dyn Fn(Tensor<2>, Tensor<2>) -> Tensor<2>| {
        let leaves = [&table, &weights].map(|leaf| leaf.clone().require_grad());
        let sums = function(leaves[0].clone(), leaves[1].clone());
        let gradients = (sums.clone() * upstream.clone()).sum().backward();
        let [first, second] = leaves.map(|leaf| leaf.grad(&gradients).expect("a gradient"));
        [sums, first, second].map(Tensor::into_data)
    };
    for (got, expected) in run(&ours).iter().zip(run(&dense)) {
        got.assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-5));
    }
}
