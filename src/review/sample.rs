//! What can be told about a regex from its structure.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

const MAX_SAMPLES: usize = 16;

/// A few short texts that the pattern is meant to match, one for each alternative.
pub fn samples(pattern: &str) -> Vec<String> {
    regex_syntax::parse(pattern).map(|hir| spell(&hir)).unwrap_or_default()
}

fn spell(hir: &Hir) -> Vec<String> {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![String::new()],
        HirKind::Literal(literal) => vec![String::from_utf8_lossy(&literal.0).into_owned()],
        HirKind::Class(class) => {
            let ranges: Vec<_> = match class {
                Class::Unicode(class) => class.iter().map(|range| range.start()..=range.end()).collect(),
                Class::Bytes(class) => {
                    class.iter().map(|range| char::from(range.start())..=char::from(range.end())).collect()
                }
            };
            let holds = |c: &char| ranges.iter().any(|range| range.contains(c));
            // A bare `.` mostly stands for itself.
            let plain = if [' ', '.', '/'].iter().all(holds) {
                Some('.')
            } else {
                "xabcdefghijklmnopqrstuvwyz1 ".chars().find(holds)
            };
            plain.or(ranges.first().map(|range| *range.start())).map(String::from).into_iter().collect()
        }
        HirKind::Repetition(repeated) if repeated.min == 0 => vec![String::new()],
        HirKind::Repetition(repeated) => {
            spell(&repeated.sub).iter().map(|text| text.repeat(repeated.min as usize)).collect()
        }
        HirKind::Capture(group) => spell(&group.sub),
        HirKind::Alternation(choices) => choices.iter().flat_map(spell).take(MAX_SAMPLES).collect(),
        HirKind::Concat(parts) => parts.iter().map(spell).fold(vec![String::new()], |heads, tails| {
            heads
                .iter()
                .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")))
                .take(MAX_SAMPLES)
                .collect()
        }),
    }
}

/// Whether no single line can match: it has an empty class, or text on the wrong side of an anchor.
pub fn is_impossible(pattern: &str) -> bool {
    regex_syntax::parse(pattern).is_ok_and(|hir| impossible(&hir))
}

fn impossible(hir: &Hir) -> bool {
    let has_text = |parts: &[Hir]| parts.iter().any(|part| part.properties().minimum_len() != Some(0));
    match hir.kind() {
        HirKind::Capture(group) => impossible(&group.sub),
        HirKind::Alternation(choices) => choices.iter().all(impossible),
        HirKind::Concat(parts) => parts.iter().enumerate().any(|(index, part)| {
            let properties = part.properties();
            impossible(part)
                || (properties.look_set_prefix().contains(Look::Start) && has_text(&parts[..index]))
                || (properties.look_set_suffix().contains(Look::End) && has_text(&parts[index + 1..]))
        }),
        _ => hir.properties().minimum_len().is_none(),
    }
}
