# shellcheck shell=sh disable=SC2016
# Hides each build step from its first variable on. A step is cut short and unquoted, so a value has no clear end.
filter='
NR == 1 && /CREATED BY/ { is_table = 1; print; next }
is_table && !/^(<missing>|sha256:|[0-9a-f]+  )/ { next }
is_table && (match($0, /(ENV|ARG) +[^ =]+[ =]/) || match($0, /[A-Za-z0-9_]=/)) {
    start = substr($0, 1, RSTART + RLENGTH - 1); rest = substr($0, RSTART + RLENGTH)
    $0 = start "[REDACTED:environment]" (match(rest, /  +[0-9.]+ ?[kKMGT]?i?B( +[^ ]+)? *$/) ? substr(rest, RSTART) : "")
}
{ print }'
exec 4>&1
status=$({ { "$@" 3>&- 4>&-; echo $? >&3; } | LC_ALL=C awk "$filter" >&4; } 3>&1) || exit
exit "$status"
