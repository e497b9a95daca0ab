//! Programs in other languages that the tests talk to.
