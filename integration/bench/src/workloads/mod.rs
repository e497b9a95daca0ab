//! What a child process does and times.

mod calls;
mod echo;
mod envelope;
mod messages;
mod stripped_memory;
mod stripped_server;

use anyhow::Result;

use crate::{
    plan::{Backend, Contender, Run, Workload},
    process,
    record::Figures,
    telemetry,
};

pub async fn run(run: Run) -> Result<Figures> {
    telemetry::install(run.measure)?;
    let mut figures = match run.shape().workload {
        Workload::Backlog => messages::backlog(&run).await,
        Workload::Relay => messages::relay(&run).await,
        Workload::Calls if run.contender == Contender::Anymq => calls::invoke(&run).await,
        Workload::Calls if run.backend == Backend::Memory => stripped_memory::call(&run).await,
        Workload::Calls => echo::call(&run).await,
        Workload::Idle => messages::idle(&run).await,
        Workload::Stream => calls::stream(&run).await,
    }?;
    figures.set("peak_mib", process::peak_mib()?);
    Ok(figures)
}
