//! What clients ask a sentinel, and the forms in which they expect the answers.

use std::fmt;

use bytes::Bytes;

use crate::{
    REDIS_VERSION, Value,
    commands::{asks_for_section, wrong_arity},
    protocol::excerpt,
};

const HELP: [&str; 11] = [
    "SENTINEL <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
    "GET-MASTER-ADDR-BY-NAME <master-name>",
    "    Return the host and port of the node that clients should use.",
    "MASTER <master-name> | MASTERS",
    "    Describe that node.",
    "REPLICAS <master-name> | SLAVES <master-name>",
    "    Return an empty list, as every node takes writes.",
    "SENTINELS <master-name>",
    "    Describe the Sentinel ports of the other nodes.",
    "HELP",
    "    Print this help.",
];

/// Where clients reach a port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientAddress {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The cluster, as a sentinel describes it.
pub struct Topology {
    /// What clients call the master.
    pub name: String,
    pub master: ClientAddress,
    pub master_id: u64,
    /// It rises with each change of master.
    pub epoch: u64,
    pub quorum: usize,
    pub others: Vec<OtherSentinel>,
}

pub struct OtherSentinel {
    pub id: u64,
    pub address: ClientAddress,
    pub is_down: bool,
}

/// A request whose answer comes from the [`Topology`]. Most give the master's name.
pub enum SentinelQuery {
    Address(Bytes),
    Master(Bytes),
    Masters,
    Replicas(Bytes),
    Sentinels(Bytes),
    Role,
    /// With the sections that are wanted.
    Info(Vec<Bytes>),
}

impl SentinelQuery {
    /// `None` if it is another command. The error is the reply, when no topology is needed for it.
    pub(super) fn parse(args: &[Bytes]) -> Option<Result<Self, Value>> {
        let lower = |word: &Bytes| excerpt(word).to_lowercase();
        let command = lower(&args[0]);
        Some(match (&*command, &args[1..]) {
            ("info", sections) => Ok(Self::Info(sections.to_vec())),
            ("role", []) => Ok(Self::Role),
            ("role", _) | ("sentinel", []) => Err(wrong_arity(&command)),
            ("sentinel", [word, rest @ ..]) => match (&*lower(word), rest) {
                ("get-master-addr-by-name", [name]) => Ok(Self::Address(name.clone())),
                ("master", [name]) => Ok(Self::Master(name.clone())),
                ("masters", []) => Ok(Self::Masters),
                ("replicas" | "slaves", [name]) => Ok(Self::Replicas(name.clone())),
                ("sentinels", [name]) => Ok(Self::Sentinels(name.clone())),
                ("help", []) => Err(Value::Array(HELP.map(Value::status).into())),
                (
                    known @ ("get-master-addr-by-name"
                    | "master"
                    | "masters"
                    | "replicas"
                    | "slaves"
                    | "sentinels"
                    | "help"),
                    _,
                ) => Err(wrong_arity(&format!("sentinel|{known}"))),
                _ => Err(Value::err(format!(
                    "unknown subcommand '{}'. Try SENTINEL HELP.",
                    excerpt(word)
                ))),
            },
            _ => return None,
        })
    }

    pub fn answer(&self, topology: &Topology) -> Value {
        let Topology { name, master, others, .. } = topology;
        match self {
            Self::Address(asked) if asked != name => Value::NullArray,
            Self::Master(asked) | Self::Replicas(asked) | Self::Sentinels(asked)
                if asked != name =>
            {
                Value::err("No such master with that name")
            }
            Self::Address(_) => Value::Array(vec![text(&master.host), text(master.port)]),
            Self::Master(_) => topology.describe_master(),
            Self::Masters => Value::Array(vec![topology.describe_master()]),
            // Predis would demand the role `slave` of any that were listed.
            Self::Replicas(_) => Value::Array(Vec::new()),
            Self::Sentinels(_) => {
                Value::Array(others.iter().map(OtherSentinel::describe).collect())
            }
            Self::Role => Value::Array(vec![text("sentinel"), Value::Array(vec![text(name)])]),
            Self::Info(sections) => topology.info(sections),
        }
    }
}

impl Topology {
    fn describe_master(&self) -> Value {
        let more = [
            ("num-slaves", text(0)),
            ("num-other-sentinels", text(self.others.len())),
            ("quorum", text(self.quorum)),
            ("config-epoch", text(self.epoch)),
        ];
        let first = first_fields(&self.name, &self.master, self.master_id, "master");
        Value::fields(first.into_iter().chain(more))
    }

    fn info(&self, asked: &[Bytes]) -> Value {
        let server = format!(
            "redis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\nnxkv_version:{}\r\n",
            env!("CARGO_PKG_VERSION")
        );
        let sentinel = format!(
            "sentinel_masters:1\r\nmaster0:name={},status=ok,address={},slaves=0,sentinels={}\r\n",
            self.name,
            self.master,
            self.others.len() + 1
        );
        let sections = [("Server", server), ("Sentinel", sentinel)].into_iter();
        let shown = sections.filter(|(title, _)| asks_for_section(asked, title));
        let shown: Vec<_> = shown.map(|(title, lines)| format!("# {title}\r\n{lines}")).collect();
        Value::Verbatim(*b"txt", shown.join("\r\n").into())
    }
}

impl OtherSentinel {
    fn describe(&self) -> Value {
        let flags = if self.is_down { "s_down,sentinel,disconnected" } else { "sentinel" };
        Value::fields(first_fields(&run_id(self.id), &self.address, self.id, flags))
    }
}

/// Predis reads these by their position.
fn first_fields(
    name: &str,
    address: &ClientAddress,
    id: u64,
    flags: &str,
) -> [(&'static str, Value); 5] {
    [
        ("name", text(name)),
        ("ip", text(&address.host)),
        ("port", text(address.port)),
        ("runid", text(run_id(id))),
        ("flags", text(flags)),
    ]
}

fn run_id(node_id: u64) -> String {
    format!("{node_id:040x}")
}

fn text(value: impl fmt::Display) -> Value {
    Value::bulk(value.to_string())
}
