//! Who made each version of a Node, from the audit log.

use std::collections::BTreeMap;
use std::fmt;

use super::journal::revision;
use crate::{AGENT, Call, username};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Agent,
    Aggregator,
    /// The API server was killed before it logged the write.
    Unlogged,
}

#[derive(Clone, Copy)]
pub struct Write {
    pub writer: Writer,
    /// It is the writer's first to this Node since one was refused, or follows that with no other write between.
    pub follows_refusal: bool,
}

impl Write {
    pub const UNLOGGED: Self = Self { writer: Writer::Unlogged, follows_refusal: true };
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = self.follows_refusal && self.writer != Writer::Unlogged;
        write!(f, "{:?}{}", self.writer, if is_known { ", after a refusal" } else { "" })
    }
}

/// By the revision that each made.
pub fn writes(calls: &[Call]) -> BTreeMap<u64, Write> {
    let mut calls: Vec<_> = calls.iter().filter(|call| call.resource.starts_with("nodes") && call.is_write()).collect();
    calls.sort_by_key(|call| call.entry.text("/requestReceivedTimestamp"));
    // For each writer and Node with a refusal, the revision that the writer has made since, if any.
    let (mut refused, mut writes) = (BTreeMap::new(), BTreeMap::new());
    for call in calls {
        let key = (&call.user, &call.name);
        let (from, made) = (revision(&call.entry["requestObject"]), revision(&call.entry["responseObject"]));
        if call.resource == "nodes" && matches!(call.code, 403 | 422) {
            refused.insert(key, None);
        } else if call.succeeded() && from != made {
            let follows_refusal = refused.remove(&key).is_some_and(|last| last.is_none_or(|last| last == from));
            refused.extend(follows_refusal.then_some((key, Some(made))));
            let writer = if call.user == username(AGENT) { Writer::Agent } else { Writer::Aggregator };
            writes.insert(made, Write { writer, follows_refusal });
        }
    }
    writes
}
