//! Messages for writing a file to HDFS: to the NameNode, and down a pipeline of DataNodes.

use prost::Message;

use super::ipc::Token;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DefaultsResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) defaults: Defaults,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Defaults {
    #[prost(uint32, required, tag = "4")]
    pub(crate) replication: u32,
    #[prost(bool, required, tag = "6")]
    pub(crate) encrypts_transfers: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CreateRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) path: String,
    #[prost(message, required, tag = "2")]
    pub(crate) permission: Permission,
    #[prost(string, required, tag = "3")]
    pub(crate) client: String,
    #[prost(uint32, required, tag = "4")]
    pub(crate) flags: u32,
    #[prost(bool, required, tag = "5")]
    pub(crate) create_parent: bool,
    #[prost(uint32, required, tag = "6")]
    pub(crate) replication: u32,
    #[prost(uint64, required, tag = "7")]
    pub(crate) block_bytes: u64,
    /// If the list is empty, a NameNode refuses a path in an encryption zone.
    #[prost(uint32, repeated, packed = "false", tag = "8")]
    pub(crate) crypto_versions: Vec<u32>,
}

impl CreateRequest {
    pub(crate) const ENCRYPTION_ZONES: u32 = 2;
    pub(crate) const NEW_FILE: u32 = 0x01;
    /// This flag has a file replicated even in an erasure-coded folder, whose own files cannot be flushed.
    pub(crate) const REPLICATED: u32 = 0x80;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Permission {
    #[prost(uint32, required, tag = "1")]
    pub(crate) mode: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) status: Option<FileStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FileStatus {
    #[prost(uint64, required, tag = "13")]
    pub(crate) id: u64,
    #[prost(message, optional, tag = "15")]
    pub(crate) encryption: Option<FileEncryption>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FileEncryption {
    #[prost(int32, required, tag = "1")]
    pub(crate) suite: i32,
    /// The file's own key, encrypted with the zone's.
    #[prost(bytes = "vec", required, tag = "3")]
    pub(crate) key: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "4")]
    pub(crate) iv: Vec<u8>,
    #[prost(string, required, tag = "5")]
    pub(crate) zone_key: String,
    #[prost(string, required, tag = "6")]
    pub(crate) zone_key_version: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AddBlockRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) path: String,
    #[prost(string, required, tag = "2")]
    pub(crate) client: String,
    #[prost(message, repeated, tag = "4")]
    pub(crate) excluded: Vec<DataNode>,
    #[prost(uint64, required, tag = "5")]
    pub(crate) file: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AddBlockResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) block: LocatedBlock,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AbandonBlockRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) block: Block,
    #[prost(string, required, tag = "2")]
    pub(crate) path: String,
    #[prost(string, required, tag = "3")]
    pub(crate) client: String,
    #[prost(uint64, required, tag = "4")]
    pub(crate) file: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SyncRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) path: String,
    #[prost(string, required, tag = "2")]
    pub(crate) client: String,
    #[prost(sint64, required, tag = "3")]
    pub(crate) last_block_bytes: i64,
    #[prost(uint64, required, tag = "4")]
    pub(crate) file: u64,
}

/// The request of several calls: a path, a client's name, or a path and then a client's name.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Names {
    #[prost(string, required, tag = "1")]
    pub(crate) first: String,
    #[prost(string, optional, tag = "2")]
    pub(crate) second: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LocatedBlock {
    #[prost(message, required, tag = "1")]
    pub(crate) block: Block,
    #[prost(message, repeated, tag = "3")]
    pub(crate) nodes: Vec<DataNode>,
    #[prost(message, required, tag = "5")]
    pub(crate) token: Token,
    #[prost(int32, repeated, packed = "false", tag = "7")]
    pub(crate) storage_types: Vec<i32>,
    #[prost(string, repeated, tag = "8")]
    pub(crate) storage_ids: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Block {
    #[prost(string, required, tag = "1")]
    pub(crate) pool: String,
    #[prost(uint64, required, tag = "2")]
    pub(crate) id: u64,
    #[prost(uint64, required, tag = "3")]
    pub(crate) generation: u64,
    /// In a request to write the block, this is the room to reserve.
    #[prost(uint64, required, tag = "4")]
    pub(crate) bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DataNode {
    #[prost(message, required, tag = "1")]
    pub(crate) id: DataNodeId,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DataNodeId {
    #[prost(string, required, tag = "1")]
    pub(crate) ip: String,
    #[prost(string, required, tag = "2")]
    pub(crate) host: String,
    #[prost(string, required, tag = "3")]
    pub(crate) uuid: String,
    #[prost(uint32, required, tag = "4")]
    pub(crate) port: u32,
    #[prost(uint32, required, tag = "5")]
    pub(crate) web_port: u32,
    #[prost(uint32, required, tag = "6")]
    pub(crate) rpc_port: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct WriteBlock {
    #[prost(message, required, tag = "1")]
    pub(crate) header: OperationHeader,
    /// The nodes after the one that is addressed.
    #[prost(message, repeated, tag = "2")]
    pub(crate) downstream: Vec<DataNode>,
    #[prost(int32, required, tag = "4")]
    pub(crate) stage: i32,
    #[prost(uint32, required, tag = "5")]
    pub(crate) pipeline_size: u32,
    #[prost(uint64, required, tag = "6")]
    pub(crate) min_bytes_received: u64,
    #[prost(uint64, required, tag = "7")]
    pub(crate) max_bytes_received: u64,
    #[prost(uint64, required, tag = "8")]
    pub(crate) new_generation: u64,
    #[prost(message, required, tag = "9")]
    pub(crate) checksum: Checksum,
    #[prost(int32, optional, tag = "11")]
    pub(crate) storage_type: Option<i32>,
    #[prost(int32, repeated, packed = "false", tag = "12")]
    pub(crate) downstream_storage_types: Vec<i32>,
    #[prost(string, optional, tag = "16")]
    pub(crate) storage_id: Option<String>,
    #[prost(string, repeated, tag = "17")]
    pub(crate) downstream_storage_ids: Vec<String>,
}

impl WriteBlock {
    pub(crate) const NEW_BLOCK: i32 = 6;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OperationHeader {
    #[prost(message, required, tag = "1")]
    pub(crate) access: BlockAccess,
    #[prost(string, required, tag = "2")]
    pub(crate) client: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct BlockAccess {
    #[prost(message, required, tag = "1")]
    pub(crate) block: Block,
    #[prost(message, required, tag = "2")]
    pub(crate) token: Token,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Checksum {
    #[prost(int32, required, tag = "1")]
    pub(crate) kind: i32,
    #[prost(uint32, required, tag = "2")]
    pub(crate) chunk_bytes: u32,
}

impl Checksum {
    pub(crate) const CRC32: i32 = 1;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OperationResponse {
    /// Zero on success.
    #[prost(int32, required, tag = "1")]
    pub(crate) status: i32,
    /// The `host:port` of the first node downstream that failed, if any.
    #[prost(string, required, tag = "2")]
    pub(crate) first_bad_link: String,
    #[prost(string, required, tag = "5")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PacketHeader {
    #[prost(sfixed64, required, tag = "1")]
    pub(crate) offset: i64,
    #[prost(sfixed64, required, tag = "2")]
    pub(crate) number: i64,
    #[prost(bool, required, tag = "3")]
    pub(crate) is_last: bool,
    #[prost(sfixed32, required, tag = "4")]
    pub(crate) data_bytes: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PacketAck {
    #[prost(sint64, required, tag = "1")]
    pub(crate) number: i64,
    /// One for each node, zero on success.
    #[prost(int32, repeated, tag = "2")]
    pub(crate) statuses: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct EncryptionKeyResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) key: Option<EncryptionKey>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct EncryptionKey {
    #[prost(int32, required, tag = "1")]
    pub(crate) id: i32,
    #[prost(string, required, tag = "2")]
    pub(crate) pool: String,
    #[prost(bytes, required, tag = "3")]
    pub(crate) nonce: Vec<u8>,
    #[prost(bytes, required, tag = "4")]
    pub(crate) key: Vec<u8>,
}

impl std::fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "EncryptionKey({})", self.id)
    }
}

/// One message of the login to a DataNode, either way.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SaslStep {
    /// Zero on success.
    #[prost(int32, required, tag = "1")]
    pub(crate) status: i32,
    #[prost(bytes, required, tag = "2")]
    pub(crate) payload: Vec<u8>,
    #[prost(string, optional, tag = "3")]
    pub(crate) message: Option<String>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) ciphers: Vec<CipherOption>,
}

/// Inward is towards the DataNode. The keys are wrapped by SASL.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct CipherOption {
    #[prost(int32, required, tag = "1")]
    pub(crate) suite: i32,
    #[prost(bytes, optional, tag = "2")]
    pub(crate) inward_key: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "3")]
    pub(crate) inward_iv: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "4")]
    pub(crate) outward_key: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "5")]
    pub(crate) outward_iv: Option<Vec<u8>>,
}

impl CipherOption {
    pub(crate) const AES: i32 = 2;
}
