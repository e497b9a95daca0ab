# shellcheck shell=bash disable=SC2034,SC2153
# What the scripts of this project share. The variables are for them.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}
DOWNLOADS=${ANYMQ_BROKERS_DIR:-$CACHE/anymq-brokers}
BROKERS=(pulsar amqp rocketmq kafka)
DATABASES=(postgres mysql)

fail() {
    echo "error: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

need() { # PROGRAM...
    local program
    for program; do
        have "$program" || fail "$program is missing: install it, or run integration/test, which can"
    done
}

served() { # PORT
    (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# Calls a broker's `fetch` for its DOWNLOAD, one at a time: Maven's local repository does not bear several writers.
fetch_alone() {
    mkdir -p "$DOWNLOAD"
    (
        flock 9
        fetch
    ) 9>"$DOWNLOADS/lock"
}
