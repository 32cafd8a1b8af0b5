//! Checking the certificates of a cluster's daemons.
//!
//! Beside what a browser accepts, this accepts two things that Java does and that are as safe: a certificate that is
//! itself in the cluster's trust store, and a host's name in the CN of one that has no alternative names.

use tokio_rustls::rustls::client::danger::ServerCertVerified;
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::WebPkiSupportedAlgorithms;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};

use crate::tls::{self, Shown, Trust};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
/// The extension by which an authority is confined to some names, as DER.
const NAME_CONSTRAINTS: &[u8] = b"\x06\x03\x55\x1d\x1e";
const REISSUE: &str = "have it issued again, with `keytool -ext SAN=dns:HOST` or openssl's subjectAltName";

#[derive(Debug)]
struct Verifier {
    /// The cluster's own trust store. It is empty if the system's authorities are used.
    listed: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `authorities` are PEM. If there are none, the system's vouch.
pub(in crate::hadoop) fn client_config(authorities: &str) -> std::io::Result<ClientConfig> {
    let listed = Vec::from_iter(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(if listed.is_empty() {
        rustls_native_certs::load_native_certs().certs
    } else {
        listed.clone()
    });
    tls::verified_by(Verifier { listed, roots, algorithms: tls::provider().signature_verification_algorithms })
}

impl Trust for Verifier {
    fn check(&self, Shown { certificate, intermediates, host, now }: Shown<'_>) -> Result<ServerCertVerified, Error> {
        let details = webpki::EndEntityCert::try_from(certificate).map_err(|error| match error {
            webpki::Error::UnsupportedCertVersion => {
                fault(&format!("is of version 1, which cannot be checked safely: {REISSUE}"))
            }
            other => fault(&format!("cannot be read ({other}): {REISSUE}")),
        })?;
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all) {
            // The dates are checked before the issuer, so any other error means that they are good.
            Err(
                error @ Error::InvalidCertificate(CertificateError::ExpiredContext { .. } | CertificateError::Expired),
            )
            | Err(
                error @ Error::InvalidCertificate(
                    CertificateError::NotValidYetContext { .. } | CertificateError::NotValidYet,
                ),
            ) => {
                return Err(fault(&format!(
                    "is out of date ({error}): have it renewed, or check this machine's clock"
                )));
            }
            Err(_) if self.listed.iter().any(|listed| listed == certificate) => {}
            Err(error @ Error::InvalidCertificate(CertificateError::UnknownIssuer)) => return Err(error),
            Err(error) => {
                return Err(fault(&format!("cannot be trusted ({error}): add it to the trust store, or {REISSUE}")));
            }
            Ok(()) => {}
        }
        if verify_server_name(&parsed, host).is_ok() {
            return Ok(ServerCertVerified::assertion());
        }
        let (host, mut names) = (host.to_str(), Vec::from_iter(details.valid_dns_names().map(String::from)));
        if names.is_empty() {
            names.extend(common_name(details.subject()));
            if names.iter().any(|name| names_host(name, &host)) {
                return self.accept_common_name(intermediates);
            }
        }
        Err(fault(&format!("is for {names:?}, not for {host}: name the host so in the cluster's files, or {REISSUE}")))
    }

    fn explain_signature(error: Error) -> Error {
        fault(&format!("does not prove its key ({error}): the key must be RSA of 2048 bits or more, P-256 or P-384"))
    }
}

impl Verifier {
    /// An authority's constraints are not applied to a CN, and public authorities do not vouch for one.
    fn accept_common_name(&self, intermediates: &[CertificateDer<'_>]) -> Result<ServerCertVerified, Error> {
        let is_confined = self.roots.roots.iter().any(|root| root.name_constraints.is_some())
            || intermediates.iter().any(|issuer| memchr::memmem::find(issuer, NAME_CONSTRAINTS).is_some());
        match self.listed.is_empty() || is_confined {
            true => Err(fault(&format!(
                "names its host only in its CN, which that authority does not vouch for: {REISSUE}"
            ))),
            false => Ok(ServerCertVerified::assertion()),
        }
    }
}

fn fault(problem: &str) -> Error {
    Error::General(format!("its certificate {problem}"))
}

/// Finds the most specific common name among the parts of a distinguished name.
fn common_name(subject: &[u8]) -> Option<String> {
    let (whole, mut found) =
        (yasna::construct_der(|der| der.write_sequence(|parts| parts.next().write_der(subject))), None);
    let mut attribute = |reader: yasna::BERReader<'_, '_>| {
        let (kind, value) =
            reader.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))?;
        if kind.components()[..] == COMMON_NAME {
            found = String::from_utf8(value.value().into()).ok();
        }
        Ok(())
    };
    yasna::parse_ber(&whole, |name| name.read_sequence_of(|part| part.read_set_of(&mut attribute))).ok()?;
    found
}

/// A star stands for one label, and never in an address.
fn names_host(name: &str, host: &str) -> bool {
    let domains =
        name.strip_prefix("*.").zip(host.split_once('.')).filter(|_| host.parse::<std::net::IpAddr>().is_err());
    name.eq_ignore_ascii_case(host)
        || domains.is_some_and(|(own, (_, its))| own.contains('.') && own.eq_ignore_ascii_case(its))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio_rustls::rustls::pki_types::UnixTime;

    use super::*;

    const MAKE: &str = "key='-newkey rsa:2048 -nodes -keyout /dev/null'; signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false'
        openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=ca -out ca.pem
        openssl req -x509 $key -subj /O=x/CN=nn.example.com -out own.pem
        openssl req -x509 $key -subj /CN=nn.example.com $signed -out cn.pem
        openssl req -x509 $key -subj /CN=*.example.com $signed -out star.pem
        openssl req -x509 $key -subj /CN=nn.example.com -addext subjectAltName=DNS:other.example.com $signed -out other.pem
        openssl req -new $key -subj /CN=nn.example.com | openssl x509 -req -CA ca.pem -CAkey ca.key -out v1.pem";

    #[test]
    fn what_java_accepts_is_accepted_if_that_is_safe_and_otherwise_explained() {
        let folder = tempfile::tempdir().unwrap();
        assert!(
            std::process::Command::new("sh")
                .args(["-ec", MAKE])
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        let read = |name: &str| CertificateDer::from_pem_file(folder.path().join(format!("{name}.pem"))).unwrap();
        let check = |trusted: &str, shown: &str, host: &'static str, days: u64| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates([read(trusted)]);
            let algorithms = tls::provider().signature_verification_algorithms;
            let verifier = Verifier { listed: vec![read(trusted)], roots, algorithms };
            let now = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + days * 86_400));
            let outcome = verifier.check(Shown {
                certificate: &read(shown),
                intermediates: &[],
                host: &host.try_into().unwrap(),
                now,
            });
            outcome.map_or_else(|error| error.to_string(), |_| "accepted".into())
        };
        for (trusted, shown, host, days, expected) in [
            ("own", "own", "nn.example.com", 0, "accepted"),
            ("ca", "cn", "NN.example.com", 0, "accepted"),
            ("cn", "cn", "nn.example.com", 0, "accepted"),
            ("ca", "star", "nn.example.com", 0, "accepted"),
            ("ca", "star", "a.nn.example.com", 0, "not for a.nn.example.com"),
            ("own", "own", "dn.example.com", 0, "not for dn.example.com"),
            ("own", "own", "nn.example.com", 99, "out of date"),
            ("ca", "own", "nn.example.com", 0, "add it to the trust store"),
            ("own", "cn", "nn.example.com", 0, "UnknownIssuer"),
            ("ca", "other", "nn.example.com", 0, "is for [\"other.example.com\"]"),
        ] {
            let outcome = check(trusted, shown, host, days);
            assert!(outcome.contains(expected), "{trusted} {shown} {host}: {outcome}");
        }
        // Later versions of OpenSSL no longer make one.
        let is_old = webpki::EndEntityCert::try_from(&read("v1")).is_err();
        assert!(check("ca", "v1", "nn.example.com", 0).contains(if is_old { "is of version 1" } else { "accepted" }));
    }
}
