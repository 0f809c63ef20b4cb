#!/usr/bin/env bash
# Runs on a TPU's hosts, beside the settings.sh that the launcher has written.
#
#   install               sets up Python, fedbeam and the user's files
#   start [--overwrite]   starts the trainer, apart from this connection
#   name                  prints what this host is called in the log
#   follow S [NAME=N]...  prints the output after this host's line N, to its end or for S seconds
#
# gcloud repeats a command whose connection has dropped, so each is safe to run twice, even at once.
set -euo pipefail

cd -- "$(dirname -- "${BASH_SOURCE[0]}")"
here=$PWD
source ./settings.sh

# The launcher tries again after any other status.
readonly HOPELESS=3
# The name of a TPU's host ends in the worker's number.
readonly host=${HOSTNAME##*-w-}

set_up() {
    # The image's Python is too old for fedbeam, so uv fetches another.
    rm -rf tools venv
    python3 -m pip install --quiet --target tools uv
    tools/bin/uv venv --python "$python_version" venv
    tools/bin/uv pip install --python venv/bin/python --overrides=overrides.txt "${packages[@]}"
    if [[ -d files ]]; then place_files; fi
}

# A run knows the user's files by their paths. With the same paths here as at home, it can be
# resumed, exported and used to predict there.
place_files() {
    local path
    find files -mindepth 1 -print0 | while IFS= read -r -d '' path; do
        path=${path#files}
        if [[ -d files$path ]]; then
            [[ -d $path ]] || sudo -n mkdir -m 755 -- "$path"
            [[ -r $path && -x $path ]] || sudo -n chmod a+rx -- "$path"
        else
            sudo -n install -m 644 -- "files$path" "$path"
        fi
    done
}

install() {
    exec 8>install.lock
    flock 8
    if [[ -e installed ]]; then return; fi
    # In a shell of its own, as a condition would switch off `set -e` within a function.
    if ! bash host.sh set_up >install.log 2>&1; then
        echo "The installation failed on $HOSTNAME:" >&2
        tail -n 20 install.log >&2
        exit "$HOPELESS"
    fi
    touch installed
}

start() {
    exec 8>start.lock
    flock 8
    if [[ -e started ]]; then return; fi
    setsid bash host.sh train "$@" </dev/null >out 2>log 8>&- &
    until [[ -e started ]] || ! kill -0 $!; do sleep 0.05; done
    [[ -e started ]]
}

train() {
    # The lock shows that the trainer lives. Unlike a process id, it does not outlast a reboot.
    exec 9>running
    flock 9
    # A host that shuts down signals us too. The trainer may save its work, but gives no status.
    trap exit TERM
    touch started
    if [[ $backend == jax ]]; then
        export JAX_PLATFORMS=tpu,cpu # Or JAX would go on without a TPU that fails to start.
    elif [[ $TPU_NAME == local ]]; then
        local library=$here/venv/lib/python$python_version/site-packages/libtpu/libtpu.so
        export TPU_NAME NEXT_PLUGGABLE_DEVICE_USE_C_API=true
        export TF_PLUGGABLE_DEVICE_LIBRARY_PATH=$library TPU_LIBRARY_PATH=$library
    else
        export TPU_NAME TPU_LOAD_LIBRARY=0 # The pod's servers hold the chips.
    fi
    export PYTHONUNBUFFERED=1 PYTHONUTF8=1
    local status=0
    (cd -- "$folder" && exec "$here/venv/bin/python" -P -m "$module" \
        --config="$here/config.yaml" "${flags[@]}" "$@" 9>&-) || status=$?
    echo "$status $(date +%s%N)" >status
}

name() {
    printf '\036%s\037\n' "$host"
}

send() {
    local text=${2//[$'\036\037']/}
    ((++number <= seen)) || printf '\036%s %d %s %d %s\037\n' "$host" "$number" "$1" ${#text} "$text"
}

follow() {
    local until=$((SECONDS + $1)) seen=0 number=0 line='' start='' alive=true count LC_ALL=C
    for count in "${@:2}"; do
        if [[ $count == "$host="* ]]; then seen=${count#*=}; fi
    done
    if [[ ! -e started ]]; then
        echo "The trainer has not started yet." >&2
        exit "$HOPELESS"
    fi
    flock --shared --nonblock running true && alive=false
    while true; do
        while IFS= read -r line; do
            send log "$start$line"
            start=''
        done
        start+=$line # The rest of it is yet to be written.
        $alive || break
        ((SECONDS < until)) || return 0
        flock --shared --wait 1 running true && alive=false
    done <log
    if [[ -n $start ]]; then send log "$start"; fi
    while IFS= read -r line || [[ -n $line ]]; do send out "$line"; done <out
    if [[ -s status ]]; then send end "$(<status)"; else send end lost; fi
}

case $1 in
install | set_up | start | train | name | follow) "$@" ;;
*) exit "$HOPELESS" ;;
esac
