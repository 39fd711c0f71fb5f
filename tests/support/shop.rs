//! A Django REST framework app on PostgreSQL, behind nilgate with an index of each of its three kinds of ID.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::{Database, Kind};
use super::envoy::Envoy;
use super::index::Desk;
use super::limiter::Limiter;
use super::process::{Process, eventually, free_address, repository};
use super::redis::Redis;
use super::site::with_limiter;

/// Each route and index, and the field that holds the ID.
pub const THINGS: [(&str, &str); 3] = [("orders", "id"), ("tickets", "id"), ("articles", "slug")];

pub struct Shop {
    pub envoy: Envoy,
    pub desk: Desk,
    pub follower: Process,
    pub app: SocketAddr,
    django: Process,
    pub database: Database,
    _servers: (Limiter, Redis),
}

/// Clients that make things and read them back at once.
#[derive(Default)]
pub struct Makers {
    made: Cell<usize>,
    pub found: Cell<usize>,
    pub refused: Cell<usize>,
}

impl Shop {
    /// With `rows` of each kind. Every tenth order has been deleted.
    pub async fn start(rows: u32) -> Self {
        let (database, redis, app) =
            (Database::of(Kind::Postgres).await, Redis::start().await, free_address());
        let mut command = Command::new(repository().join(".tools/django/bin/python"));
        command.arg(repository().join("tests/support/shop.py"));
        let mut django =
            Process::spawn(command.args([app, database.address].map(|it| it.port().to_string())));
        django.listening(app).await;
        database
            .run(&format!(
                "INSERT INTO shop_order SELECT n + n / 9 FROM generate_series(1, {rows}) n;
                 SELECT setval('shop_order_id_seq', max(id)) FROM shop_order;
                 INSERT INTO shop_ticket SELECT gen_random_uuid(), now() - n * INTERVAL '1s' FROM generate_series({rows}, 1, -1) n;
                 INSERT INTO shop_article (slug) SELECT 'café-' || left(md5(n::text), 16) FROM generate_series(1, {rows}) n;
                 CREATE ROLE nilgate LOGIN; GRANT SELECT ON shop_order, shop_ticket, shop_article TO nilgate;
                 ALTER ROLE nilgate SET log_statement = 'all'; ANALYZE"
            ))
            .await;

        let policy = policy(rows);
        let (limiter, desk) = (Limiter::start(&redis.url()).await, Desk::new(&policy, &redis.url()));
        let follower = follow(&desk, &database);
        let envoy =
            Envoy::builder(&with_limiter(policy), app).workers(1).limiter(limiter.address).start().await;
        let shop = Self { envoy, desk, follower, app, django, database, _servers: (limiter, redis) };
        shop.comes_to_stop_guesses().await;
        shop
    }

    pub fn follow_again(&mut self) {
        self.follower = follow(&self.desk, &self.database);
    }

    /// The statements that the follower has sent so far.
    pub fn follower_queries(&self) -> usize {
        self.database.process.log().matches("LOG:  execute").count()
    }

    pub async fn comes_to_stop_guesses(&self) {
        eventually("guesses of each kind are refused", async || {
            let guess = fastrand::u32(..);
            let paths = [
                format!("/orders/9{guess:010}/"),
                format!("/tickets/{guess:032}/"),
                format!("/articles/{guess}/"),
            ];
            let replies = join_all(paths.iter().map(|path| self.envoy.get(path).send())).await;
            replies.iter().all(|reply| reply.header("x-nilgate-reason") == Some("id_absent"))
        })
        .await;
    }

    /// Has the makers work through a killed follower, a restart of the database, and a transaction that commits late.
    /// Each stage lasts for at least `reads` of theirs.
    pub async fn go_through_faults(&mut self, reads: usize) -> Makers {
        let (makers, address) = (Makers::default(), self.envoy.address);
        let go_on = async || {
            let before = makers.found.get();
            eventually("the makers go on", async || makers.found.get() >= before + reads).await;
        };
        let faults = async {
            go_on().await;
            self.follower.kill();
            go_on().await;
            self.follow_again();
            self.comes_to_stop_guesses().await;
            self.database.stop().await;
            self.database.resume().await;
            go_on().await;
            self.comes_to_stop_guesses().await;

            let mut late = self.database.session().await.unwrap();
            let ticket = "0b9f2c1e-7d43-4a8e-9c55-3f1a6e2d8b70";
            let order = self.database.column("SELECT nextval('shop_order_id_seq')::text").await.remove(0);
            late.run(&format!(
                "BEGIN; INSERT INTO shop_order VALUES ({order}); INSERT INTO shop_ticket VALUES ('{ticket}', now());
                 INSERT INTO shop_article (slug) VALUES ('late')"
            ))
            .await;
            go_on().await;
            late.run("COMMIT").await;
            for path in [format!("/orders/{order}/"), format!("/tickets/{ticket}/"), "/articles/late/".into()]
            {
                makers.read(address, &path).await;
            }
        };
        tokio::select! {
            () = faults => {}
            _ = join_all((0..12).map(|client| makers.work(address, THINGS[client % 3]))) => {}
        }
        makers
    }
}

impl Drop for Shop {
    /// Killed, gunicorn would leave its worker behind.
    fn drop(&mut self) {
        self.django.signal(Signal::QUIT);
        self.django.wait();
    }
}

impl Makers {
    async fn work(&self, site: SocketAddr, (things, field): (&str, &str)) {
        loop {
            let slug = format!("new-{}", self.made.replace(self.made.get() + 1));
            let made = super::client::request(site, "POST", &format!("/{things}/"))
                .json(&json!({"slug": slug}))
                .send()
                .await;
            if made.status == 201 {
                let id = made.json()[field].to_string().replace('"', "");
                self.read(site, &format!("/{things}/{id}/")).await;
            } else {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn read(&self, site: SocketAddr, path: &str) {
        let reply = super::client::get(site, path).send().await;
        if reply.header("x-nilgate-reason").is_some() {
            self.refused.update(|count| count + 1);
        } else if reply.status == 200 {
            self.found.update(|count| count + 1);
        }
    }
}

fn follow(desk: &Desk, database: &Database) -> Process {
    Process::spawn(
        desk.command("ids sync").env("NILGATE_DATABASE", database.url().replace("root@", "nilgate@")),
    )
}

fn policy(rows: u32) -> Value {
    let route = |name: &str, format: &str| json!({"name": name, "match": {"path": format!("/{name}/{{id}}/")}, "id": {"from": "path:id", "format": format, "index": name}, "empty": {"remember": {}}});
    let capacity = rows * 2;
    json!({
        "indexes": {
            "orders": {"capacity": capacity, "table": "shop_order"},
            "tickets": {"capacity": capacity, "table": "shop_ticket", "follow": "created_at"},
            "articles": {"capacity": capacity, "table": "public.shop_article", "column": "slug", "follow": "id"},
        },
        "routes": [route("orders", "integer"), route("tickets", "uuid"), route("articles", "text")],
    })
}
