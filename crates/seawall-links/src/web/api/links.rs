use std::fmt;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::home::Home;
use super::input::{self, Body, Id, Params};
use super::shapes::{Link, LinkChange, NewLink};
use super::{Answer, AppState, Problem};
use crate::editor::Saved;
use crate::error::{Error, invalid};
use crate::group;
use crate::link;
use crate::link::idempotency::RequestId;
use crate::link::search::Search;
use crate::stats::{Period, Report, Subject};

const LARGEST_BATCH: usize = 1000;
const USUAL_PAGE: u16 = 50;
const LARGEST_PAGE: u16 = 500;

#[derive(Serialize, ToSchema)]
pub struct Delivery {
    /// True if Redis was away: the change is stored, and other processes will hear of it later.
    pending: bool,
}

#[derive(Serialize, ToSchema)]
pub struct SavedLink {
    #[serde(flatten)]
    link: Link,
    #[serde(flatten)]
    delivery: Delivery,
}

impl SavedLink {
    fn new(link: link::Link, pending: bool, home: &Home) -> Json<Self> {
        Json(Self {
            link: Link::new(link, home),
            delivery: Delivery { pending },
        })
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(
    dead_code,
    reason = "it only describes the header in the OpenAPI document"
)]
struct IdempotencyKey {
    /// Any unique text. Sent again within a day with the same body, it creates nothing new.
    #[param(rename = "Idempotency-Key")]
    key: Option<String>,
}

/// Create a link
#[utoipa::path(post, path = "/links", tag = "links", operation_id = "create_link",
    params(IdempotencyKey), request_body = NewLink, responses((status = 201, body = SavedLink), Problem))]
pub async fn create(
    State(app): AppState,
    home: Home,
    Extension(request): Extension<Option<RequestId>>,
    Body(new): Body<NewLink>,
) -> Answer<(StatusCode, Json<SavedLink>)> {
    let drafts = vec![new.into_draft()?];
    let mut saved = app.editor.create(drafts, request, &home.url.0).await?;
    let link = SavedLink::new(saved.value.remove(0)?, saved.is_pending, &home);
    Ok((StatusCode::CREATED, link))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[schema(value_type = Vec<NewLink>, max_items = 1000)]
    #[serde(deserialize_with = "bounded_list")]
    links: Vec<Box<RawValue>>,
}

/// Stops at the limit, because a list of millions of tiny items would take far more memory than
/// its text.
fn bounded_list<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Box<RawValue>>, D::Error> {
    struct List;

    impl<'de> de::Visitor<'de> for List {
        type Value = Vec<Box<RawValue>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of links")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let items = std::iter::from_fn(|| items.next_element().transpose());
            let list: Self::Value = items.take(LARGEST_BATCH + 1).collect::<Result<_, _>>()?;
            let too_long =
                || de::Error::custom(format!("a batch has at most {LARGEST_BATCH} links"));
            (list.len() <= LARGEST_BATCH)
                .then_some(list)
                .ok_or_else(too_long)
        }
    }

    json.deserialize_seq(List)
}

#[derive(Serialize, ToSchema)]
pub struct BatchResults {
    /// One for each link, in order.
    results: Vec<BatchResult>,
    #[serde(flatten)]
    delivery: Delivery,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum BatchResult {
    Created { status: u16, link: Link },
    Refused { status: u16, error: String },
}

/// Create many links
///
/// Each gets the status that it would get alone. Those that are refused don't stop the others.
#[utoipa::path(post, path = "/links/batch", tag = "links", operation_id = "create_links",
    params(IdempotencyKey), request_body = Batch, responses((status = 200, body = BatchResults), Problem))]
pub async fn create_many(
    State(app): AppState,
    home: Home,
    Extension(request): Extension<Option<RequestId>>,
    Body(batch): Body<Batch>,
) -> Answer<Json<BatchResults>> {
    let mut drafts = Vec::with_capacity(batch.links.len());
    let read = |json: &RawValue| input::parse_json::<NewLink>(json.get().as_bytes())?.into_draft();
    let refusals: Vec<Option<Error>> = (batch.links.iter())
        .map(|json| read(json).map(|draft| drafts.push(draft)).err())
        .collect();

    let Saved { value, is_pending } = app.editor.create(drafts, request, &home.url.0).await?;
    let mut outcomes = value.into_iter();
    let results = refusals
        .into_iter()
        .filter_map(|refusal| refusal.map(Err).or_else(|| outcomes.next()))
        .map(|outcome| match outcome.map_err(Problem::from) {
            Ok(link) => BatchResult::Created {
                status: StatusCode::CREATED.as_u16(),
                link: Link::new(link, &home),
            },
            Err(Problem { status, error }) => BatchResult::Refused {
                status: status.as_u16(),
                error,
            },
        });
    Ok(Json(BatchResults {
        results: results.collect(),
        delivery: Delivery {
            pending: is_pending,
        },
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Up to 10 words, each of which must be in the short URL, the title or the target.
    q: Option<String>,
    /// A group's name.
    group: Option<String>,
    /// The page's size: 1 to 500, by default 50.
    limit: Option<u16>,
    /// `next` of the page before.
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema, Default)]
pub struct Page {
    links: Vec<Link>,
    /// The next page's `cursor`, or `null` on the last page.
    next: Option<i64>,
}

/// Search links, newest first
#[utoipa::path(get, path = "/links", tag = "links", operation_id = "search_links",
    params(Filter), responses((status = 200, body = Page), Problem))]
pub async fn search(
    State(app): AppState,
    home: Home,
    Params(filter): Params<Filter>,
) -> Answer<Json<Page>> {
    let limit = filter.limit.unwrap_or(USUAL_PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(invalid!("limit must be 1 to {LARGEST_PAGE}").into());
    }
    let connection = &mut app.database.connection().await?;
    let group_id = match link::field::group(&filter.group.unwrap_or_default())?.as_str() {
        "" => None,
        name => match group::id_of(connection, name).await? {
            None => return Ok(Json::default()),
            id => id,
        },
    };
    let search = Search {
        words: &filter.q.unwrap_or_default(),
        default_domain: &home.default_domain(),
        group_id,
        cursor: filter.cursor,
        limit: limit.into(),
    };
    let (links, next) = search.run(connection).await?;
    let links = links.into_iter().map(|link| Link::new(link, &home));
    let links = links.collect();
    Ok(Json(Page { links, next }))
}

/// Read a link
///
/// It waits for an edit that is under way, so every redirect already agrees with its answer.
#[utoipa::path(get, path = "/links/{id}", tag = "links", operation_id = "read_link",
    params(("id" = i64, Path)), responses((status = 200, body = Link), Problem))]
pub async fn read(State(app): AppState, home: Home, Id(id): Id) -> Answer<Json<Link>> {
    Ok(Json(Link::new(app.editor.read(id).await?, &home)))
}

/// Change a link
#[utoipa::path(patch, path = "/links/{id}", tag = "links", operation_id = "edit_link",
    params(("id" = i64, Path)), request_body = LinkChange,
    responses((status = 200, body = SavedLink), Problem))]
pub async fn edit(
    State(app): AppState,
    home: Home,
    Id(id): Id,
    Body(change): Body<LinkChange>,
) -> Answer<Json<SavedLink>> {
    let saved = app
        .editor
        .edit(id, &home.url.0, |link| change.apply(link))
        .await?;
    Ok(SavedLink::new(saved.value, saved.is_pending, &home))
}

/// Delete a link and its statistics
#[utoipa::path(delete, path = "/links/{id}", tag = "links", operation_id = "delete_link",
    params(("id" = i64, Path)),
    responses((status = 204), (status = 202, body = Delivery), Problem))]
pub async fn delete(State(app): AppState, Id(id): Id) -> Answer<Response> {
    Ok(match app.editor.delete(id).await?.is_pending {
        false => StatusCode::NO_CONTENT.into_response(),
        true => (StatusCode::ACCEPTED, Json(Delivery { pending: true })).into_response(),
    })
}

/// Read a link's statistics
#[utoipa::path(get, path = "/links/{id}/stats", tag = "links", operation_id = "link_stats",
    params(("id" = i64, Path), Period), responses((status = 200, body = Report), Problem))]
pub async fn stats(
    State(app): AppState,
    Id(id): Id,
    Params(period): Params<Period>,
) -> Answer<Json<Report>> {
    let connection = &mut app.database.connection().await?;
    let total = link::by_id(connection, id).await?.visits;
    let report = Report::read(connection, Subject::link(id), total, &period);
    Ok(Json(report.await?))
}
