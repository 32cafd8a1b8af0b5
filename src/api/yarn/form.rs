//! Hadoop's documents, in JSON and in XML. Both have one shape, in which an array is a repeated element.

use std::convert::Infallible;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use crate::api::extract::parse_body;
use crate::api::problem::ApiError;
use crate::model::from_json;
use crate::settings::nests_too_deep_at;

const PROLOGUE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;

/// JSON or XML. As an extractor, it is the form that the client accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Json,
    Xml,
}

/// A request's body. If it came as XML, it lacks the root's name, and its numbers are strings.
pub(super) struct Document(pub(super) Value);

impl Form {
    /// The form is XML only if the header names XML, and names it before JSON.
    fn named_by(name: HeaderName, headers: &HeaderMap) -> Self {
        let text = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
        if text.split("/json").next().is_some_and(|start| start.contains("/xml")) { Self::Xml } else { Self::Json }
    }

    /// A document whose root is named in JSON too.
    pub(super) fn wrapped(self, root: &str, content: Value) -> Response {
        self.bare(root, if self == Self::Json { json!({root: content}) } else { content })
    }

    pub(super) fn bare(self, root: &str, content: Value) -> Response {
        let mut text = String::from(if self == Self::Xml { PROLOGUE } else { "" });
        self.write(root, &content, &mut text);
        self.reply(text)
    }

    /// Each item is written as it is made, since a long list would take ten times the memory as one value.
    pub(super) fn list(self, root: &str, name: &str, items: impl Iterator<Item = Value>) -> Response {
        let mut items = items.peekable();
        if items.peek().is_none() {
            return self.wrapped(root, json!({}));
        }
        let (mut text, separator, end) = match self {
            Self::Json => (format!(r#"{{"{root}":{{"{name}":["#), ",", "]}}".into()),
            Self::Xml => (format!("{PROLOGUE}<{root}>"), "", format!("</{root}>")),
        };
        for (index, item) in items.enumerate() {
            text += if index > 0 { separator } else { "" };
            self.write(name, &item, &mut text);
        }
        self.reply(text + &end)
    }

    fn write(self, name: &str, value: &Value, text: &mut String) {
        match self {
            Self::Json => *text += &value.to_string(),
            Self::Xml => write_element(name, value, text),
        }
    }

    fn reply(self, text: String) -> Response {
        let kind = if self == Self::Json { "application/json;charset=utf-8" } else { "application/xml;charset=utf-8" };
        ([(header::CONTENT_TYPE, kind)], text).into_response()
    }
}

fn write_element(name: &str, value: &Value, xml: &mut String) {
    match value {
        Value::Array(items) => {
            for item in items {
                write_element(name, item, xml);
            }
        }
        Value::Object(fields) => {
            // These two have a Java subclass, which JSON gives as `type`.
            let class = value["type"].as_str().filter(|_| ["schedulerInfo", "queue"].contains(&name));
            let attributes =
                class.map(|it| format!(r#" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="{it}""#));
            *xml += &format!("<{name}{}>", attributes.unwrap_or_default());
            for (name, value) in fields.iter().filter(|(name, _)| class.is_none() || *name != "type") {
                write_element(name, value, xml);
            }
            *xml += &format!("</{name}>");
        }
        Value::String(text) => {
            // XML has no way to write these characters.
            let is_illegal =
                |it| matches!(it, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
            *xml += &format!("<{name}>{}</{name}>", quick_xml::escape::escape(text.replace(is_illegal, "\u{fffd}")));
        }
        other => *xml += &format!("<{name}>{other}</{name}>"),
    }
}

fn read_xml(bytes: &[u8]) -> Result<Value, String> {
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if has_bad_bytes {
        return Err("it is not UTF-8".into());
    }
    if nests_too_deep_at(&text).is_some() {
        return Err("its elements nest too deep".into());
    }
    let document = roxmltree::Document::parse(text.trim_start()).map_err(|error| error.to_string())?;
    Ok(read_element(document.root_element()))
}

fn read_element(element: roxmltree::Node<'_, '_>) -> Value {
    let mut fields = Map::new();
    for child in element.children().filter(roxmltree::Node::is_element) {
        match fields.entry(child.tag_name().name()).or_insert(Value::Null) {
            first @ Value::Null => *first = read_element(child),
            Value::Array(earlier) => earlier.push(read_element(child)),
            earlier => *earlier = Value::Array(vec![earlier.take(), read_element(child)]),
        }
    }
    let texts = element.children().filter(roxmltree::Node::is_text).filter_map(|node| node.text());
    if fields.is_empty() { texts.collect::<String>().into() } else { fields.into() }
}

impl<S: Send + Sync> FromRequestParts<S> for Form {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::named_by(header::ACCEPT, &parts.headers))
    }
}

impl<S: Send + Sync> FromRequest<S> for Document {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        /// A body is limited to this, since it takes many times its size once it is read as a tree.
        const MAX_BYTES: usize = 1 << 20;
        let form = Form::named_by(header::CONTENT_TYPE, request.headers());
        let not_xml = |cause| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not valid XML: {cause}"));
        let parse = move |bytes: &[u8]| {
            Ok(Self(if form == Form::Xml { read_xml(bytes).map_err(not_xml)? } else { from_json(bytes)? }))
        };
        parse_body(request, MAX_BYTES, parse).await
    }
}

/// Under these routes, turns a problem document into a `RemoteException`, with the status that Hadoop has for it.
pub(in crate::api) async fn with_hadoops_errors(request: Request, next: Next) -> Response {
    let form = request.uri().path().starts_with(super::BASE).then(|| Form::named_by(header::ACCEPT, request.headers()));
    let mut response = next.run(request).await;
    let Some((form, error)) = form.zip(response.extensions_mut().remove::<ApiError>()) else { return response };
    let (status, class) = match response.status().as_u16() {
        400 | 409 | 422 => (StatusCode::BAD_REQUEST, "org.apache.hadoop.yarn.webapp.BadRequestException"),
        401 => (response.status(), "org.apache.hadoop.security.authorize.AuthorizationException"),
        403 => (response.status(), "org.apache.hadoop.yarn.webapp.ForbiddenException"),
        404 => (response.status(), "org.apache.hadoop.yarn.webapp.NotFoundException"),
        _ => (response.status(), "org.apache.hadoop.yarn.exceptions.YarnException"),
    };
    let exception = json!({"exception": class.rsplit('.').next(), "message": error.detail, "javaClassName": class});
    let mut headers = std::mem::take(response.headers_mut());
    headers.remove(header::CONTENT_TYPE);
    headers.remove(header::CONTENT_LENGTH);
    (status, headers, form.wrapped("RemoteException", exception)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};

    #[test]
    fn xml_reads_back_as_it_was_written_and_damaged_xml_may_be_refused() {
        let value = json!({"entry": [{"key": "<&\"'>", "value": " é\n"}, {"key": "", "value": "]]>"}], "n": "1"});
        let mut xml = PROLOGUE.to_owned();
        write_element("root", &value, &mut xml);
        assert_eq!(read_xml(xml.as_bytes()), Ok(value));
        assert_mixed(damaged(xml.as_bytes(), 5000).map(|xml| read_xml(&xml).is_ok()));
        assert_eq!(read_xml("<a>".repeat(100_000).as_bytes()), Err("its elements nest too deep".into()));
    }

    #[test]
    fn what_xml_cannot_hold_is_replaced() {
        let mut xml = String::new();
        write_element("name", &"a\x01\x1b[0m".into(), &mut xml);
        assert_eq!(read_xml(xml.as_bytes()), Ok("a\u{fffd}\u{fffd}[0m".into()));
    }
}
