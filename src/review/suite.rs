//! Runs policy test cases and reports on them.

use std::collections::BTreeSet;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::cases::{Case, CaseFile};
use super::rules;
use crate::policy::Policy;

pub struct Outcome {
    pub file: String,
    pub title: String,
    /// Starts with the case's file and line.
    pub failure: Option<String>,
}

pub struct Results {
    pub outcomes: Vec<Outcome>,
    pub rule_count: usize,
    /// The owner's rules that decided no case.
    pub unexercised: BTreeSet<String>,
}

pub fn run(policy: &Policy, files: &[CaseFile]) -> Results {
    let mut unexercised = rules::written(policy);
    let rule_count = unexercised.len();
    let mut outcomes = Vec::new();
    for file in files {
        for (offset, case) in &file.cases {
            let title = case.title();
            let failure = check(policy, case, &mut unexercised)
                .err()
                .map(|why| format!("{}: {title}: {why}", file.place(*offset)));
            outcomes.push(Outcome { file: file.source.path.display().to_string(), title, failure });
        }
    }
    Results { outcomes, rule_count, unexercised }
}

fn check(policy: &Policy, case: &Case, unexercised: &mut BTreeSet<String>) -> Result<(), String> {
    let assessment = case.assess(policy).map_err(|error| error.message)?;
    // Otherwise a misspelt tool would pass as a denial for ever.
    if assessment.is_malformed {
        return Err(assessment.reason());
    }
    let verdict = &assessment.verdict;
    for rule in &verdict.rules {
        unexercised.remove(rule);
    }
    let by_rule = case.rule.as_ref().is_none_or(|given| verdict.rules.iter().any(|rule| rules::names(given, rule)));
    if case.expect == Some(verdict.decision) && by_rule {
        return Ok(());
    }
    let by = |rules: String| if rules.is_empty() { rules } else { format!(" by {rules}") };
    let expected = case.expect.unwrap_or(verdict.decision);
    let (wanted, decided) = (by(case.rule.clone().unwrap_or_default()), by(verdict.rules.join(", ")));
    Err(format!("expected {expected}{wanted}, got {}{decided}: {}", verdict.decision, assessment.reason()))
}

impl Results {
    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.outcomes.iter().filter_map(|outcome| outcome.failure.as_deref())
    }

    /// In percent.
    pub fn coverage(&self) -> f64 {
        match self.rule_count {
            0 => 100.0,
            count => 100.0 * (count - self.unexercised.len()) as f64 / count as f64,
        }
    }

    pub fn junit(&self) -> Result<String, quick_junit::SerializeError> {
        let mut report = Report::new("sshgate policy test");
        for outcomes in self.outcomes.chunk_by(|a, b| a.file == b.file) {
            let mut suite = TestSuite::new(&outcomes[0].file);
            for outcome in outcomes {
                let mut status = TestCaseStatus::success();
                if let Some(failure) = &outcome.failure {
                    status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status.set_message(failure);
                }
                let mut case = TestCase::new(&outcome.title, status);
                case.set_classname(&outcome.file);
                suite.add_test_case(case);
            }
            report.add_test_suite(suite);
        }
        report.to_string()
    }
}
