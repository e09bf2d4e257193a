//! The signals that end `oda chat` and `oda run`.

use std::io;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Ctrl-C: the turn is cancelled.
    Interrupt,
    /// The process is to end. The turn goes on when the chat is next opened.
    Terminate,
}

impl Stop {
    /// As a shell reports the signal.
    pub(crate) fn exit_code(self) -> ExitCode {
        ExitCode::from(if self == Self::Interrupt { 130 } else { 143 })
    }
}

#[cfg(unix)]
pub(crate) struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let (interrupt, terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(Self([interrupt, terminate, signal(SignalKind::hangup())?]))
    }

    pub(crate) async fn next(&mut self) -> Stop {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Stop::Interrupt,
            _ = terminate.recv() => Stop::Terminate,
            _ = hangup.recv() => Stop::Terminate,
        }
    }
}

#[cfg(windows)]
pub(crate) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub(crate) async fn next(&mut self) -> Stop {
        self.0.recv().await;
        Stop::Interrupt
    }
}
