# shellcheck shell=sh
# No config, which can name a log or another interpreter, and no cache or update check.
program=$1
shift
export PIP_CONFIG_FILE=/dev/null PYTHONDONTWRITEBYTECODE=1
exec "$program" --disable-pip-version-check --no-cache-dir "$@"
