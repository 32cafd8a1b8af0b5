//! Writing one block through a chain of DataNodes.

use std::io;
use std::time::Duration;

use bytes::BufMut;
use prost::Message;
use tokio::time::timeout;

use super::NativeAccess;
use super::channel::Channel;
use crate::hadoop::proto::hdfs::{
    BlockAccess, Checksum, DataNode, EncryptionKey, LocatedBlock, OperationHeader, OperationResponse, PacketAck,
    PacketHeader, WriteBlock,
};

/// Version 28 of the protocol, and the operation that writes a block.
const PREAMBLE: [u8; 3] = [0, 28, 80];
const CHUNK_BYTES: usize = 512;
const PACKET_BYTES: usize = 128 * CHUNK_BYTES;
/// How many packets are sent before their acknowledgements are read.
const PACKETS_IN_FLIGHT: usize = 32;
const HEARTBEAT: i64 = -1;
/// A DataNode on a port that only root can open is known by that, and takes no login.
const FIRST_UNPRIVILEGED_PORT: u32 = 1024;
/// For one round of packets. A DataNode that takes longer is better left out of the next pipeline.
const TIMEOUT: Duration = Duration::from_secs(2);

/// A chain of DataNodes that takes one block. After any error it is of no more use.
pub(super) struct Pipeline {
    channel: Channel,
    nodes: usize,
    next_packet: i64,
    /// Where the last chunk starts, and as much of it as there is. A packet starts with a whole chunk's
    /// checksum, so that part is sent again.
    chunk_start: u64,
    chunk: Vec<u8>,
}

/// Why a pipeline could not be set up, and the place in it of the node to blame.
pub(super) struct BadLink(pub(super) usize, pub(super) io::Error);

impl Pipeline {
    pub(super) async fn open(
        located: &LocatedBlock,
        client: &str,
        access: &NativeAccess,
        key: Option<&EncryptionKey>,
    ) -> Result<Self, BadLink> {
        let addresses = |DataNode { id }: &DataNode| [&id.ip, &id.host].map(|host| format!("{host}:{}", id.port));
        let opening = async {
            let (first, downstream) = located.nodes.split_first().ok_or(io::ErrorKind::NotFound)?;
            let mut channel = Channel::connect(&addresses(first)[usize::from(access.by_host_name)]).await?;
            let least = access.transfer_protection.filter(|_| first.id.port >= FIRST_UNPRIVILEGED_PORT);
            if key.is_some() || least.is_some() {
                channel.protect(key, &located.token, least.unwrap_or_default()).await?;
            }
            let nodes = located.nodes.len();
            let mut pipeline = Self { channel, nodes, next_packet: 0, chunk_start: 0, chunk: Vec::new() };
            let access = BlockAccess { block: located.block.clone(), token: located.token.clone() };
            let request = WriteBlock {
                header: OperationHeader { access, client: client.into() },
                downstream: downstream.to_vec(),
                stage: WriteBlock::NEW_BLOCK,
                pipeline_size: nodes as u32,
                checksum: Checksum { kind: Checksum::CRC32, chunk_bytes: CHUNK_BYTES as u32 },
                storage_type: located.storage_types.first().copied(),
                downstream_storage_types: located.storage_types.iter().skip(1).copied().collect(),
                storage_id: located.storage_ids.first().cloned(),
                downstream_storage_ids: located.storage_ids.iter().skip(1).cloned().collect(),
                ..WriteBlock::default()
            };
            pipeline.channel.send(&[&PREAMBLE, &request.encode_length_delimited_to_vec()[..]].concat()).await?;
            io::Result::Ok((pipeline.channel.receive::<OperationResponse>().await?, pipeline))
        };
        match timeout(TIMEOUT, opening).await.map_err(io::Error::from).flatten() {
            Ok((OperationResponse { status: 0, .. }, pipeline)) => Ok(pipeline),
            Ok((OperationResponse { status, first_bad_link, message }, _)) => {
                let place = located.nodes.iter().position(|node| addresses(node).contains(&first_bad_link));
                let error = format!("a DataNode refused the block with status {status} {first_bad_link} {message}");
                Err(BadLink(place.unwrap_or(0), io::Error::other(error.trim_end())))
            }
            Err(error) => Err(BadLink(0, error)),
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.chunk_start + self.chunk.len() as u64
    }

    /// Returns once every node has handed the bytes to its operating system, and shows them to readers.
    pub(super) async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        for round in bytes.chunks(PACKETS_IN_FLIGHT * PACKET_BYTES) {
            self.chunk.extend_from_slice(round);
            let (first, mut packets) = (self.next_packet, Vec::new());
            for (index, data) in self.chunk.chunks(PACKET_BYTES).enumerate() {
                let offset = self.chunk_start + (index * PACKET_BYTES) as u64;
                encode_packet(&mut packets, self.next_packet, offset, data);
                self.next_packet += 1;
            }
            let whole = self.chunk.len() - self.chunk.len() % CHUNK_BYTES;
            (self.chunk, self.chunk_start) = (self.chunk[whole..].to_vec(), self.chunk_start + whole as u64);
            self.exchange(&packets, first..self.next_packet).await?;
        }
        Ok(())
    }

    /// DataNodes hang up on a writer that is silent for a minute.
    pub(super) async fn keep_alive(&mut self) -> io::Result<()> {
        self.send_empty(HEARTBEAT, 0).await
    }

    pub(super) async fn finish(mut self) -> io::Result<()> {
        self.send_empty(self.next_packet, self.len()).await
    }

    async fn send_empty(&mut self, number: i64, offset: u64) -> io::Result<()> {
        let mut packet = Vec::new();
        encode_packet(&mut packet, number, offset, &[]);
        self.exchange(&packet, number..number + 1).await
    }

    async fn exchange(&mut self, packets: &[u8], numbers: std::ops::Range<i64>) -> io::Result<()> {
        let exchanging = async {
            self.channel.send(packets).await?;
            for number in numbers {
                let ack: PacketAck = self.channel.receive().await?;
                if ack.number != number || ack.statuses != vec![0; self.nodes] {
                    return Err(io::Error::other(format!("the DataNodes answered with {:?}", ack.statuses)));
                }
            }
            Ok(())
        };
        timeout(TIMEOUT, exchanging).await?
    }
}

/// A numbered packet with no data ends the block.
fn encode_packet(output: &mut Vec<u8>, number: i64, offset: u64, data: &[u8]) {
    let is_last = data.is_empty() && number != HEARTBEAT;
    let header = PacketHeader { offset: offset.cast_signed(), number, is_last, data_bytes: data.len() as i32 };
    // The first length counts itself, the checksums and the data, but not the header.
    output.put_u32((4 + 4 * data.len().div_ceil(CHUNK_BYTES) + data.len()) as u32);
    output.put_u16(header.encoded_len() as u16);
    output.extend(header.encode_to_vec());
    for chunk in data.chunks(CHUNK_BYTES) {
        output.put_u32(crc32fast::hash(chunk));
    }
    output.put_slice(data);
}
