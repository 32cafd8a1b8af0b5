//! Files on HDFS, over its REST API.

use std::ops::Range;

use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;
use url::Url;

use super::http::{HttpError, Reply, Service};

pub(crate) struct WebHdfs(Service);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileStatus {
    /// The name, in a listing.
    pub(crate) path_suffix: String,
    pub(crate) length: u64,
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
struct Done {
    boolean: bool,
}

impl WebHdfs {
    pub(crate) fn new(name_nodes: Vec<Url>, user: &str) -> Result<Self, HttpError> {
        Service::new("NameNode", name_nodes, user).map(Self)
    }

    pub(crate) async fn status(&self, path: &str) -> Result<Option<FileStatus>, HttpError> {
        let reply = found(self.call(Method::GET, path, &[("op", "GETFILESTATUS")]).await)?;
        reply.map(|reply| Ok(reply.json::<Status<FileStatus>>()?.file_status)).transpose()
    }

    /// Empty if there is no such folder.
    pub(crate) async fn list(&self, path: &str) -> Result<Vec<FileStatus>, HttpError> {
        let reply = found(self.call(Method::GET, path, &[("op", "LISTSTATUS")]).await)?;
        reply.map_or(Ok(Vec::new()), |reply| Ok(reply.json::<Listing>()?.file_statuses.file_status))
    }

    /// All of a file, or a part. Of a file that is open for writing, what has been flushed.
    pub(crate) async fn read(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>, HttpError> {
        let bounds = part.iter().flat_map(|part| [("offset", part.start), ("length", part.end - part.start)]);
        let bounds = Vec::from_iter(bounds.map(|(name, number)| (name, number.to_string())));
        let query = Vec::from_iter(bounds.iter().map(|(name, text)| (*name, &**text)).chain([("op", "OPEN")]));
        let reply = self.0.request(Method::GET, &segments(path), &query).download().send().await;
        Ok(found(reply)?.map(|reply| reply.body))
    }

    /// Writes a file that only its owner can read, and any missing folders above it. False if it
    /// exists: of several who race to create one file, exactly one succeeds.
    pub(crate) async fn create_private(&self, path: &str, contents: Bytes) -> Result<bool, HttpError> {
        const TAKEN: [&str; 2] = ["FileAlreadyExistsException", "AlreadyBeingCreatedException"];
        let query =
            [("op", "CREATE"), ("permission", "600"), ("overwrite", "false"), ("createflag", "create,sync_block")];
        match self.0.request(Method::PUT, &segments(path), &query).upload(contents).send().await {
            Err(HttpError::Refused { exception, .. }) if TAKEN.contains(&&*exception) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(crate) async fn append(&self, path: &str, contents: Bytes) -> Result<(), HttpError> {
        self.0.request(Method::POST, &segments(path), &[("op", "APPEND")]).upload(contents).send().await.map(drop)
    }

    /// In one step. Without `replace`, false means that the target exists.
    pub(crate) async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<bool, HttpError> {
        let query = [("op", "RENAME"), ("destination", to), ("renameoptions", "OVERWRITE")];
        match replace {
            true => self.call(Method::PUT, from, &query).await.map(|_| true),
            false => Ok(self.call(Method::PUT, from, &query[..2]).await?.json::<Done>()?.boolean),
        }
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<(), HttpError> {
        self.call(Method::DELETE, path, &[("op", "DELETE"), ("recursive", "true")]).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Reply, HttpError> {
        self.0.request(method, &segments(path), query).send().await
    }
}

fn segments(path: &str) -> Vec<&str> {
    ["webhdfs", "v1"].into_iter().chain(path.split('/').filter(|segment| !segment.is_empty())).collect()
}

fn found(outcome: Result<Reply, HttpError>) -> Result<Option<Reply>, HttpError> {
    match outcome {
        Err(HttpError::Refused { exception, .. }) if exception == "FileNotFoundException" => Ok(None),
        other => other.map(Some),
    }
}
