//! Every call gives on a remote server what it gives on that server's own device.

use super::entry::{SMALL, assert_arrays, dense, read};
use super::table;
use crate::support::devices::{flex, wgpu};
use crate::support::server::Server;
use crate::support::*;

fn assert_same_as_local(server: &Server, local: &Device) {
    let remote = server.connect("client");
    for entry in table() {
        let inputs = entry.inputs(SMALL);
        let [got, expected] =
            [&remote, local].map(|device| read(entry.both_passes(dense(&inputs, device), false)));
        // Only a local CPU leaves the ignored rows out of this call's products, which then round differently.
        let leaves_rows_out = entry.function == "linear_cross_entropy" && *local == flex();
        assert_arrays(&got, &expected, if leaves_rows_out { 1e-6 } else { 0. }, &entry);
    }
}

#[test]
fn every_call_runs_on_a_cpu_server() {
    assert_same_as_local(&Server::on_flex(), &flex());
}

#[test]
#[ignore = "needs a GPU"]
fn every_call_runs_on_a_gpu_server() {
    assert_same_as_local(&Server::on_wgpu(), &wgpu());
}
