//! Tells the awk, sed and jq programs that only print from those that could do more.
//!
//! Implementations of these languages disagree at the edges, so whatever they might read in two
//! ways is refused.

mod awk;
mod sed;

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Awk,
    Sed,
    Jq,
}

impl Language {
    /// On refusal, says what the program does besides printing.
    pub fn only_prints(self, program: &str) -> Result<(), &'static str> {
        match self {
            Self::Awk => awk::check(program),
            Self::Sed => sed::check(program),
            Self::Jq => check_jq(program),
        }
    }
}

/// Strings can hold code in jq, so names count wherever they stand, except as `.field` or `"key"`.
fn check_jq(program: &str) -> Result<(), &'static str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Za-z_][A-Za-z0-9_]*").expect("valid"));
    for name in NAME.find_iter(program) {
        let (before, after) = (&program[..name.start()], &program[name.end()..]);
        match name.as_str() {
            _ if before.ends_with('.') || (before.ends_with('"') && after.starts_with('"')) => {}
            "env" if before.trim_end().ends_with(['{', ',']) && after.trim_start().starts_with(':') => {}
            "env" | "ENV" => return Err("reads the environment"),
            "import" | "include" if !after.trim_start().starts_with(['"', '#', '@']) => {}
            "import" | "include" | "modulemeta" => return Err("loads other files"),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Language::{self, *};

    fn check(language: Language, allowed: &[&str], refused: &[&str]) {
        for program in allowed {
            assert_eq!(language.only_prints(program), Ok(()), "{program}");
        }
        for program in refused {
            assert!(language.only_prints(program).is_err(), "{program}");
        }
    }

    #[test]
    fn awk_may_compare_and_print_but_not_redirect() {
        let allowed = [
            "$3 > 5 && /a|b/ {print $1, ($2 > 1), \"a>b|c\"}",
            "{ s += ($1 + $2) / 2; if (s > 1 || n < 2) print s } END { print s / NR }",
            "/systemd/ {print; getline; print}",
            "{ sub(/[^/]*$/, \"\"); print }",
            "$7 ~ /^\\/api\\/[^/]+/ && $9 > 400",
            "{ print $1\n if ($2 > 1) n++ } # a | b",
        ];
        let refused = [
            "BEGIN { system (\"id\") }",
            "{ print > \"x\" }",
            "{ printf(\"a\") >> \"x\" }",
            "{ print $1,\n $2 > \"x\" }",
            "{ print $1, # c\n $2 > \"x\" }",
            "{ print | \"sh\" }",
            "BEGIN { \"id\" | getline }",
            "BEGIN { while ((getline l < \"/etc/shadow\") > 0) print l }",
            "BEGIN { ARGV[1] = \"/etc/shadow\"; ARGC = 2 } 1",
            "BEGIN { print ENVIRON[\"HOME\"] }",
            "BEGIN { f = \"sys\" \"tem\"; @f(\"id\") }",
            "{ if (1) /\"/; print > \"x\"; /\"/ }",
            "{ a++ /1; print > \"x\"; b = 1/ 1 }",
            "/[/]\"/ { print > \"x\" } /\"/",
            "/[\\]/]\"/ { print > \"x\" } /\"/",
            "{ x = 1. /1; print > \"x\"; y = 1/ 1 }",
            "BEGIN { x = 1system(\"id\") }",
        ];
        check(Awk, &allowed, &refused);
    }

    #[test]
    fn sed_may_edit_its_stream_but_touch_no_file() {
        let allowed = ["1p", "/a/,+3{s|x|w|gI;p}", "s/[^/]*$//", ":a;N;$!ba;s/\\n/,/g", "2i w x", "\\,a,d;y/ab/cd/;5q"];
        let refused = [
            "w x",
            "s/a/b/w x",
            "s/a/b/e",
            "1e id",
            "p;r /etc/shadow",
            ":a w x",
            "a x\nw y",
            "s/[/]/a/w x",
            "s/a/b",
            "a\\\\\\\nw x",
        ];
        check(Sed, &allowed, &refused);
    }

    #[test]
    fn jq_may_not_read_the_environment() {
        check(
            Jq,
            &[".spec.env[] | select(.name == \"env\")", "{env: .a}", "test(\"import failed\")"],
            &["env", "$ENV.HOME", "\"\\(env)\"", "import \"a\" as $a; $a"],
        );
    }
}
