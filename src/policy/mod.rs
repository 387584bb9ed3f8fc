//! Decides effects, with no I/O after loading. The gate, the offline commands and the tests all call
//! [`Policy::judge`].

mod cedar;
mod copies;
mod evidence;
mod paths;
mod refusal;

use std::collections::HashSet;

use jiff::Timestamp;

pub use paths::{is_built_in_secret, is_denied, is_denied_by_owner};
pub use refusal::Opening;

use crate::config::{Agent, Config, Server};
use crate::effect::{Decision, Effect, Origin};
use crate::error::{Error, SetupError};
use crate::facts::Facts;
use crate::shell::catalogue::Catalogue;
use crate::source::Source;
use crate::text::sha256_hex;
use evidence::Evidence;

/// For how many effects a verdict keeps their own answers.
pub const EXPLAINED_EFFECTS: usize = 2000;

pub const SHOWN_ASKS: usize = 100;

pub struct Policy {
    pub config: Config,
    pub catalogue: Catalogue,
    /// Changes whenever a decision could: with the config, its files, or this program's version.
    pub hash: String,
    decider: cedar::Decider,
}

/// The circumstances of one call.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub agent: &'a Agent,
    pub server: &'a Server,
    pub tool: &'a str,
    pub facts: &'a Facts,
    pub now: Timestamp,
    pub locked: bool,
}

/// The answer for a whole call.
#[derive(Debug, Clone)]
pub struct Verdict {
    pub decision: Decision,
    /// What decided it: a config key with its entry (`blacklist:^reboot`), or a Cedar policy's id.
    pub rules: Vec<String>,
    /// For a denial or an ask: why, and what would work.
    pub refusal: Option<Error>,
    /// For an ask: each reason, up to one more than [`SHOWN_ASKS`].
    pub asks: Vec<Asked>,
    /// The optional tree entries that are denied, as the call named them.
    pub skipped: HashSet<String>,
    /// The answers for the first effects of each weight.
    pub each: Vec<Answered>,
}

/// One reason why a person has to approve.
#[derive(Debug, Clone, PartialEq)]
pub struct Asked {
    pub reason: String,
    /// The file that it is about.
    pub path: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Answered {
    /// The effect's place in the plan.
    pub place: usize,
    /// How much it matters to a reviewer, from 0 for a refusal to 3 for a plain read.
    pub weight: usize,
    pub decision: Decision,
    pub rules: Vec<String>,
}

impl Verdict {
    /// The answer for a call that could not be planned.
    pub fn refused(error: Error) -> Self {
        Self {
            decision: Decision::Deny,
            rules: error
                .details
                .get("rules")
                .and_then(|rules| serde_json::from_value(rules.clone()).ok())
                .unwrap_or_default(),
            refusal: Some(error),
            asks: Vec::new(),
            skipped: HashSet::new(),
            each: Vec::new(),
        }
    }
}

impl Policy {
    pub fn load(origin: &crate::config::Origin) -> Result<Self, SetupError> {
        let config = Config::load(origin)?;
        let policies = Source::read_all(&config.policies, "cedar")?;
        let programs = Source::read_all(&config.catalogue, "toml")?;
        let texts = policies.iter().chain(&programs).map(|source| source.text.as_str());
        let parts: Vec<&str> =
            [env!("CARGO_PKG_VERSION"), cedar::BUILT_IN_TEXT, &config.digest].into_iter().chain(texts).collect();
        Ok(Self {
            hash: sha256_hex(parts.join("\0")),
            decider: cedar::Decider::load(&policies)?,
            catalogue: Catalogue::load(&programs)?,
            config,
        })
    }

    /// A config with no Cedar policies of its own, to try a catalogue under.
    pub fn plain(config: Config, catalogue: Catalogue) -> Self {
        Self { hash: config.digest.clone(), config, catalogue, decider: cedar::Decider::default() }
    }

    /// Does the parsing and compiling that would otherwise fall on the first call.
    pub fn warm_up(&self) {
        cedar::warm_up();
        paths::warm_up();
        self.catalogue.get("");
    }

    /// The ids of the user's Cedar policies.
    pub fn cedar_ids(&self) -> impl Iterator<Item = &str> {
        self.decider.own_ids()
    }

    /// The user's rules that name a server which does not exist, each with that name.
    pub fn unknown_servers(&self) -> impl Iterator<Item = (&str, String)> {
        self.decider.named_servers().filter(|(_, server)| self.config.named(server).is_none())
    }

    /// The user's Cedar policies, each on one line.
    pub fn cedar_texts(&self) -> impl Iterator<Item = String> {
        self.decider.own_texts().map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// One request for each effect; the strictest answer wins, and its first effect explains it.
    pub fn judge(&self, effects: &[Effect], scene: &Scene) -> Verdict {
        let mut verdict = Verdict {
            decision: Decision::Allow,
            rules: Vec::new(),
            refusal: None,
            asks: Vec::new(),
            skipped: HashSet::new(),
            each: Vec::new(),
        };
        let mut counts = [0; 4];
        for (place, effect) in effects.iter().enumerate() {
            let evidence = Evidence::gather(effect, scene, &self.config);
            let ruling = self.decider.decide(evidence.signals(effect, scene), effect, scene);
            // No policy permits by a sudo root, but an allowed access did rest on it.
            let is_by_sudo_root =
                ruling.decision == Decision::Allow && effect.file().is_some_and(|file| file.sudo.is_some());
            let ids = ruling.ids.iter().map(String::as_str).chain(is_by_sudo_root.then_some("sudo_whitelist"));
            let mut rules: Vec<String> = ids.filter_map(|id| rule_name(id, effect, &evidence, scene)).collect();
            rules.dedup();
            let marks = [ruling.decision != Decision::Allow, effect.sudo().is_some(), effect.changes()];
            let weight = marks.iter().position(|is_marked| *is_marked).unwrap_or(marks.len());
            counts[weight] += 1;
            if counts[weight] <= EXPLAINED_EFFECTS {
                verdict.each.push(Answered { place, weight, decision: ruling.decision, rules: rules.clone() });
            }
            if let Some(file) =
                effect.file().filter(|file| file.origin == Origin::Optional && ruling.decision == Decision::Deny)
            {
                verdict.skipped.insert(file.detour.as_ref().map_or(&file.path, |detour| &detour.written).clone());
                continue;
            }
            if ruling.decision == Decision::Ask && verdict.asks.len() <= SHOWN_ASKS {
                let reason = refusal::explain_ask(effect, &evidence, &ruling, scene, &self.decider);
                let asked = Asked { reason, path: effect.file().map(|file| file.path.clone()) };
                verdict.asks.extend((!verdict.asks.contains(&asked)).then_some(asked));
            }
            if ruling.decision > verdict.decision {
                verdict.decision = ruling.decision;
                verdict.refusal = Some(refusal::explain(effect, &evidence, &ruling, scene, &self.decider));
                verdict.rules.clear();
            }
            for rule in rules.into_iter().filter(|_| ruling.decision == verdict.decision) {
                if !verdict.rules.contains(&rule) {
                    verdict.rules.push(rule);
                }
            }
        }
        verdict.refusal = verdict
            .refusal
            .map(|error| error.with("decision", verdict.decision.to_string()).with("rules", verdict.rules.clone()));
        verdict
    }

    /// The config entries that would lift the effect's denial, or else the rule that none lifts.
    pub fn openings(&self, effect: &Effect, scene: &Scene) -> Result<Vec<Opening>, String> {
        let evidence = Evidence::gather(effect, scene, &self.config);
        let ruling = self.decider.decide(evidence.signals(effect, scene), effect, scene);
        let opening = |id: &String| {
            let firm = || rule_name(id, effect, &evidence, scene).unwrap_or_else(|| id.clone());
            refusal::opening(id, effect, scene.server).ok_or_else(firm)
        };
        ruling.ids.iter().filter(|_| ruling.decision == Decision::Deny).map(opening).collect()
    }
}

/// Names a built-in policy after the config key and entry behind it, which is what its owner can change.
fn rule_name(id: &str, effect: &Effect, evidence: &Evidence, scene: &Scene) -> Option<String> {
    let found = match id {
        "blacklist" | "denied_remote_paths" => evidence.denied,
        "ask" | "approved" => evidence.asks,
        "not-granted" => Some((refusal::granting_key(effect, scene.server), "")),
        "whitelist" | "template" | "roots" | "granted" => evidence.listed,
        "sudo_whitelist" => evidence.sudo_listed,
        "outside-roots" => effect.file().map(|file| (refusal::roots_key(file.access), "")),
        "sudo-not-listed" => Some(("sudo_whitelist", "")),
        "profile" => return Some(format!("profile:{}", scene.server.profile)),
        _ => Some((id, "")),
    };
    match found? {
        ("", _) => None,
        (key, "") => Some(key.to_owned()),
        (key, entry) => Some(format!("{key}:{entry}")),
    }
}
