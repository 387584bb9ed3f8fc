# shellcheck shell=sh disable=SC2016
# Hides the values of variables in units, crontabs, and the settings of Apache and sshd.
filter='
# The length of the word that starts the text, inside this quote.
function word(text, quote,    at, letter) {
    for (at = 1; at <= length(text); at++) {
        letter = substr(text, at, 1)
        if (letter == "\\") at++
        else if (letter == quote) quote = ""
        else if (quote == "" && letter ~ /["\047]/) quote = letter
        else if (quote == "" && letter ~ /[ \t\n]/) break
    }
    return at - 1
}
# A command line, as in `env NAME=value program`.
function command(text,    done, quote) {
    while (match(text, /(^|[ \t\n;(=&|"\047]| -e)[A-Za-z_][A-Za-z0-9_]*=/)) {
        quote = substr(text, RSTART, 1)
        if (quote !~ /["\047]/) quote = ""
        done = done substr(text, 1, RSTART + RLENGTH - 1) hidden quote
        text = substr(text, RSTART + RLENGTH)
        text = substr(text, word(text, quote) + 1)
    }
    return done text
}
function variables(text,    done, name) {
    gsub(/\\\r?\n/, " ", text)
    while (match(text, /[^ \t\r]/)) {
        text = substr(text, RSTART)
        name = match(text, /^["\047]?[A-Za-z_][A-Za-z0-9_]*=/) ? substr(text, 1, RLENGTH) : ""
        sub(/["\047]/, "", name)
        done = done (done == "" ? "" : " ") name hidden
        text = substr(text, word(text, "") + 1)
        sub(/^\n/, "", text)
    }
    return done
}
function unit(text,    key, rest) {
    # `show` prints a command without its quotes.
    if (match(text, /argv\[\]=/)) {
        key = substr(text, 1, RSTART + 6); text = substr(text, RSTART + 7)
        if (match(text, / ; (ignore_errors|flags)=/)) { rest = substr(text, RSTART); text = substr(text, 1, RSTART - 1) }
        text = command(text); sub(/\[REDACTED.*/, hidden, text)
        return key text rest
    }
    if (!match(text, /^[#; \t]*[A-Za-z]+[ \t]*=/)) return text ~ /^[ \t]*[#;]/ ? command(text) : text
    key = substr(text, 1, RLENGTH); rest = substr(text, RLENGTH + 1)
    if (key ~ /Environment[ \t]*=/ && key !~ /Pass/) return key variables(rest)
    if (key ~ /SetCredential/ && match(rest, /^[^:]*:/)) return key substr(rest, 1, RLENGTH) hidden
    if (key ~ /StandardInput(Text|Data)/) return key hidden
    # A variable on a continued line that is commented out.
    if (key ~ /^[ \t]*[#;][^a-z]*$/) return command(text)
    return key (key ~ /Exec/ ? command(rest) : rest)
}
BEGIN { hidden = "[REDACTED:environment]" }
program ~ /systemctl$/ {
    # A comment neither ends a continued line nor continues itself.
    if (/^[ \t]*[#;]/) { if (held == "") print unit($0) }
    else if (/\\\r?$/) held = held $0 "\n"
    else { print unit(held $0); held = "" }
    next
}
program ~ /crontab$/ && !match($0, /^[# \t]*("[^"]*"|\047[^\047]*\047|[^ \t=]+)[ \t]*=[ \t]*/) { print command($0); next }
program ~ /crontab$/ || match($0, /^(Define:|setenv) [^=]*=/) { $0 = substr($0, 1, RLENGTH) hidden }
{ print }
END { if (held != "") print unit(held) }'
exec 4>&1
status=$({ { SYSTEMD_COLORS=0 "$@" 3>&- 4>&-; echo $? >&3; } | LC_ALL=C awk -v program="$1" "$filter" >&4; } 3>&1) || exit
exit "$status"
