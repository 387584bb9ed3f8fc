//! The connections to PostgreSQL, and its schema.
//!
//! No statement has a name and no session holds state, so a pooler may give each transaction another server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::connect::Connector;
use crate::config::Secret;
use crate::redact::Redactor;

/// Each runs once, in order. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1-tables.sql")];
const CONNECTIONS: usize = 6;
/// For what a call waits on, and for a batch of records.
const PATIENCE: Duration = Duration::from_secs(3);
pub(super) const BATCH_PATIENCE: Duration = Duration::from_secs(30);

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Parameters<'a> = &'a [&'a dyn Parameter];

/// A value that knows its SQL type, which spares the round trip that would ask for it.
pub(super) trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! parameters {
    ($($rust:ty: $sql:ident),*) => {$(
        impl Parameter for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )*};
}
parameters!(&str: TEXT, Option<&str>: TEXT, String: TEXT, i64: INT8, &[u8]: BYTEA);
parameters!(Vec<i64>: INT8_ARRAY, Vec<bool>: BOOL_ARRAY, Vec<Vec<u8>>: BYTEA_ARRAY);

pub struct Postgres {
    connector: Connector,
    redactor: Arc<Redactor>,
    /// Connections are made on first use, so that a gateway starts during an outage.
    idle: Mutex<Vec<Client>>,
    room: Semaphore,
    is_down: AtomicBool,
}

impl Postgres {
    pub fn new(url: Secret, redactor: Arc<Redactor>) -> Self {
        Self {
            connector: Connector::new(url, redactor.clone()),
            redactor,
            idle: Mutex::default(),
            room: Semaphore::new(CONNECTIONS),
            is_down: AtomicBool::new(false),
        }
    }

    /// As of the last query.
    pub fn is_up(&self) -> bool {
        !self.is_down.load(Ordering::Relaxed)
    }

    /// The names and values on a shelf, or just the one of that name.
    pub(super) async fn state(&self, shelf: &str, name: Option<&str>) -> io::Result<Vec<(String, Vec<u8>)>> {
        // A pooler can move a live connection to a standby.
        let select = "SELECT pg_is_in_recovery(), name, value FROM (SELECT) AS one
            LEFT JOIN sshgate_state ON shelf = $1 AND (name = $2 OR $2 IS NULL)";
        let rows = self.query(select, &[&shelf, &name]).await?;
        if rows.iter().any(|row| row.get(0)) {
            self.is_down.store(true, Ordering::Relaxed);
            self.idle.lock().clear();
            return Err(io::Error::other("the store cannot be used (it is a standby, which may not know of a lock)"));
        }
        Ok(rows.iter().filter_map(|row| Option::zip(row.get(1), row.get(2))).collect())
    }

    pub(super) async fn query(&self, sql: &str, parameters: Parameters<'_>) -> io::Result<Vec<Row>> {
        let rows = self.query_within(PATIENCE, sql, parameters).await;
        self.is_down.store(rows.is_err(), Ordering::Relaxed);
        rows
    }

    /// A connection is used again only if its query was answered.
    pub(super) async fn query_within(
        &self,
        patience: Duration,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> io::Result<Vec<Row>> {
        let typed: Vec<_> = parameters.iter().map(|value| (*value as &(dyn ToSql + Sync), value.sql_type())).collect();
        let query = async {
            let _turn = self.room.acquire().await?;
            let client = self.connection().await?;
            let rows = client.query_typed(sql, &typed).await?;
            self.idle.lock().push(client);
            Ok::<_, Failure>(rows)
        };
        let late = |_| Err(format!("no answer within {} s", patience.as_secs()).into());
        tokio::time::timeout(patience, query).await.unwrap_or_else(late).map_err(|error| {
            // The others most likely lead to the same server, and each would cost a call.
            self.idle.lock().clear();
            let cause = crate::web::causes(&*error);
            io::Error::other(format!("the store cannot be reached ({})", self.redactor.text(&cause)))
        })
    }

    async fn connection(&self) -> Result<Client, Failure> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|client| !client.is_closed());
        if let Some(client) = idle {
            return Ok(client);
        }
        let mut client = self.connector.connect().await?;
        migrate(&mut client).await?;
        Ok(client)
    }
}

/// Replicas that start together take turns. A role that may not change the schema can use a current one.
async fn migrate(client: &mut Client) -> Result<(), Failure> {
    let transaction = client.transaction().await?;
    transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('sshgate_schema'))").await?;
    let exists =
        "SELECT 1 FROM pg_tables WHERE tablename = 'sshgate_schema' AND schemaname = ANY (current_schemas(false))";
    let version: i32 = match transaction.query_typed_opt(exists, &[]).await? {
        Some(_) => transaction.query_typed_one("SELECT max(version) FROM sshgate_schema", &[]).await?.try_get(0)?,
        None => 0,
    };
    let newer = || format!("its schema has version {version}, which takes a newer sshgate");
    for (version, sql) in (version + 1..).zip(MIGRATIONS.get(version as usize..).ok_or_else(newer)?) {
        transaction.batch_execute(sql).await?;
        transaction.execute_typed("INSERT INTO sshgate_schema VALUES ($1)", &[(&version, Type::INT4)]).await?;
    }
    Ok(transaction.commit().await?)
}
