# shellcheck shell=sh
# Keeps a read of git inside its root, and from writing, starting or fetching anything, whatever the repository's config says.
refuse() {
    echo "sshgate: $1" >&2
    exit 126
}
newline='
'
git=$1 options='' filters=
shift
unset GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_CONFIG GIT_INDEX_FILE GIT_EXTERNAL_DIFF
unset GIT_TRACE GIT_TRACE_SETUP GIT_TRACE_PERFORMANCE
export GIT_TRACE2=0 GIT_TRACE2_EVENT=0 GIT_TRACE2_PERF=0
export GIT_PAGER=cat GIT_OPTIONAL_LOCKS=0 GIT_NO_LAZY_FETCH=1 GIT_ALLOW_PROTOCOL=none
# gpg is only started once the signature is in a temporary file.
export TMPDIR=/dev/null
while :; do
    case $1 in
    -C)
        case $2 in /*) cd -P "$2" ;; *) cd -P "./$2" ;; esac || exit 128
        shift
        ;;
    '' | version | help | check-ref-format | -[vh] | --version | --help) exec "$git" "$@" ;;
    -*) options="$options $1" ;;
    *) break ;;
    esac
    shift
done
verb=$1
shift

# The work tree, or without one the repository, must lie in the root: git searches parent folders and obeys core.worktree.
found=$("$git" rev-parse --is-inside-work-tree --git-dir --show-cdup) || exit
inside=${found%%"$newline"*} found=${found#*"$newline"}
store=${found%%"$newline"*} top=${found#*"$newline"}
[ "$inside $top" != "true $store" ] || top=.
cd -P . && here=$PWD && cd -P "${SSHGATE_ROOT:-/}" && root=$PWD && cd "$here" &&
    cd -P "$store" && store=$PWD && cd "$here" && cd -P "$top" && top=$PWD && cd "$here" || exit 128
case $top/ in "${root%/}"/*) ;; *) refuse "this repository's files begin outside the allowed paths" ;; esac

# No setting stops every refresh of the index. So it gets the longest name that the system takes, which leaves no room for `.lock`.
padding=////////////////
padding=$padding$padding$padding$padding padding=$padding$padding$padding$padding
padding=$padding$padding$padding$padding padding=$padding$padding$padding$padding
for length in 4089 1017; do
    long=$(LC_ALL=C && printf "%.${length}s" "$store$padding")
    [ ! -e "$long//HEAD" ] || break
done
export GIT_INDEX_FILE="$long/index"

set -f
settings="core.fsmonitor= core.hooksPath=/dev/null log.showSignature=false log.diffMerges=separate diff.submodule=short
status.submoduleSummary=false stash.showPatch=false stash.showStat=true help.autocorrect=0 alias.$verb="
IFS=$newline
for line in $("$git" config --get-regexp '^filter\..*\.(clean|process)$'); do
    case ${line%% *} in
    filter.*=*) refuse "this repository has a filter that cannot be turned off" ;;
    filter.*.clean | filter.*.process)
        line=${line%% *} settings="$settings $line= ${line%.*}.required=false"
        filters="${filters%" ${line%.*}"} ${line%.*}"
        ;;
    esac
done
unset IFS
for setting in $settings; do options="$options -c $setting"; done
case $inside.$verb in true.status | true.diff)
    for filter in $filters; do
        # shellcheck disable=SC2086
        [ -z "$("$git" $options ls-files -m -- ":(top,attr:filter=${filter#filter.})" 2>/dev/null)" ] ||
            echo "sshgate: $filter is not run, so a file that uses it shows as modified even if only its time has changed" >&2
    done
    ;;
esac

# Git would look for changes in a submodule under that one's config.
plain='--no-ext-diff --no-textconv --ignore-submodules=dirty'
case $verb in
status) verb="$verb --ignore-submodules=dirty" ;;
rev-parse) unset GIT_INDEX_FILE ;;
log | whatchanged | diff-*) verb="$verb $plain" ;;
diff | show)
    # A blob has no path that could have been judged.
    case $(printf '%s^{}\n' "$@" | "$git" cat-file --batch-check 2>/dev/null) in
    *' blob '[0-9]*) refuse "name a commit or a path, not the content of a file" ;;
    esac
    verb="$verb $plain"
    ;;
reflog | stash)
    case $verb.$1 in
    reflog.show | stash.list) verb="$verb $1 $plain" && shift ;;
    reflog.list | reflog.exists | stash.*) ;;
    *) verb="$verb $plain" ;;
    esac
    ;;
blame | annotate)
    # Elsewhere a path starts from the top of the repository, not from the folder where it was judged.
    [ "$inside" = true ] || refuse "blame works only in a work tree"
    # A file that is gone may have moved to a denied path.
    previous=
    for word; do
        case $previous in -L | -S | --date | --since | --after | --encoding | --ignore-rev | --ignore-revs-file) word=- ;; esac
        previous=$word
        case $word in -*) continue ;; esac
        [ -e "$word" ] || [ -n "$("$git" rev-parse --revs-only "$word" -- 2>/dev/null)" ] ||
            refuse "$word is neither a revision nor a file in the work tree"
    done
    verb="$verb --no-textconv"
    ;;
describe)
    # Its own --dirty cannot be kept out of submodules.
    unset mark
    for word; do
        shift
        case $word in
        --dirty=*) mark=${word#*=} ;;
        --dirty | --broken | --broken=*) mark=${mark--dirty} ;;
        *) set -- "$@" "$word" ;;
        esac
    done
    # shellcheck disable=SC2086
    if [ -n "$mark" ]; then
        name=$("$git" $options describe "$@") && changed=$("$git" $options status -suno --ignore-submodules=dirty) || exit
        printf '%s\n' "$name${changed:+$mark}"
        exit
    fi
    ;;
remote)
    # A token can stand in the user's place.
    # shellcheck disable=SC2086
    listing=$("$git" $options remote "$@") || exit
    [ -z "$listing" ] || printf '%s\n' "$listing" |
        sed -e 's|\(https*://\)[^/ ]*@|\1[REDACTED:password]@|;t' -e 's|\(://[^/ :]*:\)[^/ ]*@|\1[REDACTED:password]@|'
    exit
    ;;
esac
# shellcheck disable=SC2086
exec "$git" $options $verb "$@"
