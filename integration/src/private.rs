//! Brokers that a test starts for itself.
