//! Neighbouring script jobs of a batch, which go to the scheduler together and can share a round.

use std::io;

use nxkv_redis::{Dispatch, ReplySlot, ScriptJob};
use tokio::io::{AsyncRead, AsyncWrite};

use super::RedisConnection;
use crate::redis::scheduler::JobResults;

impl<S: AsyncRead + AsyncWrite + Unpin> RedisConnection<S> {
    /// Runs a script job and those that follow it. Any that do not fit in its round go back in the batch.
    pub(super) async fn scripts(&mut self, slot: ReplySlot, first: ScriptJob) -> io::Result<()> {
        let (mut slots, mut jobs, arrival) = (vec![slot], vec![first], self.arrival());
        while let Some((slot, Dispatch::Script(job))) =
            self.batch.pop_front_if(|next| is_script(next))
        {
            slots.push(slot);
            jobs.push(job);
        }
        if self.node.budget().is_short() {
            self.flush().await?;
        }
        let from = self.login.caller.address;
        let mut completion = self.server.quick.run(jobs, from, arrival).await?;
        if let JobResults::TooSlow = completion.results {
            self.flush().await?;
            completion = self.server.slow.run(completion.jobs, from, arrival).await?;
        }
        assert_eq!(completion.jobs.len(), slots.len(), "every job comes back");
        if let Some(room) = completion.room {
            self.socket.add_room(room);
        }
        let mut unanswered = slots.into_iter().zip(completion.jobs);
        match completion.results {
            JobResults::Replies(replies) => {
                for (reply, (slot, job)) in replies.into_iter().zip(&mut unanswered) {
                    self.login.caller.flushed(job.flushed());
                    self.reply(slot, reply, None);
                }
            }
            JobResults::Failed(count, error) => {
                for (slot, job) in unanswered.by_ref().take(count) {
                    self.login.caller.may_have_flushed(job.flushed(), &error);
                    self.fail(slot, &error);
                }
            }
            JobResults::TooSlow => unreachable!("the slow lane turns nothing away"),
        }
        unanswered
            .rev()
            .for_each(|(slot, job)| self.batch.push_front((slot, Dispatch::Script(job))));
        Ok(())
    }
}

pub(super) fn is_script((_, dispatch): &(ReplySlot, Dispatch)) -> bool {
    matches!(dispatch, Dispatch::Script(_))
}
