//! Why a TLS connection failed, as either end sees it.

use std::{error::Error as StdError, io, iter};

use tokio_rustls::rustls::{AlertDescription, Error, InvalidMessage};

use crate::{KEY_KINDS, certificate_fault};

/// What [`explain`] says when the other end answers in plain text.
pub const PLAIN_TEXT: &str = "the port does not use TLS";

/// Says what to change, if TLS is among the causes of `error`. In the answer "it" is the other end.
/// `authorities` names the file or the flag that holds the authorities which this end trusts.
pub fn explain(error: &(dyn StdError + 'static), authorities: &str) -> Option<String> {
    iter::successors(Some(error), |&cause| cause.source()).find_map(|cause| {
        // An I/O error leaves the error that it wraps out of the chain of sources.
        let wrapped = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        match wrapped.and_then(|inner| inner.downcast_ref()).or(cause.downcast_ref()) {
            Some(error) => explain_error(error, authorities),
            None => explain_text(&cause.to_string(), authorities),
        }
    })
}

fn explain_error(error: &Error, authorities: &str) -> Option<String> {
    Some(match error {
        Error::InvalidCertificate(fault) => {
            format!("its certificate {}", certificate_fault(fault, authorities))
        }
        Error::NoCertificatesPresented => {
            format!(
                "it showed no certificate, and this port needs one from the authority in \
                 {authorities}; only nodes should call it"
            )
        }
        Error::AlertReceived(alert) => explain_alert(*alert)?,
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => PLAIN_TEXT.into(),
        Error::PeerIncompatible(_) => explain_alert(AlertDescription::HandshakeFailure)?,
        Error::NoApplicationProtocol => explain_alert(AlertDescription::NoApplicationProtocol)?,
        _ => return None,
    })
}

/// What the other end most likely means by an alert, which carries no detail.
fn explain_alert(alert: AlertDescription) -> Option<String> {
    use AlertDescription::*;
    let meaning = match alert {
        UnknownCA => {
            "it does not trust the authority that signed this end's certificate; give it that \
             authority (a node's --peer-ca, a client's --tls-ca)"
        }
        CertificateExpired => {
            "by its clock, this end's certificate has expired or is not valid yet; renew the \
             certificate, or correct that clock"
        }
        CertificateRequired => "it needs a certificate from its caller, as a node's peer port does",
        DecryptError => {
            "it cannot verify the signature on this end's certificate; give both ends the same \
             authority, and sign with SHA-256"
        }
        BadCertificate | CertificateRevoked | CertificateUnknown | UnsupportedCertificate => {
            "it refuses this end's certificate, and its own log says why; check the certificate's \
             authority, names and extendedKeyUsage"
        }
        NoApplicationProtocol => "only one end speaks HTTP/2; check the port's number",
        HandshakeFailure | InsufficientSecurity | ProtocolVersion => {
            return Some(format!(
                "it has no TLS version, cipher or kind of key in common with this end; use TLS 1.2 \
                 or 1.3, and a key that is {KEY_KINDS}"
            ));
        }
        _ => return None,
    };
    Some(meaning.into())
}

/// The causes that other libraries pass on only as text. In TLS 1.3 a caller's certificate is refused
/// after its handshake has ended, so the alert comes through HTTP/2, which keeps only the message.
fn explain_text(text: &str, authorities: &str) -> Option<String> {
    if text == "Error parsing TLS certificate." {
        return Some(format!("a certificate in {authorities} is damaged; copy the file again"));
    }
    let mut alerts = (0..=u8::MAX).map(AlertDescription::from);
    explain_alert(alerts.find(|&alert| text.ends_with(&Error::AlertReceived(alert).to_string()))?)
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::CertificateError;

    use super::*;

    #[test]
    fn a_cause_is_found_inside_an_io_error_and_in_text() {
        let explained = |error: io::Error| explain(&error, "ca.pem");
        let untrusted = Error::InvalidCertificate(CertificateError::UnknownIssuer);
        let said = explained(io::Error::other(untrusted)).unwrap();
        assert!(said.starts_with("its certificate is not signed by the authority in ca.pem"));

        let alert = Error::AlertReceived(AlertDescription::UnknownCA);
        let as_text = explained(io::Error::other(alert.to_string())).unwrap();
        assert_eq!(explained(io::Error::other(alert)), Some(as_text));
        assert_eq!(explained(io::ErrorKind::ConnectionRefused.into()), None);
    }
}
