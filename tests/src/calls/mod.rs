//! One table of the public calls, and the checks that each of them must pass.

mod array;
mod capture;
mod entry;
mod malformed;
mod memory;
mod remote;
mod results;
mod table;
mod threads;

use table::table;

/// These set the crate up, and compute nothing.
const NOT_CALLS: [&str; 2] = ["install", "register_scan_ops"];

#[test]
fn every_public_function_has_an_entry() {
    let source = include_str!("../../../crates/burn-scan/src/lib.rs");
    let exports = source.split("pub use ").skip(1).filter_map(|rest| rest.split(';').next());
    let names = exports
        .flat_map(|export| export.rsplit("::").take(1))
        .flat_map(|list| list.split(['{', ',', '}']))
        .map(str::trim);
    let mut functions = Vec::from_iter(
        names.filter(|name| name.starts_with(char::is_lowercase) && *name != "force"),
    );
    let mut entered = Vec::from_iter(table().iter().map(|entry| entry.function).chain(NOT_CALLS));
    for names in [&mut functions, &mut entered] {
        names.sort_unstable();
        names.dedup();
    }
    assert_eq!(functions, entered);
}
