//! The conformance suite of anymq: what every backend must do, as tests that any backend can run.
//!
//! One line in a test file makes a test of each case:
//!
//! ```no_run
//! # use anymq_memory::MemoryBackend as MyBackend;
//! anymq_testkit::conformance!(anymq_testkit::Target::new(MyBackend::default(), Default::default()));
//! ```
//!
//! Or [`Target::run`] runs them all in one call. Cases use unique names and remove what they create. A case that needs
//! a feature which the backend says it lacks tests the refusal instead; none is skipped.

mod cases;
mod kit;
mod seen;
mod tap;
mod target;

#[doc(hidden)]
pub use seen::{Seen, eventually};
pub use target::{Report, Target};

/// The samples in the README and the manual are compiled as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/adapters.md")]
#[doc = include_str!("../../../docs/brokers/rocketmq.md")]
#[doc = include_str!("../../../docs/calls.md")]
#[doc = include_str!("../../../docs/delivery.md")]
#[doc = include_str!("../../../docs/handlers.md")]
#[doc = include_str!("../../../docs/recipes.md")]
#[doc = include_str!("../../../docs/security.md")]
struct Samples;

/// Makes one `#[test]` for each case. The argument gives the [`Target`], and is evaluated anew for each.
#[macro_export]
macro_rules! conformance {
    (@tests $target:expr; $($module:ident $_needs:tt { $($case:ident $([$($_feature:ident),*])?,)* })*) => {$($(
        #[test]
        fn $case() -> ::std::result::Result<(), ::std::string::String> {
            $crate::Target::block_on_case(&$target, ::std::stringify!($case))
        }
    )*)*};
    ($target:expr) => {
        $crate::with_cases!($crate::conformance, @tests $target);
    };
}
