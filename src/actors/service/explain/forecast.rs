//! How long until the backlog cap or the disk is reached.

use super::{Facts, roughly};
use crate::model::attributes::BacklogPolicy;
use crate::model::explanation::Forecast;
use crate::text::units::show_size;

pub fn make(facts: &Facts) -> Forecast {
    let Facts { attributes, bytes_per_second, disk, .. } = facts;
    let time_for = |room: u64, rate: u64| match room {
        0 => Some(0),
        _ => room.saturating_mul(1000).checked_div(rate),
    };
    let cap = attributes.backlog_max_bytes;
    let cap_in_ms = facts.room_below_cap().and_then(|room| time_for(room, *bytes_per_second));
    let disk_in_ms = disk.disk_room().and_then(|room| time_for(room, disk.bytes_per_second));

    let mut summary = match bytes_per_second {
        0 => "Nothing was published in the last minute.".to_owned(),
        _ => format!("The topic grows by {} a second.", show_size(*bytes_per_second)),
    };
    let then = match attributes.backlog_policy {
        BacklogPolicy::Reject => "publishes are refused",
        BacklogPolicy::DropOldest => "the oldest messages are dropped",
    };
    summary += &match cap.map(show_size).zip(cap_in_ms) {
        Some((cap, 0)) => format!(" The backlog cap of {cap} is reached, so {then}."),
        Some((cap, ms)) => format!(
            " With nothing acknowledged, the backlog cap of {cap} is reached in {}, and then {then}.",
            roughly(ms)
        ),
        None => String::new(),
    };
    let (room, rate) = (show_size(disk.room), show_size(disk.bytes_per_second));
    summary += &match disk_in_ms {
        Some(0) => " The disk is full.".into(),
        Some(ms) => format!(
            " With nothing deleted, the region's {rate} a second fill the disk's {room} in {}.",
            roughly(ms)
        ),
        None if disk.disk_room().is_none() => String::new(),
        None => format!(" The disk has room for {room}."),
    };
    Forecast {
        summary,
        bytes_per_second: *bytes_per_second,
        cap_in_ms,
        disk_bytes_per_second: disk.bytes_per_second,
        disk_room_bytes: disk.disk_room(),
        disk_in_ms,
    }
}
