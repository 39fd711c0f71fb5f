//! What `nilgate kubernetes` prints, and what `nilgate check` finds in manifests.

use serde_json::{Value, json};

use crate::support::shell::{Outcome, Shell, limited, limited_by_body};

const PRINT: &str = "kubernetes --policy policy.json --image registry.example/nilgate:1 --gateway";
const ISTIO: &str = include_str!("fixtures/istio.yaml");
const ENVOY_GATEWAY: &str = include_str!("fixtures/envoy-gateway.yaml");

fn check(manifests: &str) -> Outcome {
    let shell = Shell::with("");
    shell.write("all.yaml", manifests);
    shell.nilgate("check all.yaml")
}

#[test]
fn what_is_printed_holds_the_policy_whole_and_passes_the_check() {
    let mut policy = limited_by_body(5);
    policy["key_secret"] = json!({"env": "NILGATE_KEY_SECRET"});
    policy["routes"][0]["empty"] = json!({"json": {"/data": null, "/id": u64::MAX}});
    policy["routes"][0]["limits"][0]["message"] = json!("no\n---\n# \u{2028} 'a'");
    let shell = Shell::with(format!("\u{feff}{policy:#}").replace('\n', "\r\n"));
    for (platform, place) in
        [("envoy-gateway", "/spec/wasm/0/config/policy"), ("istio", "/spec/pluginConfig/policy")]
    {
        for flags in ["", "--limiter nilgate.edge --trusted-hops 1 -n shop"] {
            let printed = shell.nilgate(&format!("{PRINT} eg --for {platform} {flags}")).succeeds().stdout;
            let plugin: Value = serde_norway::from_str(printed.split("\n---\n").next().unwrap()).unwrap();
            let held: Value = serde_json::from_str(plugin.pointer(place).unwrap().as_str().unwrap()).unwrap();
            assert_eq!(held["routes"], policy["routes"]);
            let outcome = check(&printed).succeeds();
            assert!(
                outcome.stdout.ends_with("/nilgate-eg: valid, 1 route\n") && !outcome.stderr.contains("503"),
                "{outcome:?}"
            );
            check(&printed.replace("window", "widow")).fails(1, "routes[0].limits[0].widow");
        }
    }
}

#[test]
fn a_target_on_which_clients_choose_their_address_is_refused_if_the_policy_relies_on_it() {
    let print =
        |policy: &Value, flags: &str| Shell::with(policy.to_string()).nilgate(&format!("{PRINT} {flags}"));
    let mut by_fallback = limited_by_body(1);
    by_fallback["routes"][0]["limits"][0]["on_missing"] = json!("ip");
    for flags in [
        "waypoint --for istio",
        "a --for istio --target waypoint",
        "a --for istio --target sidecar",
        "a --for envoy-gateway --trusted-proxies 0.0.0.0/0",
    ] {
        for policy in [limited(1), json!({"deny": ["192.0.2.1"]}), by_fallback.clone()] {
            print(&policy, flags).fails(1, "relies on `ip`");
        }
        print(&limited_by_body(1), flags).succeeds();
    }
    assert!(print(&limited(1), "on --for istio -n no").succeeds().stdout.contains("namespace: 'no'\n"));
    print(&limited(1), "a'b --for istio").fails(2, "lower-case letters");
    print(&limited(1), "a --for istio --limiter nilgate").fails(2, "SERVICE.NAMESPACE");
}

#[test]
fn a_mistake_in_a_hand_written_manifest_is_named_by_its_line() {
    let both = format!("\u{feff}{ISTIO}---\napiVersion: v1\nkind: Service\nspec:\n---\n{ENVOY_GATEWAY}");
    let outcome = check(&both.replace('\n', "\r\n")).succeeds();
    assert_eq!(outcome.stdout.matches("valid, 2 routes").count(), 2);
    assert!(outcome.stderr.contains("a new pod answers 503"));
    for (from, to, error) in [
        ("window: 1m", "widow: 1m", "line 33: routes[1].limits[0].widow"),
        ("version: 1", "mode: off", "line 22: spec.wasm[0].config.mode: kubectl reads this as a boolean"),
        ("status: [404]", "json: {/data: null}", "drops a null"),
        ("status: [404]", "json: {/id: 18446744073709551615}", "may be rounded"),
        ("hostKeys: [NILGATE_SECRET]", "hostKeys: []", "needs NILGATE_SECRET"),
        ("kind: EnvoyExtensionPolicy", "kind: Service", "loads nilgate"),
        ("  wasm:", "\twasm:", "found a tab"),
    ] {
        check(&ENVOY_GATEWAY.replace(from, to)).fails(1, error);
    }
    check(&ISTIO.replace("  selector:", "  targetRefs: [{kind: Service, name: a}]\n  was:"))
        .fails(1, "relies on `ip`");
}
