//! `/openapi.json`: the routes' own descriptions, with what they all share.

use axum::Json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use crate::model::Problem;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Mitten", description = "A pool's jobs. The routes under /ws/v1/cluster are as Hadoop describes them."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Shared;

pub(super) async fn document() -> Json<OpenApi> {
    let mut document = <Shared as utoipa::OpenApi>::openapi().merge_from(super::described_routes().into_openapi());
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("`detail` names the cause.").content("application/problem+json", problem);
    let problem = problem.build();
    for path in document.paths.paths.values_mut() {
        let methods = [&mut path.get, &mut path.head, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete];
        for operation in methods.into_iter().flatten() {
            operation.responses.responses.extend(["4XX", "503"].map(|status| (status.into(), problem.clone().into())));
        }
    }
    Json(document)
}
