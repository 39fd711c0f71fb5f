//! The flags of `nilgate limiter` that `run` takes too, and hands on to the limiter that it starts.

use std::ffi::{OsStr, OsString};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use tokio::process::Command;

use crate::limiter::Storage;
use crate::redis_options::RedisOptions;

const REDIS_VARIABLE: &str = "NILGATE_REDIS";

/// Whatever [`Storage`] declares, as it was typed.
#[derive(Default)]
pub struct LimiterFlags {
    flags: Vec<OsString>,
    /// The flags that have a variable, as that variable. They can hold passwords, and anybody can read flags.
    variables: Vec<(OsString, OsString)>,
    has_redis: bool,
    index_redis: Option<RedisOptions>,
}

impl LimiterFlags {
    pub fn for_redis(url: &str) -> Self {
        Self {
            flags: Vec::new(),
            variables: vec![(REDIS_VARIABLE.into(), url.into())],
            has_redis: true,
            index_redis: None,
        }
    }

    /// Whether a Redis is named, by a flag or by the variable that the limiter inherits.
    pub fn has_redis(&self) -> bool {
        self.has_redis
    }

    /// Where the limiter that `run` starts keeps indexes.
    pub fn index_redis(&self) -> Option<RedisOptions> {
        self.index_redis.clone()
    }

    pub fn add_to(&self, command: &mut Command) {
        command.args(&self.flags).envs(self.variables.iter().cloned());
    }
}

impl Args for LimiterFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let command = Storage::augment_args(command.next_help_heading("To start a limiter too"));
        command.mut_arg("redis", |redis| redis.required(false)).next_help_heading(None::<&str>)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for LimiterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let has_redis = matches.get_raw("redis").is_some_and(|mut urls| urls.any(|url| !url.is_empty()));
        let mut given = Self { has_redis, ..Self::default() };
        if has_redis && !matches.contains_id("limiters") {
            let storage = Storage::from_arg_matches(matches)?;
            given.index_redis = storage.index_redis().or(Some(storage.redis));
        }
        for argument in Storage::augment_args(clap::Command::new("limiter")).get_arguments() {
            let id = argument.get_id().as_str();
            // The limiter inherits what came from the environment.
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let flag = format!("--{}", argument.get_long().unwrap_or(id));
            // Not left to clap, which takes a variable that happens to be set for a flag.
            if matches.contains_id("limiters") {
                let message = format!("{flag} cannot be used with --limiter; give it to `nilgate limiter`");
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
            }
            if !has_redis {
                let message = format!("{flag} needs --redis URL, or {REDIS_VARIABLE}");
                return Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message));
            }
            let values = Vec::from_iter(matches.get_raw(id).into_iter().flatten());
            if let Some(variable) = argument.get_env() {
                given.variables.push((variable.into(), values.join(OsStr::new(" "))));
                continue;
            }
            for value in values {
                given.flags.push([flag.as_ref(), value].join(OsStr::new("=")));
            }
        }
        Ok(given)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
