# shellcheck shell=sh disable=SC2016
# Hides the secrets that are written in Postfix's settings. The filter needs the names, so it takes over -h.
bare=
for word; do
    shift
    case $word in -*h*) bare=1 ;; esac
    while case $word in -*h*) ;; *) false ;; esac do word=${word%%h*}${word#*h}; done
    [ "$word" = - ] || set -- "$@" "$word"
done
filter='
skip && /^[ \t]/ && !/^[ \t]+-o / { next }
{ skip = 0; if (!/^[ \t]/) name = $1 }
match($0, /(^| )[^ =]*(password|passwd|secret|token|_pass|_pw) ?= ?/) && RSTART + RLENGTH <= length($0) ||
(name $0) ~ /pass|secret|auth_|_key/ && match($0, /(static|inline|randmap):/) ||
name ~ /_environment$/ && match($0, /[A-Za-z0-9_]=/) {
    $0 = substr($0, 1, RSTART + RLENGTH - 1) (name ~ /_environment$/ ? "[REDACTED:environment]" : "[REDACTED:password]"); skip = 1
}
bare { sub(/^[^ ]+ = ?/, "") }
{ print }'
# It warns of each setting that it does not know, with its value.
errors() { sed 's/\(unused parameter: [^=]*=\).*/\1[REDACTED:password]/' >&2; }
hide() { LC_ALL=C awk -v bare="$bare" "$filter"; }
exec 4>&1
status=$({ { { "$@" 2>&1 >&5 3>&- 4>&- 5>&-; echo $? >&3; } | errors; } 5>&1 | hide >&4; } 3>&1) || exit
exit "$status"
