use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::input::{Body, Home, Id, Params};
use super::shapes::{Link, LinkChange, NewLink};
use super::{Answer, AppState, Problem};
use crate::editor::Saved;
use crate::error::{Error, invalid};
use crate::group;
use crate::link::{self, Search};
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

/// Create a link
#[utoipa::path(post, path = "/links", tag = "links", operation_id = "create_link",
    request_body = NewLink, responses((status = 201, body = SavedLink), Problem))]
pub async fn create(
    State(app): AppState,
    home: Home,
    Body(new): Body<NewLink>,
) -> Answer<(StatusCode, Json<SavedLink>)> {
    let mut saved = app
        .editor
        .create(vec![new.into_draft(&home)?], home.host())
        .await?;
    let link = SavedLink::new(saved.value.remove(0)?, saved.is_pending, &home);
    Ok((StatusCode::CREATED, link))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[schema(value_type = Vec<NewLink>, max_items = 1000)]
    links: Vec<Box<RawValue>>,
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
    request_body = Batch, responses((status = 200, body = BatchResults), Problem))]
pub async fn create_many(
    State(app): AppState,
    home: Home,
    Body(batch): Body<Batch>,
) -> Answer<Json<BatchResults>> {
    if batch.links.len() > LARGEST_BATCH {
        return Err(invalid!("a batch has at most {LARGEST_BATCH} links").into());
    }
    let mut drafts = Vec::with_capacity(batch.links.len());
    let read = |json: &RawValue| {
        let new = serde_json::from_str::<NewLink>(json.get());
        new.map_err(|fault| invalid!("{fault}"))?.into_draft(&home)
    };
    let refusals: Vec<Option<Error>> = (batch.links.iter())
        .map(|json| read(json).map(|draft| drafts.push(draft)).err())
        .collect();

    let Saved { value, is_pending } = app.editor.create(drafts, home.host()).await?;
    let mut verdicts = value.into_iter();
    let results = refusals
        .into_iter()
        .filter_map(|refusal| refusal.map(Err).or_else(|| verdicts.next()))
        .map(|verdict| match verdict.map_err(Problem::from) {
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
    let connection = &mut *app.database.connection().await?;
    let group_id = match link::field::group(&filter.group.unwrap_or_default())?.as_str() {
        "" => None,
        name => match group::id_of(connection, name).await? {
            None => return Ok(Json::default()),
            id => id,
        },
    };
    let search = Search {
        words: &home.shorten_words(&filter.q.unwrap_or_default()),
        group_id,
        before_id: filter.cursor.unwrap_or(i64::MAX),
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
        .edit(id, home.host(), |link| change.apply(link, &home))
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
    let connection = &mut *app.database.connection().await?;
    let total = link::by_id(connection, id).await?.visits;
    let report = Report::read(connection, Subject::link(id), total, &period);
    Ok(Json(report.await?))
}
