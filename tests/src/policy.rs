//! Refusals by a real admission policy.

use serde_json::{Value, json};

use crate::{Cluster, Object, eventually, node};

/// A ValidatingAdmissionPolicy that is in effect.
pub struct Refusal {
    binding: Object,
    /// A Node that it refuses.
    trial: Value,
}

impl Refusal {
    /// What the API server answers.
    pub const MESSAGE: &str = "this taint is not welcome here";

    /// From now on no update may add that taint to a Node. A Node may still register with it.
    pub fn of_taint(cluster: &Cluster, key: &str) -> Self {
        Self::of_taint_on(cluster, key, json!({}))
    }

    /// The same, for the Nodes that have these labels.
    pub fn of_taint_on(cluster: &Cluster, key: &str, labels: Value) -> Self {
        let name = key.replace('/', ".");
        let manifest = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let has = |node| format!("{node}.spec.?taints.orValue([]).exists(taint, taint.key == '{key}')");
        // The policy also covers the dry run of a create, which is how to tell that it is in effect with no Node at hand.
        let allowed = format!("!{} || (oldObject == null ? !request.dryRun : {})", has("object"), has("oldObject"));
        let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["CREATE", "UPDATE"]});
        let validation = json!({"expression": allowed, "message": Self::MESSAGE});
        let policy = json!({"matchConstraints": {"resourceRules": [nodes]}, "validations": [validation]});
        cluster.apply(manifest("ValidatingAdmissionPolicy", policy));
        let binding = json!({"policyName": name, "validationActions": ["Deny"], "matchResources": {"objectSelector": {"matchLabels": labels}}});
        let binding = cluster.apply(manifest("ValidatingAdmissionPolicyBinding", binding));
        let refusal = Self { binding, trial: node("trial").taint(key).set("/metadata/labels", labels).into() };
        eventually("the policy is in effect", || refusal.in_effect());
        refusal
    }

    pub fn lift(self) {
        self.binding.delete();
        eventually("the policy is lifted", || !self.in_effect());
    }

    fn in_effect(&self) -> bool {
        let trial = self.binding.api.post("/api/v1/nodes?dryRun=All", &self.trial);
        trial.is_err_and(|error| error.to_string().contains(Self::MESSAGE))
    }
}
