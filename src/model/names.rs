//! Validated names. A value of one of these types is safe to store and to print.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind, Result};

/// A backup holds a file of this name until it is complete, and no server opens it until then.
pub const INCOMPLETE_BACKUP: &str = "backup-incomplete";

/// The longest name, or part of a topic's name, in bytes.
pub const MAX_NAME_SIZE: usize = 255;

const DEFAULT_NAMESPACE: &str = "public/default";

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                Self::parse(&text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name_type!(
    /// `tenant/namespace/name`.
    TopicName
);
name_type!(
    /// `tenant/namespace`.
    Namespace
);
name_type!(
    /// A subscription's name.
    SubscriptionName
);
name_type!(
    /// A member's name.
    MemberName
);
name_type!(
    /// A note's or a producer's name.
    Label
);
name_type!(
    /// A region's name, which is also its directory's.
    RegionName
);

impl TopicName {
    /// Takes a full name, or a bare one in `public/default`.
    pub fn parse(text: &str) -> Result<Self> {
        check_parts("topic", text)?;
        match text.split('/').count() {
            1 => Ok(Self(format!("{DEFAULT_NAMESPACE}/{text}").into())),
            3 => Ok(Self(text.into())),
            _ => Err(bad_name("topic", text, "write it as NAME or TENANT/NAMESPACE/NAME")),
        }
    }

    pub fn namespace(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn is_in(&self, namespace: &Namespace) -> bool {
        self.namespace() == namespace.as_str()
    }

    pub fn not_found(&self) -> Error {
        Error::new(ErrorKind::TopicNotFound, format!("topic {self} does not exist"))
    }
}

impl Namespace {
    pub fn parse(text: &str) -> Result<Self> {
        check_parts("namespace", text)?;
        match text.split('/').count() {
            2 => Ok(Self(text.into())),
            _ => Err(bad_name("namespace", text, "write it as TENANT/NAMESPACE")),
        }
    }
}

impl SubscriptionName {
    pub fn parse(text: &str) -> Result<Self> {
        check_label("subscription", text).map(|()| Self(text.into()))
    }
}

impl MemberName {
    pub fn parse(text: &str) -> Result<Self> {
        check_label("member", text).map(|()| Self(text.into()))
    }
}

impl Label {
    pub fn parse(text: &str) -> Result<Self> {
        check_label("producer or note", text).map(|()| Self(text.into()))
    }
}

impl RegionName {
    /// Lower case only, because some filesystems take `A` and `a` for one directory.
    pub fn parse(text: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        if !(1..=64).contains(&text.len()) || !text.chars().all(allowed) {
            return Err(bad_name("region", text, "use 1 to 64 of a-z, 0-9, - and _"));
        }
        Ok(Self(text.into()))
    }

    pub fn not_found(&self) -> Error {
        Error::new(ErrorKind::RegionNotFound, format!("region {self} does not exist"))
    }

    pub fn check_droppable(&self) -> Result<()> {
        match *self == Self::default() {
            true => Err(Error::invalid("the default region cannot be dropped")),
            false => Ok(()),
        }
    }
}

impl Default for RegionName {
    fn default() -> Self {
        Self("default".into())
    }
}

fn check_parts(what: &str, text: &str) -> Result<()> {
    for part in text.split('/') {
        check_size(what, text, part)?;
        if let Some(bad) =
            part.chars().find(|c| !c.is_ascii_alphanumeric() && !"-_.=:".contains(*c))
        {
            let cause = format!("it contains {bad:?}; use letters, digits and - _ . = :");
            return Err(bad_name(what, text, &cause));
        }
        if part == "." || part == ".." {
            return Err(bad_name(what, text, "a part cannot be . or .."));
        }
    }
    Ok(())
}

fn check_label(what: &str, text: &str) -> Result<()> {
    check_size(what, text, text)?;
    if text.chars().any(char::is_control) {
        return Err(bad_name(what, text, "it contains a control character"));
    }
    if text.trim() != text {
        return Err(bad_name(what, text, "it starts or ends with a space"));
    }
    if text == "." || text == ".." {
        return Err(bad_name(what, text, "no URL could name it"));
    }
    Ok(())
}

fn check_size(what: &str, text: &str, part: &str) -> Result<()> {
    let subject = if part.len() == text.len() { "it" } else { "a part of it" };
    match part.len() {
        0 => Err(bad_name(what, text, &format!("{subject} is empty"))),
        1..=MAX_NAME_SIZE => Ok(()),
        _ => Err(bad_name(what, text, &format!("{subject} is over {MAX_NAME_SIZE} bytes"))),
    }
}

fn bad_name(what: &str, text: &str, cause: &str) -> Error {
    Error::invalid(format!("{} is not a valid {what} name: {cause}", quoted(text)))
}

/// Users' text for an error message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(80)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_topic_is_in_the_default_namespace() {
        let topic = TopicName::parse("orders").unwrap();
        assert_eq!(topic.as_str(), "public/default/orders");
        assert!(topic.is_in(&Namespace::parse("public/default").unwrap()));
        assert!(!topic.is_in(&Namespace::parse("public/def").unwrap()));
    }

    #[test]
    fn bad_names_say_why() {
        let long = "x".repeat(256);
        for (text, cause) in [
            ("", "it is empty"),
            ("a/b", "TENANT/NAMESPACE/NAME"),
            ("a//c", "a part of it is empty"),
            ("a b", "' '"),
            ("a\u{1b}[0m", "\\u{1b}"),
            ("a/../c", "cannot be . or .."),
            (&long, "over 255 bytes"),
        ] {
            let message = TopicName::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        assert!(SubscriptionName::parse("facturación eu").is_ok());
        assert!(["a\0b", ".."].iter().all(|name| SubscriptionName::parse(name).is_err()));
        assert!(RegionName::parse("../up").is_err());
    }
}
