//! A JSON or YAML file as a tree in which every number keeps its spelling, so that `1.10` and `007` stay what they are.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};

use anyhow::{Context as _, Result, bail, ensure};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

/// No job is nested deeper.
const MAX_DEPTH: usize = 32;
/// The most that a file's aliases may repeat in all. A few lines of aliases could otherwise fill the memory.
const MAX_REPEATED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node {
    Null,
    Text(String),
    /// A number or a boolean, as JSON.
    Literal(String),
    List(Vec<Node>),
    /// A key that is there twice is kept twice, so that it can be refused later.
    Map(Vec<(String, Node)>),
}

impl Node {
    /// Decides what YAML means by a text without quotes.
    pub(super) fn plain(text: String) -> Self {
        match &*text {
            "true" | "false" => Self::Literal(text),
            _ if text.starts_with(|it: char| it == '-' || it.is_ascii_digit())
                && serde_json::from_str::<IgnoredAny>(&text).is_ok() =>
            {
                Self::Literal(text)
            }
            _ => Self::Text(text),
        }
    }

    /// The text must be valid JSON.
    pub(super) fn of_json(json: &str, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, "it is nested too deeply");
        let inner = |raw: &RawValue| Self::of_json(raw.get(), depth + 1);
        Ok(match json.trim_start().as_bytes().first() {
            Some(b'"') => Self::Text(serde_json::from_str(json)?),
            Some(b'[') => {
                Self::List(serde_json::from_str::<Vec<_>>(json)?.into_iter().map(inner).collect::<Result<_>>()?)
            }
            Some(b'{') => {
                let Entries(entries) = serde_json::from_str(json)?;
                Self::Map(entries.into_iter().map(|(key, raw)| Ok((key, inner(raw)?))).collect::<Result<_>>()?)
            }
            Some(b'n') => Self::Null,
            _ => Self::Literal(json.into()),
        })
    }

    pub(super) fn of_yaml(text: &str) -> Result<Self> {
        let mut reader = Yaml { parser: Parser::new_from_str(text), anchors: BTreeMap::new(), repeated_bytes: 0 };
        let mut documents = Vec::new();
        while let Some(document) = reader.next_node(0).context("not valid YAML")? {
            documents.extend(Some(document).filter(|document| *document != Self::Null));
        }
        ensure!(documents.len() <= 1, "it has {} documents, and a job is one", documents.len());
        documents.pop().context("it is empty")
    }
}

impl fmt::Display for Node {
    /// Writes the node as JSON.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Text(text) => write!(f, "{}", quoted(text)),
            Self::Literal(json) => f.write_str(json),
            Self::List(items) => {
                f.write_char('[')?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", comma(index)))?;
                f.write_char(']')
            }
            Self::Map(entries) => {
                f.write_char('{')?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), quoted(key))?;
                }
                f.write_char('}')
            }
        }
    }
}

struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

struct Yaml<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Node>,
    repeated_bytes: usize,
}

impl Yaml<'_> {
    /// `None` at the end of a list, of a map, or of the file.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node>> {
        ensure!(depth <= MAX_DEPTH, "it is nested too deeply");
        let (anchor, node) = loop {
            let (event, mark) = self.parser.next_token()?;
            break match event {
                Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => continue,
                Event::StreamEnd | Event::SequenceEnd | Event::MappingEnd => return Ok(None),
                Event::Scalar(_, _, _, Some(tag)) if tag.suffix != "str" => {
                    bail!("line {}: a text that starts with ! needs quotes", mark.line())
                }
                Event::Scalar(text, TScalarStyle::Plain, anchor, None) => match &*text {
                    "" | "~" | "null" => (anchor, Node::Null),
                    _ => (anchor, Node::plain(text)),
                },
                Event::Scalar(text, _, anchor, _) => (anchor, Node::Text(text)),
                Event::SequenceStart(anchor, _) => {
                    let items = std::iter::from_fn(|| self.next_node(depth + 1).transpose());
                    (anchor, Node::List(items.collect::<Result<_>>()?))
                }
                Event::MappingStart(anchor, _) => (anchor, self.rest_of_map(depth, mark.line())?),
                Event::Alias(anchor) => {
                    let node = self.anchors.get(&anchor).context("an alias is inside what it names")?;
                    self.repeated_bytes += node.to_string().len();
                    ensure!(self.repeated_bytes <= MAX_REPEATED_BYTES, "its aliases come to over 16 MiB");
                    (0, node.clone())
                }
            };
        };
        if anchor > 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn rest_of_map(&mut self, depth: usize, line: usize) -> Result<Node> {
        let (mut entries, mut merged) = (Vec::<(String, Node)>::new(), Vec::new());
        while let Some(key) = self.next_node(depth + 1)? {
            let (Node::Text(key) | Node::Literal(key)) = key else {
                bail!("line {line}: a text that starts with {{ or [ needs quotes")
            };
            ensure!(
                entries.iter().all(|(other, _)| *other != key),
                "line {line}: {key} is set twice in what starts here"
            );
            match self.next_node(depth + 1)?.unwrap_or(Node::Null) {
                Node::List(maps) if key == "<<" => merged.extend(maps),
                map if key == "<<" => merged.push(map),
                value => entries.push((key, value)),
            }
        }
        for map in merged {
            let Node::Map(inherited) = map else { bail!("line {line}: << takes a map, or a list of maps") };
            for (key, value) in inherited {
                if entries.iter().all(|(own, _)| *own != key) {
                    entries.push((key, value));
                }
            }
        }
        Ok(Node::Map(entries))
    }
}
