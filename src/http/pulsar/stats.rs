//! Topics' figures under Pulsar's names. What the server does not count is left out.

use std::collections::BTreeMap;

use actix_web::get;
use actix_web::web::{Json, Path};
use serde::Serialize;

use super::asker::{Asker, TopicPath};
use super::refusal::Answer;
use super::{subscriptions, topics};
use crate::http::routes;
use crate::model::error::Result;
use crate::model::grants::Action;
use crate::model::info::{SubscriptionInfo, SubscriptionKind};
use crate::model::names::TopicName;

routes!(persistent_stats, partitioned_stats);

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicStats {
    msg_in_counter: u64,
    bytes_in_counter: u64,
    storage_size: u64,
    backlog_size: u64,
    subscriptions: BTreeMap<String, SubscriptionStats>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionStats {
    #[serde(rename = "type")]
    kind: &'static str,
    msg_backlog: u64,
    backlog_size: u64,
    /// Counted on queue and keyed subscriptions only.
    #[serde(skip_serializing_if = "Option::is_none")]
    unacked_messages: Option<u64>,
    consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerStats {
    consumer_name: String,
}

#[derive(Serialize)]
struct PartitionedStats {
    #[serde(flatten)]
    total: TopicStats,
    metadata: serde_json::Value,
    partitions: BTreeMap<String, TopicStats>,
}

impl TopicStats {
    async fn of(asker: &Asker, topic: TopicName) -> Result<Self> {
        let all = subscriptions::describe_all(asker, topic.as_str()).await?;
        let flow = asker.client().admin().topic_stats(topic.as_str()).await?.topic.flow;
        Ok(Self {
            msg_in_counter: flow.published,
            bytes_in_counter: flow.published_bytes,
            storage_size: flow.stored_bytes,
            backlog_size: all.iter().map(|info| info.held_bytes).max().unwrap_or(0),
            subscriptions: all.into_iter().map(|info| (info.name.clone(), info.into())).collect(),
        })
    }

    fn add(&mut self, part: Self) {
        self.msg_in_counter += part.msg_in_counter;
        self.bytes_in_counter += part.bytes_in_counter;
        self.storage_size += part.storage_size;
        self.backlog_size += part.backlog_size;
        for (name, more) in part.subscriptions {
            let sum = self.subscriptions.entry(name).or_default();
            sum.kind = more.kind;
            sum.msg_backlog += more.msg_backlog;
            sum.backlog_size += more.backlog_size;
            if let Some(unacked) = more.unacked_messages {
                *sum.unacked_messages.get_or_insert(0) += unacked;
            }
            sum.consumers.extend(more.consumers);
        }
    }
}

impl From<SubscriptionInfo> for SubscriptionStats {
    fn from(info: SubscriptionInfo) -> Self {
        let connected = info.members.into_iter().filter(|member| member.connected);
        Self {
            kind: match info.kind {
                SubscriptionKind::Stream => "Exclusive",
                SubscriptionKind::Queue => "Shared",
                SubscriptionKind::Keyed => "Key_Shared",
            },
            msg_backlog: info.backlog,
            backlog_size: info.held_bytes,
            unacked_messages: info.work.map(|work| work.in_flight),
            consumers: connected.map(|one| ConsumerStats { consumer_name: one.name }).collect(),
        }
    }
}

/// Show a topic's figures
#[utoipa::path(tag = "pulsar", params(TopicPath),
    responses((status = OK, description = "The figures", body = Object)))]
#[get("/admin/v2/persistent/{tenant}/{namespace}/{topic}/stats")]
async fn persistent_stats(asker: Asker, path: Path<TopicPath>) -> Answer<Json<TopicStats>> {
    Ok(Json(TopicStats::of(&asker, path.name()?).await?))
}

/// Show a partitioned topic's figures, in all and by partition
#[utoipa::path(tag = "pulsar", params(TopicPath),
    responses((status = OK, description = "The figures", body = Object)))]
#[get("/admin/v2/persistent/{tenant}/{namespace}/{topic}/partitioned-stats")]
async fn partitioned_stats(asker: Asker, path: Path<TopicPath>) -> Answer<Json<PartitionedStats>> {
    let (mut total, mut partitions) = (TopicStats::default(), BTreeMap::new());
    for name in topics::partitions(&asker, &asker.may(Action::Consume, path.name()?)?).await? {
        let stats = TopicStats::of(&asker, TopicName::parse(&name)?).await?;
        total.add(stats.clone());
        partitions.insert(format!("persistent://{name}"), stats);
    }
    let metadata = serde_json::json!({ "partitions": partitions.len() });
    Ok(Json(PartitionedStats { total, metadata, partitions }))
}
