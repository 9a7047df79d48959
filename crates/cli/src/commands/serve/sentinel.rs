//! The flags of the Sentinel port.

use std::net::{IpAddr, SocketAddr};

use nxkv_server::SentinelConfig;

use crate::input;

const NAME_BYTES_MAX: usize = 253;

#[derive(clap::Args)]
#[command(next_help_heading = "Sentinel")]
pub struct SentinelArgs {
    /// Open a port that tells Redis clients in Sentinel mode which node to use
    #[arg(long, env = "NXKV_SENTINEL_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = input::socket_address)]
    sentinel_listen: Option<SocketAddr>,
    /// What clients call the master. Give every node the same
    #[arg(long, env = "NXKV_SENTINEL_NAME", value_name = "NAME", default_value = "mymaster")]
    #[arg(value_parser = master_name)]
    sentinel_name: String,
    /// Ask for no token on that port, which shows only addresses
    #[arg(long, env = "NXKV_SENTINEL_OPEN")]
    sentinel_open: bool,
    /// The name or IP address by which clients reach this node [default: where it listens]
    #[arg(long, env = "NXKV_ADVERTISE_HOST", value_name = "HOST", value_parser = host)]
    advertise_host: Option<String>,
    /// The port by which they reach --redis-listen, if it is mapped to another
    #[arg(long, env = "NXKV_ADVERTISE_REDIS_PORT", value_name = "PORT", value_parser = port)]
    advertise_redis_port: Option<u16>,
    /// The same for --sentinel-listen
    #[arg(long, env = "NXKV_ADVERTISE_SENTINEL_PORT", value_name = "PORT", value_parser = port)]
    advertise_sentinel_port: Option<u16>,
}

impl SentinelArgs {
    pub fn config(self) -> Option<SentinelConfig> {
        Some(SentinelConfig {
            listen: self.sentinel_listen?,
            name: self.sentinel_name,
            open: self.sentinel_open,
            advertise_host: self.advertise_host,
            advertise_redis_port: self.advertise_redis_port,
            advertise_sentinel_port: self.advertise_sentinel_port,
        })
    }
}

/// Clients split a sentinel's messages at spaces, and its INFO at commas.
fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=NAME_BYTES_MAX).contains(&text.len()) && text.bytes().all(is_plain)
}

fn master_name(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| is_name(name));
    name.map(String::from).ok_or("expected up to 253 letters, digits, dots, dashes or underscores")
}

fn host(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    match bare.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("no client can connect to that address"),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if is_name(text) => Ok(text.to_lowercase()),
        Err(_) => Err("expected a name or an IP address; a port goes in --advertise-redis-port"),
    }
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.trim().parse().ok().filter(|&port| port > 0).ok_or("expected a port from 1 to 65535")
}
