//! A device under test: its inputs, its sides, and their comparison.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::{Device, Tensor, read_sync};
use rayon::prelude::*;
use report::side::{ROUNDS, SLOW_MS, Side, median};
use report::{duplicate, random};
use transformer::device::Backend;

use crate::memory;
use crate::models::operators::{ATOMIC, BUILT_IN, Operators};
use crate::peers::{Peers, Request};
use crate::table::Row;
use crate::upstream::root;

/// The bytes that a thread copies or negates at a time.
const PART: usize = 1 << 20;

pub type Operator<'a> = &'a dyn Fn(Tensor<3>) -> Tensor<3>;

pub struct Bench {
    pub backend: Backend,
    pub device: Device,
    pub shrink: usize,
    /// Only the steps whose names contain this are run.
    pub model: String,
    peers: Option<RefCell<Peers>>,
    /// The most `elements * len` for which Burn's scan takes about a second.
    burn_budget: f64,
}

impl Bench {
    pub fn new(
        backend: Backend,
        device: Device,
        shrink: usize,
        peers: Option<Peers>,
    ) -> Result<Self> {
        let gpu = backend == Backend::Wgpu;
        let peers = peers.map(RefCell::new);
        let mut bench = Self {
            backend,
            device,
            shrink,
            model: String::new(),
            peers,
            burn_budget: f64::INFINITY,
        };
        if gpu {
            bench.burn_budget = bench.measure_burn_budget()?;
        }
        Ok(bench)
    }

    /// Burn's GPU scan is quadratic: finds a size that takes long enough to time, and extrapolates.
    fn measure_burn_budget(&self) -> Result<f64> {
        let mut rows = 1;
        loop {
            let x = self.random([rows, 4096, 1]);
            let ms = self.time(&self.forward("Burn", &x, &|x| x.cumsum(1)))?;
            if ms > 20. || rows >= 4096 {
                return Ok((rows << 24) as f64 * 1e3 / ms);
            }
            rows *= 4;
        }
    }

    pub fn burn_can_scan(&self, shape: [usize; 3]) -> bool {
        shape.iter().product::<usize>() as f64 * shape[1] as f64 <= self.burn_budget
    }

    pub fn is_gpu(&self) -> bool {
        self.backend == Backend::Wgpu
    }

    /// A size that is 8 times as large on a GPU.
    pub fn scaled(&self, size: usize) -> usize {
        self.shrunk(size * if self.is_gpu() { 8 } else { 1 })
    }

    /// Half of [`Self::scaled`] on a GPU, for a workload that would otherwise pass the 2 GiB of a buffer.
    pub fn scaled_within_buffer(&self, size: usize) -> usize {
        self.scaled(size).div_ceil(if self.is_gpu() { 2 } else { 1 })
    }

    /// Burn's own operators, in their fastest form for this device.
    pub fn built_in(&self) -> &'static Operators {
        if self.is_gpu() { &ATOMIC } else { &BUILT_IN }
    }

    pub fn shrunk(&self, size: usize) -> usize {
        size.div_ceil(self.shrink)
    }

    pub fn random(&self, shape: [usize; 3]) -> Tensor<3> {
        random(&self.device, shape)
    }

    pub fn forward<'a>(
        &self,
        name: &'static str,
        x: &'a Tensor<3>,
        operator: Operator<'a>,
    ) -> Side<'a> {
        Side::new(name, || x.clone(), operator)
    }

    /// With an input that nothing else holds.
    pub fn forward_owned<'a>(
        &self,
        name: &'static str,
        x: &'a Tensor<3>,
        operator: Operator<'a>,
    ) -> Side<'a> {
        Side::new(name, || duplicate(x), operator)
    }

    /// The backward rule alone, on what `upstream` returns.
    pub fn backward<'a>(
        &self,
        name: &'static str,
        x: &'a Tensor<3>,
        operator: Operator<'a>,
        upstream: impl Fn() -> Tensor<3> + 'a,
    ) -> Side<'a> {
        let backend = self.backend;
        let prepare = move || root(backend, operator(tracked(x)), upstream());
        Side::new(name, prepare, |root: Tensor<1>| root.backward())
    }

    /// On the CPU, all threads copy into a fresh buffer. On a GPU, one elementwise operation.
    pub fn copy<'a>(&self, x: &'a Tensor<3>) -> Side<'a> {
        if self.is_gpu() {
            return Side::new("copy", move || x, duplicate);
        }
        let bytes: std::rc::Rc<[u8]> = x.to_data().as_bytes().into();
        Side::new(
            "copy",
            move || bytes.clone(),
            |from: std::rc::Rc<[u8]>| {
                let mut to = Vec::<u8>::with_capacity(from.len());
                let parts = to.spare_capacity_mut()[..from.len()]
                    .par_chunks_mut(PART)
                    .zip(from.par_chunks(PART));
                parts.for_each(|(to, from)| _ = std::hint::black_box(to.write_copy_of_slice(from)));
                to
            },
        )
    }

    /// The limit of any call in place: all threads negate an input that nothing else holds.
    pub fn pass<'a>(&self, x: &'a Tensor<3>) -> Side<'a> {
        if self.is_gpu() {
            return Side::new("pass", || duplicate(x), Tensor::neg);
        }
        let values = Vec::from_iter(x.to_data().iter::<f32>());
        let prepare = move || values.clone();
        Side::new("pass", prepare, |mut values: Vec<f32>| {
            let parts = values.par_chunks_mut(PART / size_of::<f32>());
            parts.for_each(|part| part.iter_mut().for_each(|value| *value = -*value));
            values
        })
    }

    /// The memory that one side takes, its result included.
    pub fn kibibytes<T: Send>(
        &self,
        side: &str,
        work: impl FnOnce() -> T + Send,
    ) -> Result<(String, f64)> {
        let bytes = match self.is_gpu() {
            true => memory::device_bytes(&self.device, work)?,
            false => memory::peak_bytes(work),
        };
        Ok((side.into(), bytes as f64 / 1024.))
    }

    pub fn kibibytes_of_peers(&self, request: Request) -> Result<BTreeMap<String, f64>> {
        let measure = |peers: &RefCell<Peers>| peers.borrow_mut().measure("KiB", &request);
        self.peers.as_ref().map_or(Ok(BTreeMap::new()), measure)
    }

    pub fn time(&self, side: &Side) -> Result<f64> {
        read_sync(side.time(&self.device, self.is_gpu()))
    }

    /// A side that turns out to be slow is timed only once.
    pub fn compare(
        &self,
        workload: String,
        sides: &[Side],
        request: Option<Request>,
    ) -> Result<Row> {
        self.take_turns(workload, sides, request, ROUNDS, SLOW_MS)
    }

    /// Times each side in every round, however long that takes.
    pub fn compare_slow(
        &self,
        workload: String,
        sides: &[Side],
        request: Request,
        rounds: usize,
    ) -> Result<Row> {
        self.take_turns(workload, sides, Some(request), rounds, f64::INFINITY)
    }

    fn take_turns(
        &self,
        workload: String,
        sides: &[Side],
        request: Option<Request>,
        rounds: usize,
        slow_ms: f64,
    ) -> Result<Row> {
        let mut samples: Vec<(String, Vec<f64>)> =
            sides.iter().map(|side| (side.name.into(), Vec::new())).collect();
        for _ in 0..rounds {
            for (side, (_, times)) in sides.iter().zip(&mut samples) {
                if times.iter().all(|&ms| ms <= slow_ms) {
                    times.push(self.time(side)?);
                }
            }
            if let Some((peers, request)) = self.peers.as_ref().zip(request) {
                for (peer, ms) in peers.borrow_mut().measure("ms", &request)? {
                    match samples.iter_mut().find(|(name, _)| *name == peer) {
                        Some((_, times)) => times.push(ms),
                        None => samples.push((peer, vec![ms])),
                    }
                }
            }
        }
        let figures = samples.into_iter().map(|(name, times)| (name, median(times))).collect();
        Ok(Row { workload, figures })
    }
}

pub fn tracked(x: &Tensor<3>) -> Tensor<3> {
    Tensor::from_inner(x.clone()).require_grad()
}
