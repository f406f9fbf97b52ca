# bash reads this before a dry run's script (BASH_ENV). Scripts often set PYTHONPATH, which would drop the hook,
# or put another sitecustomize ahead of it.

if [ -n "${VRAMPLAN_USER_BASH_ENV:-}" ]; then
    . "$VRAMPLAN_USER_BASH_ENV"
fi

_vramplan_keep_hook() {
    case "${PYTHONPATH:-}:" in
    "$VRAMPLAN_HOOK:"*) export PYTHONPATH ;;
    *) export PYTHONPATH="$VRAMPLAN_HOOK${PYTHONPATH:+:$PYTHONPATH}" ;;
    esac
}

# The trap follows `export PYTHONPATH=src`, and the functions `PYTHONPATH=src python train.py`.
for _vramplan_name in python python3 torchrun accelerate deepspeed nohup timeout; do
    eval "$_vramplan_name() { _vramplan_keep_hook; command $_vramplan_name \"\$@\"; }"
done
set -o functrace
if [ -n "${VRAMPLAN_MIRROR:-}" ]; then
    . "$VRAMPLAN_HOOK/../sandbox/inside/shell.bash"
    trap '_vramplan_keep_hook; _vramplan_turn_redirections "$BASH_COMMAND"' DEBUG
else
    trap _vramplan_keep_hook DEBUG
fi
