//! The one list of server settings, from which flags, variables and file keys all come.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use braidmq::{Config, DEFAULT_PORT};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::cli::logging::LogFormat;
use crate::cli::units::{self, Pair, show_duration, show_size};

/// The broker's settings, and the process's own.
pub struct Settings {
    pub config: Config,
    pub log_format: LogFormat,
}

impl Deref for Settings {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.config
    }
}

impl DerefMut for Settings {
    fn deref_mut(&mut self) -> &mut Config {
        &mut self.config
    }
}

pub struct Setting {
    pub name: &'static str,
    help: &'static str,
    placeholder: &'static str,
    pub show: fn(&Settings) -> String,
    pub apply: fn(&mut Settings, &str) -> Result<()>,
}

/// How one type of value is written.
struct Syntax<T> {
    placeholder: &'static str,
    parse: fn(&str) -> Result<T>,
    show: fn(&T) -> String,
}

macro_rules! settings {
    ($($name:literal, $($field:ident).+, $syntax:expr, $help:literal;)+) => {
        &[$(Setting {
            name: $name,
            help: $help,
            placeholder: placeholder(&$syntax, |config| &config.$($field).+),
            show: |config| ($syntax.show)(&config.$($field).+),
            apply: |config, text| ($syntax.parse)(text).map(|value| config.$($field).+ = value),
        }),+]
    };
}

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().chain(CLUSTER_SETTINGS)
}

pub const SETTINGS: &[Setting] = settings! {
    "data-dir", data_dir, DIRECTORY, "Where the data lives; locked against a second server";
    "listen", listen, ADDRESS, "An address for the native protocol; port 0 picks one";
    "pulsar-listen", pulsar_listen, ADDRESS_OR_OFF, "An address for Pulsar clients, or off";
    "http-listen", http_listen, ADDRESS_OR_OFF,
        "An address for the HTTP API, console, metrics and health checks, or off";
    "http-hosts", http_hosts, NAMES,
        "Host names, besides localhost, under which HTTP is served without authentication";
    "metrics-limit", metrics_limit, number(),
        "How many topics, and how many subscriptions, get metrics of their own";
    "log-format", log_format, LOG_FORMAT, "How the log on stderr is written";
    "token-key", token_keys, FILES, "Keys from `token key`; with one, every listener needs a token";
    "allow-anonymous", allow_anonymous, BOOLEAN,
        "Listen beyond loopback with no token key, so that anyone may do anything";
    "tls-cert", tls_cert, FILE, "A PEM certificate chain; with it, every listener speaks only TLS";
    "tls-key", tls_key, FILE, "The certificate's PEM private key";
    "grace-period", grace_period, DURATION, "How long a disconnected member keeps its share";
    "handover-deadline", handover_deadline, DURATION,
        "How long keys that change member wait for the old owner's acknowledgements";
    "keep-alive", keep_alive, DURATION, "A connection silent for three of these counts as lost";
    "wal-file-size", wal_file_size, FILE_SIZE, "The size of each WAL file, from 1MiB to 1GiB";
    "cache-size", cache_size, MEMORY_SIZE, "Each region's memory for recently published batches";
    "max-message-size", max_message_size, MEMORY_SIZE,
        "The limit on a message's key, value and headers together";
    "max-connections", max_connections, number(), "The most connections at once";
    "max-topics", max_topics, number(), "The most topics";
    "auto-create-topics", auto_create_topics, BOOLEAN,
        "Whether producing or subscribing creates a missing topic";
    "topic-defaults", topic_defaults, ATTRIBUTES, "Attributes for new topics";
    "autoscale-interval", autoscale.interval, DURATION, "How long a publish rate is averaged";
    "autoscale-split-messages-per-second", autoscale.split_messages_per_second, number(),
        "A segment splits above this many messages a second";
    "autoscale-split-bytes-per-second", autoscale.split_bytes_per_second, FILE_SIZE,
        "A segment splits above this many bytes a second";
    "autoscale-split-cooldown", autoscale.split_cooldown, DURATION,
        "The least time from a split or merge to the next automatic split";
    "autoscale-merge-cooldown", autoscale.merge_cooldown, DURATION,
        "How long two neighbours must stay cold to merge";
    "threads", threads, number(), "Threads for connections and topics; storage has its own";
};

#[cfg(feature = "cluster")]
const CLUSTER_SETTINGS: &[Setting] = settings! {
    "etcd", cluster.etcd, URLS, "The members of etcd; with them, the server is a node of a cluster";
    "etcd-prefix", cluster.etcd_prefix, TEXT, "The start of the cluster's keys in etcd";
    "etcd-user", cluster.etcd_user, OPTIONAL_TEXT, "A user of etcd";
    "etcd-password", cluster.etcd_password, SECRET, "That user's password; prefer the variable";
    "etcd-ca", cluster.etcd_ca, FILE, "The PEM authorities to trust for an https:// etcd";
    "etcd-cert", cluster.etcd_cert, FILE, "A PEM certificate to present to etcd";
    "etcd-key", cluster.etcd_key, FILE, "That certificate's PEM private key";
    "bucket", cluster.bucket.url, BUCKET, "Where the cluster's data lives";
    "s3-endpoint", cluster.bucket.endpoint, OPTIONAL_TEXT, "The object store's URL, unless it is AWS";
    "s3-region", cluster.bucket.region, OPTIONAL_TEXT, "The bucket's AWS region";
    "s3-access-key", cluster.bucket.access_key, OPTIONAL_TEXT,
        "The access key's id, in place of the AWS_* variables";
    "s3-secret-key", cluster.bucket.secret_key, SECRET, "Its secret; prefer the variable";
    "advertise", cluster.advertise, OPTIONAL_TEXT,
        "The host under which others reach this node, if not its listeners' addresses";
    "cluster-ca", cluster.ca, FILE, "The PEM authorities to trust when this node calls another";
    "lease", cluster.lease, DURATION, "How long a silent node keeps its regions";
    "regions", cluster.regions, number(), "How many regions new topics are spread over";
};

/// Ignoring the variable would put a node's data on its own disk.
#[cfg(not(feature = "cluster"))]
const CLUSTER_SETTINGS: &[Setting] = &[Setting {
    name: "etcd",
    help: "For a cluster, which needs a build with `--features cluster`",
    placeholder: "URL,...",
    show: |_| "none".into(),
    apply: |_, _| bail!("this braidmq cannot join a cluster; build it with `--features cluster`"),
}];

#[cfg(feature = "cluster")]
const URLS: Syntax<Vec<String>> = Syntax {
    placeholder: "URL,...",
    parse: |text| text.trim().trim_end_matches(',').split(',').map(TEXT.parse).collect(),
    ..NAMES
};
#[cfg(feature = "cluster")]
const TEXT: Syntax<String> = Syntax {
    placeholder: "TEXT",
    parse: |text| {
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(text.trim().into())
    },
    show: String::clone,
};
#[cfg(feature = "cluster")]
const BUCKET: Syntax<String> =
    Syntax { placeholder: "s3://BUCKET[/PREFIX]", show: |_| "none".into(), ..TEXT };
#[cfg(feature = "cluster")]
const OPTIONAL_TEXT: Syntax<Option<String>> = Syntax {
    placeholder: "TEXT",
    parse: |text| (TEXT.parse)(text).map(Some),
    show: |_| "none".into(),
};
#[cfg(feature = "cluster")]
const SECRET: Syntax<Option<String>> = Syntax { placeholder: SECRET_PLACEHOLDER, ..OPTIONAL_TEXT };
const SECRET_PLACEHOLDER: &str = "SECRET";
const DIRECTORY: Syntax<PathBuf> = Syntax {
    placeholder: "DIR",
    parse: |text| {
        ensure!(!text.is_empty(), "name a directory");
        Ok(text.into())
    },
    show: |path| path.display().to_string(),
};
const FILE: Syntax<Option<PathBuf>> =
    Syntax { placeholder: "FILE", parse: |text| file(text).map(Some), show: |_| "none".into() };
const FILES: Syntax<Vec<PathBuf>> = Syntax {
    placeholder: "FILE,...",
    parse: |text| text.split(',').map(file).collect(),
    show: |_| "none".into(),
};
const ADDRESS: Syntax<Option<SocketAddr>> = Syntax {
    placeholder: "IP:PORT",
    parse: |text| {
        let address = text.trim().replacen("localhost:", "127.0.0.1:", 1).parse().ok().map(Some);
        address.with_context(|| format!("{text:?} is not an address; write it like 127.0.0.1:7650"))
    },
    show: |address| address.map(|address| address.to_string()).unwrap_or_default(),
};
const ADDRESS_OR_OFF: Syntax<Option<SocketAddr>> = Syntax {
    placeholder: "IP:PORT|off",
    parse: |text| match text.trim().eq_ignore_ascii_case("off") {
        true => Ok(None),
        false => (ADDRESS.parse)(text),
    },
    ..ADDRESS
};
const NAMES: Syntax<Vec<String>> = Syntax {
    placeholder: "NAME,...",
    parse: |text| Ok(text.split_terminator(',').map(|name| name.trim().into()).collect()),
    show: |_| "none".into(),
};
const DURATION: Syntax<Duration> = Syntax {
    placeholder: "DURATION",
    parse: |text| Ok(units::duration(text)?),
    show: |time| show_duration(*time),
};
const FILE_SIZE: Syntax<u64> = Syntax {
    placeholder: "SIZE",
    parse: |text| Ok(units::size(text)?),
    show: |size| show_size(*size),
};
const MEMORY_SIZE: Syntax<usize> = Syntax {
    placeholder: "SIZE",
    parse: |text| Ok(units::size(text)?),
    show: |size| show_size(*size as u64),
};
const BOOLEAN: Syntax<bool> = Syntax {
    placeholder: "true|false",
    parse: |text| {
        let value = text.trim().to_ascii_lowercase().parse().ok();
        value.with_context(|| format!("{text:?} is neither true nor false"))
    },
    show: bool::to_string,
};
const LOG_FORMAT: Syntax<LogFormat> = Syntax {
    placeholder: "text|json",
    parse: |text| match text.trim().to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => bail!("{text:?} is neither text nor json"),
    },
    show: |_| "text".into(),
};
const ATTRIBUTES: Syntax<Vec<Pair>> = Syntax {
    placeholder: "ATTRIBUTE=V,...",
    parse: |text| text.split_terminator(',').map(|pair| Ok(units::attribute(pair)?)).collect(),
    show: |_| "none".into(),
};

/// An unset variable in a script must not turn authentication or TLS off.
fn file(text: &str) -> Result<PathBuf> {
    ensure!(!text.trim().is_empty(), "name a file");
    Ok(text.trim().into())
}

const fn number<T: FromStr + ToString>() -> Syntax<T> {
    Syntax {
        placeholder: "N",
        parse: |text| {
            let number = text.trim().parse().ok();
            number.with_context(|| format!("{text:?} is not a whole number in range"))
        },
        show: T::to_string,
    }
}

/// The field is there only to settle the syntax's type.
const fn placeholder<T>(syntax: &Syntax<T>, _field: fn(&Settings) -> &T) -> &'static str {
    syntax.placeholder
}

pub fn defaults() -> Settings {
    let config = Config::new("./braidmq-data")
        .listen((Ipv4Addr::LOCALHOST, DEFAULT_PORT))
        .pulsar_listen((Ipv4Addr::LOCALHOST, 6650))
        .http_listen((Ipv4Addr::LOCALHOST, 7680));
    Settings { config, log_format: LogFormat::default() }
}

impl Setting {
    fn variable(&self) -> String {
        format!("BRAIDMQ_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }

    fn is_list(&self) -> bool {
        self.placeholder.ends_with(",...")
    }
}

/// The settings that flags and variables give.
pub struct Overrides(ArgMatches);

impl Overrides {
    pub fn apply(&self, config: &mut Settings) -> Result<()> {
        for setting in all() {
            let Some(values) = self.0.get_many::<String>(setting.name) else { continue };
            let text = values.map(String::as_str).collect::<Vec<_>>().join(",");
            (setting.apply)(config, &text).with_context(|| {
                match self.0.value_source(setting.name) {
                    Some(ValueSource::EnvVariable) => setting.variable(),
                    _ => format!("--{}", setting.name),
                }
            })?;
        }
        Ok(())
    }
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        let defaults = defaults();
        // Defaults are only shown: as values they would override the file.
        command.args(all().map(|setting| {
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .env(setting.variable())
                .hide_env_values(setting.placeholder == SECRET_PLACEHOLDER)
                .value_name(setting.placeholder)
                .action(if setting.is_list() { ArgAction::Append } else { ArgAction::Set })
                .help(format!("{} [default: {}]", setting.help, (setting.show)(&defaults)));
            match setting.placeholder == BOOLEAN.placeholder {
                true => flag.num_args(0..=1).default_missing_value("true"),
                false => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}
