//! `nilgate import-ingress`.

use serde_json::{Value, json};

use crate::pair::request;
use crate::support::envoy::Envoy;
use crate::support::origin::Origin;
use crate::support::shell::{Outcome, Shell};

fn ingress(name: &str, annotations: &[(&str, &str)], host: &str, paths: &[(&str, &str)]) -> Value {
    let annotations =
        annotations.iter().map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
    let backend = json!({"service": {"name": "app", "port": {"number": 80}}});
    let paths = Value::from_iter(
        paths.iter().map(|(kind, path)| json!({"path": path, "pathType": kind, "backend": backend})),
    );
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"annotations": Value::from_iter(annotations), "creationTimestamp": "2024-01-01T00:00:00Z", "name": name, "namespace": "shop"},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": host, "http": {"paths": paths}}]},
        "status": {"loadBalancer": {}},
    })
}

fn listed(items: &[Value]) -> String {
    serde_norway::to_string(&json!({"apiVersion": "v1", "items": items, "kind": "List"})).unwrap()
}

fn import(text: &str, flags: &str) -> Outcome {
    let shell = Shell::with("");
    shell.write("all.yaml", text);
    shell.nilgate(&format!("import-ingress all.yaml {flags}"))
}

#[tokio::test]
async fn the_policy_limits_and_admits_as_the_annotations_say() {
    let limited =
        [("limit-rpm", "1"), ("limit-burst-multiplier", "2"), ("limit-whitelist", "10.0.0.0/8, 11.0.0.9")];
    let mut older = ingress("older", &[], "a.test", &[("Exact", "/taken")]);
    older["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
    let closed = [("denylist-source-range", "0.0.0.0/0")];
    let items = [
        ingress("api", &limited, "a.test", &[("Prefix", "/api"), ("Exact", "/login")]),
        ingress(
            "site",
            &[("limit-connections", "5"), ("ssl-redirect", "true")],
            "a.test",
            &[("Prefix", "/")],
        ),
        ingress(
            "admin",
            &[("whitelist-source-range", "10.0.0.0/8"), ("denylist-source-range", "10.0.0.7")],
            "*.b.test",
            &[("ImplementationSpecific", "/admin")],
        ),
        ingress("newer", &closed, "a.test", &[("Exact", "/taken")]),
        older,
        ingress(
            "pattern",
            &[closed[0], ("use-regex", "true")],
            "c.test",
            &[("ImplementationSpecific", "/v[0-9]+/")],
        ),
        ingress("canary", &[closed[0], ("canary", "true")], "a.test", &[("Prefix", "/canary")]),
    ];
    let imported = import(&listed(&items), "--strict").succeeds();
    let windows = format!("\u{feff}{}", listed(&items).replace('\n', "\r\n"));
    let manifests = items.each_ref().map(|item| serde_norway::to_string(item).unwrap()).join("---\n");
    for text in [windows, manifests, json!({"items": items}).to_string()] {
        assert_eq!(import(&text, "").succeeds().stdout, imported.stdout);
    }
    assert!(imported.stdout.contains(r#""algorithm": "concurrency", "limit": 5"#), "{}", imported.stdout);

    let origin = Origin::start().await;
    let envoy = Envoy::start(&serde_json::from_str(&imported.stdout).unwrap(), &origin).await;
    for (ask, statuses) in [
        ("11.0.0.1 GET /api host:a.test", &[200][..]),
        ("11.0.0.1 GET /api/a host:a.test", &[200]),
        ("11.0.0.1 GET /login host:a.test", &[200, 503]),
        ("11.0.0.1 GET /apiary host:a.test", &[200]),
        ("11.0.0.1 GET /login/a host:a.test", &[200]),
        ("11.0.0.1 GET /api host:other.test", &[200]),
        ("11.0.0.9 GET /api host:a.test", &[200; 5]),
        ("11.0.0.1 GET /administer host:x.b.test", &[403]),
        ("10.0.0.7 GET /admin host:x.b.test", &[403]),
        ("10.0.0.1 GET /admin host:x.b.test", &[200]),
        ("11.0.0.1 GET /taken host:a.test", &[200]),
        ("11.0.0.1 GET /canary host:a.test", &[200]),
        ("11.0.0.1 GET /V2/a host:c.test", &[403]),
        ("11.0.0.1 GET /va/ host:c.test", &[200]),
    ] {
        for status in statuses {
            assert_eq!(request(envoy.address, ask).status().await, *status, "{ask}\n{}", imported.stdout);
        }
    }
}

#[test]
fn the_burst_is_five_times_the_rate_by_default() {
    let imported =
        import(&listed(&[ingress("a", &[("limit-rps", "10")], "a.test", &[("Prefix", "/")])]), "").succeeds();
    assert!(
        imported.stdout.contains(r#""limit": 10, "window": "1s""#)
            && imported.stdout.contains(r#""burst": 51"#)
    );
    assert!(imported.stderr.contains("all.yaml:7: shop/a: limit-rps: 10  ->  limit"), "{}", imported.stderr);
}

#[test]
fn what_is_not_carried_over_is_named_and_fails_strict() {
    for (annotation, cause) in [
        (("auth-url", "http://a"), "does not authenticate"),
        (("limit-rate", "100"), "bandwidth"),
        (("server-snippet", "deny all;"), "snippet"),
        (("enable-modsecurity", "true"), "not carried over"),
        (("limit-rps", "ten"), "no whole number"),
        (("whitelist-source-range", "10.0.0.0/8;x"), "no address or range"),
    ] {
        import(&listed(&[ingress("a", &[annotation], "a.test", &[("Prefix", "/")])]), "--strict")
            .fails(1, cause);
    }
    import(&listed(&[ingress("a", &[], "a.test", &[])]), "--strict --class inner").fails(1, "give --class");
    import(&listed(&[]), "").fails(1, "there is no Ingress");
}
