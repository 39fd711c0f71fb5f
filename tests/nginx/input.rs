//! The forms that a configuration comes in, and those that are refused.

use std::fs;

use fastrand::Rng;
use serde_json::json;

use crate::import::{Import, ZONE, folder};
use crate::support::envoy::output;
use crate::support::nginx::{around, nginx};
use crate::support::process::free_address;

const SITE: &str = r#"# Café
limit_req_zone $key zone=z:1m
    rate=5r/s;
geo $outside { default 1; 10.0.0.0/8 0; }
map $outside $key { 1 "${binary_remote_addr}"; }
server {
    location ~ "^/a{2}#" { limit_req zone=z burst=5 nodelay; } # and a comment
    location /b { deny all; }
}
"#;

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let clean = Import::of(SITE);
    assert_eq!(clean.policy()["routes"][0]["match"]["regex"], "^/a{2}#");
    let utf16 = Vec::from_iter(format!("\u{feff}{SITE}").encode_utf16().flat_map(u16::to_le_bytes));
    let latin1 = Vec::from_iter(SITE.chars().map(|letter| letter as u8));
    let texts =
        [SITE.replace('\n', "\r\n"), SITE.replace('\n', "\r"), format!("\u{feff}{SITE}"), SITE.trim().into()];
    for variant in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        assert_eq!(Import::of(variant), clean);
    }
    assert_eq!(Import::of(SITE.replace('\n', "\n\n \t\n")).text, clean.text);
    assert_eq!(Import::of(format!("events {{}} http {{ {SITE} }}")).text, clean.text);
    assert_eq!(Import::run(folder(&[("nginx.conf", SITE)]).path(), "-").text, clean.text);
}

#[test]
fn includes_and_the_output_of_nginx_give_the_same_result() {
    let folder = folder(&[
        ("nginx.conf", around("include ./conf.d/*.conf; include empty/*;")),
        ("conf.d/1.conf", format!("{ZONE} server {{ listen {}; include rules; }}", free_address())),
        ("conf.d/.hidden.conf", "deny all;".into()),
        ("empty/.keep", "".into()),
        ("rules", "location /a {\n include order/*; limit_req zone=z; }".into()),
        ("order/b", "deny all;".into()),
        ("order/a", "allow 10.0.0.1;".into()),
    ]);
    let from_disk = Import::run(folder.path(), "nginx.conf --strict");
    let rule = json!({"name": "access", "when": {"not": {"from": "ip", "cidr": ["10.0.0.1"]}}});
    assert_eq!(from_disk.policy()["routes"][0]["rules"], json!([rule]));
    assert!(from_disk.report.contains("  rules:2: limit_req zone=z"), "{}", from_disk.report);

    let dump = format!("nginx: the syntax is ok\n{}", output(nginx(&folder).arg("-T")));
    fs::remove_dir_all(folder.path().join("conf.d")).unwrap();
    assert_eq!(Import::with(&dump, "--strict"), from_disk);
    assert_eq!(Import::with(format!("\u{feff}\n{dump}").replace('\n', "\r\n"), "--strict"), from_disk);
}

#[test]
fn lua_is_read_by_its_own_rules() {
    let import = Import::of(format!(
        r#"{ZONE} location /a {{
             access_by_lua_block {{
               -- don't stop at }}
               if #list > 0 then t = {{"}}", '\'}}', [==[ ]] }} ]==]}} end --[[
               }} ]] }}
             limit_req zone=z;
           }}"#
    ));
    assert!(import.section("Carried over").contains("nginx.conf:6: limit_req"), "{}", import.report);
}

#[test]
fn bad_syntax_names_its_line() {
    for (config, message) in [
        ("a;\nhttp {\n b;", "nginx.conf:2: `http` has no closing `}`"),
        ("a;\n}", "nginx.conf:2: this `}` closes no block"),
        ("a {\n deny all }", "nginx.conf:2: `deny all` has no `;`"),
        ("\na 'b;\n", "nginx.conf:2: a quote is never closed"),
        ("a {{ b }};", "render it first"),
        ("a_by_lua_block { '}", "has no closing `}`"),
        (" \n", "there is nothing to read"),
    ] {
        Import::of(config).fails(message);
    }
}

#[test]
fn loops_and_absurd_sizes_are_refused() {
    let looping = folder(&[("nginx.conf", "include a;"), ("a", "include b;"), ("b", "\ninclude a;")]);
    Import::run(looping.path(), "nginx.conf").fails("b:2: include loop: a includes b includes a");
    Import::run(looping.path(), "/dev/zero").fails("at most 32 MiB");
    Import::run(looping.path(), "absent").fails("absent: No such file");
    Import::of("include *.conf;").fails("include loop");
    Import::of("include ./nginx.conf;").fails("include loop");
    Import::of("location / {".repeat(100_000)).fails("nest more than 64 deep");

    let doubling = (0..40).map(|n| format!("# configuration file {n}:\ninclude {0}; include {0};\n", n + 1));
    Import::of(String::from_iter(doubling)).fails("more than 50000 includes");
    let locations = (0..200).map(|n| format!("location /{n}x {{}} location ~ x{n} {{}}"));
    Import::of(format!("location ^~ / {{}} {}", String::from_iter(locations)))
        .fails("more than 10000 routes");
}

#[test]
fn maps_that_loop_or_multiply_are_reported() {
    let doubling =
        (0..12).map(|n| format!("map $http_a{n} $v{n} {{ a $v{0}$v{0}; default $v{0}x; }}", n + 1));
    for (maps, cause) in [
        ("map $v1 $v0 { a b; } map $v0 $v1 { a b; }".to_owned(), "rests on itself"),
        (String::from_iter(doubling) + "geo $v12 { default a; }", "too intricate"),
    ] {
        let import = Import::of(maps + "limit_req_zone $v0 zone=z:1m rate=1r/s; limit_req zone=z;");
        assert!(import.section("Not carried over").contains(cause), "{}", import.report);
    }
}

#[test]
fn no_damage_to_a_file_is_a_crash() {
    let words = [
        "",
        ";",
        "{",
        "}",
        "\"",
        "'",
        "\\",
        "$",
        "${",
        "~",
        "~*",
        "=",
        "@",
        "é",
        "*",
        "(",
        "0",
        "99999999999",
    ];
    let mut random = Rng::with_seed(3);
    let mut imported = 0;
    for _ in 0..200 {
        let mut letters: Vec<_> = SITE.chars().map(String::from).collect();
        for _ in 0..2 {
            let at = random.usize(..letters.len());
            letters[at] = random.choice(words).unwrap().to_owned();
        }
        let import = Import::of(letters.concat());
        let is_placed = import.code == Some(1) && import.report.starts_with("error: nginx.conf:");
        assert!(import.code == Some(0) || is_placed, "{}\n{import:?}", letters.concat());
        imported += usize::from(import.code == Some(0));
    }
    assert!(imported > 50, "only {imported} got past the syntax");
}
