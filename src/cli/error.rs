//! An error as the user sees it: what went wrong, the next step, and an exit code.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use console::style;

use super::hints;
use super::output::{Closed, printable};
use crate::{
    archive, bisect, builder, cache, executor, export, fetch, http, limit, realise, recipe, sandbox, store, tree, watch,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    /// The message is empty if the cause has been printed already.
    message: String,
    hint: Option<String>,
    code: u8,
}

impl Error {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), hint: None, code: 1 }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self { code: 2, ..Self::new(message) }
    }

    pub fn exit(code: u8) -> Self {
        Self { code, ..Self::new("") }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_hint(self, hint: Option<String>) -> Self {
        Self { hint, ..self }
    }

    pub fn is_silent(&self) -> bool {
        self.message.is_empty()
    }

    pub fn print(&self, store: Option<&Path>) {
        let about_store = store.and_then(|store| {
            store::full_disk_hint(store, &self.message).or_else(|| store::ownership_hint(store, &self.message))
        });
        let mut text = format!("{} {}", style("error:").for_stderr().red().bold(), printable(&self.message));
        if let Some(hint) = about_store.as_ref().or(self.hint.as_ref()) {
            text += &format!("\n{} {}", style("hint:").for_stderr().cyan().bold(), printable(&hints::with_flags(hint)));
        }
        note!("{text}");
    }

    pub fn conclude(self, store: Option<&Path>) -> ExitCode {
        if !self.is_silent() {
            self.print(store);
        }
        self.code.into()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.get_ref().is_some_and(|cause| cause.is::<Closed>()) { Self::exit(0) } else { Self::new(error) }
    }
}

impl From<cache::Error> for Error {
    fn from(error: cache::Error) -> Self {
        use cache::Error::{KeyName, PublicKey, Url};
        let is_malformed = matches!(error, Url { .. } | PublicKey(_) | KeyName(_));
        if is_malformed { Self::usage(&error) } else { Self::new(&error) }.with_hint(error.hint())
    }
}

impl From<realise::Error> for Error {
    fn from(error: realise::Error) -> Self {
        use realise::Error::{Cache, NotABuild, NothingToCheck, Reported, StepsFailed};
        match error {
            Reported | StepsFailed { failed: 1, blocked: 0 } => Self::exit(1),
            // Each failure has been printed as an error, so this only sums them up.
            StepsFailed { .. } => {
                note!("{error}");
                Self::exit(1)
            }
            Cache(cause) => cause.into(),
            NothingToCheck | NotABuild(_) => Self::usage(&error).with_hint(error.hint()),
            _ => Self::new(&error).with_hint(error.hint()),
        }
    }
}

impl From<bisect::Error> for Error {
    fn from(error: bisect::Error) -> Self {
        match error {
            bisect::Error::Realise(cause) => cause.into(),
            _ => Self::new(&error).with_hint(error.hint()),
        }
    }
}

impl From<export::Error> for Error {
    fn from(error: export::Error) -> Self {
        use export::Error::{BaseIsNoName, Io, NeedsDirectory, Realise, Terminal};
        match error {
            Realise(cause) => cause.into(),
            Io(cause) => cause.into(),
            NeedsDirectory | Terminal | BaseIsNoName(_) => Self::usage(&error).with_hint(error.hint()),
            _ => Self::new(&error).with_hint(error.hint()),
        }
    }
}

macro_rules! convert {
    (hinted: $($hinted:ty),*; plain: $($plain:ty),*) => {
        $(impl From<$hinted> for Error {
            fn from(error: $hinted) -> Self {
                Self::new(&error).with_hint(error.hint())
            }
        })*
        $(impl From<$plain> for Error {
            fn from(error: $plain) -> Self {
                Self::new(error)
            }
        })*
    };
}

convert! {
    hinted: archive::Error, fetch::Error, http::Error, builder::Error, executor::Error, recipe::Error, sandbox::Error,
        store::Error;
    plain: limit::Exceeded, tree::Error, watch::Interrupted
}
