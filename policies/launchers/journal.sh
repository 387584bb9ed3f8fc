# shellcheck shell=sh disable=SC2016
# Hides the fields of the journal that hold a process's environment, memory or arguments.
case $* in *verbose* | *json*) ;; *) exec "$@" ;; esac
# mawk waits for a full buffer. Old ones split long lines when told not to.
awk='awk'
for word; do
    case $word in
    --fo* | -f* | -[!-]*f*)
        printf '%9999s\n' x | mawk -W interactive 'END { exit NR != 1 }' 2>/dev/null && awk='mawk -W interactive'
        ;;
    esac
done
filter='
function hidden(name) { return name ~ /CMDLINE/ ? "[REDACTED:arguments]" : "[REDACTED:environment]" }
BEGIN { field = "(_CMDLINE|COREDUMP|COREDUMP_CMDLINE|COREDUMP_ENVIRON|OBJECT_CMDLINE)" }
skip == "lines" && /^     / { next }
skip == "array" { if (/^\t\]/) { print held substr($0, 3); skip = "" } next }
{ skip = "" }
match($0, "^    " field "=") { $0 = substr($0, 1, RLENGTH) hidden(substr($0, 1, RLENGTH)); skip = "lines" }
{
    done = ""; rest = $0
    while (match(rest, "[{,\t ]\"" field "\" ?: ?")) {
        done = done substr(rest, 1, RSTART + RLENGTH - 1) "\"" hidden(substr(rest, RSTART, RLENGTH)) "\""
        rest = substr(rest, RSTART + RLENGTH)
        if (rest == "[") { held = done; skip = "array"; next }
        # A string, null, or an array of bytes or of several values. Escapes are masked so that a quote ends a string.
        masked = rest; gsub(/\\./, "__", masked)
        if (!match(masked, /^("[^"]*"|null|\[[0-9, ]*\]|\[("[^"]*"|\[[0-9, ]*\]|null|[, ])*\])/)) RLENGTH = length(rest)
        rest = substr(rest, RLENGTH + 1)
    }
    print done rest; fflush()
}'
exec 4>&1
status=$({ { SYSTEMD_COLORS=0 "$@" 3>&- 4>&-; echo $? >&3; } | LC_ALL=C $awk "$filter" >&4; } 3>&1) || exit
exit "$status"
