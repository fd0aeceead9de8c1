//! The one permission check. Every protocol's requests reach it as native commands.
//!
//! The matches have no wildcard, so that a new command does not compile until it has a rule.

use crate::model::error::Result;
use crate::model::grants::Action::{self, Admin, Consume, Produce};
use crate::model::grants::Grants;
use crate::model::names::{Namespace, TopicName};
use crate::protocol::native::{AdminRequest, ClientCommand, Source};

pub fn check(grants: &Grants, command: &ClientCommand) -> Result<()> {
    use ClientCommand as C;
    match command {
        C::OpenProducer { topic, .. } => on_topic(grants, Produce, topic),
        C::Subscribe(subscribe) => match &subscribe.source {
            Source::Topic(topic) => on_topic(grants, Consume, topic),
            Source::Namespace { name, .. } => on_namespace(grants, Consume, name),
        },
        C::Fetch { fetch, .. } => grants.check(Consume, fetch.from.topic.namespace()),
        C::DeadLetters { topic, .. } => on_topic(grants, Consume, topic),
        C::Admin { request, .. } => check_admin(grants, request),
        C::Backup { .. } => grants.check_server_wide(),

        // These name a handle that was checked when it was opened, and grants never shrink.
        C::Publish { .. }
        | C::CloseProducer { .. }
        | C::Flow { .. }
        | C::Settle { .. }
        | C::Ack { .. }
        | C::AckEach { .. }
        | C::Release { .. }
        | C::Seek { .. }
        | C::Unsubscribe { .. } => Ok(()),
        // These concern only the connection.
        C::Hello { .. } | C::Authenticate { .. } | C::Ping {} | C::Borrow { .. } | C::Repay {} => {
            Ok(())
        }
    }
}

fn check_admin(grants: &Grants, request: &AdminRequest) -> Result<()> {
    use AdminRequest as R;
    match request {
        // The answer holds only what the grants show.
        R::ListTopics { .. } | R::Survey(_) => Ok(()),
        R::DescribeTopic { topic } | R::EnsureTopic { topic } | R::ListNotes { topic, .. } => {
            grants.check_shows(&TopicName::parse(topic)?)
        }
        R::PutNote { topic, .. } | R::GetSerials { topic, .. } | R::SetSerials { topic, .. } => {
            on_topic(grants, Produce, topic)
        }

        R::Locate { topic, .. }
        | R::MeasureTopic { topic }
        | R::ListSubscriptions { topic, .. }
        | R::GetOldestUnackedSegment { topic, .. }
        | R::ExplainSubscription { topic, .. }
        | R::DescribeSubscription { topic, .. } => on_topic(grants, Consume, topic),

        R::CreateTopic { topic, .. }
        | R::UpdateTopic { topic, .. }
        | R::Split { topic, .. }
        | R::Merge { topic, .. }
        | R::TrimTopic { topic }
        | R::DeleteTopic { topic }
        | R::SeekSubscription { topic, .. }
        | R::PauseSubscription { topic, .. }
        | R::RedriveDeadLetters { topic, .. }
        | R::PurgeDeadLetters { topic, .. }
        | R::DeleteSubscription { topic, .. } => on_topic(grants, Admin, topic),
        R::DeleteNamespaceSubscription { namespace, .. } => on_namespace(grants, Admin, namespace),

        R::CreateRegion { .. } | R::ListRegions {} | R::DropRegion { .. } | R::ListNodes {} => {
            grants.check_server_wide()
        }
    }
}

fn on_topic(grants: &Grants, action: Action, topic: &str) -> Result<()> {
    grants.check(action, TopicName::parse(topic)?.namespace())
}

fn on_namespace(grants: &Grants, action: Action, namespace: &str) -> Result<()> {
    grants.check(action, Namespace::parse(namespace)?.as_str())
}
