//! The transport over a child's standard streams: one message to a line.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::service::RoleClient;
use rmcp::transport::Transport;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Mutex;

use super::decode::{self, MAX_MESSAGE_BYTES, Outline, TOO_LARGE, UNREADABLE};
use super::numbers;

pub(super) struct StdioTransport {
    /// None once it is closed.
    writer: Arc<Mutex<Option<ChildStdin>>>,
    reader: BufReader<ChildStdout>,
    line: PartialLine,
    decoded: VecDeque<ServerJsonRpcMessage>,
    unanswered: HashSet<RequestId>,
}

/// The line that is being read.
enum PartialLine {
    Kept(Vec<u8>),
    TooLarge(Outline),
}

impl PartialLine {
    fn extend(&mut self, bytes: &[u8]) {
        match self {
            Self::Kept(line) if line.len() + bytes.len() > MAX_MESSAGE_BYTES => {
                let mut outline = Outline::default();
                outline.extend(line);
                outline.extend(bytes);
                *self = Self::TooLarge(outline);
            }
            Self::Kept(line) => line.extend(bytes),
            Self::TooLarge(outline) => outline.extend(bytes),
        }
    }

    fn take(&mut self) -> Vec<ServerJsonRpcMessage> {
        match std::mem::replace(self, Self::Kept(Vec::new())) {
            Self::Kept(line) => decode::messages(&line),
            Self::TooLarge(outline) => Vec::from_iter(outline.failure(TOO_LARGE)),
        }
    }
}

impl StdioTransport {
    pub(super) fn new(output: ChildStdout, input: ChildStdin) -> Self {
        Self {
            writer: Arc::new(Mutex::new(Some(input))),
            reader: BufReader::new(output),
            line: PartialLine::Kept(Vec::new()),
            decoded: VecDeque::new(),
            unanswered: HashSet::new(),
        }
    }

    fn accept(&mut self, message: ServerJsonRpcMessage) {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            // One side could not parse a message, and nothing shows which call that leaves waiting.
            JsonRpcMessage::Error(lost)
                if lost.id.is_none()
                    && [UNREADABLE, ErrorCode::PARSE_ERROR].contains(&lost.error.code) =>
            {
                let mut error = lost.error.clone();
                error.code = UNREADABLE;
                let fail = |id| ServerJsonRpcMessage::error(error.clone(), Some(id));
                return self.decoded.extend(self.unanswered.drain().map(fail));
            }
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        if let Some(id) = answered {
            self.unanswered.remove(id);
        }
        self.decoded.push_back(message);
    }
}

impl Transport<RoleClient> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        if let JsonRpcMessage::Request(request) = &message {
            self.unanswered.insert(request.id.clone());
        } else if let JsonRpcMessage::Notification(sent) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &sent.notification
            && let Some(id) = &cancelled.params.request_id
        {
            self.unanswered.remove(id);
        }
        let (writer, line) = (self.writer.clone(), numbers::encode(&message) + "\n");
        async move {
            let mut writer = writer.lock().await;
            writer.as_mut().ok_or(io::ErrorKind::NotConnected)?.write_all(line.as_bytes()).await
        }
    }

    /// Dropping the future loses nothing.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while self.decoded.is_empty() {
            let bytes = self.reader.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?;
            let end = memchr::memchr(b'\n', bytes);
            self.line.extend(&bytes[..end.unwrap_or(bytes.len())]);
            let read = end.map_or(bytes.len(), |end| end + 1);
            self.reader.consume(read);
            if end.is_some() {
                for message in self.line.take() {
                    self.accept(message);
                }
            }
        }
        self.decoded.pop_front()
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.lock().await.take();
        Ok(())
    }
}
