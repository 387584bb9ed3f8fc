//! Argument schemas that the strictest clients accept, and arguments read leniently against them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use crate::text::{advice, excerpt};

pub const SERVER: &str = "connectionName";
pub const REASON: &str = "reason";
pub const TARGETS: &str = "targets";

/// Names that ssh-mcp's clients send.
const ALIASES: [(&str, &str); 5] = [
    ("cmdString", "command"),
    ("directory", "cwd"),
    ("direction", "type"),
    ("localAddr", "localAddress"),
    ("remoteAddr", "remoteAddress"),
];

/// One `type` for each property, and no `$schema`, `$ref`, null or format.
pub fn flat<A: JsonSchema>(takes_targets: bool) -> Map<String, Value> {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generated = settings.with_transform(RecursiveTransform(flatten)).into_generator().into_root_schema_for::<A>();
    let mut schema = generated.as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !matches!(key.as_str(), "title" | "description"));
    let properties = schema.entry("properties").or_insert(json!({}));
    if takes_targets {
        let about = "Several servers: names, globs or tag:NAME";
        properties[TARGETS] = json!({"type": "array", "items": {"type": "string"}, "description": about});
    }
    properties[SERVER] = json!({"type": "string", "description": "Default: the first server"});
    properties[REASON] = json!({"type": "string", "description": "For the audit log"});
    schema
}

fn flatten(schema: &mut Schema) {
    schema.remove("format");
    if schema.get("default").is_some_and(|default| matches!(default, Value::Null | Value::Bool(false))) {
        schema.remove("default");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        schema.insert("type".to_owned(), only);
    }
}

/// Drops nulls, takes `"true"` and `"5"` for what they spell, and names any argument that does not fit.
pub fn conform(args: &mut Map<String, Value>, schema: &Map<String, Value>) -> Result<(), String> {
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else { return Ok(()) };
    args.retain(|_, value| !value.is_null());
    for (alias, name) in ALIASES {
        if properties.contains_key(name)
            && !args.contains_key(name)
            && let Some(value) = args.remove(alias)
        {
            args.insert(name.to_owned(), value);
        }
    }
    // Go clients send an unset time or choice as an empty string.
    let takes_text = |property: &Value| property["type"] == "string" && property.get("enum").is_none();
    args.retain(|name, value| value != "" || properties.get(name).is_none_or(takes_text));
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let missing = required.filter_map(Value::as_str).find(|name| !args.contains_key(*name));
    for (name, value) in args {
        let Some(Value::Object(property)) = properties.get(name) else {
            let advice = match missing {
                Some(missing) => format!(", and `{missing}` is missing"),
                None => advice(name, &properties.keys().map(String::as_str).collect::<Vec<_>>()),
            };
            return Err(format!("unknown argument `{}`{advice}", excerpt(name)));
        };
        if name == "signal" && value.is_number() {
            *value = value.to_string().into();
        }
        conform_value(value, property).map_err(|problem| format!("argument `{name}`: {problem}"))?;
    }
    Ok(())
}

fn conform_value(value: &mut Value, schema: &Map<String, Value>) -> Result<(), String> {
    let expected = schema.get("type").and_then(Value::as_str).unwrap_or_default();
    if let Some(text) = value.as_str().filter(|_| expected != "string") {
        // Every argument that may have a fraction is a time, which ssh-mcp's clients write as `1m30s`.
        let seconds =
            || crate::text::duration(text).filter(|_| expected == "number").map(|time| json!(time.as_secs_f64()));
        if !crate::json::fits(text.as_bytes()) {
            return Err(crate::json::limits());
        }
        *value = serde_json::from_str(text).ok().or_else(seconds).unwrap_or_default();
    }
    if let Some(whole) =
        value.as_f64().filter(|number| expected == "integer" && value.is_f64() && number.fract() == 0.0)
    {
        *value = json!(whole as i64);
    }
    let minimum = schema.get("minimum").and_then(Value::as_f64);
    match (expected, value) {
        (_, Value::Number(number)) if minimum.is_some() && number.as_f64() < minimum => {
            Err(format!("must be at least {}", schema["minimum"]))
        }
        ("integer", Value::Number(number)) if !number.is_f64() => Ok(()),
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => Ok(()),
        ("object", Value::Object(fields)) => conform(fields, schema),
        ("array", Value::Array(items)) => match schema.get("items").and_then(Value::as_object) {
            Some(item) => items.iter_mut().try_for_each(|value| conform_value(value, item)),
            None => Ok(()),
        },
        _ => Err(format!("must be of type {expected}")),
    }
}
