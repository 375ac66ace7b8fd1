//! YAML. The parser says where each entry stands, and a change replaces just those characters.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span};
use serde_json::{Value, json};

use super::{Syntax, nested};

const MAX_DEPTH: usize = 100;

pub struct Yaml;

impl Syntax for Yaml {
    fn read(&self, text: &str) -> Result<Value> {
        Ok(parse(text)?.value())
    }

    fn set(&self, text: &str, path: &[&str], value: &Value) -> Result<String> {
        let root = parse(text)?;
        let steps = root.follow(path)?;
        let node = steps.last().map_or(&root, |(table, at)| &table.entries[*at].node);
        let new = nested(&path[steps.len()..], value);
        let (range, written) = match (&node.shape, steps.last()) {
            (Shape::Table, _) if steps.len() < path.len() => {
                let merges = node.entries.iter().any(|entry| entry.key == "<<");
                ensure!(!merges, "`{}` may come from a `<<` merge", path[steps.len()]);
                node.append(text, &new)
            }
            (_, Some(&(table, at))) => table.replace(text, at, &new),
            (_, None) => (text.len()..text.len(), block(&new, 0)),
        };
        Ok(splice(text, range, &written))
    }

    fn remove(&self, text: &str, path: &[&str]) -> Result<String> {
        let root = parse(text)?;
        let mut steps = root.follow(path)?;
        let (table, at) = steps.pop().context("it is not there")?;
        let mut range = table.extent(text, at);
        for (table, at) in steps.into_iter().rev().take_while(|_| !table.is_flow) {
            let whole = table.extent(text, at);
            let rest =
                [&text[whole.start..range.start], &text[range.end.min(whole.end)..whole.end]];
            if rest.concat().trim() != format!("{}:", table.entries[at].key) {
                break;
            }
            range = whole;
        }
        Ok(splice(text, range, ""))
    }
}

struct Node {
    shape: Shape,
    /// A block's end is where whatever follows it starts, and a flow's is its closing bracket.
    span: Range<usize>,
    is_flow: bool,
    entries: Vec<Entry>,
}

enum Shape {
    /// Text of any type, or null. An alias counts as text, so that nothing is changed through it.
    Scalar(Value),
    List,
    Table,
}

struct Entry {
    /// Empty in a list.
    key: String,
    start: usize,
    node: Node,
}

type Change = (Range<usize>, String);

impl Node {
    fn value(&self) -> Value {
        let entries = self.entries.iter();
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List => entries.map(|entry| entry.node.value()).collect(),
            Shape::Table => entries.map(|entry| (entry.key.clone(), entry.node.value())).collect(),
        }
    }

    /// Each table on the path with the entry taken, as far as the path exists.
    fn follow(&self, path: &[&str]) -> Result<Vec<(&Self, usize)>> {
        let (mut steps, mut table) = (Vec::new(), self);
        for key in path {
            let mut found = (0..table.entries.len()).filter(|&at| table.entries[at].key == *key);
            let Some(at) = found.next() else { break };
            ensure!(found.next().is_none(), "`{key}` is there twice");
            steps.push((table, at));
            table = &table.entries[at].node;
        }
        Ok(steps)
    }

    /// In a block, an entry's whole lines, less the blanks and comments that lead to the next. In a
    /// flow, the entry and one comma.
    fn extent(&self, text: &str, at: usize) -> Range<usize> {
        let start = self.entries[at].start;
        let next = self.entries.get(at + 1).map_or(self.span.end, |next| next.start);
        if self.is_flow {
            let comma = text[..start].trim_end().strip_suffix(',');
            return comma.filter(|_| next == self.span.end).map_or(start, str::len)..next;
        }
        let (start, mut end) = (line_start(text, start), line_start(text, next));
        while let Some(line) = text[start..end.max(start)].split_inclusive('\n').next_back() {
            let is_outer = line.trim().starts_with('#') && indent(line) <= indent(&text[start..]);
            if !is_outer && !line.trim().is_empty() {
                break;
            }
            end -= line.len();
        }
        start..end.max(start)
    }

    /// `new` is a table of the entries to add.
    fn append(&self, text: &str, new: &Value) -> Change {
        if self.is_flow {
            let before = text[..self.span.end].trim_end();
            let comma = if before.ends_with(['{', '[', ',']) { "" } else { ", " };
            return (before.len()..before.len(), format!("{comma}{}", flow_entries(new)));
        }
        let last = self.extent(text, self.entries.len() - 1);
        (last.end..last.end, block(new, indent(&text[last])))
    }

    fn replace(&self, text: &str, at: usize, value: &Value) -> Change {
        let (Entry { key, start, node }, range) = (&self.entries[at], self.extent(text, at));
        let entry = nested(&[key], value);
        if self.is_flow {
            let end = text[..range.end].trim_end().trim_end_matches(',').len();
            return (*start..end, flow_entries(&entry));
        }
        let (first, depth) = (line_end(text, range.start), indent(&text[range.clone()]));
        let is_bare =
            text[*start..first].split('#').next().is_some_and(|it| it.trim().ends_with(':'));
        match &node.shape {
            // Where it can, the line stays, and its comment with it.
            Shape::Scalar(Value::Null) if is_bare && !value.is_string() => {
                (first..first, block(value, depth + 2))
            }
            Shape::Scalar(_) if !node.span.is_empty() && node.span.end < first => {
                (node.span.clone(), flow(value))
            }
            _ => (range, block(&entry, depth)),
        }
    }
}

fn parse(text: &str) -> Result<Node> {
    let mut events = Parser::new_from_str(text).collect::<Result<Vec<_>, _>>()?;
    let documents = events.iter().filter(|(event, _)| matches!(event, Event::DocumentStart(_)));
    ensure!(documents.count() <= 1, "it holds more than one document");
    events.retain(|(event, _)| !matches!(event, Event::StreamStart | Event::DocumentStart(_)));
    let lines = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    Reader { text, lines, events: &events }.node(0)
}

struct Reader<'a> {
    text: &'a str,
    /// Where each starts.
    lines: Vec<usize>,
    events: &'a [(Event<'a>, Span)],
}

impl Reader<'_> {
    fn node(&mut self, depth: usize) -> Result<Node> {
        ensure!(depth < MAX_DEPTH, "it is nested too deeply");
        let (event, span) = self.events.split_off_first().context("it ends too soon")?;
        let mut span = self.offset(span.start)..self.offset(span.end);
        let shape = match event {
            Event::MappingStart(..) => Shape::Table,
            Event::SequenceStart(..) => Shape::List,
            Event::Scalar(text, ScalarStyle::Plain, ..) if ["", "~", "null"].contains(&&**text) => {
                Shape::Scalar(Value::Null)
            }
            Event::Scalar(text, ..) => Shape::Scalar(json!(text)),
            Event::Alias(anchor) => Shape::Scalar(json!(format!("*{anchor}"))),
            Event::StreamEnd => Shape::Scalar(Value::Null),
            _ => bail!("it is not laid out as settings are"),
        };
        let mut entries = Vec::new();
        while let (Shape::Table | Shape::List, [(event, next), ..]) = (&shape, self.events) {
            let start = self.offset(next.start);
            if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
                (span.end, self.events) = (start, &self.events[1..]);
                break;
            }
            let key = match shape {
                Shape::Table => self.node(depth + 1)?.value().as_str().unwrap_or("?").to_owned(),
                _ => String::new(),
            };
            entries.push(Entry { key, start, node: self.node(depth + 1)? });
        }
        let is_flow = self.text[span.start..].starts_with(['{', '[']) || entries.is_empty();
        Ok(Node { shape, span, is_flow, entries })
    }

    fn offset(&self, marker: Marker) -> usize {
        let line = self.lines.get(marker.line() - 1).copied().unwrap_or(self.text.len());
        let column = self.text[line..].char_indices().nth(marker.col());
        column.map_or(self.text.len(), |(at, _)| line + at)
    }
}

/// A table or a list, an entry a line.
fn block(value: &Value, depth: usize) -> String {
    let margin = " ".repeat(depth);
    let items = value.as_array().into_iter().flatten();
    let items = items.map(|item| format!("{margin}- {}\n", flow(item)));
    let entries = value.as_object().into_iter().flatten().map(|(key, value)| match value {
        Value::String(_) => format!("{margin}{key}: {}\n", flow(value)),
        _ => format!("{margin}{key}:\n{}", block(value, depth + 2)),
    });
    items.chain(entries).collect()
}

/// JSON's strings are YAML's too.
fn flow(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{{}}}", flow_entries(value)),
        Value::Array(_) => format!("[{}]", flow_entries(value)),
        _ => value.to_string(),
    }
}

fn flow_entries(value: &Value) -> String {
    let items = value.as_array().into_iter().flatten().map(flow);
    let entries = value.as_object().into_iter().flatten();
    let entries = entries.map(|(key, value)| format!("{key}: {}", flow(value)));
    items.chain(entries).collect::<Vec<_>>().join(", ")
}

fn splice(text: &str, range: Range<usize>, new: &str) -> String {
    [&text[..range.start], new, &text[range.end..]].concat()
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}
