//! `braidmq topic`.

use anyhow::Result;
use braidmq::{Keeper, SegmentId, SegmentInfo, TopicInfo, TopicSettings};
use clap::{ArgGroup, Subcommand};

use super::Globals;
use super::confirm::Confirm;
use super::output::print::{self, list, word};
use super::units::{self, Pair, show_size};

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Create a topic
    Create {
        name: String,
        /// How many segments it starts with
        #[arg(long, value_name = "N")]
        segments: Option<u32>,
        /// Set an attribute, such as retention.ms=7d
        #[arg(long = "set", value_name = "ATTRIBUTE=V", value_parser = units::attribute)]
        attributes: Vec<Pair>,
        /// Attach a property, which namespace consumers can filter by
        #[arg(long = "property", value_name = "K=V", value_parser = units::pair)]
        properties: Vec<Pair>,
    },
    /// Change attributes and properties, all or none
    #[command(group(ArgGroup::new("changes").required(true).multiple(true)))]
    #[command(override_usage = "braidmq topic set <NAME> [ATTRIBUTE=V]... [--property <K=V>]...")]
    Set {
        name: String,
        /// An attribute to change, such as backlog.max.bytes=1GiB
        #[arg(value_name = "ATTRIBUTE=V", group = "changes", value_parser = units::attribute)]
        attributes: Vec<Pair>,
        /// A property to attach or change; an empty value removes it
        #[arg(long = "property", value_name = "K=V", group = "changes")]
        #[arg(value_parser = units::pair)]
        properties: Vec<Pair>,
    },
    /// List the topics
    List,
    /// Show a topic's settings and segments, and what keeps its oldest data
    Show { name: String },
    /// Split an active segment in two
    Split { name: String, segment: SegmentId },
    /// Merge two adjacent active segments
    Merge { name: String, first: SegmentId, second: SegmentId },
    /// Delete the data that no subscription holds
    Trim {
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Delete a topic with its data and subscriptions
    Delete {
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

impl TopicCommand {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let admin = async || globals.connect().await.map(|client| client.admin());
        match self {
            Self::Create { name, segments, attributes, properties } => {
                let settings = settings(attributes, properties);
                admin().await?.create_topic(&name, segments, settings).await?;
                globals.done(&format!("Created {name}."))
            }
            Self::Set { name, attributes, properties } => {
                admin().await?.update_topic(&name, settings(attributes, properties)).await?;
                globals.done(&format!("Changed {name}."))
            }
            Self::List => globals.show_names("TOPIC", &admin().await?.topics().await?),
            Self::Show { name } => globals.show(&admin().await?.topic(&name).await?, describe),
            Self::Split { name, segment } => {
                admin().await?.split(&name, segment).await?;
                globals.done(&format!("Split segment {segment} of {name}."))
            }
            Self::Merge { name, first, second } => {
                admin().await?.merge(&name, first, second).await?;
                globals.done(&format!("Merged segments {first} and {second} of {name}."))
            }
            Self::Trim { name, confirm } => {
                confirm.ask(&format!("delete the data of {name} that no subscription holds"))?;
                admin().await?.trim_topic(&name).await?;
                globals.done(&format!("Trimmed {name}."))
            }
            Self::Delete { name, confirm } => {
                confirm.ask(&format!("delete {name} with its data and subscriptions"))?;
                admin().await?.delete_topic(&name).await?;
                globals.done(&format!("Deleted {name}."))
            }
        }
    }
}

fn settings(attributes: Vec<Pair>, properties: Vec<Pair>) -> TopicSettings {
    let mut settings = TopicSettings::new();
    for (name, value) in attributes {
        settings = settings.attribute(name, value);
    }
    for (name, value) in properties {
        settings = settings.property(name, value);
    }
    settings
}

fn describe(topic: &TopicInfo) -> String {
    let row = |(name, value): (&String, &String)| [name.clone(), value.clone()];
    let node = topic.node.iter().map(|node| ("Node", node.clone()));
    let mut parts = vec![
        print::fields([("Topic", topic.name.clone())].into_iter().chain(node).chain([
            ("Epoch", topic.epoch.to_string()),
            ("Messages", topic.messages.to_string()),
            ("Stored", show_size(topic.stored_bytes)),
            ("Oldest data kept by", list(topic.oldest_kept_by.iter().map(keeper))),
        ])),
        print::table(["ATTRIBUTE", "VALUE"], topic.attributes.iter().map(row)),
    ];
    if !topic.properties.is_empty() {
        parts.push(print::table(["PROPERTY", "VALUE"], topic.properties.iter().map(row)));
    }
    let headings = ["SEGMENT", "STATE", "RANGE", "PARENTS", "MESSAGES", "STORED"];
    parts.push(print::table(headings, topic.segments.iter().map(segment_row)));
    parts.join("\n\n")
}

fn keeper(keeper: &Keeper) -> String {
    match keeper {
        Keeper::FullMode => "mode=full".into(),
        Keeper::ReplayWindow => "the replay window".into(),
        Keeper::Subscription { name, state } => format!("subscription {name} ({})", word(state)),
    }
}

fn segment_row(segment: &SegmentInfo) -> [String; 6] {
    [
        segment.id.to_string(),
        word(segment.state),
        format!("{:04x}-{:04x}", segment.range.0, segment.range.1),
        list(&segment.parents),
        segment.messages.to_string(),
        show_size(segment.stored_bytes),
    ]
}
