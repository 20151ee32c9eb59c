//! Embedding bags whose training step touches only the rows that it reads, as PyTorch's `sparse=True` does.

use burn::module::Param;
use burn::prelude::*;
use burn_scan::{Edges, Indexing, Reduce, gather_reduce, index_add, index_select, unique};

/// An id that belongs to no bag. `unique` pads its values with the same.
const PADDING: i64 = -1;

/// Keep this out of the module that you give to Burn's optimiser, since it updates itself.
#[derive(Module, Debug)]
pub struct SparseBags {
    table: Param<Tensor<2>>,
    /// Adagrad's sum of each element's squared gradients.
    squares: Param<Tensor<2>>,
}

/// The rows that one batch has read. Autodiff sees these, and never the table.
pub struct Lookup {
    pub ids: Tensor<1, Int>,
    pub rows: Tensor<2>,
}

impl SparseBags {
    /// `table` is on a device without autodiff.
    pub fn new(table: Tensor<2>) -> Self {
        let [squares, table] = [table.zeros_like(), table]
            .map(|tensor| Param::initialized(Default::default(), tensor));
        Self { table, squares }
    }

    /// The sum of each bag's rows, as `[bags, width]`. Bag `i` has `ids[offsets[i]..offsets[i + 1]]`.
    pub fn forward(&self, ids: Tensor<1, Int>, offsets: Tensor<1, Int>) -> (Tensor<2>, Lookup) {
        let (distinct, inverse, count) = unique(ids.clone());
        // This spares the update the rows of padding. On a GPU it is a wait, and everything works without it too.
        let distinct = distinct.slice(s![..count.into_scalar::<i64>()]);
        let rows =
            index_select(self.table.val(), Indexing::along(0).ignore(PADDING), distinct.clone());
        let rows = Tensor::from_inner(rows).require_grad();
        let bags = Edges::bags(inverse.mask_fill(ids.equal_elem(PADDING), PADDING), offsets)
            .ignore(PADDING);
        (gather_reduce(rows.clone(), bags, Reduce::Sum), Lookup { ids: distinct, rows })
    }

    /// One step of Adagrad, from the `gradient` of the rows that were read.
    pub fn update(self, ids: Tensor<1, Int>, gradient: Tensor<2>, rate: f64) -> Self {
        let along = Indexing::along(0).ignore(PADDING);
        // `map` hands over the tensor, which is then changed in place. After `val()` the parameter would still hold it,
        // and the write would copy the whole table.
        let squares = self
            .squares
            .map(|squares| index_add(squares, along, ids.clone(), gradient.clone().square()));
        let scales = index_select(squares.val(), along, ids.clone()).sqrt() + 1e-10;
        Self {
            table: self.table.map(|table| index_add(table, along, ids, gradient * -rate / scales)),
            squares,
        }
    }

    /// Lowers the squared distance of the bags' sums from 1, and gives that distance.
    fn step(self, ids: Tensor<1, Int>, offsets: Tensor<1, Int>) -> (Self, f32) {
        let (sums, Lookup { ids, rows }) = self.forward(ids, offsets);
        let loss = (sums - 1.).square().sum();
        let gradient = rows.grad_remove(&mut loss.backward()).expect("the rows were read");
        (self.update(ids, gradient, 0.5), loss.into_scalar())
    }
}

fn main() {
    let (device, mut loss) = (Device::flex(), 0.);
    let mut bags = SparseBags::new(Tensor::zeros([1 << 20, 8], &device));
    for _ in 0..20 {
        (bags, loss) = bags.step(
            Tensor::from_ints([7, 900_000, PADDING, 7], &device),
            Tensor::from_ints([0, 3, 4], &device),
        );
    }
    println!("loss: {loss:.4}");
}

#[test]
fn matches_dense_adagrad_and_never_copies_the_table() {
    use burn::tensor::{Distribution, Tolerance};

    // The second bag is empty, the fourth has only padding, and rows 3 and 5 are never read.
    const IDS: [i64; 9] = [4, 1, PADDING, 4, 4, PADDING, 0, 2, 1];
    const OFFSETS: [usize; 6] = [0, 3, 3, 5, 6, 9];
    let device = Device::flex();
    device.seed(0);
    let mut table = Tensor::<2>::random([6, 3], Distribution::Normal(0., 1.), &device);
    let (mut bags, mut squares) = (SparseBags::new(table.clone() * 1.), table.zeros_like());
    let count = |bag: usize, row: usize| {
        IDS[OFFSETS[bag]..OFFSETS[bag + 1]].iter().filter(|&&id| id == row as i64).count() as f32
    };
    let counts = Tensor::<2>::from_floats(
        std::array::from_fn::<[f32; 6], 5, _>(|bag| std::array::from_fn(|row| count(bag, row))),
        &device,
    );
    let address = |bags: &SparseBags| {
        bags.table.val().try_into_primitive::<burn::backend::Flex>().expect("flex").bytes().as_ptr()
    };
    let first = address(&bags);
    for _ in 0..3 {
        bags = bags
            .step(
                Tensor::from_ints(IDS, &device),
                Tensor::from_ints(OFFSETS.map(|offset| offset as i64), &device),
            )
            .0;
        let gradient =
            counts.clone().transpose().matmul((counts.clone().matmul(table.clone()) - 1.) * 2.);
        squares = squares + gradient.clone().square();
        table = table - gradient * 0.5 / (squares.clone().sqrt() + 1e-10);
        bags.table
            .val()
            .into_data()
            .assert_approx_eq::<f32>(&table.to_data(), Tolerance::absolute(1e-5));
        assert_eq!(address(&bags), first);
    }
}
