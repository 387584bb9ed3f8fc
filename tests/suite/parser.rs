//! No line crashes or stalls the parser, and what is judged is what a real `sh` gets.

use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{Exit, Gateway, Host, OBSERVER, UNRESTRICTED};

const PIECES: [&str; 44] = [
    "'",
    "\"",
    "\\",
    " ",
    "\t",
    "\n",
    "$",
    "`",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "*",
    "?",
    "~",
    "#",
    "!",
    "&",
    "|",
    ";",
    "<",
    ">",
    "=",
    "%",
    "-",
    ",",
    "..",
    "a",
    "if",
    "é",
    "語",
    "\u{81}",
    "\u{1}",
    "\r",
    "$(",
    "${",
    "<<",
    "99999999999",
    "case ",
    " in ",
    "cat ",
    "/",
];

fn random_text(random: &mut fastrand::Rng, most: usize) -> String {
    (0..random.usize(..most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
}

/// One of the ways that a person could type `word`.
fn typed(random: &mut fastrand::Rng, word: &str) -> String {
    let spell = |c: char| match (random.u8(..3), c) {
        (0, '\'') | (1, '\n') => format!("\"{c}\""),
        (0, _) => format!("'{c}'"),
        (1, _) => format!("\\{c}"),
        (_, '"' | '\\' | '$' | '`') => format!("\"\\{c}\""),
        _ => format!("\"{c}\""),
    };
    word.chars().map(spell).collect::<String>() + "''"
}

#[test]
fn a_real_sh_gets_exactly_the_judged_words() {
    for sh in ["/bin/dash", "/bin/bash", "/bin/busybox"] {
        let host = Host::start();
        host.sh(&format!("cp {sh} /run/sh && mount --bind /run/sh \"$(readlink -f /bin/sh)\""));
        host.put("/srv/app/a", "");
        let gateway = Gateway::on(&host, OBSERVER);
        let mut client = gateway.serve();
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..150 {
            let words: Vec<String> = (0..random.usize(1..6)).map(|_| random_text(&mut random, 8)).collect();
            let line = format!(
                "printf '<%s>' {}",
                words.iter().map(|word| typed(&mut random, word)).collect::<Vec<_>>().join(" ")
            );
            let line = if round % 3 == 0 { format!("nice sh -c {}", typed(&mut random, &line)) } else { line };
            assert_eq!(
                client.run(&line).stdout(),
                words.iter().map(|word| format!("<{word}>")).collect::<String>(),
                "{sh}: {line}"
            );
            let judged = gateway.records("decision").pop().unwrap()["effects"][0]["command"].clone();
            assert_eq!(
                judged,
                sshgate::shell::join(["printf", "<%s>"].into_iter().chain(words.iter().map(String::as_str)))
            );
        }
    }
}

#[test]
fn random_lines_all_get_an_answer() {
    let mut random = fastrand::Rng::with_seed(6);
    let cases: Vec<Value> = (0..20_000).map(|_| json!({"command": random_text(&mut random, 14)})).collect();
    assert!(Gateway::offline(UNRESTRICTED).eval(&cases).iter().any(|answer| answer["decision"] == "allow"));
}

#[test]
fn lines_built_to_exhaust_the_parser_are_refused() {
    let gateway = Gateway::offline(UNRESTRICTED);
    let mut client = gateway.serve();
    let nested = |open: &str, close: &str, depth| format!("{}id{}", open.repeat(depth), close.repeat(depth));
    for line in [
        "(".repeat(24),
        "( echo fi; ".repeat(30),
        nested("{ ", "; }", 5000),
        nested("if true; then ", "; fi", 11),
        nested("case a in a) ", ";; esac", 30),
        nested("function f if ", "", 100),
        nested("echo $(", ")", 11),
        nested("echo \"$(", ")\"", 3000),
        nested("nice ", "", 11),
        format!("echo {}", nested("{a,", "}", 5000)),
        format!("echo {}", "${".repeat(30_000)),
        format!("[[ {} a ]]", "( ".repeat(30_000)),
        format!("{}{}{}", "( ".repeat(9), "a; ".repeat(20_000), ") ".repeat(9)),
        format!("echo {}", "{a,b}".repeat(40)),
        format!("echo {}{{1..9999}}", "a".repeat(60_000)),
        "echo {1..999999999999}".to_owned(),
        format!("echo {}", ("{,}".repeat(13) + " ").repeat(1500)),
        "a".repeat(65_537),
        format!("cat /{{1..200}}{}", "/a".repeat(2000)),
    ] {
        client.run(&line).fails("LIMIT_EXCEEDED");
    }
    for line in ["echo 'open", "cat <<", "a\0b", "$(<<  ", "<<''<<-${"] {
        client.run(line).fails("COMMAND_VALIDATION_FAILED");
    }
    gateway.decides(
        "allow",
        &[
            "cat <<'' ",
            "echo {1..99999999999999999999}",
            "echo ~99999999999999999999999 ~-99999999999999999999999",
            &nested("( ", " )", 9),
        ],
    );
    assert!(!gateway.read("stderr.log").contains("panicked"));
}

#[test]
fn nested_subscripts_get_an_answer_and_so_does_the_next_call() {
    let gateway = Gateway::offline(OBSERVER);
    let mut client = gateway.serve();
    for depth in [8, 10, 25, 5000] {
        let line = format!("a[{}1{}]=1", "${a[".repeat(depth), "]}".repeat(depth));
        client.call("check-policy", json!({"command": line})).has(json!({"decision": "deny"}));
    }
    client.call("check-policy", json!({"command": "df -h"})).has(json!({"decision": "allow"}));
}

#[test]
fn a_long_run_of_open_brackets_does_not_end_the_process() {
    let gateway = Gateway::offline(OBSERVER);
    let mut client = gateway.serve();
    for opener in ["[a", "[", "@(", "$[", "$((", "{a,", "<(", "\"${a:-", "`\\`"] {
        let line = format!("a{}=1", opener.repeat(40_000 / opener.len()));
        client.call("check-policy", json!({"command": line})).has(json!({"decision": "deny"}));
    }
    client.close();
}

/// Each is checked against bash itself, which reads it without running it.
#[test]
fn the_grammar_takes_what_bash_takes_and_no_more() {
    let lines: Vec<String> = include_str!("grammar.txt").split("\n\n").map(str::to_owned).collect();
    let mut random = fastrand::Rng::with_seed(7);
    // A line that is cut short is mostly no longer valid.
    let cut = lines.iter().map(|line| line.chars().take(random.usize(1..line.len())).collect::<String>());
    for line in lines.iter().cloned().chain(cut) {
        let by_bash = Exit::of(Command::new("bash").args(["-O", "extglob", "-n", "-c", "--", &line]));
        let parsed = sshgate::shell::syntax::parse(&line, 0);
        assert_eq!(parsed.is_ok(), by_bash.code == 0 && by_bash.output.is_empty(), "{line}\n{}", by_bash.output);
    }
}
