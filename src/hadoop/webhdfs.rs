//! Files on HDFS, over its REST API.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use url::Url;

use super::http::{Daemon, HttpError, Reply, Service, Upload};
use super::login::Caller;

pub(crate) struct WebHdfs(Service);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileStatus {
    /// The name, in a listing.
    pub(crate) path_suffix: String,
    #[serde(rename = "type", deserialize_with = "is_directory")]
    pub(crate) is_folder: bool,
    pub(crate) length: u64,
    pub(crate) block_size: u64,
    /// Milliseconds since 1970.
    pub(crate) modification_time: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Status<T> {
    file_status: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    file_statuses: Status<Vec<FileStatus>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Batch {
    directory_listing: Page,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    partial_listing: Listing,
    remaining_entries: u64,
}

#[derive(Deserialize)]
pub(crate) struct Block {
    pub(crate) offset: u64,
    pub(crate) length: u64,
    pub(crate) hosts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blocks {
    block_locations: BlockList,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlockList {
    block_location: Vec<Block>,
}

impl WebHdfs {
    pub(crate) fn new(name_nodes: Vec<Url>, caller: &Caller) -> Result<Self, HttpError> {
        Service::new(Daemon::NameNode, name_nodes, caller).map(Self)
    }

    pub(crate) async fn status(&self, path: &str) -> Result<Option<FileStatus>, HttpError> {
        let reply = found(self.call(Method::GET, path, &[("op", "GETFILESTATUS")]).await)?;
        reply.map(|reply| Ok(reply.json::<Status<FileStatus>>()?.file_status)).transpose()
    }

    /// A page of the entries whose names come after `after`, and whether more follow. Empty if there is no such folder.
    pub(crate) async fn list(&self, path: &str, after: &str) -> Result<(Vec<FileStatus>, bool), HttpError> {
        let query = [("op", "LISTSTATUS_BATCH"), ("startafter", after)];
        match found(self.call(Method::GET, path, if after.is_empty() { &query[..1] } else { &query }).await) {
            Ok(None) => Ok((Vec::new(), false)),
            Ok(Some(reply)) => {
                let page = reply.json::<Batch>()?.directory_listing;
                Ok((page.partial_listing.file_statuses.file_status, page.remaining_entries > 0))
            }
            // A Router lists only whole folders.
            Err(HttpError::Refused { status: StatusCode::BAD_REQUEST, .. }) if after.is_empty() => {
                let Some(reply) = found(self.call(Method::GET, path, &[("op", "LISTSTATUS")]).await)? else {
                    return Ok((Vec::new(), false));
                };
                Ok((reply.json::<Listing>()?.file_statuses.file_status, false))
            }
            Err(error) => Err(error),
        }
    }

    /// In order.
    pub(crate) async fn blocks(&self, path: &str) -> Result<Vec<Block>, HttpError> {
        let reply = self.call(Method::GET, path, &[("op", "GETFILEBLOCKLOCATIONS")]).await?;
        Ok(reply.json::<Blocks>()?.block_locations.block_location)
    }

    /// All of a file, or a part. Of a file that is open for writing, what has been flushed.
    pub(crate) async fn read(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>, HttpError> {
        let Range { start, end } = part.clone().unwrap_or_default();
        let (offset, length) = (start.to_string(), (end - start).to_string());
        let query = [("op", "OPEN"), ("offset", &offset), ("length", &length)];
        let query = if part.is_some() { &query[..] } else { &query[..1] };
        Ok(found(self.0.request(Method::GET, &segments(path), query).download().send().await)?.map(|reply| reply.body))
    }

    pub(crate) async fn open(&self, path: &str, part: Range<u64>) -> Result<reqwest::Response, HttpError> {
        let (offset, length) = (part.start.to_string(), (part.end - part.start).to_string());
        let query = [("op", "OPEN"), ("offset", &offset), ("length", &length)];
        self.0.request(Method::GET, &segments(path), &query).stream().await
    }

    /// Lets everyone read a file, if everyone can enter the folders above it. Returns whether they can.
    pub(crate) async fn publish(&self, path: &str) -> Result<bool, HttpError> {
        for folder in Path::new(path).ancestors().skip(1) {
            let reply = self.call(Method::GET, &folder.to_string_lossy(), &[("op", "GETFILESTATUS")]).await?;
            if reply.read(|json| u32::from_str_radix(json["FileStatus"]["permission"].as_str()?, 8).ok())? & 1 == 0 {
                return Ok(false);
            }
        }
        self.call(Method::PUT, path, &[("op", "SETPERMISSION"), ("permission", "644")]).await.map(|_| true)
    }

    pub(crate) async fn make_folder(&self, path: &str) -> Result<(), HttpError> {
        self.call(Method::PUT, path, &[("op", "MKDIRS")]).await.map(drop)
    }

    /// Writes a file in place, through to the disks, and makes any missing folders above it. `mode` is in octal.
    /// Without `replace`, false means that the file exists: of several who race to create it, exactly one succeeds.
    pub(crate) async fn create(
        &self,
        path: &str,
        source: Upload<'_>,
        mode: &str,
        replace: bool,
    ) -> Result<bool, HttpError> {
        const TAKEN: [&str; 2] = ["FileAlreadyExistsException", "AlreadyBeingCreatedException"];
        let (overwrite, flags) =
            if replace { ("true", "create,overwrite,sync_block") } else { ("false", "create,sync_block") };
        let query = [("op", "CREATE"), ("overwrite", overwrite), ("permission", mode), ("createflag", flags)];
        match self.0.request(Method::PUT, &segments(path), &query).upload(source).send().await {
            Err(HttpError::Refused { exception, .. }) if !replace && TAKEN.contains(&&*exception) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(crate) async fn append(&self, path: &str, contents: Bytes) -> Result<(), HttpError> {
        self.0
            .request(Method::POST, &segments(path), &[("op", "APPEND")])
            .upload(Upload::Bytes(contents))
            .send()
            .await
            .map(drop)
    }

    /// In one step. Without `replace`, false means that the target exists.
    pub(crate) async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<bool, HttpError> {
        // With no option at all, a target that is a folder would be moved into.
        let query =
            [("op", "RENAME"), ("destination", to), ("renameoptions", if replace { "OVERWRITE" } else { "NONE" })];
        match self.call(Method::PUT, from, &query).await {
            Err(HttpError::Refused { exception, .. }) if exception == "FileAlreadyExistsException" => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Without `recursive`, a folder that holds anything is refused.
    pub(crate) async fn delete(&self, path: &str, recursive: bool) -> Result<(), HttpError> {
        self.call(Method::DELETE, path, &[("op", "DELETE"), ("recursive", &recursive.to_string())]).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Reply, HttpError> {
        self.0.request(method, &segments(path), query).send().await
    }
}

fn is_directory<'de, D: serde::Deserializer<'de>>(kind: D) -> Result<bool, D::Error> {
    Ok(String::deserialize(kind)? == "DIRECTORY")
}

fn segments(path: &str) -> Vec<&str> {
    let own = path.split('/').filter(|segment| !segment.is_empty());
    // The root needs its slash.
    ["webhdfs", "v1"].into_iter().chain(own).chain((path == "/").then_some("")).collect()
}

fn found(outcome: Result<Reply, HttpError>) -> Result<Option<Reply>, HttpError> {
    match outcome {
        Err(HttpError::Refused { exception, .. }) if exception == "FileNotFoundException" => Ok(None),
        other => other.map(Some),
    }
}
