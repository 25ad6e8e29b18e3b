//! The Kubernetes I/O that nodegate's programs share.

mod backoff;
pub mod bundle;
mod client;
mod clock;
pub mod daemon;
mod error;
mod events;
pub mod files;
pub mod gate;
mod outage;
pub mod serve;
pub mod stored;
mod stuck;
mod transport;
pub mod watch;

pub use backoff::{Backoff, jitter, persist, sleep_until};
pub use client::{Cluster, ConnectError, Options, url};
pub use clock::Clock;
pub use error::{Error, describe};
pub use events::Events;
pub use http::Uri as Url;
