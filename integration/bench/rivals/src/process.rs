//! This process and its machine, as Linux shows them.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// Ends the process at an error, from whichever task meets it, so that no other task waits in vain.
pub fn or_exit<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        std::process::exit(1)
    })
}

/// Measures the time that passes, and the CPU time of all threads.
pub struct Stopwatch(Instant, Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), cpu_time())
    }

    pub fn wall(&self) -> Duration {
        self.0.elapsed()
    }

    pub fn cpu(&self) -> Duration {
        cpu_time() - self.1
    }
}

#[expect(unsafe_code, reason = "std has no CPU clock, and /proc counts in steps of 10 ms")]
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the one write.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    assert_eq!(status, 0, "Linux has a CPU clock for each process");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Sets `TCP_NODELAY` on every TCP socket that the process has open.
#[expect(unsafe_code, reason = "the pulsar crate neither sets the option nor shows its sockets")]
pub fn turn_nagle_off() -> Result<()> {
    let on: libc::c_int = 1;
    for entry in fs::read_dir("/proc/self/fd")? {
        let descriptor = entry?.file_name().to_string_lossy().parse()?;
        let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
        // SAFETY: `value` is valid for `size` bytes. On anything but a TCP socket the call fails and does nothing.
        unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_NODELAY, value, size) };
    }
    Ok(())
}

/// The most resident memory so far. `getrusage` would count the parent's too.
pub fn peak_mib() -> Result<f64> {
    mib("/proc/self/status", "VmHWM")
}

pub fn machine() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let (cores, memory) = (std::thread::available_parallelism()?, mib("/proc/meminfo", "MemTotal")? / 1024.0);
    Ok(format!("{cores} cores of {model}, {memory:.0} GiB"))
}

fn mib(file: &str, name: &str) -> Result<f64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
    Ok(value.with_context(|| format!("{file} has no {name}"))?.1.trim().into())
}
