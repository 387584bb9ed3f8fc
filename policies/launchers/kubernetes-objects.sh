# shellcheck shell=sh disable=SC2016
# As kubectl.sh, and hides environment values, the data of ConfigMaps, and annotations that hold a copy of their object.
program=$1 verb='' previous='' filter=''
shift
for word; do
    case $verb:$word in
    :get | :wait) verb=$word ;;
    :describe | :rollout) verb=$word filter=${filter:-description} ;;
    esac
    # Among the flags of `get`, -o can end a bundle. A table comes to no harm if the word was a name.
    case $word in *[jJ][sS][oO][nN] | *[yY][aA][mM][lL])
        case $verb in get | wait) filter=tree ;; esac
        case $previous in -o | --output) filter=tree ;; esac
        case $word in -o* | --output=*) filter=tree ;; esac
        ;;
    esac
    previous=$word
done
case $program in *crictl) filter=tree ;; *) set -- --cache-dir=/dev/null "$@" ;; esac
export KUBERC=off LC_ALL=C
case $filter$* in tree* | description* | *'{'* | *custom-columns* | *--sort-by*) ;; *) exec "$program" "$@" ;; esac

# mawk waits for a full buffer. Old ones split long lines when told not to.
awk='awk'
case " $* " in
*' -w'* | *' -Aw'* | *' --watch'* | *' event'*)
    printf '%9999s\n' x | mawk -W interactive 'END { exit NR != 1 }' 2>/dev/null && awk='mawk -W interactive'
    ;;
esac
common='
function show(line) { print line; fflush() }
function cut(line) { return match(line, /"(env|data)\\?": ?[[{]/) ? substr(line, 1, RSTART - 1) hidden : line }
BEGIN { hidden = "[REDACTED:environment]" }
BEGIN { holder = "^((binary|string)?[dD]ata|[eE]nv(s|ironment| ?Vars)?|.*[a-z] ?Env(s| ?Vars)?)$" }
/^\ttemplate was:/ { has_failed = 1 }
has_failed { next }
{ match($0, /^ */); indent = RLENGTH }'

# YAML and JSON as kubectl indents them. A stack holds the keys above the line.
tree='
skip && (indent >= skip || $0 == "") { next }
{ skip = 0; match($0, /^ *(- )*/); column = RLENGTH; rest = substr($0, column + 1); key = "" }
/^[{]"/ { show("\"" hidden "\""); next }
rest == "" || rest ~ /^[][{}],?$/ { show($0); next }
{
    while (depth && columns[depth] >= column) depth--
    if (column > indent) is_list[depth] = 1
    if (match(rest, /^("[^"]*"|[^ "]+):( |$)/)) {
        key = substr(rest, 1, RLENGTH); rest = substr(rest, RLENGTH + 1); gsub(/["\047]|: ?$/, "", key)
    } else if (rest ~ /^[?] /) { show($0); next }
    else sub(/^: /, "", rest)
    start = substr($0, 1, length($0) - length(rest))
    is_scalar = rest !~ /^([[{]|[{][}],?|\[\],?|null,?)?$/
    if (keys[depth] == "annotations") is_secret = key ~ /applied|original/
    else is_secret = keys[depth] ~ holder && (!is_list[depth] || key == "value" || key == "" || key ~ /=/)
    if (is_scalar && (is_secret || cut(rest) != rest)) {
        name = ""
        if (is_secret && is_list[depth] && key != "value") {
            start = substr($0, 1, column); rest = substr($0, column + 1); column = indent
            if (match(rest, /[A-Za-z0-9_.]+=/) && RSTART < 3) name = substr(rest, RSTART, RLENGTH)
        }
        show(start "\"" name hidden "\"" (rest ~ /^".*",$/ ? "," : "")); skip = column + 1
        next
    }
    if (key != "") { columns[++depth] = column; keys[depth] = is_scalar ? "" : key; is_list[depth] = rest == "[" }
    show($0)
}'

# A value can span lines, so each block is hidden up to the heading that always follows it.
description='
block == "data" {
    if ($0 == "----" && last ~ /^[-._A-Za-z0-9]+:$/) show(last "\n----\n" hidden "\n")
    if ($0 == "====" && last == "BinaryData") { show(last "\n" $0); block = "" }
    if (/^Events:[ \t]+<none>$/) { show($0); block = "" }
    last = $0; next
}
/^(    Mounts:|Events:)/ { block = "" }
block == "container" {
    if (indent != 6 || !match($0, /^ +[^ \t:]+:[ \t]*/)) next
    start = substr($0, 1, RLENGTH); rest = substr($0, RLENGTH + 1)
    show(rest ~ /^(<set to the key .*Optional: (true|false)|[^ ]* ?\(v1:[^ ]*\))?$/ ? $0 : start hidden); next
}
skip && (indent >= skip || !/^( +[A-Z][A-Za-z0-9 ]*:( |$)|(Status|Events):)/) { next }
{ skip = 0; key = $0; sub(/^ */, "", key); sub(/:.*/, "", key) }
within && indent < within { within = 0 }
(within && key != "Name" && (key == "Value" || indent == within + 1) && !/^[^=]*:[ \t]*$/) || /^[ \t]*Environment:.*=/ {
    if (!match($0, /^[^:=]*[:=][ \t]*/)) match($0, /^ */)
    show(substr($0, 1, RLENGTH) hidden); skip = indent + 1; next
}
/^    Environment:[ \t]*$/ { block = "container" }
!block && !within && key ~ holder && /:[ \t]*$/ { within = indent + 1 }
$0 == "====" && last == "Data" { block = "data" }
{ last = $0; show(cut($0)) }'

# A template that fails prints the whole object, or the part that it failed on.
dump='/^.template was:/,$d'
errors() {
    sed -e "$dump" -e '/map\[/{s/map\[.*/[REDACTED:environment]/;q;}'
    cat >/dev/null
}
hide() {
    case $filter$* in
    tree*) $awk "$common$tree" ;;
    description*) $awk "$common$description" ;;
    *'{{'*) sed "$dump" ;;
    *) cat ;;
    esac
}
exec 4>&1
status=$({ { { "$program" "$@" 2>&1 >&5 3>&- 4>&- 5>&-; echo $? >&3; } | errors >&2; } 5>&1 | hide "$@" >&4; } 3>&1) || exit
exit "$status"
