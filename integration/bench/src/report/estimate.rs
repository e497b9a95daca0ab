//! A figure or a ratio, with its 95% confidence interval.
//!
//! Noise multiplies a rate, so all is worked out on logarithms: the value is a geometric mean, and the interval is Student's,
//! or Welch's for a ratio of two figures that were not measured in the same rounds.

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

#[derive(Clone, Copy)]
pub struct Estimate {
    log_mean: f64,
    /// That of the mean. It is NaN after a single run.
    variance: f64,
    degrees_of_freedom: f64,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Option<Self> {
        let (logs, count) =
            (values.iter().map(|value| value.max(f64::MIN_POSITIVE).ln()), values.len() as f64);
        (!values.is_empty()).then(|| Self {
            log_mean: logs.clone().mean(),
            variance: logs.variance() / count,
            degrees_of_freedom: count - 1.0,
        })
    }

    pub fn over(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let weight = |part: Self| part.variance.powi(2) / part.degrees_of_freedom;
        Self {
            log_mean: self.log_mean - other.log_mean,
            variance,
            degrees_of_freedom: variance.powi(2) / (weight(self) + weight(other)),
        }
    }

    pub fn value(self) -> f64 {
        self.log_mean.exp()
    }

    /// The interval reaches from the value divided by this to the value times this. It takes two runs.
    pub fn margin(self) -> Option<f64> {
        let quantile = StudentsT::new(0.0, 1.0, self.degrees_of_freedom).ok()?.inverse_cdf(0.975);
        Some((quantile * self.variance.sqrt()).exp())
    }
}
