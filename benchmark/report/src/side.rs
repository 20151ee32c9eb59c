//! One way of doing a workload, and its timing.

use std::any::Any;

use anyhow::Result;
use burn::tensor::Device;
use web_time::{Duration, Instant};

/// The allocator's state moves CPU figures, so the sides take turns.
pub const ROUNDS: usize = 3;
const GPU_BATCH: usize = 10;
/// A call this slow is timed once.
pub const SLOW_MS: f64 = 400.;
const SAMPLING: Duration = Duration::from_millis(40);
/// A browser's clock may tick only once in a millisecond, so there a sample must last for several ticks.
const SHORTEST_SAMPLE_MS: f64 = if cfg!(target_family = "wasm") { 5. } else { 0. };

/// The timed part. Its result is dropped after the clock stops.
type Call<'a> = Box<dyn FnOnce() -> Box<dyn Any> + 'a>;

pub struct Side<'a> {
    pub name: &'static str,
    prepare: Box<dyn Fn() -> Call<'a> + 'a>,
}

impl<'a> Side<'a> {
    /// Only `call` is timed, on a new result of `prepare` each time.
    pub fn new<I: 'a, O: Any>(
        name: &'static str,
        prepare: impl Fn() -> I + 'a,
        call: impl Fn(I) -> O + Clone + 'a,
    ) -> Self {
        let prepare = move || -> Call<'a> {
            let (input, call) = (prepare(), call.clone());
            Box::new(move || Box::new(call(input)))
        };
        Self { name, prepare: Box::new(prepare) }
    }

    /// Median milliseconds. A GPU gets a batch of calls between two waits, which hides its latency.
    pub async fn time(&self, device: &Device, is_gpu: bool) -> Result<f64> {
        let sample = async |batch: usize| -> Result<f64> {
            let calls: Vec<Call> = (0..batch).map(|_| (self.prepare)()).collect();
            finish(device).await?;
            let (start, mut _result) = (Instant::now(), None);
            for call in calls {
                // Fusion would skip work whose result is dropped before it runs.
                let result = call();
                device.flush()?;
                _result = Some(result);
            }
            finish(device).await?;
            Ok(start.elapsed().as_secs_f64() * 1e3 / batch as f64)
        };
        // A GPU's first call compiles its kernels.
        if is_gpu {
            sample(1).await?;
        }
        let once = sample(1).await?;
        if once > SLOW_MS {
            return Ok(once);
        }
        let mut batch = if is_gpu && once <= 20. { GPU_BATCH } else { 1 };
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < 3 || start.elapsed() < SAMPLING {
            let ms = sample(batch).await?;
            if ms * batch as f64 >= SHORTEST_SAMPLE_MS {
                samples.push(ms);
            } else {
                batch *= 2;
            }
        }
        Ok(median(samples))
    }
}

/// Waits for the device's queue. A browser cannot block, so there a read at its end is awaited.
pub async fn finish(device: &Device) -> Result<()> {
    cfg_select! {
        target_family = "wasm" => {
            burn::Tensor::<1>::ones([1], device).into_data_async().await?;
        }
        _ => { device.sync()?; }
    }
    Ok(())
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
