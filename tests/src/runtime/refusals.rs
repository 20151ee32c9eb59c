//! Bad input is refused at the call, with its cause, and the device goes on working.

use std::sync::{Arc, Mutex};

use burn::tensor::quantization::{QuantScheme, QuantStore};

use crate::support::devices::{flex, is_gpu, ndarray, wgpu};
use crate::support::*;

fn matrix(device: &Device) -> Tensor<2> {
    Tensor::ones([2, 3], device)
}

#[apply(on_every_backend)]
fn bad_options(device: &Device) {
    let refuse =
        |words: &[&str], scan: Scan| assert_refused(words, || cumsum(matrix(device), scan));
    refuse(&["dim 1 is repeated in [1, -1]"], Scan::over([1, -1]));
    refuse(&["no dim"], Scan::over(Vec::<usize>::new()));
    refuse(&["chunks", "1 element or more"], Scan::along(1).chunks(0));
    refuse(&["chunks", "1 element or more"], Scan::along(1).segment_chunks(0));
    refuse(&["`chunks` and `segment_chunks`"], Scan::along(1).chunks(2).segment_chunks(2));
    refuse(&["I32", "F32", "floats stay floats"], Scan::along(1).dtype(DType::I32));
    assert_refused(&["F32", "I32"], || {
        cummax(matrix(device).int().cast(DType::I32), Scan::along(1).dtype(DType::F32))
    });
    let mask = Tensor::<2>::ones([2, 4], device).greater_elem(0);
    refuse(&["`restarts`", "[2, 4]", "[2, 3]"], Scan::along(1).restarts(mask.clone()));
    refuse(
        &["`restarts`", "[2, 4]", "[2, 3]"],
        Scan::along(1).restarts(mask).offsets(ints([0, 3], device)),
    );
    refuse(
        &["`restarts`", "[3]", "[2, 3]"],
        Scan::along(1).restarts(Tensor::<1>::ones([3], device).greater_elem(0)),
    );
    refuse(&["offsets", "[0]"], Scan::along(1).offsets(Tensor::zeros([0], device)));
}

#[apply(on_every_backend)]
fn mismatched_shapes(device: &Device) {
    let (x, other) = (matrix(device), Tensor::<2>::ones([2, 4], device));
    let recurrence = |a: &Tensor<2>, initial: Option<&Tensor<2>>| {
        linear_recurrence(a.clone(), x.clone(), initial.cloned(), 1)
    };
    assert_refused(&["linear_recurrence", "`a`", "[2, 4]", "[2, 3]"], || recurrence(&other, None));
    assert_refused(&["`initial`", "[2, 3]", "size 1"], || recurrence(&x, Some(&x)));
    assert_refused(&["`initial`", "[5, 1]", "[2, 3]"], || {
        recurrence(&x, Some(&Tensor::ones([5, 1], device)))
    });
    assert_refused(&["index_add", "`values`", "[2, 4]", "[2, 1]"], || {
        index_add(x.clone(), 1, ints([0], device), other.clone())
    });
    assert_refused(&["gather", "`indices`", "[1, 1]", "[2, 3]"], || {
        gather(x.clone(), 1, ints([[0]], device))
    });
    assert_refused(&["index_reduce", "`values`", "[2, 4]", "[2, 1]"], || {
        index_reduce(x.clone(), 1, ints([0], device), other.clone(), Reduce::Max)
    });
    assert_refused(&["scatter_reduce", "`indices`", "[1, 1]", "[2, 3]"], || {
        scatter_reduce(x.clone(), 1, ints([[0]], device), other.clone(), Reduce::Mean)
    });
    assert_refused(&["take", "give rank 3, not 2"], || {
        take::<2, 2, 2, _>(x.clone(), 0, ints([[0]], device))
    });
    assert_refused(&["searchsorted", "`sorted`", "[2, 3]", "[1, 4]"], || {
        searchsorted(x.clone(), Tensor::ones([1, 4], device), Side::Left)
    });
    assert_refused(&["scatter_add", "`values`", "[2, 1]"], || {
        scatter_add(x.clone(), 1, ints([[0], [0]], device), other)
    });
    assert_refused(&["1 element, not 2", "`index_select`"], || {
        select::<2, 1, _>(x.clone(), 0, ints::<1>([0, 1], device))
    });
    assert_refused(&["`index_select`"], || {
        select::<2, 2, _>(x.clone(), 0, ints::<1>([0, 1], device))
    });
    assert_refused(&["gives rank 1, not 2", "`index_select`"], || select::<2, 2, _>(x, 0, 0));
}

#[apply(on_every_backend)]
fn mismatched_dtypes(device: &Device) {
    let unsigned = ints::<1>([1], device).cast(DType::U32);
    assert_refused(&["`values`", "U32", "I32"], || {
        searchsorted(ints([1], device), unsigned.clone(), Side::Left)
    });
    assert_refused(&["`values`", "U32", "I32"], || {
        index_reduce(ints([1], device), 0, ints([0], device), unsigned.clone(), Reduce::Last)
    });
    let flags = ints::<1>([1], device).greater_elem(0);
    assert_refused(&["Bool tensors have no Mean"], || {
        index_reduce(flags.clone(), 0, ints([0], device), flags, Reduce::Mean)
    });
    assert_refused(&["`values`", "U32", "I32"], || {
        index_add(ints([1], device), 0, ints([0], device), unsigned)
    });
}

#[apply(on_every_backend)]
fn an_output_that_the_device_cannot_hold(device: &Device) {
    let (rows, columns) = (1 << 24, 1 << 20);
    let bytes = format!("{} bytes", 4_usize * rows * columns);
    let limit =
        if is_gpu(device) { "holds at most" } else { "more than this machine will allocate" };
    let row = Tensor::<2>::ones([1, columns], device);
    assert_refused(&[&bytes, limit], || index_select(row, 0, Tensor::zeros([rows], device)));
    assert_values(cumsum(matrix(device), 1), &[1., 2., 3., 1., 2., 3.]);
}

#[apply(on_every_backend)]
fn a_quantized_tensor(device: &Device) {
    let store = if is_gpu(device) { QuantStore::PackedU32(0) } else { QuantStore::Native };
    let scheme = QuantScheme::default().with_store(store);
    let quantized = Tensor::<2>::ones([4, 32], device).quantize_dynamic(&scheme);
    assert_refused(&["quantized", "dequantize"], || cumsum(quantized.clone(), 1));
    assert_refused(&["quantized", "dequantize"], || select::<2, 1, _>(quantized, 0, 0));
}

// On ndarray, Burn's `expand` allocates.
#[apply(on_flex_and_wgpu)]
fn a_mask_of_offsets_and_restarts_too_large_to_hold(device: &Device) {
    let huge = Tensor::<2>::ones([1, 1], device).expand([1 << 24, 1 << 20]);
    let restarts = Tensor::<2>::ones([1, 1], device).greater_elem(0).expand([1 << 24, 1]);
    let scan = Scan::along(1).offsets(ints([0, 5], device)).restarts(restarts);
    assert_refused(&["[16777216, 1048576]", "bytes"], || cumsum(huge, scan));
}

#[apply(on_flex_and_wgpu)]
fn a_broadcast_input_too_large_to_scan(device: &Device) {
    let huge = Tensor::<2>::ones([1, 1], device).expand([1 << 24, 1 << 24]);
    assert_refused(&["1125899906842624 bytes"], || cumsum(huge, 1));
}

fn assert_refused_across(one: Device, other: Device) {
    for (here, there) in [(one.clone(), other.clone()), (other, one)] {
        let words = ["different devices", "Flex"];
        assert_refused(&words, || index_select(matrix(&here), 0, ints([0], &there)));
        assert_refused(&words, || searchsorted(matrix(&here), matrix(&there), Side::Left));
        assert_refused(&words, || {
            index_reduce(matrix(&here), 0, ints([0, 1], &here), matrix(&there), Reduce::Max)
        });
        assert_refused(&words, || linear_recurrence(matrix(&there), matrix(&here), None, 0));
        assert_refused(&words, || {
            cumsum(matrix(&here), Scan::along(1).offsets(ints([0, 3], &there)))
        });
    }
}

#[test]
fn tensors_on_different_cpu_backends() {
    assert_refused_across(flex(), ndarray());
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_on_the_cpu_and_on_a_gpu() {
    assert_refused_across(flex(), wgpu());
}

#[cfg(all(feature = "gpu-no-fusion", not(feature = "gpu")))]
#[test]
#[ignore = "needs a GPU"]
fn install_on_wgpu_names_the_feature_that_it_needs() {
    assert_eq!(install(), Err(InstallError::FusionIsOff));
    assert!(InstallError::FusionIsOff.to_string().contains("feature `fusion`"));
}

#[test]
fn a_panic_points_at_the_callers_line() {
    let (files, this_thread) = (Arc::new(Mutex::new(Vec::new())), std::thread::current().id());
    let (seen, usual) = (files.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() == this_thread {
            seen.lock()
                .expect("not poisoned")
                .extend(panic.location().map(|at| at.file().to_owned()));
        }
        usual(panic);
    }));
    let x = matrix(&flex());
    assert_refused(&["dim 7"], || cumsum(x.clone(), 7));
    assert_refused(&["dim 7"], || cummax_with_indices(x.clone(), 7));
    assert_refused(&["dim 7"], || linear_recurrence(x.clone(), x.clone(), None, 7));
    assert_refused(&["index 7"], || select::<2, 1, _>(x.clone(), 0, 7));
    assert_refused(&["dim 7"], || take::<2, 1, 2, _>(x.clone(), 7, ints([0], &flex())));
    assert_refused(&["dim 7"], || {
        index_reduce(x.clone(), 7, ints([0], &flex()), x.clone(), Reduce::Max)
    });
    assert_refused(&["`sorted`"], || searchsorted(x.clone(), x.clone().transpose(), Side::Left));
    assert_refused(&["index 7"], || index_select(x, 0, ints([7], &flex())));
    let files = files.lock().expect("not poisoned").clone();
    assert_eq!(files, [file!(); 8]);
}

#[test]
fn an_option_that_would_lose_its_first_value() {
    let (device, twice) = (&flex(), "given twice");
    let (offsets, mask) = (|| ints::<1>([0], device), || matrix(device).greater_elem(0));
    let (gates, bias) = (|| Tensor::<3>::ones([1; 3], device), || Tensor::<1>::ones([1], device));
    assert_refused(&["Scan::chunks", twice], || Scan::along(0).chunks(2).chunks(3));
    assert_refused(&["Scan::segment_chunks", twice], || {
        Scan::along(0).segment_chunks(2).segment_chunks(3)
    });
    assert_refused(&["Scan::offsets", twice], || {
        Scan::along(0).offsets(offsets()).offsets(offsets())
    });
    assert_refused(&["Scan::restarts", twice], || Scan::along(0).restarts(mask()).restarts(mask()));
    let attention = LinearAttention::new;
    assert_refused(&["log_decay", twice], || attention().log_decay(gates()).log_decay(gates()));
    assert_refused(&["beta", twice], || attention().beta(gates()).beta(gates()));
    assert_refused(&["offsets", twice], || attention().offsets(offsets()).offsets(offsets()));
    assert_refused(&["bias", twice], || CausalConv::new().bias(bias()).bias(bias()));
    assert_refused(&["offsets", twice], || CausalConv::new().offsets(offsets()).offsets(offsets()));
}

#[apply(on_every_backend)]
fn a_loop_that_a_driver_could_end_is_right_or_refused(device: &Device) {
    let convolve = |width: usize| {
        causal_conv1d(
            floats([[[1.], [2.]]], device),
            Tensor::ones([1, width], device),
            CausalConv::new(),
        )
        .0
    };
    let attend = |value_heads: usize, columns: usize| {
        gradient_of_sum(Tensor::<4>::ones([1; 4], device), |q| {
            let v = Tensor::ones([1, 1, value_heads, columns], &q.device());
            linear_attention(q.clone(), q.detach(), v, LinearAttention::new()).0
        })
    };
    assert_values(convolve(1 << 15), &[1., 3.]);
    assert_values(attend(1, (1 << 15) - 1), &[32767.]);
    if is_gpu(device) {
        let words = ["70001", "the most on a GPU is 32768"];
        assert_refused(&words, || convolve(70_001));
        assert_refused(&words, || attend(1, 70_001));
        assert_refused(&words, || attend(70_001, 1));
    } else {
        assert_values(convolve(70_001), &[1., 3.]);
        assert_values(attend(1, 70_001), &[70_001.]);
    }
}
