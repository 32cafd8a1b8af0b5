//! Files on HDFS, over its REST API.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::http::{Daemon, HttpError, Reply, Service, Upload};
use super::login::Caller;

pub(crate) struct WebHdfs(Service);

/// The rights of what is created. WebHDFS applies no umask of the client's, so the client must.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    pub(crate) umask: u32,
    /// Whether a folder's default ACL takes the umask's place, as it does for Hadoop's own client.
    pub(crate) yields_to_acls: bool,
}

impl Mode {
    /// Returns two modes in octal: the one that applies under the umask, and the one under a default ACL.
    fn of(self, asked: u32) -> [String; 2] {
        let masked = asked & !self.umask;
        [masked, if self.yields_to_acls { asked } else { masked }].map(|mode| format!("{mode:o}"))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileStatus {
    /// In a listing, this is the entry's name.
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
        // A NameNode reads only the first spelling, and HttpFS only the second.
        let query = [("op", "LISTSTATUS_BATCH"), ("startafter", after), ("startAfter", after)];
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

    /// Returns the file's blocks in order.
    pub(crate) async fn blocks(&self, path: &str) -> Result<Vec<Block>, HttpError> {
        let call = async |operation| self.call(Method::GET, path, &[("op", operation)]).await;
        match call("GETFILEBLOCKLOCATIONS").await {
            // A Router, and Hadoop before 3.3, have only the call that Hadoop's own client makes.
            Err(HttpError::Refused { .. }) => call("GET_BLOCK_LOCATIONS").await?.read(|json| {
                let block = |located: &Value| {
                    let hosts = located["locations"]
                        .as_array()?
                        .iter()
                        .filter_map(|node| Some(node["hostName"].as_str()?.into()));
                    let (offset, length) = (located["startOffset"].as_u64()?, located["block"]["numBytes"].as_u64()?);
                    Some(Block { offset, length, hosts: hosts.collect() })
                };
                json["LocatedBlocks"]["locatedBlocks"].as_array()?.iter().map(block).collect()
            }),
            outcome => Ok(outcome?.json::<Blocks>()?.block_locations.block_location),
        }
    }

    /// Whether the NameNode has an `fs.trash.interval`. Some gateways do not tell.
    pub(crate) async fn has_trash(&self) -> Result<bool, HttpError> {
        match self.call(Method::GET, "/", &[("op", "GETSERVERDEFAULTS")]).await {
            Err(HttpError::Refused { status: StatusCode::BAD_REQUEST, .. }) => Ok(false),
            reply => reply?.read(|json| Some(json["FsServerDefaults"]["trashInterval"].as_u64()? > 0)),
        }
    }

    pub(crate) async fn trash_root(&self, path: &str) -> Result<String, HttpError> {
        self.call(Method::GET, path, &[("op", "GETTRASHROOT")]).await?.read(|json| Some(json["Path"].as_str()?.into()))
    }

    /// It is a write that changes nothing, since an observer NameNode would answer a read from what may be long past.
    pub(crate) async fn exists_at_active(&self, path: &str) -> Result<bool, HttpError> {
        match self.0.has_twins() {
            true => Ok(found(self.call(Method::PUT, path, &[("op", "SETTIMES")]).await)?.is_some()),
            false => Ok(self.status(path).await?.is_some()),
        }
    }

    /// Reads all of a file, or a part. If the file is open for writing, it reads what has been flushed.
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

    /// A URL that opens a file at the NameNode which is active now, as the caller. It is no good under Kerberos.
    pub(crate) async fn link_to(&self, path: &str) -> Result<Option<Url>, HttpError> {
        self.exists_at_active(path).await?;
        let mut url = self.0.url_at_active(&segments(path));
        if let Some(url) = &mut url {
            url.query_pairs_mut().append_pair("op", "OPEN").append_pair("user.name", &self.0.caller().user);
        }
        Ok(url)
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

    pub(crate) async fn make_folder(&self, path: &str, mode: Mode) -> Result<(), HttpError> {
        let [masked, unmasked] = mode.of(0o777);
        let query = [("op", "MKDIRS"), ("permission", &masked), ("unmaskedpermission", &unmasked)];
        match verdict(&self.call(Method::PUT, path, &query).await?) {
            Some(false) => Err(refusal(StatusCode::OK, "the folder was not made")),
            _ => Ok(()),
        }
    }

    pub(crate) async fn set_replication(&self, path: &str, copies: u16) -> Result<(), HttpError> {
        self.call(Method::PUT, path, &[("op", "SETREPLICATION"), ("replication", &copies.to_string())]).await.map(drop)
    }

    /// Writes a file in place, through to the disks, and makes any missing folders above it.
    /// Without `replace`, false means that the file exists: of several who race to create it, exactly one succeeds.
    pub(crate) async fn create(
        &self,
        path: &str,
        source: Upload<'_>,
        mode: Mode,
        replace: bool,
    ) -> Result<bool, HttpError> {
        const TAKEN: [&str; 2] = ["FileAlreadyExistsException", "AlreadyBeingCreatedException"];
        let (overwrite, flags) =
            if replace { ("true", "create,overwrite,sync_block") } else { ("false", "create,sync_block") };
        let [masked, unmasked] = mode.of(0o666);
        let query = [
            ("op", "CREATE"),
            ("overwrite", overwrite),
            ("permission", &masked),
            ("unmaskedpermission", &unmasked),
            ("createflag", flags),
        ];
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

    /// In one step. False means that the target exists, which only HttpFS answers in spite of `replace`.
    pub(crate) async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<bool, HttpError> {
        // With no option at all, a target that is a folder would be moved into.
        let query =
            |to| [("op", "RENAME"), ("destination", to), ("renameoptions", if replace { "OVERWRITE" } else { "NONE" })];
        let reply = match self.call(Method::PUT, from, &query(to)).await {
            Err(HttpError::Refused { exception, .. }) if exception == "FileAlreadyExistsException" => return Ok(false),
            outcome => outcome?,
        };
        // HttpFS ignores the option, and answers with no more than true or false.
        let Some(was_moved) = verdict(&reply) else { return Ok(true) };
        match (was_moved, self.status(to).await?) {
            (true, Some(target)) if target.is_folder => {
                let astray = format!("{to}/{}", from.rsplit('/').next().unwrap_or_default());
                self.call(Method::PUT, &astray, &query(from)).await.map(|_| false)
            }
            (true, _) => Ok(true),
            (false, Some(_)) => Ok(false),
            (false, None) => {
                Err(refusal(StatusCode::NOT_FOUND, "the file to rename, or the folder for it, does not exist"))
            }
        }
    }

    /// Without `recursive`, a folder that holds anything is refused.
    pub(crate) async fn delete(&self, path: &str, recursive: bool) -> Result<(), HttpError> {
        let reply = self.call(Method::DELETE, path, &[("op", "DELETE"), ("recursive", &recursive.to_string())]).await?;
        // False is also the answer if there was nothing.
        match verdict(&reply) == Some(false) && self.status(path).await?.is_some() {
            true => Err(refusal(StatusCode::OK, "it was not deleted")),
            false => Ok(()),
        }
    }

    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Reply, HttpError> {
        self.0.request(method, &segments(path), query).send().await
    }
}

/// Reads the result of a call that answers 200 even if it has failed.
fn verdict(reply: &Reply) -> Option<bool> {
    serde_json::from_slice::<Value>(&reply.body).ok()?["boolean"].as_bool()
}

fn refusal(status: StatusCode, message: &str) -> HttpError {
    HttpError::Refused { service: Daemon::NameNode, status, exception: String::new(), message: message.into() }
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
