//! The messages, and the phases in which they are counted.

use anymq::QueueMessage;

/// The benchmark's message: 1 KiB and three headers.
pub fn message() -> QueueMessage {
    QueueMessage::new(vec![b'x'; 1024])
        .with_header("tenant", "acme")
        .with_header("origin", "checkout-eu")
        .with_header("trace", "4bf92f3577b34da6")
}

/// Counts this work as a phase of so many messages.
pub async fn count<T>(title: &str, messages: usize, work: impl Future<Output = T>) -> T {
    end_phase("", 0);
    let outcome = work.await;
    end_phase(title, messages);
    outcome
}

/// Callgrind writes its counts to a new file whenever this is called. The line says what that file holds.
#[inline(never)]
fn end_phase(title: &str, messages: usize) {
    println!("{messages} {title}");
}
