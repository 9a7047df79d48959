//! One connection to a peer address, which notices when it leads to the wrong place.
//!
//! A name is looked up only when a connection is made. If it led to another node then, that node keeps
//! the connection healthy and refuses every call, even after the name has been corrected. So a link on
//! which a call is refused outright is given up, and the next call makes a new one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{sync::Notify, time::Instant};
use tonic::{
    Code, Status,
    body::Body,
    codegen::{Service, http},
    transport::{self, Channel},
};

/// A link is kept at least this long, which bounds the handshakes with a node that refuses everything.
const LIFE_MIN: Duration = Duration::from_millis(250);

/// A channel to one address. Clones share it.
#[derive(Clone)]
pub struct Link {
    channel: Channel,
    made: Instant,
    given_up: Arc<AtomicBool>,
    /// Told when the other end says that it is not the node that was meant.
    wrong_node: Arc<Notify>,
}

impl Link {
    pub fn new(channel: Channel, wrong_node: Arc<Notify>) -> Self {
        Self { channel, made: Instant::now(), given_up: Arc::default(), wrong_node }
    }

    /// Has it replaced, once it is [`LIFE_MIN`] old. Until then it carries calls as before.
    pub fn give_up(&self) {
        self.given_up.store(true, Relaxed);
    }

    pub fn needs_replacing(&self) -> bool {
        self.given_up.load(Relaxed) && self.made.elapsed() >= LIFE_MIN
    }
}

impl Service<http::Request<Body>> for Link {
    type Response = http::Response<Body>;
    type Error = transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (given_up, wrong_node) = (self.given_up.clone(), self.wrong_node.clone());
        let inspect = move |response: &Self::Response| {
            // A call that is served has its status in the trailers, not here.
            let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |it| it.code());
            if code == Code::Ok && response.status().is_success() {
                return;
            }
            let is_news = !given_up.swap(true, Relaxed);
            if is_news && code == Code::FailedPrecondition {
                wrong_node.notify_one();
            }
        };
        self.channel.call(request).inspect_ok(inspect).boxed()
    }
}
