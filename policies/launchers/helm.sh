# shellcheck shell=sh disable=SC2016
# Keeps helm from writing kubectl's cache, and hides a release's notes, which are rendered from its values.
export KUBECACHEDIR=/dev/null HELM_DEBUG=false
case " $* " in *' status '*) ;; *) exec "$@" ;; esac
exec 4>&1
status=$({ { "$@" 3>&- 4>&-; echo $? >&3; } | sed -e '1,/^NOTES:/!d' -e 's/^NOTES:.*/NOTES: [REDACTED:notes]/' >&4; } 3>&1) || exit
exit "$status"
