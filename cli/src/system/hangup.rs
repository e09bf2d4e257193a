//! Noticing that the terminal has closed, which does not always bring a signal.

use std::io::{self, IsTerminal};
use std::time::Duration;

const CHECK_EVERY: Duration = Duration::from_millis(100);

/// Whether standard input and output are both a terminal. One that has closed no longer is.
pub(crate) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Resolves once the terminal has closed.
pub(crate) async fn closed() {
    while has_terminal() {
        tokio::time::sleep(CHECK_EVERY).await;
    }
    let _ = block_input();
}

/// Makes every later read of standard input wait for ever. crossterm repeats a failed read without
/// a pause and cannot be interrupted, so it would use a whole core for as long as the process lives.
fn block_input() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    std::mem::forget(writer);
    Ok(rustix::stdio::dup2_stdin(reader)?)
}
