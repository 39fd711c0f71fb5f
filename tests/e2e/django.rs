//! The form-login recipe before a real Django admin on MariaDB, and the spellings that MariaDB takes for one name.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use futures_util::{StreamExt, stream};
use nilgate_engine::request::Source;
use serde_json::json;

use crate::support::client::{self, Request};
use crate::support::database::Database;
use crate::support::envoy::Envoy;
use crate::support::process::{Process, free_address, repository};
use crate::support::site::client;

const LOGIN: &str = "/admin/login/";
const LIMIT: usize = 10;
/// Django logs each of these in as `cass`.
const SPELLINGS: [&str; 9] =
    ["cass", "CASS", "cáss", "ca\u{301}ss", "ⓒass", "ｃａｓｓ", " cass\u{a0}", "caßs", "çàßß"];

async fn start_django(database: &Database) -> (SocketAddr, Process) {
    database.run("alter database site character set utf8mb4 collate utf8mb4_general_ci").await;
    let address = free_address();
    let mut command = Command::new(repository().join(".tools/django/bin/python"));
    command.arg(repository().join("tests/e2e/django_site.py"));
    command.args([address.port().to_string(), database.address.port().to_string()]);
    let mut django = Process::spawn(&mut command);
    django.listening(address).await;
    (address, django)
}

fn login(address: SocketAddr, path: &str, name: &str, password: &str) -> Request {
    let token = "t".repeat(32);
    let name = String::from_iter(name.bytes().map(|byte| format!("%{byte:02x}")));
    client::request(address, "POST", path)
        .header("cookie", format!("csrftoken={token}"))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(format!("csrfmiddlewaretoken={token}&username={name}&password={password}&next=/admin/"))
}

#[tokio::test]
async fn distributed_guessing_gets_no_more_than_the_limit_and_the_owner_logs_in() {
    let database = Database::start().await;
    let (origin, django) = start_django(&database).await;
    for name in SPELLINGS {
        assert_eq!(login(origin, LOGIN, name, "right").status().await, 302, "{name}");
    }
    let recipe = fs::read(repository().join("envoy/recipes/form-login.json")).unwrap();
    let envoy = Envoy::builder(&serde_json::from_slice(&recipe).unwrap(), origin).start().await;
    let guesses_checked = || django.log().matches("a password was wrong").count();
    let guess = |n: usize, path: &str| {
        login(envoy.address, path, SPELLINGS[n % SPELLINGS.len()], "wrong").from(&client(n))
    };
    let customer = |name: &str| login(envoy.address, LOGIN, name, "right").from("192.0.2.7");

    for n in 1..LIMIT {
        assert_eq!(guess(n, LOGIN).status().await, 200);
    }
    for _ in 0..2 * LIMIT {
        let reply = customer("cass").send().await;
        assert_eq!((reply.status, reply.cookie("sessionid").is_some()), (302, true));
    }
    assert_eq!(guesses_checked(), LIMIT - 1);

    // The owner has cleared the count. Django redirects the second and third paths without reading the password.
    let paths = [
        LOGIN,
        "/admin/login",
        "/admin/LOGIN/",
        "/admin/%6cogin/",
        "//admin/login/",
        "/admin/login/?_method=GET",
        "/admin/login.json",
    ];
    let attack = stream::iter(100..300).map(|n| guess(n, paths[n % paths.len()]).status());
    attack.buffer_unordered(4).count().await;
    for n in 300..300 + LIMIT {
        guess(n, LOGIN).send().await;
    }
    assert_eq!(guesses_checked(), LIMIT - 1 + LIMIT);

    for name in SPELLINGS {
        let reply = customer(name).send().await;
        assert_eq!(reply.status, 429, "{name}");
        assert!(reply.text().contains("Too many failed logins for this account"));
    }
    assert_eq!(customer("ann").status().await, 302);
}

#[tokio::test]
async fn whatever_mariadb_takes_for_plain_letters_or_digits_is_one_key_with_them() {
    let database = Database::start().await;
    let source: Source = serde_json::from_value(json!({"from": "form:user", "as": "lowercase"})).unwrap();
    for collation in ["general_ci", "unicode_ci", "unicode_520_ci", "uca1400_ai_ci"] {
        let query = format!(
            "select concat(seq, ' ', hex(weight_string(convert(char(seq using utf32) using utf8mb4) collate utf8mb4_{collation}))) \
             from seq_0_to_921599 where seq < 0xd800 or seq between 0xe000 and 0x1ffff or seq >= 0xe0000"
        );
        let rows = database.column(&query).await;
        // MariaDB has the last collation from 10.10 on.
        assert!(!rows.is_empty() || collation == "uca1400_ai_ci");
        let weights = BTreeMap::from_iter(rows.iter().map(|row| {
            let (code, weight) = row.split_once(' ').unwrap();
            (char::from_u32(code.parse().unwrap()).unwrap(), weight.as_bytes())
        }));
        let is_plain = |letter: &char| matches!(letter, 'a'..='z' | '0'..='9' | '@' | '.' | '-' | '_');
        let plain = BTreeMap::from_iter(
            weights.iter().filter(|(it, _)| is_plain(it)).map(|(it, weight)| (*weight, *it)),
        );
        let mut missed = Vec::new();
        // `ß` has two readings, and a key is charged under both.
        for (letter, weight) in weights.iter().filter(|(letter, _)| **letter != 'ß') {
            let Some(text) = weight.chunks(4).map(|it| plain.get(it)).collect::<Option<String>>() else {
                continue;
            };
            if source.spell(&format!("a{letter}z")) != format!("a{text}z") {
                missed.push((u32::from(*letter), text));
            }
        }
        assert_eq!(missed, [], "{collation}");
    }
}
