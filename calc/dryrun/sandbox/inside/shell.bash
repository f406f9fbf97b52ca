# Under Landlock, leads bash's own writes to the mirror. A dry run's BASH_ENV reads this.

cd() {
    if [[ $# == 1 && $1 == /* ]]; then
        builtin cd "$(vramplan-mirrored "$1")"
    else
        builtin cd "$@"
    fi
}

# For the DEBUG trap. Before `> $OUT/train.log` is opened, OUT becomes that folder's path in the mirror.
_vramplan_turn_redirections() {
    local _rest=$1 _name _pattern='>[[:space:]]*"?\$\{?([A-Za-z_][A-Za-z_0-9]*)(.*)'
    [[ $_rest == *'>'*'$'* ]] || return 0  # a match would overwrite the script's own BASH_REMATCH
    while [[ $_rest =~ $_pattern ]]; do
        _name=${BASH_REMATCH[1]} _rest=${BASH_REMATCH[2]}
        if [[ ${!_name:-} == /* ]]; then
            printf -v "$_name" %s "$(vramplan-mirrored "${!_name}")" 2>/dev/null || true
        fi
    done
}
