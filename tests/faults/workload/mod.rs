//! Clients that use every feature at once, and write down all that they are told.
//!
//! A run alternates between storms, in which its owner injects faults, and calms, in which every
//! subscription must drain with no restart, join or close to help it.

mod audit;
mod members;
mod operator;
pub mod plan;
pub mod producers;
pub mod pulsar;
pub mod readers;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;

use braidmq::{Admin, Client, Error};
use futures_util::future::LocalBoxFuture;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep;

use self::plan::{LATE, Plan, REGION, Subscription};
use crate::history::{Event, History, Index};
use crate::network::Line;

/// Opens a client whose connections go over the line.
pub type Connect = Box<dyn Fn(Rc<Line>) -> LocalBoxFuture<'static, Client>>;

/// The server's timing, as far as the workload must know it.
#[derive(Clone, Copy)]
pub struct Timing {
    pub grace_period: Duration,
    /// How long a request can be on its way after its client has given it up.
    pub longest_delay: Duration,
    /// How long a calm may take before it counts as a stall.
    pub patience: Duration,
    /// False on a real clock, where a busy machine can stretch any of these.
    pub is_exact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weather {
    Storm,
    Calm,
    /// Consumers close.
    Ending,
}

pub struct World {
    pub history: History,
    pub plan: Plan,
    pub timing: Timing,
    connect: Connect,
    weather: Cell<Weather>,
    /// How many producers and operators have something unanswered.
    unanswered: Cell<usize>,
    open_consumers: Cell<usize>,
    has_late_topic: Cell<bool>,
    /// Moves with no answer, which may yet happen until the next calm.
    open_moves: RefCell<Vec<Index>>,
    /// The operator's, then each process's.
    lines: RefCell<Vec<Rc<Line>>>,
}

/// Keeps a count up for as long as it lives.
pub struct Counted(Rc<World>, fn(&World) -> &Cell<usize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.1(&self.0).update(|count| count - 1);
    }
}

thread_local! {
    /// Tokio would swallow a task's panic.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

impl World {
    pub fn new(plan: Plan, timing: Timing, connect: Connect) -> Rc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
                usual(panic);
            }));
        });
        let history = History::new();
        history.note(format!("{plan:?}"));
        let lines = RefCell::new((0..=plan.processes).map(|_| Rc::default()).collect());
        let (unanswered, open_consumers, has_late_topic, open_moves) = Default::default();
        let weather = Weather::Storm.into();
        Rc::new(Self {
            history,
            plan,
            timing,
            connect,
            weather,
            unanswered,
            open_consumers,
            has_late_topic,
            open_moves,
            lines,
        })
    }

    /// Creates the topics and subscriptions, and starts the clients. There must be no fault yet.
    pub async fn start(self: &Rc<Self>) -> Admin {
        let line = Rc::clone(&self.lines.borrow()[0]);
        let client = (self.connect)(line).await;
        let admin = client.admin();
        admin.create_region(REGION, None).await.unwrap();
        for &topic in &self.plan.topics {
            let (keeps, settings) = plan::settings(topic);
            self.history.record(Event::Created { topic, keeps });
            if topic != LATE {
                admin
                    .create_topic(topic, fastrand::u32(1..4), settings.attribute("segments.min", 1))
                    .await
                    .unwrap();
            }
        }
        for subscription in &self.plan.subscriptions {
            members::create(&client, subscription).await;
        }
        for (group, &Subscription { kind, max_attempts, .. }) in self.plan.groups() {
            self.history.record(Event::Subscribed { group, kind, max_attempts });
        }
        spawn_local(operator::run(Rc::clone(self), admin.clone()));
        for process in 1..=self.plan.processes {
            spawn_local(Rc::clone(self).keep_running(process));
        }
        admin
    }

    pub fn weather(&self) -> Weather {
        self.weather.get()
    }

    pub fn is_stormy(&self) -> bool {
        self.weather() == Weather::Storm
    }

    /// Harms one client's connection, or kills a client process.
    pub fn harm_a_client(&self) {
        let which = fastrand::usize(..=self.plan.processes);
        let line = Rc::clone(&self.lines.borrow()[which]);
        if which > 0 && fastrand::u8(..5) == 0 {
            self.history.note(format!("process {which} is killed"));
            return line.sever();
        }
        self.history.note(format!("line {which}: {}", line.disturb(self.timing.longest_delay)));
    }

    pub fn unexpected(&self, doing: &str, error: &Error) {
        self.history.record(Event::Unexpected(format!("{doing}: {:?}: {error}", error.kind())));
    }

    /// The history so far, with any panic on this thread.
    pub fn take_history(&self) -> Vec<(Duration, Event)> {
        for panic in PANICS.take() {
            self.history.record(Event::Unexpected(panic));
        }
        self.history.take()
    }

    /// A calm waits until this is dropped.
    pub fn owe_answer(self: &Rc<Self>) -> Counted {
        self.count(|world| &world.unanswered)
    }

    /// The ending waits until this is dropped.
    pub fn open_consumer(self: &Rc<Self>) -> Counted {
        self.count(|world| &world.open_consumers)
    }

    fn count(self: &Rc<Self>, counter: fn(&World) -> &Cell<usize>) -> Counted {
        counter(self).update(|count| count + 1);
        Counted(Rc::clone(self), counter)
    }

    /// A client process, which is started again whenever it is killed.
    async fn keep_running(self: Rc<Self>, process: usize) {
        let seats: Vec<_> = self
            .plan
            .subscriptions
            .iter()
            .filter(|s| s.is_native)
            .map(|s| members::Seat::new(*s, process))
            .collect();
        loop {
            let line = Rc::<Line>::default();
            self.lines.borrow_mut()[process] = Rc::clone(&line);
            let (client, mut tasks) = ((self.connect)(Rc::clone(&line)).await, JoinSet::new());
            for seat in &seats {
                tasks.spawn_local(Rc::clone(seat).fill(Rc::clone(&self), client.clone()));
            }
            let own = self.plan.topics.iter().skip(process - 1).step_by(self.plan.processes);
            for &topic in own {
                for _ in 0..fastrand::u8(1..=2) {
                    tasks.spawn_local(producers::run(Rc::clone(&self), client.clone(), topic));
                }
            }
            if process == 1 {
                tasks.spawn_local(readers::run(Rc::clone(&self), client.clone()));
            }
            line.severed().await;
            drop((tasks, client));
            pause(self.timing.grace_period * 2).await;
        }
    }
}

/// Up to `longest`, and more often short.
pub fn some_time(longest: Duration) -> Duration {
    longest.mul_f64(fastrand::f64().powi(2))
}

pub async fn pause(longest: Duration) {
    sleep(some_time(longest)).await;
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(25)).await;
    }
}

pub fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}
