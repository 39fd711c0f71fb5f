//! Who is an operator: the admin and read-only tokens, the sessions that they earn, and a limit on guessing.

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
    tokens: Vec<(Role, String)>,
    memory: Mutex<Memory>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Admin,
    /// May look, and change nothing.
    Reader,
}

#[derive(Default)]
struct Memory {
    /// The end of each guesser's window, and its wrong guesses in it.
    guesses: HashMap<Option<IpAddr>, (u64, u32)>,
    /// The sessions shown here before, with their ends. A guesser behind the same proxy cannot shut them out.
    sessions: HashMap<Vec<u8>, (u64, Role)>,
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
    /// `None` with neither token.
    pub fn new(admin: Option<String>, reader: Option<String>) -> Option<Self> {
        let tokens = [(Role::Admin, admin), (Role::Reader, reader)];
        let tokens = Vec::from_iter(tokens.into_iter().filter_map(|(role, token)| Some((role, token?))));
        if tokens.is_empty() { None } else { Some(Self { tokens, memory: Mutex::default() }) }
    }

    /// Makes a session, which every limiter with the same token for `role` honours.
    pub fn session(&self, role: Role, now_ms: u64) -> Option<String> {
        self.tokens.iter().find(|(own, _)| *own == role).map(|(_, token)| sign(token, now_ms + SESSION_MS))
    }

    pub fn check(&self, offered: &[u8], takes: Takes, from: IpAddr, now_ms: u64) -> Result<Role, Denial> {
        let Memory { guesses, sessions } = &mut *lock(&self.memory);
        let takes_sessions = takes == Takes::TokenOrSession;
        if takes_sessions
            && let Some((until_ms, role)) = sessions.get(offered)
            && *until_ms > now_ms
        {
            return Ok(*role);
        }
        guesses.retain(|_, (until_ms, _)| *until_ms > now_ms);
        let client = Grouping::CLIENT.apply(from);
        let has_own_count = guesses.len() < MAX_REMEMBERED || guesses.contains_key(&Some(client));
        let guesser = if has_own_count { Some(client) } else { None };
        // Even the right token is refused now, or the answer would still tell right from wrong.
        if let Some((until_ms, MAX_GUESSES..)) = guesses.get(&guesser) {
            return Err(Denial::Locked((until_ms - now_ms).div_ceil(1000)));
        }
        if let Some((role, _)) = self.tokens.iter().find(|(_, token)| offered.ct_eq(token.as_bytes()).into())
        {
            return Ok(*role);
        }
        let (until_ms, role) = match self.open(offered) {
            Some((until_ms, role)) if takes_sessions && until_ms > now_ms => (until_ms, role),
            _ => {
                guesses.entry(guesser).or_insert((now_ms + GUESS_WINDOW_MS, 0)).1 += 1;
                return Err(Denial::Wrong);
            }
        };
        sessions.retain(|_, (until_ms, _)| *until_ms > now_ms);
        if sessions.len() < MAX_REMEMBERED {
            sessions.insert(offered.into(), (until_ms, role));
        }
        Ok(role)
    }

    /// When a session ends, and whose it is; `None` if its signature is wrong.
    fn open(&self, session: &[u8]) -> Option<(u64, Role)> {
        let until_ms = str::from_utf8(session).ok()?.split_once('.')?.0.parse().ok()?;
        let signer =
            self.tokens.iter().find(|(_, token)| sign(token, until_ms).as_bytes().ct_eq(session).into());
        signer.map(|(role, _)| (until_ms, *role))
    }
}

fn sign(token: &str, until_ms: u64) -> String {
    let signer = KeyHasher::new(token.as_bytes());
    format!("{until_ms}.{}", signer.part(0, b"session").part(0, &until_ms.to_le_bytes()).finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    fn admin(token: &str) -> Access {
        Access::new(Some(token.into()), None).unwrap()
    }

    #[test]
    fn a_session_ends_and_is_good_only_where_the_token_is_the_same() {
        let session = admin("one").session(Role::Admin, 0).unwrap();
        let check = |token: &str, takes, now_ms| admin(token).check(session.as_bytes(), takes, HERE, now_ms);
        assert_eq!(check("one", Takes::TokenOrSession, SESSION_MS - 1), Ok(Role::Admin));
        assert_eq!(check("one", Takes::TokenOrSession, SESSION_MS), Err(Denial::Wrong));
        assert_eq!(check("one", Takes::Token, 0), Err(Denial::Wrong));
        assert_eq!(check("two", Takes::TokenOrSession, 0), Err(Denial::Wrong));
    }

    #[test]
    fn a_lock_holds_one_address_for_a_minute() {
        let access = admin("right");
        let check = |token: &str, from, now_ms| access.check(token.as_bytes(), Takes::Token, from, now_ms);
        (0..MAX_GUESSES).for_each(|_| assert_eq!(check("wrong", HERE, 0), Err(Denial::Wrong)));
        assert_eq!(check("right", HERE, 59_000), Err(Denial::Locked(1)));
        assert_eq!(check("right", [192, 0, 2, 2].into(), 59_000), Ok(Role::Admin));
        assert_eq!(check("right", HERE, 60_000), Ok(Role::Admin));
    }
}
