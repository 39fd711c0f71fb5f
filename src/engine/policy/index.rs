//! The existence indexes of a policy, and a route's use of one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Policy;
use super::context::CompileContext;
use super::id::IdCheck;
use crate::base::{Checked, Gate, GateSlot, Mode, Name, Status, Within, between, fault, require, suggestion};
use crate::id::is_plausible;
use crate::index::IndexPlan;

const MAX_INDEXES: usize = 16;

/// Knows which IDs exist. `nilgate ids load` or `nilgate ids sync` fills it.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Index"))]
#[serde(deny_unknown_fields, expecting = "an object with `capacity`")]
pub struct IndexDocument {
    /// The most new IDs in a day, or in all if they hold no time; 1000000 by default.
    capacity: Option<u64>,
    /// The share of missing IDs that may pass at capacity; 0.0001 by default.
    false_positive: Option<f64>,
    /// With no follower, what an ID gets that is not in the index and might be new; `pass` by default.
    fresh: Option<Fresh>,
    /// The table, or a view, that `nilgate ids sync` and `nilgate run --database` follow.
    table: Option<String>,
    /// Its column of IDs; "id" by default.
    column: Option<String>,
    /// A serial or a timestamp that shows its new rows, where the IDs do not grow.
    follow: Option<String>,
    mode: Option<Mode>,
    /// The status of a refusal; 404 by default.
    status: Option<Status>,
    message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Fresh {
    Pass,
    /// For applications that publish an ID before anyone can see it.
    Check,
}

/// By name. A map would keep the last of a repeated one without a word.
#[derive(Default)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "BTreeMap<String, IndexDocument>")
)]
pub struct IndexDocuments(Vec<(Name, IndexDocument)>);

pub type Indexes = BTreeMap<Arc<str>, Index>;

#[derive(Clone)]
pub struct Index {
    pub name: Arc<str>,
    pub gate: Gate,
    pub capacity: u64,
    pub false_positive: f64,
    pub checks_fresh: bool,
    pub source: TableSource,
}

/// Where an index's IDs are, as far as the policy says.
#[derive(Clone, Default, PartialEq)]
pub struct TableSource {
    pub table: Option<String>,
    pub column: Option<String>,
    pub follow: Option<String>,
}

impl IndexDocuments {
    pub fn compile(self, context: CompileContext<'_>) -> Checked<Indexes> {
        require(self.0.len() <= MAX_INDEXES, "", format_args!("more than {MAX_INDEXES}"))?;
        let mut indexes = Indexes::new();
        for (name, document) in self.0 {
            let index = document.compile(&name, context).within(&name.0)?;
            require(indexes.insert(name.0.clone(), index).is_none(), &name, "is given twice")?;
        }
        Ok(indexes)
    }
}

impl IndexDocument {
    fn compile(self, name: &Name, context: CompileContext<'_>) -> Checked<Index> {
        let gate = Gate::new(context.level, GateSlot::Index, "index", self.mode.unwrap_or_default());
        for (field, text) in [("table", &self.table), ("column", &self.column), ("follow", &self.follow)] {
            require(text.as_deref().is_none_or(is_plausible), field, "must be a name in the database")?;
        }
        Ok(Index {
            name: name.0.clone(),
            source: TableSource { table: self.table, column: self.column, follow: self.follow },
            gate: Gate { status: self.status, message: self.message, ..gate }.checked(context)?,
            capacity: between(self.capacity.unwrap_or(1_000_000), 1, 4_000_000_000, "capacity")?,
            false_positive: between(
                self.false_positive.unwrap_or(0.0001),
                0.000_000_1,
                0.1,
                "false_positive",
            )?,
            checks_fresh: self.fresh == Some(Fresh::Check),
        })
    }
}

impl Index {
    /// The index `name`, as `gate` of an ID check, and no stricter than that.
    pub(super) fn used_as(gate: Gate, name: &Name, context: CompileContext<'_>) -> Checked<Arc<Self>> {
        let Some(index) = context.indexes.get(&**name) else {
            let nearest = suggestion(name, context.indexes.keys().map(|name| &**name));
            return Err(fault(&gate.name, format_args!("`indexes` has no `{}`{nearest}", name.0)));
        };
        let mode = gate.mode.max(index.gate.mode);
        let gate = Gate { id: gate.id, name: gate.name, mode, ..index.gate.clone() };
        Ok(Arc::new(Self { gate, ..index.clone() }))
    }
}

impl Policy {
    /// What a load would make of an index. `None` if no route in `routes` uses it.
    pub fn index_plan(&self, name: &str) -> Option<IndexPlan> {
        let index = self.indexes.get(name)?;
        let (_, first) = self.users(name).next()?;
        let mut range = first.range.clone();
        for (_, check) in self.users(name) {
            range.max_age_ms = match (range.max_age_ms, check.range.max_age_ms) {
                (Some(one), Some(other)) => Some(one.max(other)),
                _ => None,
            };
            range.max_future_ms = range.max_future_ms.max(check.range.max_future_ms);
        }
        Some(IndexPlan::new(&range, index.capacity, index.false_positive))
    }

    pub(super) fn check_shared_indexes(&self) -> Checked {
        for name in self.indexes.keys() {
            let mut users = self.users(name);
            let Some((first, model)) = users.next() else { continue };
            if let Some((other, _)) = users.find(|(_, check)| !check.range.reads_like(&model.range)) {
                let cause = format_args!(
                    "shares the index `{name}` with routes[{first}], which has another `format`, `fields` or `legacy_below`"
                );
                return Err(fault(&format!("routes[{other}].id"), cause));
            }
        }
        Ok(())
    }

    /// The ID checks that ask an index, each with its route's position.
    pub(super) fn users(&self, name: &str) -> impl Iterator<Item = (usize, &IdCheck)> {
        let checks =
            self.routes.iter().enumerate().filter_map(|(at, route)| Some((at, route.id.as_deref()?)));
        checks.filter(move |(_, check)| check.indexes.iter().any(|index| *index.name == *name))
    }
}

impl<'de> Deserialize<'de> for IndexDocuments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for IndexDocuments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an index under each name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
