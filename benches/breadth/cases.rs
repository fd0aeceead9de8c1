//! The loads that are published and consumed. Each differs from [`BASE`] in what its name says, and
//! has enough messages for about half a second of its slower half, or less if another has ten
//! times its size.

use crate::table::grouped;

#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Embedded,
    Native,
    Cli,
    Pulsar,
    /// Publishes lines, or one message in each request.
    Http,
    /// Publishes JSON.
    HttpJson,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Stream,
    Keyed,
    Queue,
    /// A stream subscription on every topic.
    Namespace,
    Reader,
}

#[derive(Clone, Copy)]
pub enum Keys {
    Uniform,
    /// A key's share falls with its rank, from 7% for the first.
    Skewed,
    Absent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// Consumers start once all is published.
    Backlog,
    /// The same, but the server is killed and started in between.
    Cold,
    /// Consumers join first, and run beside the producers.
    Live,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub via: Via,
    pub has_tls: bool,
    pub kind: Kind,
    pub timing: Timing,
    pub messages: usize,
    pub size: usize,
    pub keys: Keys,
    pub topics: usize,
    pub segments: u32,
    /// Each sends a batch and waits for it.
    pub producers: usize,
    pub batch: usize,
    /// The rest is for the library's client alone.
    pub shares_client: bool,
    /// Whether producers enqueue each message, and wait only at the end.
    pub enqueues: bool,
    pub subscriptions: usize,
    /// Of each subscription. Each has a connection of its own.
    pub members: usize,
}

pub const BASE: Case = Case {
    via: Via::Native,
    has_tls: false,
    kind: Kind::Stream,
    timing: Timing::Backlog,
    messages: 3_000_000,
    size: 100,
    keys: Keys::Uniform,
    topics: 1,
    segments: 1,
    producers: 4,
    batch: 1000,
    shares_client: false,
    enqueues: false,
    subscriptions: 1,
    members: 1,
};

const KINDS: [(&str, Kind); 5] = [
    ("stream", Kind::Stream),
    ("keyed", Kind::Keyed),
    ("queue", Kind::Queue),
    ("namespace", Kind::Namespace),
    ("reader", Kind::Reader),
];

type Named = (String, Case);

/// With the table that each is in.
pub fn all() -> Vec<(&'static str, String, Case)> {
    let tables = [
        ("interfaces", interfaces()),
        ("singly", singly()),
        ("sizes", sizes()),
        ("keys", keys()),
        ("cold", cold()),
        ("scale", scale()),
    ];
    let label = |(table, rows): (_, Vec<Named>)| rows.into_iter().map(move |(n, c)| (table, n, c));
    tables.into_iter().flat_map(label).collect()
}

fn interfaces() -> Vec<Named> {
    // Thousands of messages for each of `KINDS`. Pulsar's clients follow a namespace by themselves.
    let interfaces = [
        ("embedded", Via::Embedded, [3000, 2000, 2000, 3000, 3000]),
        ("native", Via::Native, [3000, 2000, 2000, 3000, 3000]),
        ("CLI", Via::Cli, [3000, 1000, 1000, 3000, 3000]),
        ("Pulsar", Via::Pulsar, [2000, 300, 300, 0, 2000]),
        ("HTTP", Via::Http, [300, 200, 200, 300, 400]),
    ];
    let mut rows = Vec::new();
    for (interface, via, thousands) in interfaces {
        let case = |kind, thousands: usize| {
            let topics = if kind == Kind::Namespace { BASE.producers } else { 1 };
            Case { via, kind, topics, messages: thousands * 1000, ..BASE }
        };
        let kinds = KINDS.into_iter().zip(thousands).filter(|(_, thousands)| *thousands > 0);
        rows.extend(kinds.map(|((name, kind), n)| (format!("{interface}, {name}"), case(kind, n))));
        let stream = case(Kind::Stream, thousands[0]);
        if via != Via::Embedded {
            rows.push((format!("{interface}, stream, TLS"), Case { has_tls: true, ..stream }));
        }
        if via == Via::Http {
            rows.push(("HTTP, stream, JSON in".into(), Case { via: Via::HttpJson, ..stream }));
        }
    }
    rows
}

/// A call or a request for each message.
fn singly() -> Vec<Named> {
    let apart = Case { producers: 64, batch: 1, messages: 32_000, ..BASE };
    let tasks = Case { shares_client: true, messages: 128_000, ..apart };
    let enqueue = Case { producers: 1, enqueues: true, messages: 2_000_000, ..BASE };
    named([
        ("embedded, `send` from 64 tasks", Case { via: Via::Embedded, ..tasks }),
        ("embedded, `enqueue`", Case { via: Via::Embedded, ..enqueue }),
        ("native, `send` from 64 tasks", tasks),
        ("native, `enqueue`", enqueue),
        ("native, 64 connections", apart),
        ("native, 64 connections, TLS", Case { has_tls: true, ..apart }),
        ("Pulsar, 64 connections", Case { via: Via::Pulsar, ..apart }),
        ("HTTP, 64 connections", Case { via: Via::Http, ..apart }),
    ])
}

fn sizes() -> Vec<Named> {
    let sized = |size: usize| {
        let messages = ((512 << 20) / size).min(BASE.messages);
        Case { size, messages, batch: ((1 << 20) / size).min(BASE.batch), ..BASE }
    };
    let largest = sized(1 << 20);
    named([
        ("10 B", sized(10)),
        ("1 KiB", sized(1 << 10)),
        ("16 KiB", sized(16 << 10)),
        ("1 MiB", largest),
        ("1 MiB, queue", Case { kind: Kind::Queue, ..largest }),
        ("1 MiB, TLS", Case { has_tls: true, ..largest }),
        ("1 MiB, CLI", Case { via: Via::Cli, ..largest }),
        ("1 MiB, Pulsar", Case { via: Via::Pulsar, ..largest }),
        ("1 MiB, HTTP", Case { via: Via::Http, messages: 256, ..largest }),
        ("10 MiB", Case { size: 10 << 20, messages: 48, ..largest }),
    ])
}

fn keys() -> Vec<Named> {
    let spread =
        Case { segments: 4, members: 4, timing: Timing::Live, messages: 1_000_000, ..BASE };
    let mut rows = Vec::new();
    for (kind_name, kind) in &KINDS[..2] {
        for (name, keys) in
            [("uniform", Keys::Uniform), ("skewed", Keys::Skewed), ("absent", Keys::Absent)]
        {
            rows.push((format!("{name}, {kind_name}"), Case { keys, kind: *kind, ..spread }));
        }
    }
    rows
}

fn cold() -> Vec<Named> {
    let cold = Case { timing: Timing::Cold, ..BASE };
    let topics = Case { kind: Kind::Namespace, topics: 1000, batch: 10, messages: 500_000, ..cold };
    named([
        ("stream", cold),
        ("keyed", Case { kind: Kind::Keyed, messages: 2_000_000, ..cold }),
        ("reader", Case { kind: Kind::Reader, ..cold }),
        ("64 segments", Case { segments: 64, messages: 1_000_000, ..cold }),
        ("1,000 topics, in batches of 10", Case { producers: 100, ..topics }),
        ("100 subscriptions", Case { subscriptions: 100, messages: 60_000, ..cold }),
        ("200 members", Case { members: 200, messages: 300_000, ..cold }),
    ])
}

/// Each at its usual size, and at ten times that.
fn scale() -> Vec<Named> {
    const LIVE: Case = Case { timing: Timing::Live, ..BASE };
    const GROUP: Case = Case { messages: 48_000, ..LIVE };
    const SPARSE: Case = Case { producers: 100, batch: 10, shares_client: true, ..LIVE };
    type Scaled = fn(usize) -> Case;
    let loads: [(&str, usize, Scaled); 7] = [
        ("subscriptions", 100, |n| Case { subscriptions: n, messages: 20_000, ..LIVE }),
        ("topics", 10_000, |n| Case {
            kind: Kind::Namespace,
            topics: n,
            messages: 10 * n,
            ..SPARSE
        }),
        ("connections", 5000, |n| Case { producers: n, batch: 10, messages: 40 * n, ..LIVE }),
        ("members, stream", 200, |members| Case { members, ..GROUP }),
        ("members, keyed", 200, |members| Case { members, kind: Kind::Keyed, ..GROUP }),
        ("members, queue", 200, |members| Case { members, kind: Kind::Queue, ..GROUP }),
        ("members, single sends", 200, |members| Case {
            members,
            batch: 1,
            messages: 1000,
            ..LIVE
        }),
    ];
    let both = |(what, usual, case): (&str, usize, Scaled)| {
        [usual, 10 * usual].map(|size| (format!("{} {what}", grouped(size)), case(size)))
    };
    loads.into_iter().flat_map(both).collect()
}

fn named<const N: usize>(rows: [(&str, Case); N]) -> Vec<Named> {
    rows.map(|(name, case)| (name.to_owned(), case)).into()
}
