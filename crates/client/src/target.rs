//! A node that the client may connect to.

use futures::future::BoxFuture;
use tonic::{
    Status,
    metadata::AsciiMetadataValue,
    transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint, Uri},
};

use crate::{
    Error, Outcome, Result,
    limits::{CONNECTION_WINDOW_BYTES, GREETING_TIMEOUT, PING_INTERVAL, PING_TIMEOUT},
};

/// Opens a connection.
pub type Connector = fn(Endpoint) -> BoxFuture<'static, Result<Channel, transport::Error>>;

/// A node's address, and what is needed to talk to it.
pub struct Target {
    pub address: String,
    pub endpoint: Endpoint,
    pub connector: Connector,
    /// The header that carries the access token.
    pub authorization: Option<AsciiMetadataValue>,
}

impl Target {
    pub fn new(
        address: &str,
        tls_ca: Option<&[u8]>,
        token: Option<&str>,
        connector: Connector,
    ) -> Result<Self> {
        // A URL that is given by mistake may have a password.
        let shown = address.rsplit_once('@').map_or(address.into(), |(_, it)| format!("...@{it}"));
        let malformed = || Error::invalid(format!("the endpoint {shown:?} is not HOST:PORT"));
        let scheme = if tls_ca.is_some() { "https" } else { "http" };
        let uri: Uri = format!("{scheme}://{address}").parse().map_err(|_| malformed())?;
        let host = uri.host().unwrap_or_default();
        let port = uri.port_u16().ok_or_else(malformed)?;
        if host.is_empty() || format!("{host}:{port}") != address {
            return Err(malformed());
        }

        let mut endpoint = Endpoint::from(uri.clone())
            .connect_timeout(GREETING_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            // Late answers to cancelled calls count as errors, and by default 1,024 end the connection.
            .http2_max_local_error_reset_streams(None)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if let Some(pem) = tls_ca {
            if !String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----") {
                return Err(Error::invalid("the TLS CA holds no PEM certificate"));
            }
            let tls = ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(pem))
                .domain_name(host.trim_matches(['[', ']']));
            endpoint = endpoint
                .tls_config(tls)
                .map_err(|error| Error::invalid(Error::from_connect(address, &error).message()))?;
        }
        let authorization = token.map(authorization).transpose()?;
        Ok(Self { address: address.to_owned(), endpoint, connector, authorization })
    }

    /// The error for a node that was asked something and has not answered.
    pub fn silent(&self) -> Error {
        Error::unavailable(Outcome::Unknown, format!("{} did not answer in time", self.address))
    }

    /// The next message of a stream that the node should not have ended.
    pub fn message<T>(&self, message: Result<Option<T>, Status>) -> Result<T> {
        message.map_err(|status| Error::from_status(&self.address, &status))?.ok_or_else(|| {
            Error::unavailable(Outcome::Unknown, format!("{} ended the stream", self.address))
        })
    }
}

fn authorization(token: &str) -> Result<AsciiMetadataValue> {
    let token = token.trim();
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty() && token.is_ascii())
        .ok_or_else(|| Error::invalid("a token must be one line of printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}
