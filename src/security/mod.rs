//! The server's side of tokens and TLS. `docs/security.md` is its manual.

mod tls;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use self::tokens::TokenKey;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::grants::Grants;

/// Timers stand still while a machine sleeps, so a wait for expiry looks at the clock this often.
const EXPIRY_CHECK: Duration = Duration::from_secs(10);

/// A server's keys and certificate, which all its listeners share.
#[derive(Debug, Default)]
pub struct Security {
    keys: Vec<TokenKey>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What a valid token allows, and until when.
#[derive(Clone, Debug)]
pub struct Pass {
    pub grants: Arc<Grants>,
    expires_at: Option<SystemTime>,
}

impl Security {
    /// `files` are the certificate and its key.
    pub fn load(token_keys: &[PathBuf], files: Option<(&Path, &Path)>) -> Result<Self> {
        let keys = token_keys.iter().map(TokenKey::read).collect::<Result<_>>()?;
        Ok(Self { keys, tls: files.map(|(cert, key)| tls::server_config(cert, key)).transpose()? })
    }

    pub fn is_anonymous(&self) -> bool {
        self.keys.is_empty()
    }

    /// A token with every grant, for a node's calls to the others, which have the same keys. It
    /// changes once an hour, and lasts another.
    #[cfg(feature = "cluster")]
    pub fn own_token(&self) -> Result<Option<crate::protocol::token::Token>> {
        let hours = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 3600;
        let expiry = SystemTime::UNIX_EPOCH + Duration::from_hours(hours + 2);
        let token = self.keys.first().map(|key| key.sign(&Grants::everything(), expiry));
        Ok(token.transpose()?.as_deref().map(crate::protocol::token::Token::new))
    }

    /// An anonymous server ignores the token.
    pub fn admit(&self, token: Option<&str>) -> Result<Pass> {
        match token {
            _ if self.is_anonymous() => Ok(Pass::unlimited()),
            Some(token) => tokens::verify(&self.keys, token),
            None => Err(unauthenticated("the server requires a token")),
        }
    }
}

impl Pass {
    pub fn unlimited() -> Self {
        Self { grants: Arc::new(Grants::everything()), expires_at: None }
    }

    pub fn expires_at(&self) -> Option<SystemTime> {
        self.expires_at
    }

    /// Whether it may see and manage the whole server.
    #[cfg(any(feature = "http", test))]
    pub fn check_server_wide(&self) -> Result<()> {
        self.grants.check_server_wide()
    }

    /// Resolves when the token expires.
    pub async fn expired(&self) -> Error {
        let Some(expiry) = self.expires_at() else { return std::future::pending().await };
        while let Ok(left) = expiry.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(EXPIRY_CHECK)).await;
        }
        expired()
    }
}

fn expired() -> Error {
    unauthenticated("the token has expired")
}

fn unauthenticated(message: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, message)
}

fn unusable(what: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use the {what} {}: {cause}", path.display()))
}
