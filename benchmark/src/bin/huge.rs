//! Checks tensors past 2^31 and 2^32 elements on the CPU backends, within 20 GiB.
//!
//! It is here, and not among the tests, because it needs the benchmark's optimised build.

use anyhow::{Result, ensure};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_scan::{Scan, cumsum, index_add, index_select, select};
use rayon::prelude::*;
use transformer::device::Backend;

const PAST_32_BITS: usize = (1 << 32) + 4097;
/// Elements that a thread checks at a time.
const PART: usize = 1 << 20;

/// Has no period of 2^32, so that a truncated offset shows.
fn pattern(flat: usize) -> u8 {
    ((flat as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

fn bytes<const D: usize>(
    shape: [usize; D],
    value: fn(usize) -> u8,
    device: &Device,
) -> Tensor<D, Int> {
    let values: Vec<u8> = (0..shape.iter().product::<usize>()).into_par_iter().map(value).collect();
    Tensor::from_data(TensorData::new(values, shape), (device, DType::U8))
}

fn require_all<const D: usize>(
    tensor: Tensor<D, Int>,
    is_right: impl Fn(&[u8], usize) -> bool + Sync,
) -> Result<()> {
    let data = tensor.into_data();
    let values = data.as_bytes();
    let first_wrong = |start: usize| {
        (start..values.len().min(start + PART)).find(|&flat| !is_right(values, flat))
    };
    let wrong = (0..values.len()).into_par_iter().step_by(PART).find_map_first(first_wrong);
    ensure!(wrong.is_none(), "element {wrong:?} is wrong");
    Ok(())
}

fn many_short_rows(device: &Device) -> Result<()> {
    let sums = cumsum(bytes([100_000_000, 50], |_| 1, device), 1);
    require_all(sums, |sums, flat| usize::from(sums[flat]) == flat % 50 + 1)
}

fn one_long_lane(device: &Device) -> Result<()> {
    let x = bytes([PAST_32_BITS], pattern, device);
    for (reverse, back) in [(false, -1), (true, 1)] {
        require_all(cumsum(x.clone(), Scan::along(0).reverse(reverse)), |sums, flat| {
            let before = flat.checked_add_signed(back).and_then(|before| sums.get(before));
            sums[flat] == pattern(flat).wrapping_add(*before.unwrap_or(&0))
        })?;
    }
    Ok(())
}

fn a_backward_pass(device: &Device) -> Result<()> {
    let (rows, columns, device) = ((1 << 21) + 64, 1024, device.clone().autodiff());
    let table = Tensor::<2>::ones([2, columns], &device).require_grad();
    // Only the last 10 rows, which lie past 2^31, come from the table's second.
    let indices = Tensor::<1, Int>::arange(0..rows, &device).greater_equal_elem(rows - 10).int();
    let total: Tensor<1> = select(cumsum(index_select(table.clone(), 0, indices), 0), 0, -2);
    ensure!(total.to_data().iter::<i64>().all(|total| total == rows - 1), "a sum is wrong");
    let gradient = table.grad(&total.sum().backward()).map(Tensor::into_data);
    let expected = [vec![rows - 10; columns], vec![9; columns]].concat();
    ensure!(
        gradient.is_some_and(|gradient| gradient.iter::<i64>().eq(expected)),
        "a gradient is wrong"
    );
    Ok(())
}

fn far_indices(device: &Device) -> Result<()> {
    // Past 2^32 by the index itself, and by a small index times a wide row.
    for width in [1, 4096] {
        let rows = PAST_32_BITS / width;
        let table = bytes([rows, width], pattern, device);
        let indices = Tensor::from_data([rows as i64 - 1, -1], (device, DType::I64));
        let last_row = (rows - 1) * width;
        let picked = index_select(table.clone(), 0, indices.clone());
        require_all(picked.clone(), |picked, flat| {
            picked[flat] == pattern(last_row + flat % width)
        })?;
        require_all(index_add(table, 0, indices, picked), |sums, flat| {
            sums[flat] == pattern(flat).wrapping_mul(if flat < last_row { 1 } else { 3 })
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    type Check = fn(&Device) -> Result<()>;
    let checks: [(&str, Check); 4] = [
        ("ones [10^8, 50] along dim 1", many_short_rows),
        ("one lane past 2^32, in both directions", one_long_lane),
        ("a backward pass past 2^31 elements", a_backward_pass),
        ("index_select and index_add past 2^32", far_indices),
    ];
    for backend in [Backend::Flex, Backend::Ndarray] {
        for (name, check) in checks {
            check(&backend.device()?)?;
            println!("{}: {name}: ok", backend.name());
        }
    }
    Ok(())
}
