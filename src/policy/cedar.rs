//! The one decider: the built-in Cedar policies together with the user's.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use cedar_policy::{
    ActionConstraint, Authorizer, Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Policy, PolicyId,
    PolicySet, Request, RestrictedExpression as Value, Schema, ValidationMode, ValidationWarning, Validator,
};
use miette::Diagnostic;
use parking_lot::RwLock;

use super::Scene;
use crate::config::Profile;
use crate::effect::{Decision, Effect};
use crate::error::SetupError;
use crate::source::Source;

const SCHEMA: &str = include_str!("../../policies/schema.cedarschema");
pub const BUILT_IN_TEXT: &str = include_str!("../../policies/builtin.cedar");

/// The rule that decides when no policy does.
pub const NO_PERMIT: &str = "profile";

/// How deeply a user's expressions may nest; the parser recurses.
const MAX_DEPTH: usize = 100;

/// In the order of their file.
static BUILT_IN: LazyLock<Vec<Policy>> = LazyLock::new(|| {
    let source = Source { path: "builtin.cedar".into(), text: BUILT_IN_TEXT.to_owned() };
    parse(&source).map(|set| named(&set, &source)).expect("the built-in policies are valid")
});

static TYPES: LazyLock<[EntityTypeName; 3]> =
    LazyLock::new(|| ["Agent", "Action", "Server"].map(|name| EntityTypeName::from_str(name).expect("a valid name")));

/// All that the built-in policies can see of a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signals {
    pub action: &'static str,
    pub profile: Profile,
    pub sudo: bool,
    pub locked: bool,
    pub granted: bool,
    pub denied: bool,
    pub asks: bool,
    pub listed: bool,
    pub sudo_user: bool,
    pub sudo_listed: bool,
    pub known: bool,
    pub opaque: bool,
}

pub struct Ruling {
    pub decision: Decision,
    /// The deciding policies: the built-in ones first, in their order.
    pub ids: Vec<String>,
    /// For an ask: how many of them stand in its way. The others allow it once it is approved.
    pub objections: usize,
    /// Why a policy could not be evaluated.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Decider {
    own: Vec<Policy>,
    /// For each action: the policies that can apply, and whether any is the user's.
    by_action: RwLock<HashMap<&'static str, Arc<(PolicySet, bool)>>>,
    /// Cedar's answers where only built-in policies apply, so that a tree costs one request.
    answers: RwLock<HashMap<Signals, Arc<Ruling>>>,
}

impl Decider {
    pub fn load(sources: &[Source]) -> Result<Self, SetupError> {
        let mut own: Vec<Policy> = Vec::new();
        for source in sources {
            let set = parse(source)?;
            validate(&set, source)?;
            for policy in named(&set, source) {
                if own.iter().chain(&*BUILT_IN).any(|other| other.id() == policy.id()) {
                    return Err(SetupError::in_file(
                        &source.path,
                        format!("another policy already has @id(\"{}\")", policy.id()),
                    ));
                }
                own.push(policy);
            }
        }
        Ok(Self { own, ..Self::default() })
    }

    pub fn own_ids(&self) -> impl Iterator<Item = &str> {
        self.own.iter().map(|policy| policy.id().as_ref())
    }

    pub fn own_texts(&self) -> impl Iterator<Item = String> {
        self.own.iter().map(Policy::to_string)
    }

    /// The id of each of the user's rules, with each server that it names.
    pub fn named_servers(&self) -> impl Iterator<Item = (&str, String)> {
        self.own.iter().flat_map(|policy| {
            let servers = policy.entity_literals().into_iter().filter(|entity| *entity.type_name() == TYPES[2]);
            servers.map(|server| (policy.id().as_ref(), server.id().unescaped().to_owned()))
        })
    }

    /// A user's rule's `@hint("…")`: what the agent should do instead.
    pub fn hint(&self, id: &str) -> Option<&str> {
        self.own.iter().find(|policy| AsRef::<str>::as_ref(policy.id()) == id)?.annotation("hint")
    }

    pub fn decide(&self, signals: Signals, effect: &Effect, scene: &Scene) -> Arc<Ruling> {
        if let Some(ruling) = self.answers.read().get(&signals) {
            return ruling.clone();
        }
        let (policies, has_own) = &*self.policies_for(signals.action);
        let ask = |approved| {
            evaluate(policies, signals, effect, scene, approved).unwrap_or_else(|error| Ruling {
                decision: Decision::Deny,
                ids: Vec::new(),
                objections: 0,
                failure: Some(error.to_string()),
            })
        };
        let mut ruling = ask(false);
        if ruling.decision == Decision::Deny && ruling.failure.is_none() {
            match ask(true) {
                Ruling { decision: Decision::Allow, ids, .. } => {
                    ruling.decision = Decision::Ask;
                    ruling.objections = ruling.ids.len();
                    ruling.ids.extend(ids);
                }
                even_if_approved => ruling = even_if_approved,
            }
        }
        if ruling.ids.is_empty() {
            ruling.ids.push(NO_PERMIT.to_owned());
        }
        let ruling = Arc::new(ruling);
        if !has_own {
            self.answers.write().insert(signals, ruling.clone());
        }
        ruling
    }

    fn policies_for(&self, action: &'static str) -> Arc<(PolicySet, bool)> {
        if let Some(found) = self.by_action.read().get(action) {
            return found.clone();
        }
        let applies = |policy: &&Policy| match policy.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(only) => only.id().unescaped() == action,
            ActionConstraint::In(several) => several.iter().any(|one| one.id().unescaped() == action),
        };
        let policies = PolicySet::from_policies(BUILT_IN.iter().chain(&self.own).filter(applies).cloned());
        let found =
            Arc::new((policies.expect("ids were checked at load"), self.own.iter().any(|policy| applies(&policy))));
        self.by_action.write().insert(action, found.clone());
        found
    }
}

pub fn warm_up() {
    LazyLock::force(&BUILT_IN);
}

fn evaluate(
    policies: &PolicySet,
    signals: Signals,
    effect: &Effect,
    scene: &Scene,
    approved: bool,
) -> Result<Ruling, Box<dyn std::error::Error>> {
    let names = [scene.agent.rules.name.as_str(), signals.action, scene.server.rules_name()];
    let [agent, action, server] =
        [0, 1, 2].map(|n| EntityUid::from_type_name_and_id(TYPES[n].clone(), EntityId::new(names[n])));
    let entity = |uid: &EntityUid, attribute: &str, items| {
        Entity::new(uid.clone(), [(attribute.to_owned(), set(items))].into(), [].into()).map_err(Box::new)
    };
    let entities =
        [entity(&agent, "groups", &scene.agent.rules.groups)?, entity(&server, "labels", &scene.server.tags)?];
    let request = Request::new(agent, action, server, context(signals, effect, scene, approved)?, None)?;
    let response = Authorizer::new().is_authorized(&request, policies, &Entities::from_entities(entities, None)?);

    // Cedar skips a policy that fails, even a forbid.
    if let Some(cedar_policy::AuthorizationError::PolicyEvaluationError(error)) = response.diagnostics().errors().next()
    {
        let failure = Some(error.inner().to_string());
        return Ok(Ruling {
            decision: Decision::Deny,
            ids: vec![error.policy_id().to_string()],
            objections: 0,
            failure,
        });
    }
    let mut ids: Vec<&PolicyId> = response.diagnostics().reason().collect();
    ids.sort_by_key(|id| (BUILT_IN.iter().position(|policy| policy.id() == *id).unwrap_or(usize::MAX), *id));
    let decision = if response.decision() == cedar_policy::Decision::Allow { Decision::Allow } else { Decision::Deny };
    let ids = ids.into_iter().map(|id| AsRef::<str>::as_ref(id).to_owned()).collect();
    Ok(Ruling { decision, ids, objections: 0, failure: None })
}

fn context(
    signals: Signals,
    effect: &Effect,
    scene: &Scene,
    approved: bool,
) -> Result<Context, Box<dyn std::error::Error>> {
    let owned = |(name, value): (&str, Value)| (name.to_owned(), value);
    let text = |text: &str| Value::new_string(text.to_owned());
    let utc = jiff::tz::Offset::UTC.to_datetime(scene.now);
    let now = [
        ("epoch", scene.now.as_second()),
        ("weekday", utc.weekday().to_monday_one_offset().into()),
        ("hour", utc.hour().into()),
    ];
    let flags = [
        ("locked", signals.locked),
        ("granted", signals.granted),
        ("denied", signals.denied),
        ("asks", signals.asks),
        ("listed", signals.listed),
        ("sudoUser", signals.sudo_user),
        ("sudoListed", signals.sudo_listed),
        ("known", signals.known),
        ("opaque", signals.opaque),
    ];
    let facts = flags
        .map(|(name, flag)| (name, Value::new_bool(flag)))
        .into_iter()
        .chain([("profile", text(&signals.profile.to_string()))]);
    let mut fields = vec![
        ("tool", text(scene.tool)),
        ("approved", Value::new_bool(approved)),
        ("sudo", Value::new_bool(signals.sudo)),
        ("now", Value::new_record(now.map(|(name, number)| owned((name, Value::new_long(number)))))?),
        ("facts", Value::new_record(facts.map(owned))?),
    ];
    match effect {
        Effect::Run(run) => {
            fields.extend([("program", text(&run.program)), ("args", set(&run.args)), ("command", text(&run.command))])
        }
        Effect::Template { name, .. } => fields.push(("template", text(name))),
        Effect::File(file) if scene.server.is_raw && !file.access.is_local() => {
            fields.push(("path", text(&crate::windows::folded(&file.path))))
        }
        Effect::File(file) => fields.push(("path", text(&file.path))),
        Effect::Connect { operation } | Effect::Job { operation, .. } => fields.push(("operation", text(operation))),
        Effect::Forward { operation, tunnel } => {
            let parts = tunnel
                .as_ref()
                .map(|it| [it.side.to_string(), it.bind.canonical().to_string(), it.target.canonical().to_string()]);
            fields.push(("operation", text(operation)));
            fields.extend(["type", "bind", "target"].into_iter().zip(parts.unwrap_or_default().map(Value::new_string)));
        }
        Effect::Manage { operation, address, username, .. } => {
            fields.extend([("operation", text(operation)), ("host", text(&address.host)), ("username", text(username))])
        }
    }
    Ok(Context::from_pairs(fields.into_iter().map(owned))?)
}

fn set(items: &[String]) -> Value {
    Value::new_set(items.iter().cloned().map(Value::new_string))
}

fn parse(source: &Source) -> Result<PolicySet, SetupError> {
    let set = PolicySet::from_str_with_depth_limit(&source.text, MAX_DEPTH).map_err(|error| located(source, &error))?;
    if set.templates().next().is_some() {
        return Err(SetupError::in_file(
            &source.path,
            "a policy with a `?slot` would never apply; name the principal or resource",
        ));
    }
    Ok(set)
}

fn validate(set: &PolicySet, source: &Source) -> Result<(), SetupError> {
    static VALIDATOR: LazyLock<Validator> =
        LazyLock::new(|| Validator::new(Schema::from_cedarschema_str(SCHEMA).expect("the schema is valid").0));
    let found = VALIDATOR.validate(set, ValidationMode::Strict);
    // To Cedar it is only a warning, but the owner would rely on a rule that stops nothing.
    let is_idle_forbid = |warning: &&ValidationWarning| {
        matches!(warning, ValidationWarning::ImpossiblePolicy(_))
            && set.policy(warning.policy_id()).is_some_and(|policy| policy.effect() == cedar_policy::Effect::Forbid)
    };
    match (found.validation_errors().next(), found.validation_warnings().find(is_idle_forbid)) {
        (Some(error), _) => Err(located(source, error)),
        (_, Some(warning)) => Err(located(source, warning)),
        _ => Ok(()),
    }
}

/// Each policy under its `@id`, or else its file's name and its place there.
fn named(set: &PolicySet, source: &Source) -> Vec<Policy> {
    let file = source.path.file_name().unwrap_or_default().to_string_lossy();
    let in_order = (0..).map_while(|n| Some((n + 1, set.policy(&PolicyId::new(format!("policy{n}")))?)));
    let name = |n, policy: &Policy| policy.annotation("id").map_or_else(|| format!("{file}#{n}"), str::to_owned);
    in_order.map(|(n, policy)| policy.new_id(PolicyId::new(name(n, policy)))).collect()
}

fn located(source: &Source, error: &dyn Diagnostic) -> SetupError {
    let label = error.labels().and_then(|mut labels| labels.next());
    let notes = label
        .as_ref()
        .and_then(|label| label.label().map(str::to_owned))
        .into_iter()
        .chain(error.help().map(|help| help.to_string()));
    let problem = [error.to_string()].into_iter().chain(notes).collect::<Vec<_>>().join("; ");
    source.syntax_error(label.map(|label| label.offset()..label.offset() + label.len()), problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_policies_fit_the_schema_and_read_only_what_their_answers_are_cached_by() {
        let source = Source { path: "builtin.cedar".into(), text: BUILT_IN_TEXT.to_owned() };
        validate(&parse(&source).unwrap(), &source).unwrap();
        for read in regex::Regex::new(r"(context|principal|resource)\.\w+").unwrap().find_iter(BUILT_IN_TEXT) {
            assert!(["context.facts", "context.sudo", "context.approved"].contains(&read.as_str()), "{read:?}");
        }
    }
}
