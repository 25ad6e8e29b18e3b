//! An API server that is starting forbids every call until it has read its roles. Taken for a refusal, that would be
//! reported against the rules, and put off each pending write for a minute.

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use tokio::sync::watch;
use tokio::time::Instant;

/// Longer than the pause between two retries.
const STARTING: Duration = Duration::from_secs(30);

/// When a call last got no answer, unless one has succeeded since.
#[derive(Clone, Default)]
pub struct Outage(Arc<watch::Sender<Option<Instant>>>);

impl Outage {
    /// Turns a 403 that the outage may explain into a passing failure.
    pub fn review<B>(&self, result: kube::Result<Response<B>>) -> kube::Result<Response<B>> {
        let is_recent = self.0.borrow().is_some_and(|time| time.elapsed() < STARTING);
        match result.as_ref().map(Response::status) {
            Err(_) => drop(self.0.send_replace(Some(Instant::now()))),
            Ok(status) if status.is_success() => drop(self.0.send_replace(None)),
            Ok(StatusCode::FORBIDDEN) if is_recent => {
                return Err(kube::Error::Service("forbidden by an API server that may still be starting".into()));
            }
            Ok(_) => {}
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_that_outlasts_a_start_is_believed() {
        for (age, is_believed) in [(Duration::ZERO, false), (STARTING, true)] {
            let outage = Outage(Arc::new(watch::Sender::new(Some(Instant::now() - age))));
            assert_eq!(outage.review(Ok(Response::builder().status(403).body(()).unwrap())).is_ok(), is_believed);
        }
    }
}
