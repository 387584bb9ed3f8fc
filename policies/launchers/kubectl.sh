# shellcheck shell=sh
# Keeps kubectl from writing its cache and from obeying aliases. With a flag in front, it looks for no plugin either.
program=$1
shift
KUBERC=off exec "$program" --cache-dir=/dev/null "$@"
