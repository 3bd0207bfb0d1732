//! Which admission policies the chart renders.

use crate::support::chart::*;

#[test]
#[ignore = "needs helm"]
fn the_policy_is_left_out_where_it_is_not_wanted_or_not_served() {
    assert_eq!(pod_size_policy("").len(), 2);
    for flags in ["--set admission.action=", "--kube-version 1.29.9", "--api-versions v1/Pod"] {
        assert!(pod_size_policy(flags).is_empty(), "{flags}");
    }
    assert_eq!(pod_size_policy("--kube-version 1.30.2-eks-1 --set admission=null").len(), 2);
    let holds_tokens = |flags: &str| objects(flags).iter().any(|it| it["metadata"]["name"] == "bilgepump-own-node");
    assert!(holds_tokens("--set admission=null") && holds_tokens("--set admission.action="));
    assert!(!holds_tokens("--set admission.ownNodeOnly=false") && !holds_tokens("--kube-version 1.29.9"));
}

#[test]
#[ignore = "needs helm"]
fn helm_template_gives_nothing_of_the_test() {
    let rendered = |flags: &str| tool(&format!("helm template bilgepump deploy/chart {flags}")).ok().stdout;
    assert!(!rendered("").contains("-test") && rendered("--api-versions v1/Pod").contains("helm.sh/hook: test"));
}
