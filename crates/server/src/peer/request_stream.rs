//! Questions and answers, one at a time, over a stream that stays open. It spares each heartbeat and
//! read round the cost of a new call.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

/// Sends requests of type `Q`, and gets an `A` for each.
pub struct RequestStream<Q, A> {
    questions: mpsc::Sender<Q>,
    answers: Streaming<A>,
}

impl<Q, A> RequestStream<Q, A> {
    pub async fn open<F>(call: impl FnOnce(ReceiverStream<Q>) -> F) -> Result<Self, Status>
    where
        F: Future<Output = Result<Response<Streaming<A>>, Status>>,
    {
        let (questions, asked) = mpsc::channel(1);
        Ok(Self { questions, answers: call(asked.into()).await?.into_inner() })
    }

    /// If this fails or is cancelled, drop the stream: its next answer would be the wrong one.
    pub async fn ask(&mut self, question: Q) -> Result<A, Status> {
        let ended = || Status::unavailable("the stream has ended");
        self.questions.send(question).await.map_err(|_| ended())?;
        self.answers.message().await?.ok_or_else(ended)
    }
}
