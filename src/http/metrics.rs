//! Prometheus metrics. Totals cover everything; only the busiest topics and subscriptions get
//! series of their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse, get};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::{Gateway, routes};
use crate::actors::{Service, Survey};
use crate::model::error::Result;
use crate::model::figures::{Flow, SubscriptionFigures, TopicFigures, first};
use crate::model::grants::Action;
use crate::model::info::RegionInfo;
use crate::storage::{SYNC_BOUNDS, Usage};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

routes!(metrics);

/// A name, its type, its help, and its value for one item.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const TOPIC: [Metric<TopicFigures>; 5] = [
    ("topic_published_messages", Counter, "Messages stored.", |t| t.flow.published as f64),
    ("topic_published_bytes", Counter, "Bytes of batches stored.", |t| t.flow.published_bytes as f64),
    ("topic_delivered_messages", Counter, "Messages sent to members.", |t| t.flow.delivered as f64),
    ("topic_stored_bytes", Gauge, "The size of its batches.", |t| t.flow.stored_bytes as f64),
    ("topic_segments", Gauge, "Active segments.", |t| t.segments as f64),
];

#[rustfmt::skip]
const SUBSCRIPTION: [Metric<SubscriptionFigures>; 8] = [
    ("subscription_backlog_messages", Gauge, "Unacknowledged messages.", |s| s.backlog as f64),
    ("subscription_backlog_age_seconds", Gauge, "The oldest one's age.", |s| seconds(s.oldest_unacked_age_ms)),
    ("subscription_held_bytes", Gauge, "What its hold keeps.", |s| s.held_bytes as f64),
    ("subscription_members", Gauge, "Connected members.", |s| s.members as f64),
    ("subscription_paused", Gauge, "1 while it is paused.", |s| s.paused.into()),
    ("subscription_in_flight_messages", Gauge, "Jobs that members have.", |s| s.in_flight as f64),
    ("subscription_retrying_messages", Gauge, "Jobs in backoff.", |s| s.retrying as f64),
    ("subscription_dead_letters", Gauge, "Dead letters.", |s| s.dead_letters as f64),
];

#[rustfmt::skip]
const REGION: [Metric<RegionInfo>; 2] = [
    ("region_up", Gauge, "0 while it has failed.", |r| r.fault.is_none().into()),
    ("region_disk_full", Gauge, "1 while it refuses publishes.", |r| r.disk_full.into()),
];

/// Metrics for Prometheus
///
/// They name topics of every namespace, so a token needs `consume` on `*`.
#[utoipa::path(tag = "server", responses((status = OK, description = "OpenMetrics text",
    body = String, content_type = "application/openmetrics-text")))]
#[get("/metrics")]
async fn metrics(gateway: Data<Gateway>, request: HttpRequest) -> Result<HttpResponse> {
    gateway.admit(&request)?.grants.check(Action::Consume, "*")?;
    let mut body = gateway.bodies.reserve(1 << 20).await?;
    let service = gateway.service.clone();
    let (survey, regions) = (service.survey().await?, service.regions().await?);
    let (usage, responses) = (service.usage().await?, gateway.responses.lock().clone());
    let mut registry = Registry::with_prefix("braidmq");
    registry.register_collector(Box::new(Scrape { service, survey, regions, usage, responses }));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("a String takes any text");
    body.bytes = page.into();
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(body.freeze()))
}

struct Scrape {
    service: Service,
    survey: Arc<Survey>,
    regions: Vec<RegionInfo>,
    usage: BTreeMap<String, Usage>,
    responses: BTreeMap<u16, u64>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.totals(&mut out)?;
        self.failures(&mut out)?;
        self.regions(&mut out)?;
        self.cluster(&mut out)?;
        self.busiest(&mut out)
    }
}

impl Scrape {
    fn totals(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (meters, topics) = (self.service.meters(), &self.survey.topics);
        let flow: Flow = topics.iter().map(|topic| &topic.flow).sum();
        let holds = || topics.iter().flat_map(|topic| &topic.holds);
        let largest_hold = |topic: &TopicFigures| topic.holds.iter().map(|h| h.held_bytes).max();
        let unlisted =
            |count: usize| count.saturating_sub(self.service.config().metrics_limit) as u64;
        let traffic = &meters.traffic;
        #[rustfmt::skip]
        let totals = [
            ("published_messages", Counter, "Messages stored.", traffic.published.get()),
            ("published_bytes", Counter, "Bytes of batches stored.", traffic.published_bytes.get()),
            ("delivered_messages", Counter, "Messages sent to members.", traffic.delivered.get()),
            ("rebalances", Counter, "Changes of members' shares.", meters.rebalances.get()),
            ("reshapes", Counter, "Splits and merges.", meters.reshapes.get()),
            ("topics", Gauge, "Topics.", self.regions.iter().map(|region| region.topics).sum()),
            ("subscriptions", Gauge, "Subscriptions.", holds().count() as u64),
            ("members", Gauge, "Connected members.", flow.members),
            ("stored_bytes", Gauge, "The size of all batches.", flow.stored_bytes),
            ("held_bytes", Gauge, "Each topic's largest hold, added up.", topics.iter().filter_map(largest_hold).sum()),
            ("backlog_messages", Gauge, "All subscriptions' backlogs.", flow.backlog),
            ("dead_letters", Gauge, "All subscriptions' dead letters.", flow.dead_letters),
            ("unlisted_topics", Gauge, "Topics with no series.", unlisted(topics.len())),
            ("unlisted_subscriptions", Gauge, "Subscriptions with no series.", unlisted(holds().count())),
            ("unanswered_topics", Gauge, "Topics that these gauges miss.", self.survey.unanswered as u64),
        ];
        for (name, kind, help, value) in totals {
            let mut metric = out.encode_descriptor(name, help, None, kind)?;
            match kind {
                Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                _ => metric.encode_gauge(&value)?,
            }
        }
        let oldest = seconds(holds().filter_map(|hold| hold.oldest_unacked_age_ms).max());
        let help = "The age of the oldest message in any backlog.";
        out.encode_descriptor("backlog_age_seconds", help, None, Gauge)?.encode_gauge(&oldest)
    }

    fn failures(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let errors = self.service.meters().errors.lock().clone();
        let word = |kind| serde_json::json!(kind).as_str().map(String::from);
        let errors: BTreeMap<_, _> =
            errors.iter().map(|(kind, n)| ([("kind", word(kind))], n)).collect();
        let help = "Refused requests and connections.";
        family(out, ("errors", Counter, help, |count| *count as f64), errors)?;
        let responses = self.responses.iter().map(|(status, count)| ([("status", *status)], count));
        family(
            out,
            ("http_responses", Counter, "HTTP responses.", |count| *count as f64),
            responses,
        )
    }

    fn regions(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for metric in REGION {
            family(out, metric, self.regions.iter().map(|r| ([("region", r.name.as_str())], r)))?;
        }
        let usages = || self.usage.iter().map(|(name, usage)| ([("region", name.as_str())], usage));
        let help = "What publishes may still take of its disk.";
        family(
            out,
            ("region_room_bytes", Gauge, help, |usage: &Usage| usage.room as f64),
            usages().filter(|(_, usage)| usage.disk_room().is_some()),
        )?;

        let help = "The time to write and sync a group of commits.";
        let mut metric = out.encode_descriptor("sync_duration_seconds", help, None, Histogram)?;
        for (labels, Usage { syncs, sync_time, .. }) in usages() {
            let buckets: Vec<_> =
                SYNC_BOUNDS.into_iter().chain([f64::INFINITY]).zip(*syncs).collect();
            let (sum, count) = (sync_time.as_secs_f64(), syncs.iter().sum());
            metric
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }

    fn cluster(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let Some(standing) = self.service.standing() else { return Ok(()) };
        #[rustfmt::skip]
        let gauges = [
            ("cluster_nodes", "The nodes that this one knows of.", standing.nodes.len()),
            ("cluster_owned_regions", "The regions that this node has.", self.regions.len()),
            ("cluster_unserved_regions", "The regions that no node serves.", standing.unserved_regions),
            ("cluster_lease_held", "0 once this node's lease may have ended.", standing.has_lease.into()),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            out.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&(value as u64))
        })
    }

    fn busiest(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (all, limit) = (&self.survey.topics, self.service.config().metrics_limit);
        // Counts that only grow keep the choice steady from one scrape to the next.
        let topics = first(all.iter().collect(), limit, |&topic: &&TopicFigures| {
            (Reverse((topic.flow.published, topic.flow.stored_bytes)), &topic.name)
        });
        for metric in TOPIC {
            family(out, metric, topics.iter().map(|t| ([("topic", t.name.as_str())], *t)))?;
        }
        let holds = all.iter().flat_map(|topic| topic.holds.iter().map(move |hold| (topic, hold)));
        let holds = first(holds.collect(), limit, |&(topic, hold)| {
            (Reverse(hold.backlog + hold.dead_letters), &topic.name, &hold.name)
        });
        for metric in SUBSCRIPTION {
            let labelled = holds.iter().map(|&(topic, hold)| {
                ([("topic", topic.name.as_str()), ("subscription", hold.name.as_str())], hold)
            });
            family(out, metric, labelled)?;
        }
        Ok(())
    }
}

fn family<'a, T: 'a, L: EncodeLabelSet>(
    out: &mut DescriptorEncoder<'_>,
    (name, kind, help, value): Metric<T>,
    items: impl IntoIterator<Item = (L, &'a T)>,
) -> fmt::Result {
    let mut metric = out.encode_descriptor(name, help, None, kind)?;
    for (labels, item) in items {
        let mut series = metric.encode_family(&labels)?;
        match kind {
            Counter => series.encode_counter::<NoLabelSet, _, f64>(&value(item), None)?,
            _ => series.encode_gauge(&value(item))?,
        }
    }
    Ok(())
}

fn seconds(ms: Option<u64>) -> f64 {
    ms.unwrap_or(0) as f64 / 1000.0
}
