# shellcheck shell=bash
# For a script that starts brokers, runs commands against them, and must leave nothing behind however it ends.
# Source common.sh first. Then:
#
#   begin_run NAME             once
#   start_brokers BROKER...
#   step COMMAND...            for each command that takes long

LAUNCHER=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/brokers
RUN=
STEP_JOB=

# Waits for any other run of the same name, which would share this one's brokers and lose them when this one ends.
# Takes over the script's traps and file descriptor 8.
begin_run() { # NAME
    RUN=$1
    mkdir -p "$DOWNLOADS"
    exec 8>"$DOWNLOADS/$RUN.lock"
    flock -n 8 || { echo "waiting for another $RUN run to end" >&2 && flock 8; }
    trap finish EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
}

# Runs a command as a job, so that a signal is handled at once and can be passed on to all of it.
step() { # COMMAND...
    local status=0
    set -m
    "$@" </dev/null 8>&- &
    STEP_JOB=$!
    set +m
    wait "$STEP_JOB" || status=$?
    STEP_JOB=
    return $status
}

# In a set of their own, the brokers that this run starts are the only ones that `wipe` can touch.
own_brokers() { ANYMQ_BROKERS_SET=$RUN "$LAUNCHER" "$@"; }

# Leaves out a broker whose address is given in ANYMQ_TEST_<BROKER>_URL.
start_brokers() { # BROKER...
    local broker url wanted=()
    for broker; do
        url=ANYMQ_TEST_${broker^^}_URL
        [[ -n ${!url:-} ]] || wanted+=("$broker")
    done
    # A run that was killed leaves its brokers behind.
    step own_brokers wipe
    ((${#wanted[@]} == 0)) || step own_brokers up "${wanted[@]}"
}

finish() {
    trap '' INT TERM HUP
    if [[ -n $STEP_JOB ]] && kill -TERM -- "-$STEP_JOB" 2>/dev/null; then wait "$STEP_JOB" 2>/dev/null || true; fi
    own_brokers wipe
}
