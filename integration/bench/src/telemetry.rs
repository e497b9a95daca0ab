//! Switches telemetry on, for the measures of what it costs.

use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::prelude::*;

use crate::plan::Measure;

pub fn install(measure: Measure) -> Result<()> {
    match measure {
        Measure::HandlerMetrics => {
            let recorder =
                PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0])?.install_recorder()?;
            std::thread::spawn(move || {
                loop {
                    std::thread::sleep(Duration::from_millis(500));
                    recorder.run_upkeep();
                }
            });
        }
        // Every span is sampled. None is exported, since that cost is the exporter's.
        Measure::HandlerTraces => {
            let tracer = SdkTracerProvider::builder().build().tracer("bench");
            tracing_subscriber::registry()
                .with(tracing_opentelemetry::layer().with_tracer(tracer))
                .try_init()?;
        }
        _ => {}
    }
    Ok(())
}
