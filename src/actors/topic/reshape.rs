//! Changes of a topic's layout. Each is one commit, and the topic does nothing else meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{Topic, TopicStore};
use crate::actors::records::Key;
use crate::actors::request::{Call, Reply, Stop, ask, notices, requests};
use crate::actors::segment::{Retire, Seal, Sealed};
use crate::model::autoscale::Autoscaler;
use crate::model::error::{Error, Result};
use crate::model::ids::SegmentId;
use crate::model::layout::{Layout, Reshape};
use crate::model::sequences::{MAX_RETIRED_SEGMENTS, Sequences};
use crate::storage::Change;

/// These sealed segments store nothing, and every hold has passed them.
pub struct Prune(pub BTreeSet<SegmentId>);

/// A layout that is durable.
pub struct LayoutChanged(pub Arc<Layout>);

requests!(Reshape => (), Prune => ());
notices!(LayoutChanged);

impl Topic {
    pub(super) fn schedule_autoscale(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.autoscale_is_scheduled, true) {
            return;
        }
        ctx.run_later(self.env.config.autoscale.interval, |this, ctx| {
            this.autoscale_is_scheduled = false;
            let (config, layout) = (&this.env.config.autoscale, this.layout());
            if let Some(reshape) =
                this.autoscaler.decide(config, &layout, &this.attributes, Instant::now())
            {
                let topic = this.store.name.clone();
                let log = move |outcome: Result<()>| match outcome {
                    Ok(()) => tracing::info!(%topic, ?reshape, "autoscaled"),
                    Err(error) => tracing::warn!(%topic, ?reshape, %error, "cannot autoscale"),
                };
                // Through the mailbox, because a timer may fire while another change is waiting.
                ctx.address().do_send(Call(reshape, Reply::new(log)));
            }
            this.schedule_autoscale_if_off_size(ctx);
        });
    }

    /// An idle topic at its least size needs no timer.
    pub(super) fn schedule_autoscale_if_off_size(&mut self, ctx: &mut Context<Self>) {
        if Autoscaler::has_work(&self.layout(), &self.attributes) {
            self.schedule_autoscale(ctx);
        }
    }

    fn check_bounds(&self, layout: &Layout, reshape: Reshape) -> Result<()> {
        layout.children(reshape)?;
        let (active, topic) = (layout.active().len() as u32, &self.store.name);
        let (attribute, change) = match reshape {
            Reshape::Split(_) if active >= self.attributes.segments_max => {
                ("segments.max", "raise")
            }
            Reshape::Merge(..)
                if self.attributes.autoscale && active <= self.attributes.segments_min =>
            {
                ("segments.min", "lower")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!(
            "{topic} has {active} active segments, which is its {attribute}; {change} that first"
        )))
    }

    /// Commits the layout that `next` arrives at, and only then shows it to anyone.
    fn change_layout(
        &mut self,
        next: impl Future<Output = Result<(Layout, Vec<Change>)>> + 'static,
        reply: Reply<()>,
        ctx: &mut Context<Self>,
    ) {
        let store = Arc::clone(&self.store);
        let committed = async move {
            let (layout, changes) = next.await?;
            commit_layout(&store, &layout, changes).await.map(|()| layout)
        };
        ctx.wait(committed.into_actor(self).map(|layout, this, ctx| {
            reply.send(layout.map(|layout| this.adopt(Arc::new(layout))));
            this.schedule_autoscale_if_off_size(ctx);
        }));
    }

    fn adopt(&mut self, layout: Arc<Layout>) {
        let old = self.layout();
        self.store.set_layout(&layout);
        // Holds and members learn of a child before a producer can write to it.
        self.retention.do_send(LayoutChanged(Arc::clone(&layout)));
        for coordinator in self.coordinators.values() {
            coordinator.address.do_send(LayoutChanged(Arc::clone(&layout)));
        }
        let start = |id| (id, self.start_segment(&layout, id, Sequences::default()));
        let children: Vec<_> = (old.next_id()..layout.next_id()).map(start).collect();
        if !children.is_empty() {
            self.env.meters.reshapes.add(1);
            self.autoscaler.reshaped(Instant::now());
        }
        self.routes.send_modify(|routes| {
            routes.segments.extend(children);
            routes.layout = Arc::clone(&layout);
        });
        self.store.changed.notify_waiters();
        self.rerouted.0.notify_waiters();
        self.drop_oldest_retired(&old);

        let routes = self.routes.borrow();
        for before in &old.segments {
            let segment = &routes.segments[&before.id];
            match layout.get(before.id) {
                None => segment.do_send(Retire),
                Some(after) if after != before => segment.do_send(Sealed),
                Some(_) => {}
            }
        }
    }

    /// Each retired segment is an actor, so a topic that keeps changing must not keep a day's worth.
    fn drop_oldest_retired(&mut self, before: &Layout) {
        let is_retired = |id: &SegmentId| *id < before.next_id() && before.get(*id).is_none();
        let retired: Vec<_> =
            self.routes.borrow().segments.keys().copied().filter(is_retired).collect();
        for id in &retired[..retired.len().saturating_sub(MAX_RETIRED_SEGMENTS)] {
            self.routes.send_modify(|routes| {
                routes.segments.remove(id).inspect(|s| s.do_send(Call(Stop, Reply::ignore())));
            });
            let sequences = Key::sequences(self.store.id, *id);
            self.store.commit(vec![sequences.delete_all()], Reply::ignore());
        }
    }
}

async fn commit_layout(
    store: &TopicStore,
    layout: &Layout,
    mut changes: Vec<Change>,
) -> Result<()> {
    let (reply, committed) = Reply::channel();
    changes.push(Key::layout(store.id).put(layout));
    store.commit(changes, reply);
    committed.await
}

impl Handler<Call<Reshape>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(reshape, reply): Call<Reshape>, ctx: &mut Context<Self>) {
        let layout = self.layout();
        if let Err(error) = self.check_bounds(&layout, reshape) {
            return reply.send(Err(error));
        }
        let seal = |parent| ask(&self.routes.borrow().segments[&parent], Seal);
        let final_offsets = try_join_all(reshape.parents().into_iter().map(seal));
        let next =
            async move { Ok((layout.reshaped(reshape, &final_offsets.await?)?, Vec::new())) };
        self.change_layout(next, reply, ctx);
    }
}

impl Handler<Call<Prune>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(Prune(spent), reply): Call<Prune>, ctx: &mut Context<Self>) {
        let Some(next) = self.layout().pruned(&spent) else { return reply.send(Ok(())) };
        let gone = spent.into_iter().filter(|id| next.get(*id).is_none());
        let drops = gone.map(|id| Change::Drop { segment: self.store.key(id) }).collect();
        self.change_layout(std::future::ready(Ok((next, drops))), reply, ctx);
    }
}
