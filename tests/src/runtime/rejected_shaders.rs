//! A large `cumsum` with the default tuning, on a driver that rejects some of its shaders.
//!
//! Mesa's software OpenGL driver passes for a card under another name, so the tuner runs as it does on one.
//! The driver can also write out each shader, and take another from a file with the same name.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::support::devices::{flex, wgpu};
use crate::support::own_process::printed_in_own_process;
use crate::support::*;

/// The smallest size that is tuned. Its inferred plan is two passes, and the others have other kernels.
const SHAPE: [usize; 2] = [16, 1 << 18];
const OPENGL: [(&str, &str); 3] = [
    ("VK_DRIVER_FILES", "/nonexistent"),
    ("VK_ICD_FILENAMES", "/nonexistent"),
    ("LIBGL_ALWAYS_SOFTWARE", "1"),
];
const AS_A_CARD: (&str, &str) = ("force_gl_renderer", "Mock GPU");

struct Plans;

impl Log for Plans {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "burn_scan::plan"
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let outcome = if record.level() == Level::Warn { "rejected" } else { "chosen" };
            // The test's own output would miss what the device's thread prints.
            let line = format!("{outcome}: {}\n", record.args());
            std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes()).expect("a pipe");
        }
    }

    fn flush(&self) {}
}

/// Scans an input that is held and then one that is not, and prints how each call ended.
fn scan_twice() {
    log::set_logger(&Plans).expect("the only logger");
    log::set_max_level(LevelFilter::Debug);
    let (x, device) = (Random::new(0).signed(SHAPE), wgpu());
    let expected = cumsum(x.floats(&flex()), 1).into_data();
    let held = x.floats(&device);
    for input in [held.clone(), x.floats(&device)] {
        match cumsum(input, 1).try_into_data() {
            Ok(sums) => {
                assert!(sums == expected);
                println!("the call succeeded");
            }
            Err(_) => println!("the call failed"),
        }
    }
    assert!(held.into_data() == x.floats(&flex()).into_data());
}

/// What [`scan_twice`] prints in another process, with Mesa's `variable` set to `folder`.
fn run(as_a_card: bool, variable: &str, folder: &Path) -> Option<String> {
    let mut variables = Vec::from(OPENGL);
    variables.push((variable, folder.to_str().expect("a plain path")));
    variables.extend(as_a_card.then_some(AS_A_CARD));
    printed_in_own_process(&variables, scan_twice)
}

/// The scan's shaders, which are those with a barrier. wgpu has its own, and opens no device without them.
fn shaders_used(as_a_card: bool) -> Option<BTreeSet<OsString>> {
    let folder = tempfile::tempdir().expect("a folder");
    run(as_a_card, "MESA_SHADER_DUMP_PATH", folder.path())?;
    let files = fs::read_dir(&folder).expect("a folder").map(|file| file.expect("a file"));
    let scans =
        files.filter(|file| fs::read_to_string(file.path()).expect("text").contains("barrier()"));
    Some(scans.map(|file| file.file_name()).collect())
}

fn run_without<'a>(shaders: impl IntoIterator<Item = &'a OsString>) -> String {
    let folder = tempfile::tempdir().expect("a folder");
    for name in shaders {
        fs::write(folder.path().join(name), "This does not compile.").expect("a file");
    }
    run(true, "MESA_SHADER_READ_PATH", folder.path()).expect("the parent process")
}

#[test]
#[ignore = "needs Mesa's OpenGL driver"]
fn a_call_takes_a_plan_that_compiles_and_its_input_stays_whole() {
    let Some(inferred) = shaders_used(false) else { return };
    let tuned = shaders_used(true).expect("the parent process");
    let count = |printed: &str, words: &str| printed.matches(words).count();

    let printed = run_without(tuned.difference(&inferred));
    assert!(count(&printed, "rejected:") > 0, "{printed}");
    assert_eq!(count(&printed, "chosen: two passes"), 2, "{printed}");
    assert_eq!(count(&printed, "the call succeeded"), 2, "{printed}");

    let printed = run_without(&inferred);
    assert_eq!(count(&printed, "chosen: whole lanes"), 2, "{printed}");
    assert_eq!(count(&printed, "the call succeeded"), 2, "{printed}");

    let printed = run_without(tuned.union(&inferred));
    assert_eq!(count(&printed, "the call failed"), 2, "{printed}");
}
