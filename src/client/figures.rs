//! What the HTTP listener asks for the console.

use super::{Admin, unexpected_answer};
use crate::model::error::Result;
use crate::model::figures::{Overview, Selection, TopicStats};
use crate::protocol::native::{AdminAnswer, AdminRequest};

impl Admin {
    /// Of the one server that is asked.
    pub(crate) async fn overview(&self, selection: Selection) -> Result<Overview> {
        match self.query(AdminRequest::Survey(selection)).await? {
            AdminAnswer::Overview(overview) => Ok(overview),
            _ => Err(unexpected_answer()),
        }
    }

    pub(crate) async fn topic_stats(&self, topic: &str) -> Result<TopicStats> {
        match self.query(AdminRequest::MeasureTopic { topic: topic.into() }).await? {
            AdminAnswer::TopicStats(stats) => Ok(stats),
            _ => Err(unexpected_answer()),
        }
    }
}
