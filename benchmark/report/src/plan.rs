//! The plan of a call, as the crate logs it.

use std::sync::{Mutex, Once};

use anyhow::Result;
use burn::tensor::Device;
use log::{LevelFilter, Log, Metadata, Record};

use crate::side::finish;

static LISTEN: Once = Once::new();
static PLANS: Plans = Plans(Mutex::new(Vec::new()));

struct Plans(Mutex<Vec<String>>);

impl Log for Plans {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "burn_scan::plan"
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            self.0.lock().expect("no logger panics").push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// The result of `call`, and the first plan that it logs. Any others are those of its parts.
pub async fn of<T>(device: &Device, call: impl FnOnce() -> T) -> Result<(T, String)> {
    LISTEN.call_once(|| log::set_logger(&PLANS).expect("the only logger"));
    log::set_max_level(LevelFilter::Debug);
    let result = call();
    let finished = finish(device).await;
    log::set_max_level(LevelFilter::Off);
    let plan = PLANS.0.lock().expect("no logger panics").drain(..).next();
    finished.map(|()| (result, plan.unwrap_or_default()))
}
