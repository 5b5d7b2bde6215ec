//! Remembers which links a call has created, so that sending it again creates no more.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Link, by_ids};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::Result;
use crate::time::Day;

/// A hash that is the same each time a client asks for the same link.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(i64);

impl RequestId {
    pub fn of(parts: &[&[u8]]) -> Self {
        (parts.iter()).fold(Self(0), |id, part| id.with(part))
    }

    /// The id of the link at this place in a batch.
    pub fn of_item(self, place: usize) -> Self {
        self.with(&(place as u64).to_le_bytes())
    }

    fn with(self, part: &[u8]) -> Self {
        Self(xxh3_64_with_seed(part, self.0.cast_unsigned()).cast_signed())
    }
}

/// The links that these requests have created before, unless they have been deleted since.
pub async fn find(
    connection: &mut dyn Connection,
    requests: &[RequestId],
) -> Result<HashMap<RequestId, Link>> {
    let mut request_of_link = HashMap::<i64, i64>::new();
    for requests in requests.chunks(ROWS_PER_STATEMENT) {
        let read = Sql::new("SELECT link_id, request FROM link_requests WHERE request");
        let read = read.among(requests.iter().map(|request| request.0));
        request_of_link.extend(read.all::<(i64, i64)>(connection).await?);
    }
    let ids: Vec<i64> = request_of_link.keys().copied().collect();
    let links = by_ids(connection, &ids).await?.into_iter();
    Ok((links.map(|link| (RequestId(request_of_link[&link.id]), link))).collect())
}

/// Stores the id of the link that each request has created.
pub async fn record(connection: &mut dyn Connection, created: &[(RequestId, i64)]) -> Result<()> {
    for created in created.chunks(ROWS_PER_STATEMENT) {
        Sql::new("INSERT INTO link_requests (request, link_id, day) VALUES ")
            .each(created, "(?,?,?)", |sql, (request, link_id)| {
                sql.bind(request.0).bind(link_id).bind(Day::today())
            })
            .run(connection)
            .await?;
    }
    Ok(())
}
