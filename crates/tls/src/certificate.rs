//! What is wrong with a certificate that was checked here.

use std::time::{Duration, UNIX_EPOCH};

use tokio_rustls::rustls::{CertificateError, pki_types::UnixTime};

use crate::KEY_KINDS;

const MALFORMED: &str = "is not a well-formed X.509 certificate; copy it or issue it again";

/// The rest of a sentence that begins by naming the certificate: "expired at ...; renew it".
/// `authorities` names the file or the flag that holds the authorities it was checked against.
pub fn certificate_fault(error: &CertificateError, authorities: &str) -> String {
    use CertificateError::*;
    match error {
        ExpiredContext { not_after, time } => format!(
            "expired at {}; renew it, or correct this machine's clock, which says {}",
            date(*not_after),
            date(*time)
        ),
        NotValidYetContext { not_before, time } => format!(
            "is not valid until {}; wait, or correct this machine's clock, which says {}",
            date(*not_before),
            date(*time)
        ),
        Expired | NotValidYet => "is not valid at this time; issue it with other dates".into(),
        UnknownIssuer => format!(
            "is not signed by the authority in {authorities}; put its authority there, and any \
             intermediate certificates after it in its own file"
        ),
        BadSignature => format!(
            "is not signed by the authority in {authorities}, though it bears that name, or the \
             authority's RSA key has under 2048 bits; have the present authority issue it again"
        ),
        UnsupportedSignatureAlgorithmContext { .. } => format!(
            "is signed with an algorithm that is not supported, such as SHA-1, or SHA-512 with an \
             ECDSA key; sign it again with SHA-256 (openssl's -sha256), by an authority whose key \
             is {KEY_KINDS}"
        ),
        UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "is signed with a pair of key and hash that is not supported, such as P-256 with \
             SHA-512; sign it again with SHA-256 (openssl's -sha256), by an authority whose key is \
             {KEY_KINDS}"
        ),
        NotValidForNameContext { expected, presented } => format!(
            "is not valid for {}, as its subjectAltName lists {}; call a name that it lists, or \
             issue it again with this one",
            expected.to_str(),
            names(presented)
        ),
        NotValidForName => {
            "is not valid for the name that was called; add that to its subjectAltName".into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => PURPOSE.into(),
        UnhandledCriticalExtension => CRITICAL_EXTENSION.into(),
        BadEncoding => MALFORMED.into(),
        Other(other) => other.0.downcast_ref().map_or(UNKNOWN, path_fault).into(),
        _ => UNKNOWN.into(),
    }
}

const PURPOSE: &str = "does not allow both server and client use; issue it again with \
                       extendedKeyUsage=serverAuth,clientAuth";
const CRITICAL_EXTENSION: &str =
    "has a critical extension that is not supported; issue it again without that";
const UNKNOWN: &str = "cannot be verified; `openssl verify -x509_strict` may tell why, and \
                       deploy/certs.sh makes one that works";

/// The faults that rustls passes on from its verifier without a name of its own.
fn path_fault(error: &webpki::Error) -> &'static str {
    use webpki::Error::*;
    match error {
        CaUsedAsEndEntity => {
            "is an authority's certificate (CA:TRUE), as a self-signed one usually is; have an \
             authority issue the node one with basicConstraints=CA:FALSE, as deploy/certs.sh does"
        }
        EndEntityUsedAsCa => {
            "is signed by a certificate that is not an authority's; issue that one with \
             basicConstraints=CA:TRUE"
        }
        UnsupportedCertVersion => {
            "is not of X.509 version 3; issue it again with a subjectAltName (openssl's -extfile)"
        }
        PathLenConstraintViolated | MaximumPathDepthExceeded => {
            "has more intermediate authorities than are allowed; issue it from one nearer the root"
        }
        NameConstraintViolation => {
            "has a name that its authority may not sign; issue it again within the authority's \
             nameConstraints"
        }
        EmptyEkuExtension => PURPOSE,
        UnsupportedCriticalExtension => CRITICAL_EXTENSION,
        ExtensionValueInvalid
        | InvalidSerialNumber
        | MalformedDnsIdentifier
        | MalformedExtensions
        | MalformedNameConstraint
        | SignatureAlgorithmMismatch => MALFORMED,
        _ => UNKNOWN,
    }
}

/// rustls gives each name as `DnsName("db.example")` or `IpAddress(10.0.0.1)`.
fn names(presented: &[String]) -> String {
    let bare = presented.iter().map(|name| {
        let inner = name.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')'));
        inner.unwrap_or(name).trim_matches('"')
    });
    match presented {
        [] => "no name".into(),
        _ => format!("only {}", bare.collect::<Vec<_>>().join(", ")),
    }
}

fn date(time: UnixTime) -> String {
    /// The end of the year 9999. Formatting a later time fails.
    const LAST_S: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(time.as_secs().min(LAST_S));
    humantime::format_rfc3339_seconds(time).to_string()
}
