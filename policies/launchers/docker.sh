# shellcheck shell=sh
# Keeps docker from running the plugins that the login's config names, as hooks or to list them.
export DOCKER_CLI_HOOKS=false
case "$# $* " in
*' buildx '* | *' builder '*) ;;
'1 '* | *' info '* | *' help '* | *' --help '* | *' -h '*)
    # A local daemon can be reached without that config.
    address=$("$1" context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null)
    case $address in unix://*) unset DOCKER_CONTEXT && export DOCKER_HOST="$address" DOCKER_CONFIG=/nonexistent ;; esac
    ;;
esac
exec "$@"
