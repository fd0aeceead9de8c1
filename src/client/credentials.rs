//! The token that a client presents: when it connects, and again when it has a fresh one.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::error::{Error, Result};
use crate::protocol::token::{Token, read_secret};

#[derive(Clone, Debug, Default)]
pub enum TokenSource {
    #[default]
    None,
    Given(Token),
    File(PathBuf),
    /// A node's own, for its calls to the others.
    #[cfg(feature = "cluster")]
    Signed(Arc<dyn Signer>),
}

#[cfg(feature = "cluster")]
pub trait Signer: std::fmt::Debug + Send + Sync {
    fn token(&self) -> Result<Option<Token>>;
}

/// Shared by a client's handles and its driver.
#[derive(Clone, Debug, Default)]
pub struct Credentials(Arc<Mutex<TokenSource>>);

impl Credentials {
    pub fn new(source: TokenSource) -> Self {
        Self(Arc::new(Mutex::new(source)))
    }

    /// The token to present now.
    pub fn current(&self) -> Result<Option<Token>> {
        match &*self.0.lock() {
            TokenSource::None => Ok(None),
            TokenSource::Given(token) => token.clone().check().map(Some),
            TokenSource::File(path) => {
                let text = read_secret(path).map_err(|cause| Error::invalid(cause.to_string()));
                text.and_then(|text| Token::new(&text).check()).map(Some).map_err(|cause| {
                    Error::invalid(format!("cannot use the token file {}: {cause}", path.display()))
                })
            }
            #[cfg(feature = "cluster")]
            TokenSource::Signed(signer) => signer.token(),
        }
    }

    /// Takes a token that the server has accepted.
    pub fn replace(&self, token: Token) {
        *self.0.lock() = TokenSource::Given(token);
    }

    /// Whether a refused token may be followed by a better one.
    pub fn may_renew(&self) -> bool {
        matches!(*self.0.lock(), TokenSource::File(_))
    }
}
