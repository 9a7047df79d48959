//! Replies with their exact types, and what may differ between two that are both right.

use std::{fmt, io::BufRead};

/// One reply. A map's keys and values alternate.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frame {
    Scalar(char, Vec<u8>),
    Aggregate(char, Vec<Frame>),
}

impl Frame {
    pub fn read(input: &mut dyn BufRead) -> Frame {
        let mut line = String::new();
        input.read_line(&mut line).expect("a reply");
        let (kind, text) = line.strip_suffix("\r\n").expect("a whole line").split_at(1);
        match (kind.parse().unwrap(), text.parse::<usize>()) {
            (kind @ ('*' | '~' | '%'), Ok(length)) => {
                let items = if kind == '%' { 2 * length } else { length };
                Frame::Aggregate(kind, (0..items).map(|_| Frame::read(input)).collect())
            }
            (kind @ ('$' | '='), Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                input.read_exact(&mut bytes).unwrap();
                bytes.truncate(length);
                Frame::Scalar(kind, bytes)
            }
            // RESP2's null string must not pass for the text "-1".
            ('$', Err(_)) => Frame::Scalar('_', b"$".into()),
            (kind, _) => Frame::Scalar(kind, text.into()),
        }
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Frame::Scalar('-', _))
    }

    pub fn items(&self) -> &[Frame] {
        if let Frame::Aggregate(_, items) = self { items } else { &[] }
    }

    pub fn text(&self) -> String {
        let Frame::Scalar(_, text) = self else { panic!("{self:?} is no text") };
        String::from_utf8_lossy(text).into()
    }

    /// Takes out of a reply to `command` whatever Redis leaves open.
    pub fn settled(mut self, command: &[String]) -> Frame {
        let name = command[0].to_lowercase();
        match (name.as_str(), &mut self) {
            ("hkeys" | "hvals" | "smembers" | "sunion" | "sinter" | "sdiff" | "keys", all) => {
                all.sort::<1>()
            }
            ("hgetall", all) => all.sort::<2>(),
            ("scan" | "sscan", Frame::Aggregate(_, page)) => page[1].sort::<1>(),
            ("hscan", Frame::Aggregate(_, page)) if command.contains(&"NOVALUES".into()) => {
                page[1].sort::<1>()
            }
            ("hscan", Frame::Aggregate(_, page)) => page[1].sort::<2>(),
            ("zscan", Frame::Aggregate(_, page)) => {
                // Redis gives 17 digits here, once a sorted set is large.
                page[1].rewrite(&|text| Some((text.parse::<f64>().ok()? + 0.0).to_string()));
                page[1].sort::<2>();
            }
            ("hrandfield" | "srandmember" | "zrandmember" | "spop" | "randomkey", drawn) => {
                drawn.rewrite(&|_| Some("?".into()))
            }
            // Whether Redis keeps the sign of a zero depends on how it has stored the set.
            (name, reply) if name.trim_start_matches('b').starts_with('z') => {
                reply.rewrite(&|text| (text == "-0").then(|| "0".into()))
            }
            _ => {}
        }
        self
    }

    /// Sorts the items, which come in groups of `N`.
    fn sort<const N: usize>(&mut self) {
        if let Frame::Aggregate(_, items) = self {
            items.as_chunks_mut::<N>().0.sort();
        }
    }

    /// Replaces each string or double for which `new` gives something.
    fn rewrite(&mut self, new: &dyn Fn(&str) -> Option<String>) {
        match self {
            Frame::Aggregate(_, items) => items.iter_mut().for_each(|item| item.rewrite(new)),
            Frame::Scalar('$' | ',', text) => {
                if let Some(new) = new(&String::from_utf8_lossy(text)) {
                    *text = new.into();
                }
            }
            Frame::Scalar(..) => {}
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Frame::Scalar(kind, text) => {
                write!(f, "{kind}{:.120}", text.escape_ascii().to_string())
            }
            Frame::Aggregate(kind, items) => write!(f, "{kind}{items:?}"),
        }
    }
}
