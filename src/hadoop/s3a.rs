//! How to reach S3: Hadoop's `fs.s3a.*` keys and, for all that they leave open, the `AWS_*` variables.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::conf::{Configuration, Finding, value};
use super::login::credential_store;
use crate::model::{Secret, Spelling};

const PREFIX: &str = "fs.s3a.";
/// The keys of credentials, each with the variable that it takes the place of. A credential provider may hold their
/// values.
const CREDENTIALS: [(&str, &str); 3] = [
    ("access.key", "AWS_ACCESS_KEY_ID"),
    ("secret.key", "AWS_SECRET_ACCESS_KEY"),
    ("session.token", "AWS_SESSION_TOKEN"),
];
/// How the variables begin that say who the caller is. They are taken from one source together, or not at all.
const IDENTITY: [&str; 7] =
    ["AWS_ACCESS_KEY", "AWS_SECRET_", "AWS_SESSION_", "AWS_TOKEN", "AWS_WEB_IDENTITY_", "AWS_ROLE_", "AWS_CONTAINER_"];
/// Parts of the names of the keys that say where, as whom and how an object is stored. The others only tune S3A itself.
const TOPICS: [&str; 12] = [
    ".endpoint",
    ".key",
    ".session.token",
    ".path.style.access",
    ".connection.ssl.enabled",
    ".aws.credentials.provider",
    "encryption",
    ".requester.pays.",
    ".proxy.",
    ".accesspoint.arn",
    ".acl.default",
    ".create.storage.class",
];
/// The keys that Mitten cannot obey when it writes, each with the one value that changes nothing.
const NOT_FOR_WRITING: [(&str, &str); 3] =
    [("acl.default", "private"), ("create.storage.class", "standard"), ("encryption.context", "")];

/// The keys and variables by name. Two are equal whatever their secrets, which a stored one lacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct S3Access {
    plain: BTreeMap<String, String>,
    pub(crate) secrets: BTreeMap<String, Secret>,
}

/// What applies to one bucket.
pub(crate) struct BucketAccess {
    /// The options, by the names of their variables.
    pub(crate) options: BTreeMap<String, String>,
    /// Why nothing may be written there, as the end of a sentence.
    pub(crate) read_only: Option<String>,
}

/// The bucket that a location names, which may be empty.
pub(crate) fn bucket_of(location: &str) -> Option<&str> {
    let Spelling { scheme, authority, .. } = Spelling::of(location);
    ["s3", "s3a"].iter().any(|own| scheme.eq_ignore_ascii_case(own)).then_some(authority)
}

/// Whether Mitten takes any notice of a key when it reaches S3.
pub(crate) fn is_read(key: &str) -> bool {
    key.starts_with(PREFIX) && TOPICS.iter().any(|part| key.contains(part))
}

/// Whether the value of a key or a variable must be kept from others.
pub(crate) fn is_secret(name: &str) -> bool {
    let is_key = name.starts_with(PREFIX) && [".key", ".token", ".password"].iter().any(|end| name.ends_with(end));
    is_key || is_identity(name) || name.starts_with("AWS_SSE_CUSTOMER_") || name == "AWS_PROXY_URL"
}

fn is_identity(variable: &str) -> bool {
    IDENTITY.iter().any(|start| variable.starts_with(start))
}

impl PartialEq for S3Access {
    fn eq(&self, other: &Self) -> bool {
        self.plain == other.plain
    }
}

impl Eq for S3Access {}

impl S3Access {
    /// Reads the settings from a configuration, and from this process's variables.
    pub(crate) fn read(conf: &Configuration, conf_dir: Option<&Path>) -> Result<Self, Finding> {
        let (mut access, mut scopes) = (Self::default(), vec![PREFIX.to_owned()]);
        for key in conf.keys().filter(|key| is_read(key)) {
            if let Some(value) = conf.get_trimmed(key)? {
                access.set(key, value);
            }
            scopes.extend(key.strip_suffix("endpoint").filter(|scope| *scope != PREFIX).map(String::from));
        }
        for key in scopes.iter().flat_map(|scope| CREDENTIALS.map(|(name, _)| format!("{scope}{name}"))) {
            // A store that cannot be read is most likely there for other secrets.
            if let Ok(Some(value)) = credential_store::password(&key, conf, conf_dir.unwrap_or(Path::new("."))) {
                access.set(&key, value);
            }
        }
        access.take_own_variables();
        Ok(access)
    }

    /// Lays this process's variables over those that it was handed.
    pub(crate) fn take_own_variables(&mut self) {
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        self.lay_over(all.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect());
    }

    /// Takes from `other` what this one leaves unset, except who the caller is.
    pub(crate) fn fill_in_from(&mut self, other: Self) {
        for (name, value) in other.plain {
            self.plain.entry(name).or_insert(value);
        }
    }

    /// Forgets the variables that say who the caller is. Hadoop's keys stay, as do the variables that say only where S3
    /// is.
    pub(crate) fn forget_identity_variables(&mut self) {
        self.secrets.retain(|name, _| !is_identity(name));
    }

    pub(crate) fn lay_over(&mut self, variables: Vec<(String, String)>) {
        if variables.iter().any(|(name, _)| is_identity(name)) {
            self.forget_identity_variables();
        }
        for (name, value) in variables {
            self.set(&name, value);
        }
    }

    fn set(&mut self, name: &str, value: String) {
        if is_secret(name) {
            self.secrets.insert(name.into(), value.into());
        } else {
            self.plain.insert(name.into(), value);
        }
    }

    fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        let secrets = self.secrets.iter().map(|(name, value)| (&**name, value.expose()));
        self.plain.iter().map(|(name, value)| (&**name, &**value)).chain(secrets)
    }

    /// A bucket's own key goes before the general one.
    fn key(&self, bucket: &str, name: &str) -> Option<&str> {
        let names = [format!("{PREFIX}bucket.{bucket}.{name}"), format!("{PREFIX}{name}")];
        names.iter().find_map(|wanted| Some(self.all().find(|(name, _)| name == wanted)?.1))
    }

    /// The error completes a sentence that begins with a location in the bucket.
    pub(crate) fn for_bucket(&self, bucket: &str) -> Result<BucketAccess, String> {
        let key = |name: &str| self.key(bucket, name);
        let variables = self.all().filter(|(name, _)| name.starts_with("AWS_"));
        let mut options = BTreeMap::from_iter(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if key("accesspoint.arn").is_some() {
            return Err(unsupported("accesspoint.arn"));
        }
        if key("access.key").is_some() || key("secret.key").is_some() {
            options.retain(|name, _| !is_identity(name));
            options.extend(CREDENTIALS.iter().filter_map(|(name, it)| Some(((*it).into(), key(name)?.into()))));
        }
        let providers = value::list(key("aws.credentials.provider").unwrap_or_default());
        if providers.iter().any(|class| class.contains("AssumedRole")) {
            return Err(unsupported("aws.credentials.provider with an assumed role"));
        }
        if providers.first().is_some_and(|class| class.contains("Anonymous")) {
            options.insert("AWS_SKIP_SIGNATURE".into(), "true".into());
        }
        if key("requester.pays.enabled").and_then(value::boolean) == Some(true) {
            options.insert("AWS_REQUEST_PAYER".into(), "true".into());
        }
        if let Some(address) = key("endpoint") {
            options.retain(|name, _| !name.starts_with("AWS_ENDPOINT") || name.ends_with("_STS"));
            options.extend(self.endpoint(bucket, address)?);
        }
        options.extend(key("endpoint.region").map(|region| ("AWS_REGION".into(), region.into())));
        options.extend(self.encryption(bucket)?);
        options.extend(self.proxy(bucket)?.map(|url| ("AWS_PROXY_URL".into(), url.into())));
        let is_set = |(name, harmless): &&(&str, &str)| key(name).is_some_and(|it| !it.eq_ignore_ascii_case(harmless));
        Ok(BucketAccess { options, read_only: NOT_FOR_WRITING.iter().find(is_set).map(|(name, _)| unsupported(name)) })
    }

    fn endpoint(&self, bucket: &str, address: &str) -> Result<Vec<(String, String)>, String> {
        let is = |name, wanted| self.key(bucket, name).and_then(value::boolean) == Some(wanted);
        let scheme = if is("connection.ssl.enabled", false) { "http" } else { "https" };
        let wrong = |error| format!("cannot be reached, since {PREFIX}endpoint is not an address: {error}");
        let whole = if address.contains("://") { address.into() } else { format!("{scheme}://{address}") };
        let (mut url, mut options) = (Url::parse(&whole).map_err(wrong)?, Vec::new());
        let Some(Host::Domain(host)) = url.host().map(|host| host.to_owned()) else {
            return Ok(vec![("AWS_ENDPOINT_URL".into(), url.into())]);
        };
        if host == "s3.amazonaws.com" {
            return Ok(options);
        }
        let of_amazon = host.strip_suffix(".amazonaws.com").or(host.strip_suffix(".amazonaws.com.cn"));
        let region = of_amazon.and_then(|rest| rest.trim_end_matches(".vpce").rsplit('.').next());
        options.extend(region.map(|region| ("AWS_REGION".into(), region.trim_start_matches("s3-").into())));
        // No certificate covers a bucket's name that has dots.
        if !is("path.style.access", true) && !bucket.contains('.') {
            url.set_host(Some(&format!("{bucket}.{host}"))).map_err(wrong)?;
            options.push(("AWS_VIRTUAL_HOSTED_STYLE_REQUEST".into(), "true".into()));
        }
        options.push(("AWS_ENDPOINT_URL".into(), url.as_str().trim_end_matches('/').into()));
        Ok(options)
    }

    fn encryption(&self, bucket: &str) -> Result<Vec<(String, String)>, String> {
        let either = |new, old| self.key(bucket, new).or(self.key(bucket, old));
        let Some(method) = either("encryption.algorithm", "server-side-encryption-algorithm") else {
            return Ok(Vec::new());
        };
        let (kind, key_variable) = match &*method.to_uppercase() {
            "AES256" | "SSE-S3" => ("AES256", None),
            "SSE-KMS" => ("aws:kms", Some("AWS_SSE_KMS_KEY_ID")),
            "DSSE-KMS" => ("aws:kms:dsse", Some("AWS_SSE_KMS_KEY_ID")),
            "SSE-C" => ("sse-c", Some("AWS_SSE_CUSTOMER_KEY_BASE64")),
            _ => return Err(unsupported(&format!("encryption.algorithm={method}"))),
        };
        let key = key_variable.zip(either("encryption.key", "server-side-encryption.key"));
        Ok([("AWS_SERVER_SIDE_ENCRYPTION", kind)].into_iter().chain(key).map(|(a, b)| (a.into(), b.into())).collect())
    }

    fn proxy(&self, bucket: &str) -> Result<Option<Url>, String> {
        let key = |name: &str| self.key(bucket, &format!("proxy.{name}"));
        let Some(host) = key("host") else { return Ok(None) };
        let scheme = if key("ssl.enabled").and_then(value::boolean) == Some(true) { "https" } else { "http" };
        let url = Url::parse(&format!("{scheme}://{host}:{}", key("port").unwrap_or_default())).ok();
        let with_login = |mut url: Url| {
            url.set_username(key("username").unwrap_or_default()).and(url.set_password(key("password"))).ok()?;
            Some(Some(url))
        };
        url.and_then(with_login).ok_or_else(|| format!("cannot be reached, since {PREFIX}proxy.host is not a host"))
    }
}

fn unsupported(setting: &str) -> String {
    format!("is under {PREFIX}{setting}, which Mitten cannot obey: unset that for this bucket")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(words: &str) -> Vec<(String, String)> {
        let pairs = words.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.replace('~', PREFIX), value.into())).collect()
    }

    /// Each layer is laid over those before it. `~` stands for the keys' prefix.
    fn options(layers: &[&str], bucket: &str) -> String {
        let mut access = S3Access::default();
        for layer in layers {
            access.lay_over(pairs(layer));
        }
        let show = |(name, value): (String, String)| format!("{}={value}", &name[4..]);
        let shown = |it: BucketAccess| Vec::from_iter(it.options.into_iter().map(show).chain(it.read_only)).join(" ");
        access.for_bucket(bucket).map_or_else(|problem| problem, shown)
    }

    #[test]
    fn an_endpoint_means_what_it_does_to_hadoop() {
        for (keys, expected) in [
            ("~endpoint=store:9000", "ENDPOINT_URL=https://b.store:9000 VIRTUAL_HOSTED_STYLE_REQUEST=true"),
            ("~endpoint=store ~path.style.access=true ~connection.ssl.enabled=false", "ENDPOINT_URL=http://store"),
            ("~endpoint=http://10.0.0.1:9000", "ENDPOINT_URL=http://10.0.0.1:9000/"),
            ("~endpoint=s3.amazonaws.com ~endpoint.region=eu-west-1", "REGION=eu-west-1"),
            (
                "~endpoint=other ~bucket.b.endpoint=s3-eu-west-2.amazonaws.com ~path.style.access=true",
                "ENDPOINT_URL=https://s3-eu-west-2.amazonaws.com REGION=eu-west-2",
            ),
        ] {
            assert_eq!(options(&["AWS_ENDPOINT_URL_S3=http://unused", keys], "b"), expected);
        }
    }

    #[test]
    fn credentials_come_from_one_source_and_keys_go_first() {
        let shell = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_SESSION_TOKEN=c AWS_REGION=r";
        assert_eq!(options(&[shell, "AWS_ROLE_ARN=x"], "b"), "REGION=r ROLE_ARN=x");
        let keys = "~bucket.b.access.key=k ~bucket.b.secret.key=s";
        assert_eq!(options(&[keys, shell], "b"), "ACCESS_KEY_ID=k REGION=r SECRET_ACCESS_KEY=s");
        assert_eq!(options(&[keys, shell], "other"), "ACCESS_KEY_ID=a REGION=r SECRET_ACCESS_KEY=b SESSION_TOKEN=c");
    }

    #[test]
    fn a_key_that_changes_how_objects_are_stored_is_obeyed_or_refused() {
        let kms = "~server-side-encryption-algorithm=SSE-KMS ~encryption.key=arn";
        assert_eq!(options(&[kms], "b"), "SERVER_SIDE_ENCRYPTION=aws:kms SSE_KMS_KEY_ID=arn");
        let proxy = "~proxy.host=p ~proxy.port=8 ~proxy.username=u ~proxy.password=a@b ~acl.default=Private";
        assert_eq!(options(&[proxy], "b"), "PROXY_URL=http://u:a%40b@p:8/");
        for keys in ["~encryption.algorithm=CSE-KMS", "~acl.default=PublicRead", "~bucket.b.accesspoint.arn=arn"] {
            assert!(options(&[keys], "b").contains("which Mitten cannot obey"), "{keys}");
        }
    }
}
