//! Emits the kernels of every call that the other tests have recorded, and those that only `install` uses.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use burn_core::tensor::{BoolStore, DType};
use cubecl::client::Client;
use rayon::prelude::*;

use super::sources::{STAND_INS, replay, sources, tensor, with_dtype};
use super::{LARGE_GPU, emitter};
use crate::call::{Dims, Spec};
use crate::gpu::device::flat_rows;
use crate::gpu::record::{FILE, Input, Record};
use crate::gpu::scan::loop_product;

/// These runtimes store a Bool in a byte.
const BOOLS: (DType, DType) = (DType::Bool(BoolStore::U32), DType::Bool(BoolStore::U8));
/// Some tests ask for more than their device allows. These words tell those refusals from a fault.
const OVER_A_LIMIT: [&str; 3] = [
    "a buffer on this device holds at most",
    "which is this device's limit",
    "bytes of shared memory",
];

/// These kernels belong to no call, so no record has them.
fn launch_install_kernel(dtype: DType, client: &Client) {
    let input = Input { dtype, sizes: vec![8, 2], strides: vec![2, 1], offset: 0, is_owned: false };
    let x = tensor(&input, client);
    if dtype.is_float() {
        loop_product::run(&x, Dims::only(0), &Spec::of(&x), LARGE_GPU);
    } else {
        flat_rows::run(&x, &[3, 5], LARGE_GPU);
    }
    client.exclusive(|| ()).expect("a working device");
}

#[test]
#[ignore = "`.ci/kernels` records the calls, runs this and compiles what it writes"]
fn every_recorded_call_is_emitted() {
    let file = PathBuf::from(std::env::var_os(FILE).expect(FILE));
    let text = fs::read_to_string(&file).expect("records");
    let (client, received) = emitter::open(1);
    let mut kernels = Vec::new();
    for line in BTreeSet::from_iter(text.lines()) {
        let record: Record = serde_json::from_str(line).expect("a record");
        let record = with_dtype(&record, BOOLS).unwrap_or(record);
        let others = STAND_INS.map(|dtypes| with_dtype(&record, dtypes));
        for record in others.iter().flatten().chain([&record]) {
            let has_f64 = replay(record, &client).unwrap_or_else(|refusal| {
                let is_expected = OVER_A_LIMIT.iter().any(|words| refusal.0.contains(words));
                assert!(is_expected, "{}: {line}", refusal.0);
                true
            });
            kernels.extend(received.try_iter().map(|launch| (launch.kernel, has_f64)));
        }
    }
    assert!(!kernels.is_empty(), "{file:?} has no calls");
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32, DType::I64] {
        launch_install_kernel(dtype, &client);
        kernels.extend(received.try_iter().map(|launch| (launch.kernel, dtype == DType::F64)));
    }
    println!("{} kernels", kernels.len());
    kernels.par_iter().enumerate().for_each(|(number, (kernel, has_f64))| {
        let name = kernel.name().split('<').next().and_then(|path| path.rsplit("::").next());
        for (extension, source) in sources(&**kernel, *has_f64) {
            let name = format!("{}-{number}.{extension}", name.expect("a name"));
            fs::write(file.with_file_name(name), source).expect("a writable folder");
        }
    });
}
