# shellcheck shell=bash
# The processes of the instance in $DIR. Each leads its own session, and has a NAME.pid and a NAME.log there.

# A pid file outlives its process, and the number is used again. So it also holds when the process began, and in
# which boot; a process that differs in either is someone else's.
identity() { # PID: prints nothing if it has ended
    local stat
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 0
    local -a fields
    read -ra fields <<<"${stat##*) }"
    # A zombie still holds its ports until its last thread has gone.
    [[ ${fields[0]} == Z && ${fields[17]} -le 1 ]] || echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

alive() { # NAME
    local recorded
    { read -r recorded <"$DIR/$1.pid"; } 2>/dev/null && [[ $(identity "${recorded%% *}") == "$recorded" ]]
}

spawn() { # NAME COMMAND...: unless it runs already
    local name=$1
    shift
    ! alive "$name" || return 0
    rm -f "$name.pid"
    : >"$name.log"
    (
        pid=$BASHPID
        identity "$pid" >"$name.pid"
        # A wipe that began before the pid was written would miss this process.
        [[ -e wiped ]] || exec setsid "$@"
    ) >>"$name.log" 2>&1 </dev/null &
    until [[ -s $name.pid ]] || ! kill -0 $! 2>/dev/null; do sleep 0.01; done
}

await() { # NAME COMMAND...: until the command succeeds
    local name=$1 deadline=$((SECONDS + 300))
    shift
    while alive "$name" && ((SECONDS < deadline)); do
        ! "$@" >/dev/null 2>&1 || return 0
        sleep 0.1
    done
    tail -n 30 "$name.log" >&2
    fail "$name did not start; above is the end of $DIR/$name.log"
}

signal() { # SIGNAL NAME
    local pid
    alive "$2" || return 0
    read -r pid _ <"$DIR/$2.pid"
    # The second form is for the moment before it has its own group.
    kill "-$1" -- "-$pid" 2>/dev/null || kill "-$1" "$pid" 2>/dev/null || true
}

signal_all() { # SIGNAL
    local name
    for name in "${PROCESSES[@]}"; do signal "$1" "$name"; done
}

any_alive() {
    local name
    for name in "${PROCESSES[@]}"; do ! alive "$name" || return 0; done
    return 1
}

is_frozen() { # NAME
    local pid stat
    alive "$1" && read -r pid _ <"$DIR/$1.pid" && read -r stat <"/proc/$pid/stat" && [[ ${stat##*) } == T* ]]
}

end() { # SIGNAL NAME: with SIGKILL if it takes over 30 s
    local deadline=$((SECONDS + 30))
    signal "$1" "$2"
    signal CONT "$2"
    while alive "$2"; do
        ((SECONDS < deadline)) || signal KILL "$2"
        sleep 0.02
    done
}

end_all() { # SIGNAL
    local name
    for name in "${PROCESSES[@]}"; do end "$1" "$name"; done
}
