//! A bare, blocking connection, which sends what it is told and never retries.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use nxkv_tests::PATIENCE;

use crate::scenario::{Subject, encode, read_reply};

pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn to(address: SocketAddr) -> Wire {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Wire(BufReader::new(stream))
    }

    pub fn to_empty_store(address: SocketAddr) -> Wire {
        let mut wire = Wire::to(address);
        assert_eq!(wire.send(&["FLUSHALL"]), "OK");
        wire
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn read(&mut self) -> String {
        read_reply(&mut self.0)
    }

    /// Waits for more from the node, and tells whether that is the end of the connection.
    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }

    /// Sends all the commands before it reads a reply.
    pub fn pipeline(&mut self, commands: &[Vec<impl AsRef<[u8]>>]) -> Vec<String> {
        self.write(&commands.iter().flat_map(|args| encode(args)).collect::<Vec<_>>());
        commands.iter().map(|_| self.read()).collect()
    }
}

impl Subject for Wire {
    fn send(&mut self, args: &[&str]) -> String {
        self.write(&encode(args));
        self.read()
    }

    fn pass(&mut self, time: Duration) {
        thread::sleep(time);
    }
}
