"""Writes a launch as a Bash script: the same commands, for one TPU."""

from launch.cloud import shell
from launch.tpu.commands import OWNER
from launch.tpu.gcloud import POLL_SECONDS
from launch.tpu.job import TpuJob
from launch.tpu.log import FOLLOW_SECONDS, PATIENCE
from launch.tpu.resource import DELETE_TRIES, ENDED, left_behind
from launch.tpu.run import CONNECTIONS

_SCRIPT = r"""#!/usr/bin/env bash
# Creates a TPU, trains on it and deletes it. After a preemption, run this again to resume.
set -euo pipefail

# The dataset must exist.
{check_data} >/dev/null

work=$(mktemp -d)
owner=$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')

# Only what this script has created bears its label.
delete() {{
    if label=$({owner} 2>"$work/error"); then
        [[ $label != "$owner" ]] || {delete}
    else
        grep -q NOT_FOUND "$work/error"
    fi
}}

clean_up() {{
    trap '' INT TERM HUP
    local tries=0
    until delete; do
        if ((++tries == {delete_tries})); then
            echo {warning} >&2
            exit 1
        fi
        sleep {pause}
    done
    rm -rf "$work"
}}
trap clean_up EXIT
trap 'exit 1' INT TERM HUP

cd "$work"
{staging}

{create}
while true; do
    state=$({state})
    echo "$state" >&2
    case $state in
    ACTIVE) break ;;
    {ended}) exit 1 ;;
    esac
    sleep {pause}
done

{upload}
{install}
{start}

{hosts} >hosts
declare -A seen=() ended=()
for host in $(grep -aoP '(?<=\x1e)[^\x1f]+' hosts); do seen[$host]=0; done

# The lines come numbered, as they come again after a dropped connection.
frame=$'\036([^ \036]+) ([0-9]+) (log|out|end) ([0-9]+) ([^\036\037]*)\037'
failures=0 overdue=0 speaker='' LC_ALL=C
while ((failures++ < {connections} && overdue < {patience})); do
    ((${{#ended[@]}} == 0)) || overdue=$((overdue + 1))
    while IFS= read -r line; do
        if [[ $line == connected ]]; then failures=0; fi
        [[ $line =~ $frame ]] || continue
        host=${{BASH_REMATCH[1]}} text=${{BASH_REMATCH[5]}} label=''
        ((BASH_REMATCH[2] == seen[$host] + 1 && BASH_REMATCH[4] == ${{#text}})) || continue
        seen[$host]=${{BASH_REMATCH[2]}} failures=1
        ((${{#seen[@]}} == 1)) || label="[worker $host] "
        case ${{BASH_REMATCH[3]}} in
        log) printf '%s\n' "$label$text" >&2 ;;
        out) [[ ${{speaker:=$host}} != "$host" ]] || printf '%s\n' "$text" ;;
        end)
            ended[$host]=1 status=${{text%% *}}
            [[ $status == 0 && ${{#ended[@]}} != "${{#seen[@]}}" ]] || exit "${{status/lost/1}}"
            ;;
        esac
    done < <({follow} && echo connected)
    sleep {pause}
done
exit 1
"""


def script(job: TpuJob) -> str:
    commands, indent = job.commands, " " * 4
    label = f"value(tpu.nodeSpec[0].node.labels.{OWNER})"
    return _SCRIPT.format(
        check_data=shell.wrapped(commands.read(f"{job.data}/manifest.json")),
        owner=shell.wrapped(commands.describe(label), indent),
        delete=shell.wrapped(commands.delete(), indent * 2),
        delete_tries=DELETE_TRIES,
        warning=shell.line([left_behind(commands)]),
        connections=CONNECTIONS,
        pause=f"{POLL_SECONDS:g}",
        staging=job.staging(),
        create=shell.wrapped(commands.create(job.tpu, shell.Unquoted(f'{OWNER}="$owner"'))),
        state=shell.wrapped(commands.describe("value(state.state)"), indent),
        ended=" | ".join(ENDED),
        upload=shell.wrapped(commands.upload()),
        install=shell.wrapped(commands.install()),
        start=shell.wrapped(commands.start(overwrite=job.overwrite)),
        hosts=shell.wrapped(commands.hosts()),
        patience=PATIENCE,
        follow=shell.wrapped(commands.log({}, seconds=FOLLOW_SECONDS), indent),
    )
