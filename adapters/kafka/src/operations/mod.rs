//! Listing, looking at and moving groups, through clients that join none. Everything below this file blocks.

mod heads;
mod inspect;
mod list;
mod seek;

use std::sync::Arc;

use anymq_core::{
    Figures, GroupSpec, Listing, Operations, Position, Purpose, QueueMessage, Result, Scope, async_trait,
};

use crate::connection::Connection;

pub(crate) struct Operator(pub(crate) Arc<Connection>);

#[async_trait]
impl Operations for Operator {
    async fn list(&self, scope: &Scope) -> Result<Listing> {
        self.0.run(scope.clone(), |connection, scope| list::list(connection, scope.topic())).await
    }

    async fn inspect(&self, groups: &[GroupSpec], purpose: Purpose) -> Result<Vec<Option<Figures>>> {
        let arguments = (groups.to_vec(), purpose);
        self.0
            .run(arguments, |connection, (groups, purpose)| inspect::inspect(connection, groups, *purpose))
            .await
    }

    async fn peek(&self, group: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        self.0
            .run((group.clone(), count), |connection, (group, count)| heads::peek(connection, group, *count))
            .await
    }

    async fn seek(&self, group: &GroupSpec, to: Position) -> Result<()> {
        self.0.run((group.clone(), to), |connection, (group, to)| seek::seek(connection, group, *to)).await
    }
}
