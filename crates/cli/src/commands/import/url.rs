//! The source's URL. A mistyped one may have its password anywhere, so no error quotes any of it.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

const FORM: &str = "the source must be redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS";
const DEFAULT_PORT: u16 = 6379;

pub struct SourceUrl {
    pub is_tls: bool,
    /// `HOST:PORT`
    pub address: String,
    /// The arguments of AUTH, if there is a password.
    pub login: Vec<Vec<u8>>,
    pub db: Option<u32>,
}

/// `password` is for a URL that has none.
pub fn parse(text: &str, password: Option<Vec<u8>>) -> Result<SourceUrl> {
    let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
    let is_tls = match &*scheme.to_ascii_lowercase() {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => bail!(FORM),
    };
    // Splitting at the last @ lets a password have any character but % unescaped.
    let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    ensure!(!place.contains(['?', '#']), "the source's URL takes no options; see --help for TLS");
    let (authority, db) = place.split_once('/').unwrap_or((place, ""));
    let db = (!db.is_empty()).then(|| db.parse().ok().context(FORM)).transpose()?;

    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok().context(FORM)?),
        _ => (authority, DEFAULT_PORT),
    };
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let is_ipv6 = format!("{host}:{port}").parse::<std::net::SocketAddrV6>().is_ok();
    ensure!(!host.is_empty() && (is_name || is_ipv6), FORM);

    let decode = |part: &str| Some(percent_decode_str(part).collect::<Vec<u8>>());
    let given = |part: &str| decode(part).filter(|part| !part.is_empty());
    let (user, password) = match (credentials.split_once(':'), password) {
        (Some((user, own)), password) => (given(user), given(own).or(password)),
        (None, Some(password)) => (given(credentials), Some(password)),
        // As redis-cli takes it.
        (None, None) => (None, given(credentials)),
    };
    let login = match (user, password) {
        (None, None) => Vec::new(),
        // A user may have no password, and then any will do.
        (user, password) => user.into_iter().chain([password.unwrap_or_default()]).collect(),
    };
    Ok(SourceUrl { is_tls, address: format!("{host}:{port}"), login, db })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (text, variable, address, login, db) in [
            ("redis://h", None, "h:6379", "", None),
            (" REDIS://h:1/\r\n", None, "h:1", "", None),
            ("rediss://[::1]/2", Some("v"), "[::1]:6379", "v", Some(2)),
            ("redis://ann:p%40:/#@@[::1]:7", Some("v"), "[::1]:7", "ann p@:/#@", None),
            ("redis://ann@h:1", Some("v"), "h:1", "ann v", None),
            ("valkey://secret@h:1", None, "h:1", "secret", None),
            ("redis://:secret@h:1", None, "h:1", "secret", None),
        ] {
            let url = parse(text, variable.map(Vec::from)).unwrap();
            let said = String::from_utf8(url.login.join(&b' ')).unwrap();
            assert_eq!((&*url.address, &*said, url.db), (address, login, db), "{text}");
        }
    }

    #[test]
    fn an_error_quotes_nothing() {
        for text in [
            "secret@h:1",
            "http://:secret@h",
            "redis://ann:secret",
            "redis://:secret@",
            "redis://h:1/secret",
            "redis://h:1?password=secret",
            "redis://ann:secret:1",
        ] {
            let error = parse(text, None).err().expect(text);
            assert!(!format!("{error:#}").contains("secret"), "{error:#}");
        }
    }
}
