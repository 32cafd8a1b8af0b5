//! One XML file, and those it includes, as a list of definitions.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};

use super::{Finding, Origin, Property};

const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 256;
/// The parser recurses, so nesting is bounded before it starts.
const MAX_ELEMENT_DEPTH: usize = 64;

#[derive(Default)]
pub(super) struct Contents {
    pub(super) definitions: Vec<(String, Property)>,
    pub(super) warnings: Vec<Finding>,
}

pub(super) fn read(path: &Path) -> Result<Contents, Finding> {
    let unreadable =
        |error| Finding { origin: Origin::named(path.display()), message: format!("cannot be read: {error}") };
    let folder = path.parent().unwrap_or(Path::new("")).to_owned();
    let mut walk = Walk { folder, includes: 0, contents: Contents::default() };
    walk.file(path, &text_of(path).map_err(unreadable)?, 0)?;
    Ok(walk.contents)
}

/// A file's text, by its byte-order mark, else its declared encoding, else UTF-8. Bytes that are
/// not valid become U+FFFD, which is harmless in a comment and refused in a name or value.
fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 4 MiB"));
    }
    let mut reader = quick_xml::Reader::from_reader(bytes.as_slice());
    let encoding = match reader.read_event() {
        // A declaration that reads as ASCII is not in UTF-16, whatever it says.
        Ok(Event::Decl(declaration)) => declaration.encoder().map(Encoding::output_encoding),
        _ => quick_xml::encoding::detect_encoding(&bytes).map(|detected| detected.encoding()),
    };
    Ok(encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes).0.into_owned())
}

struct Walk {
    /// As in Hadoop, every relative `href` starts at the top-level file.
    folder: PathBuf,
    includes: usize,
    contents: Contents,
}

struct Source<'a> {
    path: &'a Path,
    line_starts: Vec<usize>,
    include_depth: usize,
}

impl Source<'_> {
    fn at_line(&self, line: u32, message: impl Into<String>) -> Finding {
        Finding {
            origin: Origin { source: self.path.display().to_string(), line: Some(line) },
            message: message.into(),
        }
    }

    fn at_byte(&self, offset: usize, message: impl Into<String>) -> Finding {
        self.at_line(self.line_starts.partition_point(|start| *start <= offset) as u32, message)
    }

    fn at(&self, node: Node<'_, '_>, message: impl Into<String>) -> Finding {
        self.at_byte(node.range().start, message)
    }
}

impl Walk {
    fn file(&mut self, path: &Path, text: &str, include_depth: usize) -> Result<(), Finding> {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let source = Source { path, line_starts, include_depth };
        if let Some(offset) = nests_too_deep_at(text) {
            return Err(source.at_byte(offset, format!("elements nest more than {MAX_ELEMENT_DEPTH} deep")));
        }
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text, options).map_err(|error| {
            use roxmltree::Error::{UnclosedRootNode, UnexpectedEndOfStream, UnknownEntityReference};
            match &error {
                UnknownEntityReference(name, at) => source.at_line(
                    at.row,
                    format!("&{name}; is not defined in this file. External entities are refused: use <xi:include>"),
                ),
                UnclosedRootNode | UnexpectedEndOfStream => source.at_byte(text.len(), "the XML ends too early"),
                _ => source.at_line(error.pos().row, format!("not well-formed XML: {error}")),
            }
        })?;
        self.element(document.root_element(), &source)
    }

    fn element(&mut self, node: Node<'_, '_>, source: &Source<'_>) -> Result<(), Finding> {
        match node.tag_name().name() {
            "property" => self.property(node, source),
            "include" => self.include(node, source),
            other => {
                if node.children().any(|child| child.tag_name().name() == "name") {
                    let message = format!("<{other}> is not <property>, so its setting is ignored");
                    self.contents.warnings.push(source.at(node, message));
                }
                self.children(node, source)
            }
        }
    }

    fn children(&mut self, node: Node<'_, '_>, source: &Source<'_>) -> Result<(), Finding> {
        node.children().filter(Node::is_element).try_for_each(|child| self.element(child, source))
    }

    fn property(&mut self, node: Node<'_, '_>, source: &Source<'_>) -> Result<(), Finding> {
        if node.children().any(|child| child.tag_name().name() == "property") {
            let message = "this <property> is ignored, since it holds another: is a </property> misplaced?";
            self.contents.warnings.push(source.at(node, message));
            return self.children(node, source);
        }
        let mut name = node.attribute("name").map(String::from);
        let mut value = node.attribute("value").map(String::from);
        let mut is_final = node.attribute("final") == Some("true");
        let mut place = node;
        for field in node.descendants().skip(1).filter(Node::is_element) {
            let text: String = field.descendants().filter(Node::is_text).filter_map(|piece| piece.text()).collect();
            match field.tag_name().name() {
                "name" if !text.is_empty() => (name, place) = (Some(text.trim().to_owned()), field),
                "value" if !text.is_empty() => value = Some(text),
                "final" => is_final = text == "true",
                "name" | "value" | "description" | "source" | "tag" => {}
                other if field.parent() == Some(node) && strsim::osa_distance(&other.to_lowercase(), "value") <= 1 => {
                    self.contents
                        .warnings
                        .push(source.at(field, format!("<{other}> is not <value>, so it is ignored")));
                }
                _ => {}
            }
        }
        let Some(name) = name else {
            self.contents.warnings.push(source.at(node, "this <property> has no <name>, so it is ignored"));
            return Ok(());
        };
        if name.contains('\u{FFFD}') || value.as_ref().is_some_and(|value| value.contains('\u{FFFD}')) {
            let message = format!("{name} has bytes that are not valid in the file's encoding: save the file as UTF-8");
            return Err(source.at(place, message));
        }
        self.contents.definitions.push((name, Property { value, origin: source.at(place, "").origin, is_final }));
        Ok(())
    }

    fn include(&mut self, node: Node<'_, '_>, source: &Source<'_>) -> Result<(), Finding> {
        let Some(href) = node.attribute("href") else { return Err(source.at(node, "this include has no href")) };
        self.includes += 1;
        if source.include_depth >= MAX_INCLUDE_DEPTH {
            let message =
                format!("includes nest more than {MAX_INCLUDE_DEPTH} deep at {href}: does a file include itself?");
            return Err(source.at(node, message));
        }
        if self.includes > MAX_INCLUDES {
            return Err(source.at(node, format!("more than {MAX_INCLUDES} files are included")));
        }
        let path = match url::Url::parse(href) {
            Ok(url) => url
                .to_file_path()
                .map_err(|()| source.at(node, format!("only local files can be included, not {href}")))?,
            Err(_) => self.folder.join(href),
        };
        let fallback = node.children().find(|child| child.tag_name().name() == "fallback");
        match (text_of(&path), fallback) {
            (Ok(text), _) => self.file(&path, &text, source.include_depth + 1),
            (Err(error), Some(fallback)) if error.kind() == io::ErrorKind::NotFound => self.children(fallback, source),
            (Err(error), _) => Err(source.at(node, format!("cannot include {}: {error}", path.display()))),
        }
    }
}

/// The offset, if there is one, at which elements nest deeper than the parser should go.
pub(crate) fn nests_too_deep_at(text: &str) -> Option<usize> {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut depth = 0_usize;
    while depth <= MAX_ELEMENT_DEPTH {
        match reader.read_event() {
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) | Err(_) => return None,
            Ok(_) => {}
        }
    }
    Some(reader.buffer_position() as usize)
}
