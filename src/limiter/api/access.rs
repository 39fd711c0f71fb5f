//! Who is an operator: the admin token, the sessions that it earns, and a limit on guessing either.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;

use nilgate_engine::base::{Grouping, KeyHasher};
use subtle::ConstantTimeEq;

use crate::lock;

const SESSION_MS: u64 = 12 * 3_600_000;
const MAX_GUESSES: u32 = 10;
const GUESS_WINDOW_MS: u64 = 60_000;
/// The most guessers, and the most sessions, that are remembered. Further guessers share one count.
const MAX_REMEMBERED: usize = 4096;

/// The check of an operator's token or session. It needs no Redis, so the console can say that Redis is down.
pub struct Access {
    token: String,
    signer: KeyHasher,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The end of each guesser's window, and its wrong guesses in it.
    guesses: HashMap<Option<IpAddr>, (u64, u32)>,
    /// The sessions shown here before, with their ends. A guesser behind the same proxy cannot shut them out.
    sessions: HashMap<Vec<u8>, u64>,
}

/// The credentials that a route accepts.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Token,
    TokenOrSession,
}

#[derive(Debug, PartialEq)]
pub enum Denial {
    Wrong,
    /// Too many wrong guesses; the lock lasts this many more seconds.
    Locked(u64),
}

impl Access {
    pub fn new(token: String) -> Self {
        Self { signer: KeyHasher::new(token.as_bytes()), token, memory: Mutex::default() }
    }

    /// Makes a session, which every limiter with the same admin token honours.
    pub fn session(&self, now_ms: u64) -> String {
        self.sign(now_ms + SESSION_MS)
    }

    pub fn check(&self, offered: &[u8], takes: Takes, from: IpAddr, now_ms: u64) -> Result<(), Denial> {
        let Memory { guesses, sessions } = &mut *lock(&self.memory);
        let takes_sessions = takes == Takes::TokenOrSession;
        if takes_sessions && sessions.get(offered).is_some_and(|until_ms| *until_ms > now_ms) {
            return Ok(());
        }
        guesses.retain(|_, (until_ms, _)| *until_ms > now_ms);
        let client = Grouping::CLIENT.apply(from);
        let has_own_count = guesses.len() < MAX_REMEMBERED || guesses.contains_key(&Some(client));
        let guesser = if has_own_count { Some(client) } else { None };
        // Even the right token is refused now, or the answer would still tell right from wrong.
        if let Some((until_ms, MAX_GUESSES..)) = guesses.get(&guesser) {
            return Err(Denial::Locked((until_ms - now_ms).div_ceil(1000)));
        }
        if offered.ct_eq(self.token.as_bytes()).into() {
            return Ok(());
        }
        let until_ms = match self.end_of(offered) {
            Some(until_ms) if takes_sessions && until_ms > now_ms => until_ms,
            _ => {
                guesses.entry(guesser).or_insert((now_ms + GUESS_WINDOW_MS, 0)).1 += 1;
                return Err(Denial::Wrong);
            }
        };
        sessions.retain(|_, until_ms| *until_ms > now_ms);
        if sessions.len() < MAX_REMEMBERED {
            sessions.insert(offered.into(), until_ms);
        }
        Ok(())
    }

    fn sign(&self, until_ms: u64) -> String {
        format!("{until_ms}.{}", self.signer.part(0, b"session").part(0, &until_ms.to_le_bytes()).finish())
    }

    /// When a session ends; `None` if its signature is wrong.
    fn end_of(&self, session: &[u8]) -> Option<u64> {
        let until_ms = str::from_utf8(session).ok()?.split_once('.')?.0.parse().ok()?;
        let is_genuine = bool::from(self.sign(until_ms).as_bytes().ct_eq(session));
        if is_genuine { Some(until_ms) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    #[test]
    fn a_session_ends_and_is_good_only_where_the_token_is_the_same() {
        let session = Access::new("one".into()).session(0);
        let check = |token: &str, takes, now_ms| {
            Access::new(token.into()).check(session.as_bytes(), takes, HERE, now_ms)
        };
        assert_eq!(check("one", Takes::TokenOrSession, SESSION_MS - 1), Ok(()));
        assert_eq!(check("one", Takes::TokenOrSession, SESSION_MS), Err(Denial::Wrong));
        assert_eq!(check("one", Takes::Token, 0), Err(Denial::Wrong));
        assert_eq!(check("two", Takes::TokenOrSession, 0), Err(Denial::Wrong));
    }

    #[test]
    fn a_lock_holds_one_address_for_a_minute() {
        let access = Access::new("right".into());
        let check = |token: &str, from, now_ms| access.check(token.as_bytes(), Takes::Token, from, now_ms);
        (0..MAX_GUESSES).for_each(|_| assert_eq!(check("wrong", HERE, 0), Err(Denial::Wrong)));
        assert_eq!(check("right", HERE, 59_000), Err(Denial::Locked(1)));
        assert_eq!(check("right", [192, 0, 2, 2].into(), 59_000), Ok(()));
        assert_eq!(check("right", HERE, 60_000), Ok(()));
    }
}
