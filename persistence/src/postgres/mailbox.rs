//! A node's queues of messages: those that it has received, and the datagrams that it is to send.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use crate::records::frames;
use crate::{MAX_DATAGRAM_BYTES, NodeId, PeerEvent, Records};

/// How many notifications' worth of datagrams may wait to be sent to one address.
const OUTGOING_PACKETS: usize = 256;
const INCOMING_DATAGRAMS: usize = 16_384;

pub(super) fn channel(node: NodeId) -> String {
    format!("oda_{}", node.0)
}

pub(super) struct Mailbox {
    pub(super) posted: Notify,
    lapses: mpsc::Sender<PeerEvent>,
    pub(super) messages: mpsc::Sender<PeerEvent>,
    datagrams: mpsc::Sender<PeerEvent>,
    /// The receiving ends of the three above.
    incoming: tokio::sync::Mutex<[mpsc::Receiver<PeerEvent>; 3]>,
    /// For each address, packets that each fit in a notification.
    outgoing: Mutex<BTreeMap<Option<NodeId>, Vec<Records>>>,
    pub(super) has_datagrams: Notify,
    pub(super) closed: CancellationToken,
}

impl Default for Mailbox {
    fn default() -> Self {
        let [lapses, messages, datagrams] = [1, 4, INCOMING_DATAGRAMS].map(mpsc::channel);
        Self {
            posted: Notify::new(),
            incoming: [lapses.1, messages.1, datagrams.1].into(),
            lapses: lapses.0,
            messages: messages.0,
            datagrams: datagrams.0,
            outgoing: Mutex::default(),
            has_datagrams: Notify::new(),
            closed: CancellationToken::new(),
        }
    }
}

impl Mailbox {
    pub(super) fn report_lapse(&self) {
        // One that is still unread says the same.
        let _ = self.lapses.try_send(PeerEvent::Lapsed);
    }

    /// A payload is empty, or `SENDER NUMBER DATAGRAMS`. The number keeps the database from merging
    /// equal notifications.
    pub(super) fn notified(&self, payload: &str) {
        let Some((sender, rest)) = payload.split_once(' ') else { return self.posted.notify_one() };
        let packet = rest.split_once(' ').and_then(|(_, text)| BASE64_STANDARD.decode(text).ok());
        let (Ok(from), Some(packet)) = (sender.parse().map(NodeId), packet) else { return };
        let packet = Bytes::from(packet);
        for frame in frames(&packet) {
            let bytes = packet.slice_ref(&frame[size_of::<u32>()..]);
            let _ = self.datagrams.try_send(PeerEvent::Message { from, bytes });
        }
    }

    pub(super) fn send_datagram(&self, to: Option<NodeId>, bytes: &[u8]) {
        let mut outgoing = self.outgoing.lock();
        let packets = outgoing.entry(to).or_default();
        let fits = |packet: &Records| packet.as_bytes().len() + bytes.len() <= MAX_DATAGRAM_BYTES;
        if !packets.last().is_some_and(fits) && packets.len() < OUTGOING_PACKETS {
            packets.push(Records::default());
        }
        if let Some(packet) = packets.last_mut().filter(|packet| fits(packet)) {
            packet.push(bytes);
            self.has_datagrams.notify_one();
        }
    }

    /// Takes the queued datagrams, as the recipients and payloads of notifications.
    pub(super) fn take_datagrams(&self, from: NodeId) -> (Vec<Option<i64>>, Vec<String>) {
        let outgoing = std::mem::take(&mut *self.outgoing.lock());
        let (mut recipients, mut payloads) = (Vec::new(), Vec::new());
        for (to, packets) in outgoing {
            for packet in packets {
                let text = BASE64_STANDARD.encode(packet.as_bytes());
                payloads.push(format!("{} {} {text}", from.0, recipients.len()));
                recipients.push(to.map(|to| to.0 as i64));
            }
        }
        (recipients, payloads)
    }

    pub(super) async fn receive(&self) -> Option<PeerEvent> {
        let [lapses, messages, datagrams] = &mut *self.incoming.lock().await;
        let either = async {
            tokio::select! {
                event = messages.recv() => event,
                event = datagrams.recv() => event,
            }
        };
        tokio::select! {
            biased;
            () = self.closed.cancelled() => None,
            event = lapses.recv() => event,
            event = either => event,
        }
    }
}
