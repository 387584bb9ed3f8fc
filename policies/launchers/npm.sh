# shellcheck shell=sh
# No cache, log or update check. The environment overrides every .npmrc.
export npm_config_cache=/dev/null npm_config_logs_dir=/dev/null npm_config_logs_max=0 npm_config_timing=false
export npm_config_update_notifier=false NO_UPDATE_NOTIFIER=1 NODE_DISABLE_COMPILE_CACHE=1
exec "$@"
