//! For tests that would disturb their neighbours, or be disturbed by them.

use std::process::Command;

const IS_CHILD: &str = "BURN_SCAN_TEST_CHILD";
/// Names the emulator that the tests run under, which a child needs too.
const RUNNER: &str = "BURN_SCAN_TEST_RUNNER";

/// Runs the calling test again, alone in a process with these variables, and there runs `body`.
pub fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    printed_in_own_process(variables, body);
}

/// [`in_own_process`], which gives what that process printed. Within it, this gives `None`.
pub fn printed_in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    if std::env::var_os(IS_CHILD).is_some() {
        body();
        return None;
    }
    let binary = std::env::current_exe().expect("a test binary").into_os_string();
    let mut words = std::env::var_os(RUNNER).into_iter().chain([binary]);
    let child = Command::new(words.next().expect("a program"))
        .args(words)
        .args(["--show-output", "--include-ignored", "--exact"])
        .args([std::thread::current().name().expect("a test's thread")])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .expect("a child process");
    let printed = String::from_utf8_lossy(&child.stdout).into_owned();
    assert!(child.status.success() && printed.contains(" 1 passed"), "{child:?}");
    Some(printed)
}
