//! All that decides a call's kernels, so that `.ci/kernels` can repeat the tests' calls for other
//! compilers.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::device::limits::Limits;
use super::device::tensor::sizes;
use crate::call::Call;

/// The variable that names the file of records, one in each line.
#[cfg(feature = "_record")]
pub(super) const FILE: &str = "BURN_SCAN_RECORDS";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(serialize_with = "write_call", deserialize_with = "read_call")]
    pub call: Call,
    pub inputs: Vec<Input>,
    pub limits: Limits,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Input {
    pub dtype: DType,
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    /// In elements, from the start of its buffer.
    pub offset: u64,
    pub is_owned: bool,
}

/// As postcard bytes, because JSON cannot tell `Some(())` from `None`, and so would lose which inputs are given.
fn write_call<S: Serializer>(call: &Call, serializer: S) -> Result<S::Ok, S::Error> {
    postcard::to_allocvec(call).map_err(ser::Error::custom)?.serialize(serializer)
}

fn read_call<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Call, D::Error> {
    postcard::from_bytes(&Vec::<u8>::deserialize(deserializer)?).map_err(de::Error::custom)
}

impl Record {
    pub fn new(call: &Call, inputs: &[CubeTensor], limits: Limits) -> Self {
        let input = |tensor: &CubeTensor| Input {
            dtype: tensor.dtype,
            sizes: sizes(tensor).to_vec(),
            strides: tensor.meta.strides().to_vec(),
            offset: tensor.handle.offset_start.unwrap_or(0) / tensor.dtype.size() as u64,
            is_owned: tensor.can_mut(),
        };
        Self { call: *call, inputs: inputs.iter().map(input).collect(), limits }
    }
}

#[cfg(feature = "_record")]
pub(super) fn append(call: &Call, inputs: &[CubeTensor], limits: Limits) {
    use std::io::Write;

    let Some(path) = std::env::var_os(FILE) else { return };
    let line =
        serde_json::to_string(&Record::new(call, inputs, limits)).expect("plain data") + "\n";
    // One write, since other threads and processes append too.
    let file = std::fs::File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .unwrap_or_else(|error| panic!("cannot append to {path:?}: {error}"));
}
