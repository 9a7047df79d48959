//! The Sentinel port.
//!
//! A node that cannot know the master closes the connection without a reply. Every client then asks
//! another sentinel, whereas nil stops Redisson and Lettuce, and an error escapes from redis-py.

use std::{io, ops::ControlFlow, sync::Arc};

use futures::{Stream, future::OptionFuture};
use nxkv_redis::{Parser, Request, SentinelDispatch, SentinelSession, Value};
use tokio_util::sync::CancellationToken;

use super::{
    host::NodeHost,
    login::Login,
    serve_each,
    socket::{Filled, Socket},
};
use crate::{
    budget,
    discovery::{Discovery, MasterWatch},
    limits::{REDIS_BYTES_FREE, REDIS_IO_BYTES},
    listener::Accepted,
    node::{Contact, Node},
};

/// From this loss of contact on, the port closes its connections. That is sooner than the Redis port
/// does, so that the clients which it sends away do not then wait here.
const LOST: Contact = Contact::Overdue;

/// Serves until the node is stopping, the Redis port has `drained`, and clients know where to go next.
pub async fn serve(
    node: Node,
    discovery: Arc<Discovery>,
    connections: impl Stream<Item = Accepted>,
    drained: CancellationToken,
) -> anyhow::Result<()> {
    let is_open = node.control().config.sentinel.as_ref().is_some_and(|it| it.open);
    let host = Arc::new(if is_open {
        NodeHost::open_to_all(node.clone())
    } else {
        NodeHost::new(node.clone())
    });
    let mut last_id = 0;
    let stopping = CancellationToken::new();
    let resigning = async {
        node.stopping().cancelled().await;
        discovery.resign_after(drained.cancelled()).await;
        stopping.cancel();
        Ok(())
    };
    let serving = serve_each(&node, connections, &stopping, LOST, |stream, closing| {
        last_id += 1;
        let is_refused = *node.contact().borrow() >= LOST;
        let session = SentinelSession::new(host.clone(), last_id);
        let login =
            (!is_open).then(|| Login::new(stream.from, session.connection(), node.access()));
        let ended = OptionFuture::from(login.as_ref().map(Login::ended));
        let connection = SentinelConnection {
            node: node.clone(),
            socket: Socket::new(stream, node.budget().permit(REDIS_BYTES_FREE)),
            parser: Parser::default(),
            session,
            login,
            master: discovery.watch_master(),
            discovery: discovery.clone(),
        };
        async move {
            if is_refused {
                return;
            }
            let served = tokio::select! {
                Some(()) = ended => Err(io::Error::other("its token has ended")),
                served = connection.serve(closing) => served,
            };
            if let Err(error) = served {
                tracing::debug!("a Sentinel connection ended: {error}");
            }
        }
    });
    tokio::try_join!(serving, resigning).map(drop)
}

struct SentinelConnection {
    node: Node,
    socket: Socket<Accepted>,
    parser: Parser,
    session: SentinelSession,
    /// `None` if the port is open to all.
    login: Option<Login>,
    discovery: Arc<Discovery>,
    master: MasterWatch,
}

impl SentinelConnection {
    async fn serve(mut self, closing: CancellationToken) -> io::Result<()> {
        while self.answer_input(&closing).await?.is_continue() {
            self.socket.flush().await?;
            let reply = tokio::select! {
                // A stopping master's last act is to tell who follows it.
                biased;
                (old, new) = self.master.switched() => {
                    self.session.switch_messages(self.discovery.name(), &old, &new)
                }
                () = closing.cancelled() => break,
                filled = self.socket.fill() => match filled? {
                    Filled::More => continue,
                    Filled::End => break,
                    Filled::NoRoom => return Err(io::Error::other(budget::EXHAUSTED)),
                },
            };
            self.reply(&reply);
        }
        self.socket.close().await
    }

    /// Answers the whole requests that have come. `Break` if the connection must close.
    async fn answer_input(&mut self, closing: &CancellationToken) -> io::Result<ControlFlow<()>> {
        while !self.session.is_closed() {
            // Nothing here needs a larger request than anybody may send before AUTH.
            let request = match self.parser.next(&mut self.socket.input, false) {
                Ok(Some(request)) => request,
                Ok(None) => return Ok(ControlFlow::Continue(())),
                Err(error) => {
                    self.reply(&Value::err(format!("Protocol error: {error}")));
                    break;
                }
            };
            if let Request::Command(words) = &request
                && let Some(token) = words.iter().find(|word| self.node.access().may_learn(word))
                && self.node.catch_up_for(token, Node::deadline()).await.is_err()
            {
                break;
            }
            let dispatch = self.session.accept(request);
            if let Some(login) = &mut self.login {
                login.follow(self.session.connection(), self.node.access());
            }
            let reply = match dispatch {
                SentinelDispatch::Reply(reply) => reply,
                SentinelDispatch::Query(query) => {
                    match closing.run_until_cancelled(self.discovery.topology()).await.flatten() {
                        Some(topology) => query.answer(&topology),
                        None => break,
                    }
                }
            };
            self.reply(&reply);
            if self.socket.output.len() >= REDIS_IO_BYTES {
                self.socket.flush().await?;
            }
        }
        Ok(ControlFlow::Break(()))
    }

    fn reply(&mut self, reply: &Value) {
        reply.encode(self.session.protocol(), &mut self.socket.output);
    }
}
