//! Who a connection is, and ending it when its token ends.

use std::{future::pending, net::SocketAddr};

use nxkv_redis::RedisSession;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{access::PortAccess, audit::Caller};

/// A connection's caller, as of its last AUTH, HELLO or RESET.
pub struct Login {
    pub caller: Caller,
    /// `None` while it is not authenticated.
    ended: watch::Sender<Option<CancellationToken>>,
}

impl Login {
    pub fn new(address: SocketAddr, session: &RedisSession, access: &PortAccess) -> Self {
        let caller = Caller { principal: session.principal().clone(), address };
        let mut login = Self { caller, ended: watch::Sender::new(None) };
        login.follow(session, access);
        login
    }

    /// Call after each command that may have changed who the session is.
    pub fn follow(&mut self, session: &RedisSession, access: &PortAccess) {
        self.caller.principal = session.principal().clone();
        let ended = session.is_authenticated().then(|| access.ended(session.principal()));
        self.ended.send_replace(ended);
    }

    /// Completes when the token that the connection last logged in with has ended.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut tokens = self.ended.subscribe();
        async move {
            loop {
                let token = tokens.borrow_and_update().clone();
                let ended = async {
                    match &token {
                        Some(token) => token.cancelled().await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    Ok(()) = tokens.changed() => {}
                    () = ended => return,
                }
            }
        }
    }
}
