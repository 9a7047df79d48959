//! The handle that callers hold, and its settings.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Error, Result,
    limits::{self, DURATION_MAX},
    router::Router,
    session::Sessions,
    target::{Connector, Target},
};

/// The gRPC addresses of the local cluster. The first is also that of a lone `nxkv serve`.
pub const LOCAL_ENDPOINTS: &str = "127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403";

/// A client of one cluster.
///
/// Clones share one connection and one session, and their concurrent calls travel together, so make
/// one client and clone it freely. It connects on first use, and needs a Tokio runtime from then on.
///
/// If the endpoints lead to more than one cluster, as they can after a restore, it uses the one that
/// was restored last, and never goes back to an older one.
///
/// Dropping a write's future does not withdraw the write: its outcome is then unknown.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) db: u32,
    pub(crate) timeout: Duration,
}

/// The settings of a [`Client`].
///
/// ```
/// use std::time::Duration;
///
/// let client = nxkv_client::Client::builder("10.0.0.1:7401, 10.0.0.2:7401, 10.0.0.3:7401")
///     .token("a secret")
///     .db(2)
///     .timeout(Duration::from_secs(2))
///     .build()?;
/// # Ok::<(), nxkv_client::Error>(())
/// ```
#[must_use]
pub struct Builder {
    endpoints: String,
    tls_ca: Option<Vec<u8>>,
    token: Option<String>,
    connector: Connector,
    db: u32,
    timeout: Duration,
}

impl Client {
    /// A client with default settings. `endpoints` is `HOST:PORT,HOST:PORT,...`: the gRPC addresses
    /// of some or all nodes. The client talks to no others.
    pub fn new(endpoints: impl Into<String>) -> Result<Self> {
        Self::builder(endpoints).build()
    }

    /// As [`new`](Self::new), with settings.
    pub fn builder(endpoints: impl Into<String>) -> Builder {
        Builder {
            endpoints: endpoints.into(),
            tls_ca: None,
            token: None,
            connector: |endpoint| Box::pin(async move { endpoint.connect().await }),
            db: 0,
            timeout: Duration::from_secs(5),
        }
    }

    /// A clone that uses another database.
    #[must_use]
    pub fn with_db(&self, db: u32) -> Self {
        Self { db, ..self.clone() }
    }

    /// A clone whose calls have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(DURATION_MAX), ..self.clone() }
    }
}

impl Builder {
    /// Uses TLS, and trusts only the certificate authorities in this PEM text.
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls_ca = Some(pem.into());
        self
    }

    /// Sends this token with every call. White space around it is dropped.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Uses this database, 0 (the default) to 15.
    pub fn db(mut self, db: u32) -> Self {
        self.db = db;
        self
    }

    /// How long a call may take, retries included. The default is 5 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Connects by other means than this machine's TCP, as over a simulated network.
    #[doc(hidden)]
    pub fn connector(mut self, connector: Connector) -> Self {
        self.connector = connector;
        self
    }

    /// Checks the settings. It does not connect.
    pub fn build(self) -> Result<Client> {
        limits::check_db(self.db)?;
        if self.timeout.is_zero() {
            return Err(Error::invalid("the timeout must be more than 0"));
        }
        let targets = (self.endpoints.split(',').map(str::trim))
            .filter(|address| !address.is_empty())
            .map(|address| {
                Target::new(address, self.tls_ca.as_deref(), self.token.as_deref(), self.connector)
            })
            .collect::<Result<Vec<_>>>()?;
        if targets.is_empty() {
            return Err(Error::invalid("no endpoint was given"));
        }
        Ok(Client {
            router: Arc::new(Router::new(targets)),
            sessions: Arc::default(),
            db: self.db,
            timeout: self.timeout.min(DURATION_MAX),
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("endpoints", &self.router.addresses())
            .field("db", &self.db)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
