//! Changes of a topic's layout. Each is one commit, and the topic does nothing else meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::Instant;

use super::Topic;
use crate::actors::records::Key;
use crate::actors::request::{Call, Reply, notices, requests};
use crate::model::autoscale::Autoscaler;
use crate::model::error::{Error, Result};
use crate::model::ids::SegmentId;
use crate::model::layout::{Layout, Reshape};
use crate::model::sequences::Sequences;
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

    /// Commits `layout` with `changes`, and only then shows it to anyone.
    fn change_layout(
        &mut self,
        (layout, mut changes): (Layout, Vec<Change>),
        reply: Reply<()>,
        ctx: &mut Context<Self>,
    ) {
        let (stored, committed) = Reply::channel();
        changes.push(Key::layout(self.store.id).put(&layout));
        self.store.commit(changes, stored);
        ctx.wait(committed.into_actor(self).map(|outcome, this, ctx| {
            reply.send(outcome.map(|()| this.adopt(Arc::new(layout))));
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
        let start = |id| (id, self.new_segment(&layout, id, Sequences::default()));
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

        for before in &old.segments {
            let segment = Arc::clone(&self.routes.borrow().segments[&before.id]);
            match layout.get(before.id) {
                None => self.retire(before.id, &segment),
                Some(after) if after != before => segment.sealed(),
                Some(_) => {}
            }
        }
    }
}

impl Handler<Call<Reshape>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(reshape, reply): Call<Reshape>, ctx: &mut Context<Self>) {
        let layout = self.layout();
        if let Err(error) = self.check_bounds(&layout, reshape) {
            return reply.send(Err(error));
        }
        let seal = |parent| self.routes.borrow().segments[&parent].seal();
        let final_offsets: Vec<_> = reshape.parents().into_iter().map(seal).collect();
        match layout.reshaped(reshape, &final_offsets) {
            Ok(next) => self.change_layout((next, Vec::new()), reply, ctx),
            Err(error) => reply.send(Err(error)),
        }
    }
}

impl Handler<Call<Prune>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(Prune(spent), reply): Call<Prune>, ctx: &mut Context<Self>) {
        let Some(next) = self.layout().pruned(&spent) else { return reply.send(Ok(())) };
        let gone = spent.into_iter().filter(|id| next.get(*id).is_none());
        let drops = gone.map(|id| Change::Drop { segment: self.store.key(id) }).collect();
        self.change_layout((next, drops), reply, ctx);
    }
}
