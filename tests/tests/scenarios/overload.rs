//! An API server that is overloaded.

use std::iter::repeat;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nodegate_tests::*;

use crate::pair::NET;

#[test]
fn the_leader_has_queues_of_its_own_pauses_when_asked_and_outlasts_slow_renewals_and_a_deleted_lease() {
    let cluster = Cluster::bare(&["--enable-priority-and-fairness=true"]);
    cluster.install("deploy/install.yaml");
    cluster.wait_confined();
    let proxy = cluster.proxy();
    let mut aggregator = cluster.aggregator().flag("--api-server", proxy.url()).flag("--lease-duration", "8s").start();
    for (schema, level) in [("nodegate-lease", "leader-election"), ("nodegate-aggregator", "workload-high")] {
        eventually(&format!("{schema} is in use"), || {
            let metrics = Metrics(cluster.object("/metrics").get().as_str().unwrap().into());
            let labels = [("flow_schema", schema), ("priority_level", level)];
            metrics.sum("apiserver_flowcontrol_dispatched_requests_total", &labels).is_some()
        });
    }

    let (patches, received) = mpsc::channel();
    let mut faults = [Fault::RetryAfter(2)].into_iter();
    proxy.intercept(move |request| {
        (request.method == "PATCH" && request.uri.path().ends_with("/nodes/a"))
            .then(|| patches.send(Instant::now()))?
            .ok()?;
        faults.next()
    });
    cluster.enforce(rule("net").requiring(NET));
    cluster.apply(node("a")).wait("is held", |node| !node.taints().is_empty());
    let times = Vec::from_iter(received.try_iter());
    assert!(times[1] - times[0] >= Duration::from_secs(2), "it came back before it was asked to");

    let lease = cluster.object(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/nodegate"));
    let holder = lease.wait("is taken", |_| true).text("/spec/holderIdentity").to_owned();
    lease.delete();
    lease.wait("is back", |lease| lease.text("/spec/holderIdentity") == holder);

    // That pause, and two of these delays in a row, are longer than the leader may go without a renewal.
    let mut faults = [Fault::RetryAfter(16)].into_iter().chain(repeat(Fault::Delay(Duration::from_secs(3))));
    proxy.intercept(move |request| request.uri.path().contains("/leases").then(|| faults.next())?);
    let history = lease.record();
    eventually("it has renewed for longer than the Lease lasts", || {
        aggregator.assert_running();
        history.versions().len() > 10
    });

    proxy.intercept(|_| None);
    lease.patch(json!({"spec": {"holderIdentity": "another"}}));
    assert_eq!(aggregator.wait().code(), Some(1));
    assert!(aggregator.log().contains("another replica has taken the Lease"), "{}", aggregator.log());
}

#[test]
fn an_agent_is_slow_to_retry_what_no_taint_waits_for() {
    let cluster = Cluster::start();
    let (proxy, to_leader) = (cluster.proxy(), Relay::to(&Port::reserve().address().to_string()));
    let _aggregator = cluster.aggregator().flag("--advertise-address", to_leader.address()).start();
    cluster.apply(probe("net", NET).check(json!({"cni": {}})));
    let (host, node, started) = (Host::default(), cluster.apply(node("a")), Instant::now());
    let _agent = cluster.agent(&node, &host).flag("--api-server", proxy.url()).flag("--heartbeat", "10s").start();
    let before = node.wait("has a verdict", |node| node.is(NET, "False"));

    let (patches, received) = mpsc::channel();
    let mut faults = [Fault::Status(500); 2].into_iter();
    proxy.intercept(move |request| {
        request.uri.path().ends_with("/nodes/a/status").then(|| patches.send(Instant::now()))?.ok()?;
        faults.next()
    });
    node.wait("is refreshed", |node| node.condition(NET) != before.condition(NET));
    let times = Vec::from_iter(received.try_iter());
    assert!(times[1] - times[0] >= Duration::from_secs(1) && times[2] - times[1] >= Duration::from_secs(2));

    // Pauses of 1, 2, 4 and more seconds.
    let tries = to_leader.accepted() as u32;
    assert!((2..=started.elapsed().as_secs().ilog2() + 2).contains(&tries), "{tries} tries of the report port");
}

/// Takes a minute, since only a ping that goes unanswered shows that the connection is lost.
#[test]
fn an_agent_writes_over_the_connection_of_its_watches_and_replaces_one_that_falls_silent() {
    let mut cluster = Cluster::start();
    let relay = Relay::to(cluster.url());
    let _aggregator = cluster.aggregator().start();
    let (host, node) = (Host::default(), cluster.apply(node("a")));
    let _agent = cluster.agent(&node, &host).flag("--api-server", relay.address()).start();
    let runs_a_new_probe = |cluster: &Cluster, name: &str| {
        let condition = format!("example.com/{name}");
        cluster.apply(probe(name, &condition).check(json!({"cni": {}})));
        node.wait("has its verdict", |node| node.is(&condition, "False"));
    };

    runs_a_new_probe(&cluster, "first");
    // The first two lists start together, before either knows that the server offers HTTP/2.
    assert!(relay.accepted() <= 2, "{} connections", relay.accepted());

    relay.forget_connections();
    runs_a_new_probe(&cluster, "second");

    cluster.restart_api_server();
    host.install_cni();
    node.wait("passes", |node| node.is("example.com/second", "True"));
}
