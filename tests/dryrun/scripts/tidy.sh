set -euo pipefail
for folder in "$@"; do
    mkdir -p "$folder/out/logs"
    cp -r "$folder/adapter" "$folder/out/"
    rm -rf "$folder/adapter" "$folder/gone.txt"
    mv "$folder/run" "$folder/run.bak"
    truncate -s 0 "$folder/large.bin"
    touch "$folder/mode.txt"
    echo line | tee -a "$folder/grown.txt" "$folder/out/logs/train.log"
    (cd "$folder/out" && echo first >logs/shell.log)
    echo second >>"$folder/out/logs/shell.log"
    [ "$(cat "$folder/out/logs/shell.log")" = $'first\nsecond' ]
done
echo more >>grown.txt
: >emptied.txt
echo note >"$HOME/note.txt"
echo draft >"$(mktemp)"
[ "$(cat out/adapter/weights.bin grown.txt)" = $'adapter/weights.bingrown.txtline\nmore' ]
[ ! -e adapter ] && [ ! -s large.bin ] && [ -e run.bak/old/log.txt ]
echo all tidy
