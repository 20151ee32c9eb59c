//! Other frameworks, timed in turn with ours by `peers.py` in one long-lived interpreter.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

const SCRIPTS: [(&str, &str); 4] = [
    ("peers.py", include_str!("../peers.py")),
    ("attention.py", include_str!("../attention.py")),
    ("models.py", include_str!("../models.py")),
    ("onnx_peer.py", include_str!("../onnx_peer.py")),
];

/// A workload along dim 1 of `shape`, or a model and its sizes.
#[derive(Clone, Copy, Serialize)]
pub struct Request<'a> {
    pub operator: &'a str,
    pub backward: bool,
    pub shape: &'a [usize],
    /// A list, or one for each output element.
    pub indices: &'a [i32],
}

pub struct Peers {
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    _scripts: TempDir,
}

impl Peers {
    /// The script ends when its input closes.
    pub fn start(python: &Path, gpu: bool, variables: &[(&str, &str)]) -> Result<Self> {
        // The scripts are part of the program, so that it can be copied to another machine.
        let scripts = TempDir::new()?;
        for (name, text) in SCRIPTS {
            std::fs::write(scripts.path().join(name), text)?;
        }
        let mut child = Command::new(python)
            .arg(scripts.path().join("peers.py"))
            .arg(if gpu { "cuda" } else { "cpu" })
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {python:?}"))?;
        let (requests, answers) =
            child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { requests, answers: BufReader::new(answers), _scripts: scripts })
    }

    /// Each peer's figure by its name. `unit` is `ms` or `KiB`.
    pub fn measure(&mut self, unit: &str, request: &Request) -> Result<BTreeMap<String, f64>> {
        const STOPPED: &str = "the peer script stopped, for the reason above";
        writeln!(self.requests, "{}", serde_json::to_string(&(unit, request))?).context(STOPPED)?;
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, STOPPED);
        Ok(serde_json::from_str(&answer)?)
    }
}
