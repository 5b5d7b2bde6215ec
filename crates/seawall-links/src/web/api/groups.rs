use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Body, Id, Params};
use super::{Answer, AppState, Problem};
use crate::group::{self, Group};
use crate::link::WriteTransaction;
use crate::stats::{Period, Report, Subject};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupName {
    /// Up to 100 characters.
    name: String,
}

#[derive(Serialize, ToSchema)]
pub struct Groups {
    groups: Vec<Group>,
}

/// Create a group
#[utoipa::path(post, path = "/groups", tag = "groups", operation_id = "create_group",
    request_body = GroupName, responses((status = 201, body = Group), Problem))]
pub async fn create(
    State(app): AppState,
    Body(GroupName { name }): Body<GroupName>,
) -> Answer<(StatusCode, Json<Group>)> {
    let (mut write, _permit) = app.editor.begin(WriteTransaction::TO_ADD).await?;
    let group = group::create(&mut write, &name).await?;
    write.commit().await?;
    Ok((StatusCode::CREATED, Json(group)))
}

/// List all groups, by name
#[utoipa::path(get, path = "/groups", tag = "groups", operation_id = "list_groups",
    responses((status = 200, body = Groups), Problem))]
pub async fn list(State(app): AppState) -> Answer<Json<Groups>> {
    let groups = group::all(&mut app.database.connection().await?).await?;
    Ok(Json(Groups { groups }))
}

/// Read a group
#[utoipa::path(get, path = "/groups/{id}", tag = "groups", operation_id = "read_group",
    params(("id" = i64, Path)), responses((status = 200, body = Group), Problem))]
pub async fn read(State(app): AppState, Id(id): Id) -> Answer<Json<Group>> {
    let connection = &mut app.database.connection().await?;
    Ok(Json(group::by_id(connection, id).await?))
}

/// Rename a group
#[utoipa::path(patch, path = "/groups/{id}", tag = "groups", operation_id = "rename_group",
    params(("id" = i64, Path)), request_body = GroupName,
    responses((status = 200, body = Group), Problem))]
pub async fn rename(
    State(app): AppState,
    Id(id): Id,
    Body(GroupName { name }): Body<GroupName>,
) -> Answer<Json<Group>> {
    let (mut write, _permit) = app.editor.begin(WriteTransaction::TO_ADD).await?;
    let group = group::rename(&mut write, id, &name).await?;
    write.commit().await?;
    Ok(Json(group))
}

/// Delete a group
///
/// Its links stay, in no group.
#[utoipa::path(delete, path = "/groups/{id}", tag = "groups", operation_id = "delete_group",
    params(("id" = i64, Path)), responses((status = 204), Problem))]
pub async fn delete(State(app): AppState, Id(id): Id) -> Answer<StatusCode> {
    let (mut write, _permit) = app.editor.begin(WriteTransaction::TO_ADD).await?;
    group::delete(&mut write, id).await?;
    write.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Read a group's statistics
///
/// They are the sums for the links that are in it now.
#[utoipa::path(get, path = "/groups/{id}/stats", tag = "groups", operation_id = "group_stats",
    params(("id" = i64, Path), Period), responses((status = 200, body = Report), Problem))]
pub async fn stats(
    State(app): AppState,
    Id(id): Id,
    Params(period): Params<Period>,
) -> Answer<Json<Report>> {
    let connection = &mut app.database.connection().await?;
    let total = group::by_id(connection, id).await?.visits;
    let report = Report::read(connection, Subject::group(id), total, &period);
    Ok(Json(report.await?))
}
