//! What the handler of a typed topic is given.

use std::ops::{Deref, DerefMut};

use anymq_core::QueueMessage;

use crate::delivery::Delivery;

/// One attempt at one message, with its payload decoded. It derefs to the `T`.
#[derive(Clone, Debug)]
pub struct Typed<T> {
    value: T,
    delivery: Delivery,
}

impl<T> Typed<T> {
    /// For the unit tests of a handler: a first attempt at this value. Its message has an id, and no payload.
    pub fn new(value: T) -> Self {
        Self::from_parts(value, Delivery::new(QueueMessage::default()))
    }

    /// The same with a delivery of your own, as for a later attempt or a header.
    pub fn from_parts(value: T, delivery: Delivery) -> Self {
        Self { value, delivery }
    }

    /// The attempt, and the message with its properties.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// Takes the value.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// Takes the value and the delivery.
    pub fn into_parts(self) -> (T, Delivery) {
        (self.value, self.delivery)
    }
}

impl<T> Deref for Typed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Typed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
