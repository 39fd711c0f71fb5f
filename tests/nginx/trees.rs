//! Random trees of locations, in nginx and in Envoy.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::import::ZONE;
use crate::pair::Pair;

const TREES: usize = 40;
const PATHS_A_TREE: usize = 25;
/// Few, so that locations often overlap.
const STEPS: [&str; 6] = ["a", "b", "/a", "/b", "/A", ".x"];
const REGEXES: [&str; 9] = [r"\.x$", "^/a", "b$", "/a/", "^/a?b", "^/(a|b)/", "^/b|a$", "A", "/$"];

struct Gardener {
    random: Rng,
    /// The paths that the tree's locations name.
    paths: Vec<String>,
}

impl Gardener {
    fn pick(&mut self, texts: &[&'static str]) -> &'static str {
        texts[self.random.usize(..texts.len())]
    }

    fn extend(&mut self, path: &str) -> String {
        let steps = String::from_iter((0..self.random.usize(..3)).map(|_| self.pick(&STEPS)));
        format!("{path}{steps}").replace("//", "/")
    }

    /// Some blocks inherit, and some repeat a status, so that routes are left out as needless.
    fn gates(&mut self) -> String {
        let limit = if self.random.bool() { "limit_req zone=z;" } else { "" };
        match self.random.u8(..8) {
            0..2 => limit.to_owned(),
            _ => format!("{limit} limit_req_status {};", self.random.u16(410..418)),
        }
    }

    /// `prefix` is `None` inside a regular expression.
    fn locations(&mut self, prefix: Option<&str>, depth: usize) -> String {
        let mut text = String::new();
        let mut seen = BTreeSet::new();
        for _ in 0..self.random.usize(..[9, 5, 3, 1][depth]) {
            let path = match prefix {
                Some(prefix) if self.random.u8(..3) > 0 => Some(self.extend(prefix)),
                _ => None,
            };
            let (modifier, target) = match &path {
                Some(path) => (self.pick(&["", "", "^~", "="]), path.as_str()),
                None => (self.pick(&["~", "~*"]), self.pick(&REGEXES)),
            };
            if seen.insert((modifier == "=", target.to_owned())) {
                let inner =
                    if modifier == "=" { String::new() } else { self.locations(path.as_deref(), depth + 1) };
                text += &format!("location {modifier} {target} {{ empty_gif; {}\n{inner}}}\n", self.gates());
                self.paths.extend(path);
            }
        }
        text
    }
}

#[tokio::test]
async fn each_request_meets_the_location_that_nginx_chooses() {
    let seed = std::env::var("NILGATE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut gardener = Gardener { random: Rng::with_seed(seed), paths: Vec::new() };
    // A request that no location takes would look for a file.
    let mut config = format!("{ZONE} root absent;");
    let mut asks = Vec::new();
    for tree in 0..TREES {
        gardener.paths = vec!["/".to_owned()];
        let gates = gardener.gates();
        let locations = gardener.locations(Some("/"), 0);
        config += &format!(
            "server {{ LISTEN; server_name t{tree}; {gates} error_page 404 =200 @found;
             location @found {{ return 200; }}\n{locations}}}\n"
        );
        for client in 0..PATHS_A_TREE {
            let start = gardener.random.choice(gardener.paths.clone()).unwrap();
            asks.push(format!("10.0.{tree}.{client} GET {} host:t{tree}", gardener.extend(&start)));
        }
    }
    let pair = Pair::start(&config).await;
    let mut statuses = BTreeSet::new();
    for ask in asks {
        assert_eq!(pair.status(&ask).await, 200, "{ask}");
        statuses.insert(pair.status(&ask).await);
    }
    assert!(statuses.len() >= 9, "only {statuses:?} were seen");
}
