//! What the page calls. A browser cannot block, so the device is opened, and read, with `await`.

mod operators;
mod training;

use anyhow::{Context, Result, anyhow};
use burn::tensor::{Device, Int, Tensor};
use js_sys::Function;
use report::{Row, Workload};
use serde::Serialize;
use wasm_bindgen::prelude::*;

#[cfg(target_family = "wasm")]
#[wasm_bindgen(start)]
fn start() {
    unsafe extern "C" {
        fn __wasm_call_ctors();
    }
    // Unless the program calls this, the linker does before every call from JavaScript. CubeCL has
    // thousands of constructors, so each launch on the GPU would take far longer.
    // SAFETY: the linker defines it so, and nothing has run yet that needs the constructors.
    unsafe { __wasm_call_ctors() };
    // A panic would otherwise reach the page as "unreachable", without its cause.
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&panic.to_string())));
}

#[wasm_bindgen]
pub struct Backend {
    device: Device,
    buffer_bytes: u64,
}

#[wasm_bindgen]
impl Backend {
    pub async fn gpu() -> Result<Backend, JsError> {
        let (device, setup) = Device::wgpu_options().init_with_setup_async().await?;
        Ok(Self { device, buffer_bytes: setup.device.limits().max_storage_buffer_binding_size })
    }

    pub fn cpu() -> Backend {
        Self { device: Device::flex(), buffer_bytes: u64::MAX }
    }

    /// The results of one of the operators in [`contents`], on `values` as two rows.
    pub async fn evaluate(&self, name: &str, values: Vec<f32>) -> Result<JsValue, JsError> {
        let results = operators::evaluate(name, values, &self.device).await.map_err(to_js)?;
        Ok(serde_wasm_bindgen::to_value(&results)?)
    }

    /// Throws if an index is out of range.
    #[wasm_bindgen(js_name = checkIndices)]
    pub async fn check_indices(&self, indices: Vec<i32>, len: usize) -> Result<(), JsError> {
        let indices = Tensor::<1, Int>::from_data(&indices[..], &self.device);
        Ok(burn_scan::check_indices_async(&indices, len).await?)
    }

    /// Runs the benchmark's report, and after each workload calls `on_report` with all of it so far.
    pub async fn report(&self, on_report: &Function) -> Result<(), JsError> {
        let send = |rows: &[Row]| {
            let shown = rows.iter().map(|row| ShownRow {
                row,
                cells: row.cells().into(),
                is_wrong: row.is_wrong(),
            });
            call(on_report, &Report { verdict: report::verdict(rows), rows: shown.collect() })
        };
        report::run(&self.device, self.buffer_bytes, send).await.map(drop).map_err(to_js)
    }

    /// Calls `on_loss` after each step.
    pub async fn train(&self, steps: usize, on_loss: &Function) -> Result<(), JsError> {
        training::run(&self.device, steps, |loss| call(on_loss, &loss)).await.map_err(to_js)
    }
}

#[derive(Serialize)]
struct Report<'a> {
    verdict: String,
    rows: Vec<ShownRow<'a>>,
}

#[derive(Serialize)]
struct ShownRow<'a> {
    row: &'a Row,
    cells: Vec<String>,
    is_wrong: bool,
}

#[derive(Serialize)]
struct Contents {
    version: &'static str,
    operators: Vec<&'static str>,
    workloads: &'static [Workload],
    headings: &'static [&'static str],
    terms: &'static [(&'static str, &'static str)],
}

/// What this build can check and time.
#[wasm_bindgen]
pub fn contents() -> Result<JsValue, JsError> {
    Ok(serde_wasm_bindgen::to_value(&Contents {
        version: report::VERSION,
        operators: operators::ALL.map(|(name, _)| name).into(),
        workloads: &report::WORKLOADS,
        headings: &report::HEADINGS,
        terms: &report::TERMS,
    })?)
}

fn call(callback: &Function, argument: &impl Serialize) -> Result<()> {
    let argument = serde_wasm_bindgen::to_value(argument).map_err(|error| anyhow!("{error}"))?;
    let outcome = callback.call1(&JsValue::NULL, &argument);
    outcome.map(drop).map_err(|error| anyhow!("{error:?}")).context("a callback threw")
}

fn to_js(error: anyhow::Error) -> JsError {
    JsError::new(&format!("{error:#}"))
}
