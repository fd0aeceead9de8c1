//! What outlives a request: one in-process client for each token, and what it has open.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::http::header;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest, dev};
use futures_util::future::{LocalBoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Gateway;
use super::members::{Identity, Limits, Member, Terms};
use crate::client::{Client, Producer};
use crate::entrance::Entrance;
use crate::model::error::{Error, Result};
use crate::model::position::Position;

const MAX_SESSIONS: usize = 1024;
/// Past this, a token's publish to one more topic closes another producer.
const MAX_PRODUCERS: usize = 1024;
const IDLE_LIFE: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sessions {
    entrance: Entrance,
    by_token: Mutex<HashMap<String, (Arc<Session>, Instant)>>,
    opened: Notify,
    limits: Limits,
}

pub struct Session {
    pub client: Client,
    /// Requests share them, and so share batches and syncs.
    producers: Mutex<HashMap<String, (Producer, Instant)>>,
    members: Mutex<Vec<Arc<Member>>>,
    /// Held during a join, so that pulls that come together share one member.
    joining: tokio::sync::Mutex<()>,
    limits: Limits,
}

impl Sessions {
    pub fn new(entrance: Entrance) -> Self {
        Self {
            entrance,
            by_token: Mutex::default(),
            opened: Notify::new(),
            limits: Limits::default(),
        }
    }

    pub async fn enter(&self, token: Option<&str>) -> Result<Arc<Session>> {
        let token = token.filter(|_| !self.entrance.is_anonymous());
        self.entrance.admit(token)?;
        let key = token.unwrap_or_default();
        if let Some((session, used)) = self.by_token.lock().get_mut(key) {
            *used = Instant::now();
            return Ok(Arc::clone(session));
        }
        let client = self.entrance.client(token, crate::client::Reach::Embedded).await?;
        let mut sessions = self.by_token.lock();
        if sessions.len() >= MAX_SESSIONS {
            let idle = sessions.iter().filter(|(_, (session, _))| !Session::is_busy(session));
            let oldest = idle.min_by_key(|(_, (_, used))| *used).map(|(token, _)| token.clone());
            sessions.remove(&oldest.ok_or_else(|| Error::limit(MAX_SESSIONS, "tokens in use"))?);
        }
        self.opened.notify_one();
        let (producers, members, joining) = Default::default();
        let limits = self.limits.clone();
        let session = Arc::new(Session { client, producers, members, joining, limits });
        Ok(Arc::clone(&sessions.entry(key.into()).or_insert((session, Instant::now())).0))
    }

    /// Never ends. It sleeps while there is no session.
    pub async fn close_idle(&self) {
        loop {
            self.opened.notified().await;
            while !self.by_token.lock().is_empty() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                self.by_token.lock().retain(|_, (session, used)| {
                    session.sweep();
                    Session::is_busy(session) || used.elapsed() < IDLE_LIFE
                });
            }
        }
    }

    pub async fn close(&self) {
        let sessions = std::mem::take(&mut *self.by_token.lock()).into_values();
        let members: Vec<_> =
            sessions.flat_map(|(session, _)| session.members.lock().split_off(0)).collect();
        join_all(members.iter().map(|member| member.leave(false))).await;
    }
}

impl Session {
    fn is_busy(this: &Arc<Self>) -> bool {
        Arc::strong_count(this) > 1 || !this.members.lock().is_empty()
    }

    fn sweep(&self) {
        self.producers.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIFE);
        for member in self.members.lock().extract_if(.., |member| !member.sweep()) {
            tokio::spawn(async move { member.leave(false).await });
        }
    }

    pub async fn member(
        &self,
        identity: Identity,
        terms: Terms,
        start: Position,
    ) -> Result<Arc<Member>> {
        let find = || {
            let member =
                self.members.lock().iter().find(|member| member.identity == identity).cloned()?;
            Some(terms.check_within(&member.terms).map(|()| member))
        };
        if let Some(found) = find() {
            return found;
        }
        let _turn = self.joining.lock().await;
        if let Some(found) = find() {
            return found;
        }
        let member = Member::join(&self.client, (identity, terms, start), self.limits.clone());
        let member = Arc::new(member.await?);
        self.members.lock().push(Arc::clone(&member));
        Ok(member)
    }

    pub fn member_by_id(&self, id: u64) -> Option<Arc<Member>> {
        self.members.lock().iter().find(|member| member.id == id).cloned()
    }

    pub fn forget_member(&self, member: &Member) {
        self.members.lock().retain(|other| other.id != member.id);
    }

    pub async fn leave(&self, identity: &Identity, unsubscribes: bool) -> Result<()> {
        let is_named = |member: &mut Arc<Member>| member.identity == *identity;
        let leaving: Vec<_> = self.members.lock().extract_if(.., is_named).collect();
        if leaving.is_empty() && unsubscribes {
            return Err(Error::invalid(
                "only a member can unsubscribe; pull first, or delete the subscription",
            ));
        }
        join_all(leaving.iter().map(|member| member.leave(unsubscribes)))
            .await
            .into_iter()
            .collect()
    }

    pub async fn producer(&self, topic: &str) -> Result<Producer> {
        if let Some((producer, used)) = self.producers.lock().get_mut(topic) {
            *used = Instant::now();
            return Ok(producer.clone());
        }
        let producer = self.client.producer(topic).await?;
        let mut producers = self.producers.lock();
        if producers.len() >= MAX_PRODUCERS {
            producers.extract_if(|_, _| true).next();
        }
        Ok(producers.entry(topic.into()).or_insert((producer, Instant::now())).0.clone())
    }

    pub fn forget_producer(&self, topic: &str) {
        self.producers.lock().remove(topic);
    }
}

/// The session of the request's bearer token. Without a valid one the request ends here.
pub struct Caller(Arc<Session>);

impl Deref for Caller {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl FromRequest for Caller {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let gateway = Data::<Gateway>::extract(&request).await?;
            Ok(Self(gateway.sessions.enter(bearer_token(&request)).await?))
        })
    }
}

pub fn bearer_token(request: &HttpRequest) -> Option<&str> {
    let credentials = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
