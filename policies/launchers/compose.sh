# shellcheck shell=sh
# A compose file can include others from a git server or a registry.
export DOCKER_CLI_HOOKS=false
COMPOSE_EXPERIMENTAL_GIT_REMOTE=false COMPOSE_EXPERIMENTAL_OCI_REMOTE=false exec "$@"
