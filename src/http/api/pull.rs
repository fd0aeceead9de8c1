//! Taking messages from a subscription.

use std::time::Duration;

use actix_web::web::{Data, Path, Query};
use actix_web::{HttpResponse, post};
use futures_util::FutureExt;
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::{IntoParams, ToSchema};

use super::page::{self, Page};
use super::{NamespacePath, SubscriptionPath, done, read};
use crate::client::Event;
use crate::http::members::{Identity, Member, Pulled, Source, Terms};
use crate::http::session::Caller;
use crate::http::{Gateway, routes};
use crate::model::error::{Error, Result};
use crate::model::info::SubscriptionKind;
use crate::model::names::TopicName;
use crate::model::retry::RetryPolicy;
use crate::text::units;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Even a message that is ready takes a round trip and a sync.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// After its first message, a pull waits this long for each further one, and this long in all.
const FILL_STEP: Duration = Duration::from_millis(10);
const FILL_TIME: Duration = Duration::from_millis(100);

routes!(pull, pull_namespace, leave, leave_namespace);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Pull {
    /// The most messages: 1 by default, and at most 10,000.
    count: Option<usize>,
    /// How long to wait for the first: `1s` by default, and at most `60s`.
    wait: Option<String>,
    /// By default the subscription's own, or `queue` for a new one and on a namespace.
    kind: Option<SubscriptionKind>,
    /// The member's name. By default, a token's pulls share one member with a generated name.
    name: Option<String>,
    /// Where a new subscription starts: `earliest` (the default), `latest`, a time, or a cursor.
    from: Option<String>,
    /// How long each job may go unsettled: `30s` by default.
    lease: Option<String>,
    /// Sets how often a message may fail before it is a dead letter; 0 is no limit.
    max_attempts: Option<u32>,
    /// Sets the wait after a message's first failure.
    backoff: Option<String>,
    /// Sets where the doubling of the backoff stops.
    max_backoff: Option<String>,
    /// Sets whether a dead letter holds up its key.
    park: Option<bool>,
    /// On a namespace: only topics with these properties, as `K=V,K=V`.
    #[serde(rename = "where")]
    filter: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Leave {
    /// The name that its pulls gave, if any.
    name: Option<String>,
    /// Whether the subscription ends if this was its last member.
    #[serde(default)]
    unsubscribe: bool,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what a page writes")]
struct PulledMessages {
    messages: Vec<page::Message>,
    gaps: Vec<page::Gap>,
}

impl Pull {
    fn terms(&self) -> Result<Terms> {
        let duration = |text: &Option<String>| text.as_deref().map(units::duration).transpose();
        let mut retry =
            self.max_attempts.into_iter().fold(RetryPolicy::new(), RetryPolicy::max_attempts);
        retry = duration(&self.backoff)?.into_iter().fold(retry, RetryPolicy::backoff);
        retry = duration(&self.max_backoff)?.into_iter().fold(retry, RetryPolicy::max_backoff);
        retry = self.park.into_iter().fold(retry, RetryPolicy::park);
        let filter = self.filter.as_ref().map(|pairs| pairs.split(',').map(units::pair).collect());
        Ok(Terms {
            kind: self.kind,
            filter: filter.transpose()?,
            lease: duration(&self.lease)?,
            retry: (retry != RetryPolicy::new()).then_some(retry),
        })
    }
}

impl SubscriptionPath {
    fn identity(self, name: Option<String>) -> Result<Identity> {
        let source = Source::Topic(TopicName::parse(&self.topic)?.to_string());
        Ok(Identity { source, subscription: self.subscription, name })
    }
}

impl NamespacePath {
    fn identity(self, name: Option<String>) -> Identity {
        Identity {
            source: Source::Namespace(self.namespace),
            subscription: self.subscription,
            name,
        }
    }
}

/// Take messages, each with a receipt
///
/// It creates the topic and the subscription if they are missing. On a stream subscription it
/// returns the same messages until they are acknowledged.
#[utoipa::path(tag = "consuming", params(SubscriptionPath, Pull),
    responses((status = OK, description = "No messages if the wait ran out", body = PulledMessages)))]
#[post("/v1/topics/{topic}/subscriptions/{subscription}/pull")]
async fn pull(
    caller: Caller,
    gateway: Data<Gateway>,
    path: Path<SubscriptionPath>,
    query: Query<Pull>,
) -> Result<HttpResponse> {
    take(&caller, &gateway, path.into_inner().identity(query.name.clone())?, &query).await
}

/// Take messages from every topic of a namespace
#[utoipa::path(tag = "consuming", params(NamespacePath, Pull),
    responses((status = OK, description = "No messages if the wait ran out", body = PulledMessages)))]
#[post("/v1/namespaces/{namespace}/subscriptions/{subscription}/pull")]
async fn pull_namespace(
    caller: Caller,
    gateway: Data<Gateway>,
    path: Path<NamespacePath>,
    query: Query<Pull>,
) -> Result<HttpResponse> {
    take(&caller, &gateway, path.into_inner().identity(query.name.clone()), &query).await
}

/// End a member now, and give its messages to the others
#[utoipa::path(tag = "consuming", params(SubscriptionPath, Leave),
    responses((status = NO_CONTENT, description = "It has left")))]
#[post("/v1/topics/{topic}/subscriptions/{subscription}/leave")]
async fn leave(
    caller: Caller,
    path: Path<SubscriptionPath>,
    query: Query<Leave>,
) -> Result<HttpResponse> {
    done(caller.leave(&path.into_inner().identity(query.name.clone())?, query.unsubscribe).await)
}

/// End a member of a namespace's subscription now
#[utoipa::path(tag = "consuming", params(NamespacePath, Leave),
    responses((status = NO_CONTENT, description = "It has left")))]
#[post("/v1/namespaces/{namespace}/subscriptions/{subscription}/leave")]
async fn leave_namespace(
    caller: Caller,
    path: Path<NamespacePath>,
    query: Query<Leave>,
) -> Result<HttpResponse> {
    done(caller.leave(&path.into_inner().identity(query.name.clone()), query.unsubscribe).await)
}

async fn take(
    caller: &Caller,
    gateway: &Gateway,
    identity: Identity,
    query: &Pull,
) -> Result<HttpResponse> {
    let wait = units::duration(query.wait.as_deref().unwrap_or("1s"))?;
    if wait > LONGEST_WAIT {
        return Err(Error::invalid(format!("wait must be at most {LONGEST_WAIT:?}")));
    }
    let mut page = Page::new(query.count.unwrap_or(1))?;
    let start = read::position(query.from.as_deref().unwrap_or("earliest"))?;
    let mut member = caller.member(identity.clone(), query.terms()?, start.clone()).await?;
    if member.has_void_repeats() {
        caller.forget_member(&member);
        member.leave(false).await?;
        member = caller.member(identity, member.terms.clone(), start).await?;
    }
    let mut has_left = member.has_left.subscribe();

    let deadline = Instant::now() + wait.max(SHORTEST_WAIT);
    tokio::select! {
        filled = fill(&mut page, caller, gateway, &member, deadline) => filled?,
        () = gateway.stopping() => {}
        _ = has_left.wait_for(|has_left| *has_left) => {}
    }
    member.touch();
    Ok(page.finish(gateway, []))
}

/// Safe to cancel: what it has taken is in the page.
async fn fill(
    page: &mut Page,
    caller: &Caller,
    gateway: &Gateway,
    member: &Member,
    deadline: Instant,
) -> Result<()> {
    let Ok(mut consumer) = timeout_at(deadline, member.consumer.lock()).await else {
        return Ok(());
    };
    let Some(consumer) = consumer.as_mut() else { return Ok(()) };
    let show = |page: &mut Page, pulled: &Pulled, receipt: &str| {
        let (message, attempt) = pulled.message();
        page.add(|json, out| json.message_with(message, attempt, &[("receipt", receipt)], out));
    };
    member.gaps().into_iter().for_each(|gap| page.add_gap(gap));
    if member.has_repeats() {
        page.reserve(gateway).await?;
        gateway.bodies.check_room()?;
        member.repeat(|pulled, receipt| {
            show(page, pulled, receipt);
            !page.is_full()
        });
        return Ok(());
    }

    member.check_room().and(gateway.bodies.check_room())?;
    let mut next = timeout_at(deadline, consumer.receive()).await;
    let until = Instant::now() + FILL_TIME;
    while let Ok(event) = next {
        match event.inspect_err(|_| caller.forget_member(member))? {
            Event::Message(pulled) => {
                member.keep(pulled, |pulled, receipt| show(page, pulled, receipt))
            }
            Event::Gap(gap) => {
                member.keep_gap(&gap);
                page.add_gap(gap);
            }
        }
        // Only now, so that pulls that wait take no memory from other requests. With none to be
        // had, the message that is on lease must still go out.
        if page.is_full() || !page.try_reserve(gateway) {
            break;
        }
        // Most messages are at hand, and need neither the clock nor a timer.
        next = match consumer.receive().now_or_never() {
            Some(event) => Ok(event),
            None if Instant::now() >= until => break,
            None => timeout(FILL_STEP, consumer.receive()).await,
        };
    }
    Ok(())
}
