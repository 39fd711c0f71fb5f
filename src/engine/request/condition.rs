//! `when`: tests on a request's values and on the time, joined by `all`, `any` and `not`.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value as Json;

use super::schedule::Schedule;
use super::source::{Reader, Source, SourceKind, Value};
use crate::base::{Budget, Gate, Name, Networks, Pattern, Place, Problem, Time};

/// One of `all`, `any`, `not`, `time`, or `from` with its tests.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "ConditionDocument"))]
#[serde(try_from = "ConditionDocument")]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Time(Schedule),
    Present(Source),
    /// Holds if some copy of the value passes every test.
    Passes(Source, Vec<Test>),
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
#[serde(deny_unknown_fields, expecting = "a condition object")]
struct ConditionDocument {
    all: Option<Vec<Condition>>,
    any: Option<Vec<Condition>>,
    not: Option<Box<Condition>>,
    time: Option<Schedule>,
    from: Option<Source>,
    present: Option<bool>,
    /// Strings, numbers or booleans.
    #[serde(rename = "in")]
    one_of: Option<Vec<Json>>,
    /// Found anywhere in the value unless anchored.
    regex: Option<Pattern>,
    cidr: Option<Networks>,
    /// One of the policy's `lists`.
    list: Option<Name>,
    above: Option<f64>,
    below: Option<f64>,
}

pub enum Test {
    In(BTreeSet<String>),
    Regex(Pattern),
    Cidr(Networks),
    List(Name),
    Above(f64),
    Below(f64),
}

/// `None` where the answer hangs on a list that has yet to load.
type Truth = Result<Option<bool>, Problem>;

/// One evaluation of a condition.
struct Trial<'a, 'r> {
    reader: &'r Reader<'a>,
    budget: &'r Budget,
    now: Time,
    /// Whether `method` is the one that the request asks to be taken for.
    obeys_override: bool,
    has_met_override: Cell<bool>,
}

impl Condition {
    /// Whether `gate` applies. For a request with two methods it does if either fits; an `allow`, only if both do.
    /// A value that cannot be read is a problem, never "false": it would be a way around the gate.
    /// No gate applies whose answer hangs on a list that has yet to load, as it would catch the wrong clients.
    pub fn holds(&self, gate: &Gate, reader: &Reader<'_>, now: Time) -> Result<bool, Problem> {
        let budget = reader.budget(gate.mode);
        let trial = Trial { reader, budget, now, obeys_override: false, has_met_override: Cell::new(false) };
        let as_sent = self.holds_in(&trial)? == Some(true);
        let is_settled = if gate.action.spares() { !as_sent } else { as_sent };
        if is_settled || !trial.has_met_override.get() {
            return Ok(as_sent);
        }
        Ok(self.holds_in(&Trial { obeys_override: true, ..trial })? == Some(true))
    }

    fn holds_in(&self, trial: &Trial<'_, '_>) -> Truth {
        match self {
            Self::All(parts) => all(parts, |part| part.holds_in(trial)),
            Self::Any(parts) => any(parts, |part| part.holds_in(trial)),
            Self::Not(part) => Ok(part.holds_in(trial)?.map(|holds| !holds)),
            Self::Time(schedule) => Ok(Some(schedule.includes(trial.now))),
            Self::Present(source) => Ok(Some(!trial.reader.copies(source)?.is_empty())),
            // The commonest test of all need not write the address as text, and parse it again.
            Self::Passes(source, tests)
                if source.is_whole_address()
                    && let [Test::List(name)] = tests.as_slice() =>
            {
                Ok(trial.reader.list(name).map(|list| list.contains(trial.reader.request.peer.address)))
            }
            Self::Passes(source, tests) => {
                let passes = |value: &Value<'_>| all(tests, |test| test.passes(value, source, trial));
                match trial.reader.scalars(source)?.as_slice() {
                    [sent, named] if sent.is_method() => {
                        trial.has_met_override.set(true);
                        passes(if trial.obeys_override { named } else { sent })
                    }
                    values => any(values, passes),
                }
            }
        }
    }

    pub fn reads_body(&self) -> bool {
        self.sources().into_iter().any(Source::reads_body)
    }

    /// The names of the lists that it reads.
    pub fn lists(&self) -> Vec<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::lists).collect(),
            Self::Not(part) => part.lists(),
            Self::Time(_) | Self::Present(_) => Vec::new(),
            Self::Passes(_, tests) => tests
                .iter()
                .filter_map(|test| if let Test::List(name) = test { Some(&**name) } else { None })
                .collect(),
        }
    }

    pub fn sources(&self) -> Vec<&Source> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::sources).collect(),
            Self::Not(part) => part.sources(),
            Self::Time(_) => Vec::new(),
            Self::Present(source) | Self::Passes(source, _) => vec![source],
        }
    }
}

impl Test {
    fn passes(&self, value: &Value<'_>, source: &Source, trial: &Trial<'_, '_>) -> Truth {
        let is_in =
            |networks: &Networks| value.text().trim().parse().is_ok_and(|address| networks.contains(address));
        Ok(Some(match self {
            Self::In(listed) => listed.contains(&*value.text()),
            Self::Regex(pattern) => {
                let text = value.short(source)?.text();
                trial.budget.spend(pattern, &text, text.len())?;
                pattern.0.is_match(&text)
            }
            Self::Cidr(networks) => is_in(networks),
            Self::List(name) => return Ok(trial.reader.list(name).map(is_in)),
            Self::Above(bound) => value.number(source)? > *bound,
            Self::Below(bound) => value.number(source)? < *bound,
        }))
    }
}

fn any<T>(items: &[T], holds: impl Fn(&T) -> Truth) -> Truth {
    settle(items, holds, true)
}

fn all<T>(items: &[T], holds: impl Fn(&T) -> Truth) -> Truth {
    settle(items, holds, false)
}

/// Stops at the first item whose answer is `decisive`, or at the first problem.
fn settle<T>(items: &[T], holds: impl Fn(&T) -> Truth, decisive: bool) -> Truth {
    let mut answer = Some(!decisive);
    for item in items {
        match holds(item)? {
            Some(found) if found == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => answer = None,
        }
    }
    Ok(answer)
}

impl TryFrom<ConditionDocument> for Condition {
    type Error = &'static str;

    fn try_from(given: ConditionDocument) -> Result<Self, &'static str> {
        if let Some(above) = given.above
            && let Some(below) = given.below
            && above >= below
        {
            return Err("no number is both `above` and `below` these");
        }
        let listed = given.one_of.map(|values| listed(&values, given.from.as_ref())).transpose()?;
        let tests = [
            listed.map(Test::In),
            given.regex.map(Test::Regex),
            given.cidr.map(Test::Cidr),
            given.list.map(Test::List),
            given.above.map(Test::Above),
            given.below.map(Test::Below),
        ];
        let tests: Vec<_> = tests.into_iter().flatten().collect();
        let on_value = match (given.from, given.present, tests.is_empty()) {
            (None, None, true) => None,
            (None, ..) => return Err("a test needs `from`, the value to test"),
            (Some(_), None, true) => {
                return Err(
                    "`from` needs a test: `in`, `regex`, `cidr`, `list`, `present`, `above` or `below`",
                );
            }
            (Some(_), Some(false), false) => return Err("a value that is not present passes no other test"),
            (Some(source), Some(false), true) => Some(Self::Not(Box::new(Self::Present(source)))),
            (Some(source), Some(true), true) => Some(Self::Present(source)),
            (Some(source), _, false) => Some(Self::Passes(source, tests)),
        };
        if given.all.iter().chain(&given.any).any(Vec::is_empty) {
            return Err("`all` and `any` need at least one condition");
        }
        let kinds = [
            given.all.map(Self::All),
            given.any.map(Self::Any),
            given.not.map(Self::Not),
            given.time.map(Self::Time),
        ];
        let mut kinds = kinds.into_iter().chain([on_value]).flatten();
        match (kinds.next(), kinds.next()) {
            (Some(only), None) => Ok(only),
            _ => Err("give exactly one of `from`, `all`, `any`, `not` and `time`"),
        }
    }
}

fn listed(values: &[Json], source: Option<&Source>) -> Result<BTreeSet<String>, &'static str> {
    if values.is_empty() {
        return Err("`in` lists no value");
    }
    let mut texts = BTreeSet::new();
    for value in values {
        let text = match value {
            Json::String(text) => source.map_or_else(|| text.clone(), |source| source.spell(text)),
            Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            Json::Number(_) | Json::Bool(_) => value.to_string(),
            _ => return Err("`in` lists strings, numbers or booleans"),
        };
        let is_wrong = match source.and_then(Source::only_kind) {
            Some(SourceKind::Country) => Place::country_code(&text).is_none() || text == "UK",
            Some(SourceKind::Asn) => text.parse::<u32>().is_err(),
            _ => false,
        };
        if is_wrong {
            return Err("a `country` is an ISO code such as \"GB\", and an `asn` is a number such as 64500");
        }
        texts.insert(text);
    }
    Ok(texts)
}
