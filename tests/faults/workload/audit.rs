//! The calms between storms, and the end of a run, when everything must add up.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use braidmq::{Admin, Result, SubscriptionInfo, SubscriptionKind, SubscriptionState};
use tokio::time::{sleep, timeout};

use super::plan::LATE;
use super::producers::number;
use super::{Weather, World, operator, readers, until};
use crate::checker;
use crate::history::{Event, Group};

const POLL: Duration = Duration::from_millis(50);

impl World {
    /// Waits until every subscription has drained. The caller has ended its faults. False after a
    /// stall, which the rest of the run could only repeat.
    pub async fn calm(&self, admin: &Admin) -> bool {
        self.history.note("calm");
        self.weather.set(Weather::Calm);
        let awaited = RefCell::new("answers to producers and the operator".to_owned());
        let draining = async {
            until(|| self.unanswered.get() == 0).await;
            sleep(self.timing.longest_delay).await;
            for began in self.open_moves.take() {
                self.history.record(Event::Moved { began, is_confirmed: false });
            }
            for group in self.existing_groups() {
                awaited.replace(format!("{group:?}"));
                self.insist(async || drain(self, admin, group, &awaited).await).await;
            }
        };
        let has_drained = timeout(self.timing.patience, draining).await.is_ok();
        if !has_drained {
            self.history.record(Event::Stalled(format!("waiting for {}", awaited.take())));
        }
        has_drained
    }

    pub fn storm(&self) {
        self.history.note("storm");
        self.weather.set(Weather::Storm);
    }

    /// After a calm: closes every consumer, looks for ghosts, and reads the ledger.
    pub async fn end(&self, admin: &Admin) {
        // A gap notice is no part of a queue's backlog. It may wait for a member, or for a share.
        sleep(self.plan.member_life + self.timing.grace_period * 2).await;
        self.weather.set(Weather::Ending);
        let ending = async {
            until(|| self.open_consumers.get() == 0).await;
            // A restart or a silence may have begun a dead member's grace period only lately.
            sleep(self.timing.grace_period * 2 + self.timing.longest_delay).await;
            if !self.timing.is_exact {
                let _ = timeout(self.timing.patience / 4, self.emptied(admin)).await;
            }
            self.history.record(Event::AllLeft);
            for group in self.existing_groups() {
                self.insist(async || describe(self, admin, group).await.map(drop)).await;
            }
            if self.plan.has_ledger {
                let client = (self.connect)(Rc::default()).await;
                self.insist(async || readers::read_ledger(self, &client).await).await;
            }
        };
        if timeout(self.timing.patience, ending).await.is_err() {
            self.history.record(Event::Stalled("waiting for consumers to close".into()));
        }
    }

    /// Panics unless the history passes the checker, and then writes it out beside the server's log.
    pub fn judge(&self, name: &str, log: impl FnOnce() -> String) -> Vec<(Duration, Event)> {
        let events = self.take_history();
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.history"));
        if let Some(reports) = checker::explain(&events, &file) {
            std::fs::write(file.with_extension("log"), log()).unwrap();
            panic!("\n{reports}, beside the server's log");
        }
        let count =
            |is_counted: fn(&Event) -> bool| events.iter().filter(|(_, e)| is_counted(e)).count();
        let confirmed = count(|event| matches!(event, Event::Confirmed { .. }));
        let delivered = count(|event| matches!(event, Event::Received { .. }));
        eprintln!("{name}: {confirmed} confirmed, {delivered} delivered");
        assert!(confirmed > 0 && delivered > 0);
        events
    }

    async fn emptied(&self, admin: &Admin) {
        for (topic, name) in self.existing_groups() {
            while !admin.subscription(topic, name).await.is_ok_and(|info| info.members.is_empty()) {
                sleep(POLL).await;
            }
        }
    }

    fn existing_groups(&self) -> Vec<Group> {
        let groups = self.plan.groups().map(|(group, _)| group);
        groups.filter(|group| group.0 != LATE || self.has_late_topic.get()).collect()
    }

    async fn insist(&self, mut attempt: impl AsyncFnMut() -> Result<()>) {
        while let Err(error) = attempt().await {
            if !error.is_transient() {
                return self.unexpected("auditing", &error);
            }
            sleep(POLL).await;
        }
    }
}

async fn drain(
    world: &World,
    admin: &Admin,
    group: Group,
    awaited: &RefCell<String>,
) -> Result<()> {
    loop {
        let info = describe(world, admin, group).await?;
        let is_parked = info.work.as_ref().is_some_and(|work| work.parked_keys > 0);
        if info.paused && info.state == SubscriptionState::Active {
            admin.resume(group.0, group.1).await?;
        } else if is_parked {
            operator::redrive(world, admin, group).await?;
        } else if info.backlog == 0 && !info.paused {
            if info.kind != SubscriptionKind::Stream {
                list_dead_letters(world, admin, group).await?;
            }
            world.history.record(Event::Drained { group });
            return Ok(());
        }
        awaited.replace(format!("{group:?}: {info:?}"));
        sleep(POLL).await;
    }
}

pub async fn describe(world: &World, admin: &Admin, group: Group) -> Result<SubscriptionInfo> {
    let asked = world.history.next_index();
    let info = admin.subscription(group.0, group.1).await?;
    let names = info.members.iter().map(|member| member.name.clone()).collect();
    world.history.record(Event::Members { group, asked, names });
    Ok(info)
}

pub async fn list_dead_letters(world: &World, admin: &Admin, group: Group) -> Result<u64> {
    let (mut listing, mut letters) = (admin.dead_letters(group.0, group.1), Vec::new());
    while let Some(letter) = listing.next().await? {
        letters.push((number(letter.message.value()), letter.attempts));
    }
    let count = letters.len() as u64;
    world.history.record(Event::DeadLetters { group, letters });
    Ok(count)
}
