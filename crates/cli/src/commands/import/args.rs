//! The command line, and what its flags let pass.

use std::{env, ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{findings::Findings, link::Server, report::keys, source::Source, target::Target, url};
use crate::{connect::Options, input::Word, redis_port};

const PASSWORD_VARIABLE: &str = "NXKV_IMPORT_PASSWORD";

/// Copy the keys of a live Redis or Valkey
#[derive(clap::Args)]
pub struct Args {
    /// redis[s]://[USER:PASSWORD@]HOST:PORT[/DB]; the password may be in NXKV_IMPORT_PASSWORD instead
    // A list, since clap would quote a second one in its error.
    #[arg(value_name = "URL", required = true)]
    source: Vec<OsString>,
    /// Make the source and its replicas refuse writes first, and leave them so after success
    #[arg(long, env = "NXKV_IMPORT_FREEZE")]
    pub freeze: bool,
    /// With --freeze: leave the replicas alone, since nothing can promote one
    #[arg(long, env = "NXKV_IMPORT_MASTER_ONLY", requires = "freeze")]
    pub master_only: bool,
    /// Copy only the keys that match this pattern, as in SCAN
    #[arg(long = "match", env = "NXKV_IMPORT_MATCH", value_name = "PATTERN")]
    pattern: Option<Word>,
    /// Only report what would be copied, and what is in the way
    #[arg(long, env = "NXKV_IMPORT_DRY_RUN")]
    pub dry_run: bool,
    /// Leave behind the keys that nxkv cannot hold, such as streams
    #[arg(long, env = "NXKV_IMPORT_SKIP_UNSUPPORTED")]
    skip_unsupported: bool,
    /// Replace the keys that nxkv has with another value
    #[arg(long, env = "NXKV_IMPORT_OVERWRITE")]
    overwrite: bool,
    /// For rediss://: trust the authority in this PEM file [default: the system's]
    #[arg(long, env = "NXKV_IMPORT_SOURCE_CA", value_name = "FILE")]
    source_ca: Option<PathBuf>,
    /// For rediss://: the client certificate to show, in PEM form
    #[arg(long, env = "NXKV_IMPORT_SOURCE_CERT", value_name = "FILE", requires = "source_key")]
    source_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "NXKV_IMPORT_SOURCE_KEY", value_name = "FILE", requires = "source_cert")]
    source_key: Option<PathBuf>,
    /// A Redis port of nxkv [default: the leader's, on the host of its endpoint]
    #[arg(long, env = "NXKV_IMPORT_REDIS", value_name = "HOST:PORT")]
    redis: Option<String>,
    #[command(flatten)]
    pub options: Options,
}

impl Args {
    pub fn source(&self) -> Result<Source> {
        ensure!(self.options.db == 0, "import keeps each key's database, so it takes no --db");
        let [url] = &self.source[..] else { bail!("import takes one URL; quote any pattern") };
        let password = env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty());
        let url = url.to_str().context("the source's URL is not UTF-8 text")?;
        let url = url::parse(url, password.map(OsString::into_encoded_bytes))?;

        let identity = self.source_cert.as_deref().zip(self.source_key.as_deref());
        let has_tls_files = self.source_ca.is_some() || identity.is_some();
        ensure!(url.is_tls || !has_tls_files, "the source's TLS files need a rediss:// URL");
        let tls =
            url.is_tls.then(|| redis_port::tls_from_files(self.source_ca.as_deref(), identity));
        let server = Server {
            title: "the source",
            address: url.address,
            tls: tls.transpose()?,
            authorities: "--source-ca",
            login: url.login,
            login_advice: "see the URL and NXKV_IMPORT_PASSWORD",
            timeout: self.options.timeout(),
        };
        let pattern = self.pattern.as_ref().map(|pattern| pattern.as_ref().to_vec());
        Ok(Source { server, pattern, only_db: url.db })
    }

    pub async fn target(&self) -> Result<Target> {
        let address = self.redis.as_deref().map(str::trim);
        // Errors quote it, and a URL may have a password.
        ensure!(
            !address.is_some_and(|it| it.contains(['@', '/'])),
            "--redis takes HOST:PORT, not a URL"
        );
        Target::connect(&self.options, address).await
    }

    /// What to say of the keys in the way that no flag lets pass.
    pub fn obstacles(&self, findings: &Findings) -> Vec<String> {
        let mut obstacles = Vec::new();
        if findings.unsupported > 0 && !self.skip_unsupported {
            obstacles.push(format!(
                "nxkv cannot hold {}: delete them, or leave them behind with --skip-unsupported or \
                 --match",
                keys(findings.unsupported as u64)
            ));
        }
        if findings.differing > 0 && !self.overwrite {
            obstacles.push(format!(
                "nxkv has {} with other values: delete them there, or add --overwrite",
                keys(findings.differing as u64)
            ));
        }
        obstacles
    }
}
