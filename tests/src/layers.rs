//! Imports run one way, so that a file's folder tells what it may use.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/burn-scan/src");

/// Each folder, and what it may use beside itself. The first that holds a file applies to it.
const LAYERS: [(&str, &[&str]); 9] = [
    ("ops", &["backends", "call", "algebra"]),
    ("backends", &["cpu", "gpu", "call", "algebra"]),
    ("cpu", &["call", "algebra"]),
    // The GPU's results are compared with the CPU's.
    ("gpu/tests", &["cpu", "gpu", "call", "algebra"]),
    (
        "gpu/scan/routines",
        &[
            "gpu::scan::components",
            "gpu::device::limits",
            "gpu::arithmetic::opaque",
            "gpu::device::view",
            "algebra",
        ],
    ),
    (
        "gpu/scan/components",
        &["gpu::arithmetic", "gpu::device::limits", "gpu::device::view", "algebra"],
    ),
    ("gpu", &["call", "algebra"]),
    ("call", &["algebra"]),
    ("algebra", &[]),
];

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    let entries = read_dir(path).expect("a folder");
    entries.flat_map(|entry| files_under(entry.expect("an entry").path())).collect()
}

#[test]
fn no_folder_uses_one_above_it() {
    for file in files_under(SOURCE.into()) {
        let name = file.strip_prefix(SOURCE).expect("a source file");
        if name == Path::new("lib.rs") {
            continue;
        }
        let layer = LAYERS.iter().find(|(folder, _)| name.starts_with(folder));
        let (folder, below) = layer.unwrap_or_else(|| panic!("{name:?} is in no layer"));
        let own = folder.replace('/', "::");
        // Only a path from the crate's root may leave a layer.
        let is_top = name == Path::new(folder).join("mod.rs") && *folder != "gpu/tests";
        let escape = if is_top { "super::" } else { "super::super" };
        let text = read_to_string(&file).expect("text");
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let allowed = |path: &str| {
                path.starts_with(&own) || below.iter().any(|other| path.starts_with(other))
            };
            assert!(
                line.split("crate::").skip(1).all(allowed) && !line.contains(escape),
                "{name:?}: {line}"
            );
        }
    }
}
