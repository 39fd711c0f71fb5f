//! A column of the site's table: its type, and how values are read from it and compared with it.
//!
//! A parameter is always given the column's own type. Otherwise the database would use no index, and MySQL would compare
//! large numbers as doubles.

use nilgate_engine::id::{Format, decimal};
use sqlx::{AssertSqlSafe, Column as _, MySqlConnection, PgConnection, Row, TypeInfo};
use tokio::time::timeout;

use super::{Connection, Dialect, PATIENCE, Query};

/// The most digits in a 64-bit number.
const MAX_DIGITS: usize = 20;
/// The lengths of an ObjectId and a UUID as bytes.
const BINARY_LENGTHS: [i64; 2] = [12, 16];

pub struct Column {
    /// Its quoted name.
    pub name: String,
    pub kind: Kind,
    /// The SQL before and after a parameter that is compared with it.
    cast: [String; 2],
    dialect: Dialect,
    /// The highest number that it can hold.
    highest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Number,
    /// PostgreSQL's `uuid`.
    Uuid,
    /// The bytes of a UUID or an ObjectId.
    Bytes,
    Text {
        sorts_by_bytes: bool,
    },
    Time {
        has_zone: bool,
    },
    Other,
}

impl Column {
    /// `table` is quoted. `may_be_bytes` says that the IDs are of a format that is stored as bytes.
    pub async fn describe(
        connection: &mut Connection,
        table: &str,
        name: &str,
        may_be_bytes: bool,
    ) -> anyhow::Result<Self> {
        let dialect = connection.dialect();
        let name = dialect.quote(name);
        // This has one row, of the column's type, even while the table is empty.
        let sample =
            format!("(SELECT (SELECT {name} FROM {table} WHERE {name} IS NOT NULL LIMIT 1) AS x) AS sample");
        let blank = Self { name, kind: Kind::Other, cast: Default::default(), dialect, highest: u64::MAX };
        match connection {
            Connection::MySql(connection) => {
                timeout(PATIENCE, blank.in_mysql(connection, &sample, may_be_bytes)).await?
            }
            Connection::Postgres(connection) => {
                timeout(PATIENCE, blank.in_postgres(connection, &sample)).await?
            }
        }
    }

    /// The SQL for its value as text.
    pub fn text(&self) -> String {
        let name = &self.name;
        match (self.kind, self.dialect) {
            (Kind::Bytes, Dialect::MySql) => self.dialect.text(&format!("HEX({name})")),
            (Kind::Bytes, Dialect::Postgres) => format!("encode({name}, 'hex')"),
            _ => self.dialect.text(name),
        }
    }

    /// Adds a value that was read from the column, or one of [`Self::spellings`].
    pub fn bind(&self, query: &mut Query, value: &str) {
        query.push(&self.cast[0]).bind(value).push(&self.cast[1]);
    }

    /// Whether the column can be compared with `number`.
    pub fn can_hold(&self, number: u64) -> bool {
        number <= self.highest
    }

    /// The ways in which the column may hold an ID of `format`.
    pub fn spellings(&self, id: &str, format: Format) -> Vec<String> {
        let usual = if format == Format::Text { id.into() } else { format.canonical(id).into_owned() };
        let is_uuid = Format::Uuid.fits(usual.as_bytes());
        match (self.kind, format) {
            (Kind::Number, _) if decimal(usual.as_bytes()).is_some_and(|number| self.can_hold(number)) => {
                vec![usual]
            }
            (Kind::Uuid, _) if is_uuid => vec![usual],
            (Kind::Bytes, _) if is_uuid || Format::ObjectId.fits(usual.as_bytes()) => {
                vec![usual.replace('-', "")]
            }
            // Text may be padded with zeros, so that it sorts.
            (Kind::Text { .. }, Format::Integer | Format::Decimal(_)) => {
                (usual.len()..=MAX_DIGITS).map(|width| format!("{usual:0>width$}")).collect()
            }
            (Kind::Text { .. }, Format::Uuid | Format::Uuidv7) => {
                vec![usual.replace('-', ""), usual.to_uppercase(), usual]
            }
            (Kind::Text { .. }, Format::Ulid) => vec![usual.to_lowercase(), usual],
            (Kind::Text { .. }, Format::Text) => {
                let stem = usual.rsplit_once('.').map_or(&*usual, |(stem, _)| stem);
                vec![stem.to_owned(), stem.to_lowercase(), usual]
            }
            (Kind::Text { .. }, _) => vec![usual],
            _ => Vec::new(),
        }
    }

    async fn in_mysql(
        self,
        connection: &mut MySqlConnection,
        sample: &str,
        may_be_bytes: bool,
    ) -> anyhow::Result<Self> {
        let query = format!("SELECT x, CHARSET(x), COLLATION(x), CAST(LENGTH(x) AS SIGNED) FROM {sample}");
        let row = sqlx::query(AssertSqlSafe(query)).persistent(false).fetch_one(connection).await?;
        let type_name = row.try_column(0)?.type_info().name();
        let charset: String = row.try_get(1)?;
        let collation: String = row.try_get(2)?;
        let length: Option<i64> = row.try_get(3)?;
        let is_bytes =
            may_be_bytes && charset == "binary" && length.is_none_or(|it| BINARY_LENGTHS.contains(&it));
        let (kind, before, after) = match type_name {
            _ if type_name.contains("INT") || type_name == "DECIMAL" => {
                (Kind::Number, "CAST(", " AS DECIMAL(65))".into())
            }
            "DATETIME" | "TIMESTAMP" => {
                (Kind::Time { has_zone: type_name == "TIMESTAMP" }, "CAST(", " AS DATETIME(6))".into())
            }
            "DATE" | "TIME" | "YEAR" | "FLOAT" | "DOUBLE" => (Kind::Other, "", String::new()),
            _ if is_bytes => (Kind::Bytes, "UNHEX(", ")".into()),
            _ => {
                let after = format!(
                    " USING {}) COLLATE {}",
                    self.dialect.quote(&charset),
                    self.dialect.quote(&collation)
                );
                (Kind::Text { sorts_by_bytes: collation.contains("bin") }, "CONVERT(", after)
            }
        };
        Ok(Self { kind, cast: [before.into(), after], ..self })
    }

    async fn in_postgres(self, connection: &mut PgConnection, sample: &str) -> anyhow::Result<Self> {
        let query = format!(
            "SELECT format_type(COALESCE(NULLIF(typbasetype, 0), oid), -1), CAST(typcategory AS text), \
             COALESCE(LEFT(CAST(x AS text), 0), '') || 'a' > 'B' FROM {sample} JOIN pg_type ON oid = pg_typeof(x)"
        );
        let (type_name, category, sorts_by_bytes): (String, String, bool) =
            sqlx::query_as(AssertSqlSafe(query)).persistent(false).fetch_one(connection).await?;
        let as_type = |name: &str| ["CAST(".to_owned(), format!(" AS {name})")];
        let kind = match type_name.as_str() {
            "smallint" | "integer" | "bigint" => {
                return Ok(Self {
                    kind: Kind::Number,
                    cast: as_type("bigint"),
                    highest: i64::MAX as u64,
                    ..self
                });
            }
            "bytea" => {
                return Ok(Self { kind: Kind::Bytes, cast: ["decode(".into(), ", 'hex')".into()], ..self });
            }
            "numeric" => Kind::Number,
            "uuid" => Kind::Uuid,
            "timestamp with time zone" => Kind::Time { has_zone: true },
            "timestamp without time zone" => Kind::Time { has_zone: false },
            _ if category == "S" => Kind::Text { sorts_by_bytes },
            _ => Kind::Other,
        };
        Ok(Self { kind, cast: as_type(&type_name), ..self })
    }
}
