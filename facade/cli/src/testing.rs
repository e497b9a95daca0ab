//! What the unit tests share.

use std::{env, process, thread};

const IS_CHILD: &str = "ANYMQ_TEST_IS_CHILD";

/// What `work` writes to stderr. To capture that, the calling test is run again in a child process, which ends after
/// `work`. So a test can call this only once.
pub(crate) fn stderr_of(work: impl FnOnce()) -> String {
    if env::var_os(IS_CHILD).is_some() {
        work();
        process::exit(0);
    }
    // The test harness names each thread after its test.
    let test = thread::current().name().unwrap().to_owned();
    let mut command = process::Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture"]).env(IS_CHILD, "1").env("NO_COLOR", "1");
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "no test is named {test}");
    stderr
}
