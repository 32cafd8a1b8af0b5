//! A file on HDFS that stays open for appending, over the native protocols. An append takes under a
//! millisecond this way, and tens of them over WebHDFS, which serves for everything else.

mod channel;
mod pipeline;
mod zone;

use std::io;

use prost::Message;
use serde::{Deserialize, Serialize};
use url::Url;

use self::channel::Keystream;
use self::pipeline::{BadLink, Pipeline};
use super::login::Caller;
use super::proto::hdfs::{
    AbandonBlockRequest, AddBlockRequest, AddBlockResponse, CreateRequest, DefaultsResponse, EncryptionKey,
    EncryptionKeyResponse, FileStatus, Names, Permission, StatusResponse, SyncRequest,
};
use super::proto::ipc::Ignored;
use super::rpc::{Client, Endpoint, RpcError};
use super::sasl::Protection;

pub(super) const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
/// The most pipelines that are tried for one file. Each leaves out the nodes that failed the ones before.
const MAX_PIPELINES: usize = 4;

/// How a file system is reached without WebHDFS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NativeAccess {
    /// The `host:port` of each NameNode's RPC service. If the list is empty, only WebHDFS can be used.
    pub(crate) name_nodes: Vec<String>,
    /// Whether DataNodes are dialled by name, rather than by address.
    pub(crate) by_host_name: bool,
    /// The least that `dfs.data.transfer.protection` allows, if DataNodes demand a login.
    #[serde(default)]
    pub(crate) transfer_protection: Option<Protection>,
    /// Without these servers, a file in an encryption zone cannot be written natively.
    #[serde(default)]
    pub(crate) key_servers: Vec<Url>,
}

/// A client of a NameNode. It connects when it needs to, and finds the active one of an HA group.
pub(crate) struct NameNode {
    access: NativeAccess,
    rpc: Client,
    caller: Caller,
    /// The holder of this process's leases.
    client: String,
}

/// A file of one block, whose size is fixed when it is created. After any error, drop it.
pub(crate) struct OpenFile {
    pipeline: Pipeline,
    capacity: u64,
    cipher: Option<Keystream>,
}

impl NameNode {
    pub(crate) fn new(access: NativeAccess, web_addresses: Vec<Url>, caller: Caller) -> Self {
        let client = format!("mitten-{:x}", getrandom::u64().unwrap_or_default());
        let endpoint = Endpoint { addresses: access.name_nodes.clone(), principal: None };
        Self { access, rpc: Client::new(endpoint, PROTOCOL, caller.clone(), web_addresses), caller, client }
    }

    /// A new file for its owner alone, which starts with `head`. `capacity` must be whole mebibytes.
    pub(crate) async fn create(&mut self, path: &str, head: &[u8], capacity: u64) -> Result<OpenFile, RpcError> {
        let DefaultsResponse { defaults } = self.call("getServerDefaults", &Ignored {}).await?;
        let key = match defaults.encrypts_transfers {
            true => self.call::<EncryptionKeyResponse>("getDataEncryptionKey", &Ignored {}).await?.key,
            false => None,
        };
        let (path, client) = (path.to_owned(), self.client.clone());
        let request = CreateRequest {
            path: path.clone(),
            permission: Permission { mode: 0o600 },
            client: client.clone(),
            flags: CreateRequest::NEW_FILE | CreateRequest::REPLICATED,
            create_parent: false,
            replication: defaults.replication,
            block_bytes: capacity,
            crypto_versions: Vec::from_iter(self.access.key_servers.first().map(|_| CreateRequest::ENCRYPTION_ZONES)),
        };
        let FileStatus { id: file, encryption } =
            self.call::<StatusResponse>("create", &request).await?.status.unwrap_or_default();
        let cipher = match encryption {
            Some(encryption) => Some(zone::cipher_of(&encryption, &self.access.key_servers, &self.caller).await?),
            None => None,
        };
        let request = AddBlockRequest { path: path.clone(), client: client.clone(), excluded: Vec::new(), file };
        let mut open = OpenFile { pipeline: self.add_block(request, capacity, key.as_ref()).await?, capacity, cipher };
        open.append(head).await?;
        // A NameNode that has restarted serves an open block of no known length as empty, until its
        // DataNodes report. With a length, readers wait for them.
        let request = SyncRequest { path, client, last_block_bytes: head.len() as i64, file };
        self.call::<Ignored>("fsync", &request).await?;
        Ok(open)
    }

    async fn add_block(
        &mut self,
        mut request: AddBlockRequest,
        capacity: u64,
        key: Option<&EncryptionKey>,
    ) -> Result<Pipeline, RpcError> {
        for tries_left in (0..MAX_PIPELINES).rev() {
            let AddBlockResponse { block: mut located } = self.call("addBlock", &request).await?;
            located.block.bytes = capacity;
            match Pipeline::open(&located, &self.client, &self.access, key).await {
                Ok(pipeline) => return Ok(pipeline),
                Err(BadLink(_, error)) if tries_left == 0 => return Err(error.into()),
                Err(BadLink(place, _)) => request.excluded.extend(located.nodes.get(place).cloned()),
            }
            let AddBlockRequest { path, client, file, .. } = request.clone();
            self.call::<Ignored>("abandonBlock", &AbandonBlockRequest { block: located.block, path, client, file })
                .await?;
        }
        Err(io::Error::other("no DataNode takes the block").into())
    }

    pub(crate) async fn exists(&mut self, path: &str) -> Result<bool, RpcError> {
        let reply: StatusResponse = self.call("getFileInfo", &Names { first: path.into(), second: None }).await?;
        Ok(reply.status.is_some())
    }

    /// Keeps this process's open files its own. The NameNode closes them after 20 minutes without this call.
    pub(crate) async fn renew_lease(&mut self) -> Result<(), RpcError> {
        self.call::<Ignored>("renewLease", &Names { first: self.client.clone(), second: None }).await.map(drop)
    }

    /// Starts to close a file that another process has left open. That takes a few seconds.
    pub(crate) async fn recover_lease(&mut self, path: &str) -> Result<(), RpcError> {
        let request = Names { first: path.into(), second: Some(self.client.clone()) };
        self.call::<Ignored>("recoverLease", &request).await.map(drop)
    }

    async fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, RpcError> {
        self.rpc.call(method, request).await
    }
}

impl OpenFile {
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.pipeline.len() + bytes as u64 <= self.capacity
    }

    /// As Hadoop's `hflush`: every replica has the bytes, though perhaps not on its disk yet.
    pub(crate) async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(cipher) = &mut self.cipher else { return self.pipeline.append(bytes).await };
        let mut encrypted = bytes.to_vec();
        cipher(&mut encrypted);
        self.pipeline.append(&encrypted).await
    }

    pub(crate) async fn keep_alive(&mut self) -> io::Result<()> {
        self.pipeline.keep_alive().await
    }

    /// Lets the DataNodes go without an error in their logs. The file stays open, until it is deleted.
    pub(crate) async fn finish(self) {
        drop(self.pipeline.finish().await);
    }
}
