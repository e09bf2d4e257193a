//! The signals that end a command.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use oda::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) const INTERRUPTED: u8 = 130;
const TERMINATED: u8 = 143;
/// How long a command gets to begin its own shutdown, and then to exit after it.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopSignal {
    /// Ctrl-C: the turn is cancelled.
    Interrupt,
    /// The process is to end. The turn goes on when the chat is next opened.
    Terminate,
}

impl StopSignal {
    /// As a shell reports the signal.
    pub(crate) fn exit_code(self) -> ExitCode {
        ExitCode::from(if self == Self::Interrupt { INTERRUPTED } else { TERMINATED })
    }
}

/// Ends the process after [`StopSignal::Terminate`], or once `closed` resolves, if the command does not.
/// It cannot while it is blocked in a write that nobody reads.
pub(crate) fn enforce_termination(
    oda: Runtime,
    closed: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let mut signals = Signals::listen()?;
    tokio::spawn(async move {
        tokio::select! {
            () = async { while signals.next().await != StopSignal::Terminate {} } => {}
            () = closed => {}
        }
        tokio::time::sleep(GRACE).await;
        oda.shutdown().await;
        tokio::time::sleep(GRACE).await;
        let _ = crossterm::terminal::disable_raw_mode();
        std::process::exit(TERMINATED.into());
    });
    Ok(())
}

/// Listens from now on, and resolves at the first signal of any kind.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut signals = Signals::listen()?;
    Ok(async move {
        signals.next().await;
    })
}

pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// None under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub(crate) async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.interrupt.recv() => StopSignal::Interrupt,
            _ = self.terminate.recv() => StopSignal::Terminate,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => StopSignal::Terminate,
        }
    }
}

#[expect(unsafe_code, reason = "nothing safe reads how a signal is handled")]
fn ignores_hangups() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
