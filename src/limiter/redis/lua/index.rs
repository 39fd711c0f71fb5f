//! Calls of `index.lua`: any operations on any keys, in one call for each place.

use std::collections::HashMap;

use anyhow::{Context, anyhow};
use redis::{FromRedisValue, ToRedisArgs, Value};
use tokio::time::Instant;

use super::{Call, INDEX};
use crate::redis::{Store, keys};

/// The most in one call, during which Redis serves nobody else. It is even, so that a pair stays together.
const MAX_OPERATIONS: usize = 256;

pub struct Operation {
    key: String,
    command: Vec<Vec<u8>>,
}

/// An operation's reply; `None` if Redis did not answer.
#[derive(Clone)]
pub struct Reply(Option<Value>);

impl Operation {
    /// `name` is a function of `index.lua`, or a Redis command. A tuple gives several arguments.
    pub fn new(name: &str, key: String, arguments: impl ToRedisArgs) -> Self {
        let mut command = vec![name.into()];
        arguments.write_redis_args(&mut command);
        Self { key, command }
    }

    pub fn bare(name: &str, key: String) -> Self {
        Self { key, command: vec![name.into()] }
    }
}

impl Reply {
    pub fn read<T: FromRedisValue>(self) -> anyhow::Result<T> {
        match self.0.context("Redis did not answer")? {
            Value::ServerError(error) => {
                Err(anyhow!("Redis refuses: {}", error.details().unwrap_or_default()))
            }
            value => Ok(redis::from_redis_value(value)?),
        }
    }
}

impl Store {
    /// Runs operations, and gives one reply for each. Those on one key run in order.
    pub async fn perform(&self, operations: Vec<Operation>, deadline: Instant) -> Vec<Reply> {
        let is_one_server = self.is_one_server();
        let mut replies = vec![Reply(None); operations.len()];
        let mut calls = Vec::<Call>::new();
        let mut numbers = Vec::<Vec<usize>>::new();
        let mut open = HashMap::<String, usize>::new();
        for (number, Operation { key, command }) in operations.into_iter().enumerate() {
            let place = if is_one_server { "" } else { keys::hash_tag(&key).unwrap_or(&key) };
            let at = open.entry(place.into()).or_insert(calls.len());
            if calls.get(*at).is_none_or(|call| call.keys.len() == MAX_OPERATIONS) {
                *at = calls.len();
                calls.push(Call { script: &INDEX, keys: Vec::new(), arguments: Vec::new() });
                numbers.push(Vec::new());
            }
            calls[*at].keys.push(key);
            calls[*at].arguments.push(command.len().to_string().into_bytes());
            calls[*at].arguments.extend(command);
            numbers[*at].push(number);
        }
        for (numbers, reply) in numbers.into_iter().zip(self.run(&calls, deadline).await) {
            let Some(Value::Array(values)) = reply else { continue };
            for (number, value) in numbers.into_iter().zip(values) {
                if let Value::ServerError(error) = &value {
                    self.complain(format_args!("Redis refuses a command for an index or a miss"), error);
                }
                replies[number] = Reply(Some(value));
            }
        }
        replies
    }
}
