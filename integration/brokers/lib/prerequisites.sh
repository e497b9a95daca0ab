# shellcheck shell=bash
# What the tests need beyond Rust and a C compiler.

VENV=$CACHE/anymq/venv

has_java() { [[ $(javac -version 2>&1) =~ javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 17)); }

# openjiuwen supports 3.11 to 3.13.
find_python() {
    local python
    for python in python3 python3.{11,12,13}; do
        "$python" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null || continue
        echo "$python"
        return
    done
    return 1
}

missing_packages() { # prints Debian's names for them
    local program
    for program in curl g++ make openssl; do have "$program" || echo "$program"; done
    have mvn || echo maven
    have setsid && have flock || echo util-linux
    has_java || echo openjdk-17-jdk-headless
    # Building OpenSSL takes modules that a minimal Perl lacks.
    perl -MFindBin -MIPC::Cmd -e 1 2>/dev/null || echo perl
    [[ -n ${ANYMQ_TEST_PYTHON:-} ]] || find_python >/dev/null || echo python3-venv
}

may_install() { [[ $EUID == 0 ]] && have apt-get; }

install_packages() {
    have cargo || fail "cargo is missing: install Rust"
    local missing
    missing=$(missing_packages | xargs)
    if [[ -n $missing ]] && may_install; then
        echo "installing $missing" >&2
        apt-get -qq update
        # Later Debian releases have only a later Java.
        apt-cache show openjdk-17-jdk-headless >/dev/null 2>&1 || missing=${missing/openjdk-17/default}
        DEBIAN_FRONTEND=noninteractive xargs apt-get -qq install --yes --no-install-recommends <<<"$missing"
        missing=$(missing_packages | xargs)
    elif may_install && ! have micromamba && ! apt-cache show rabbitmq-server >/dev/null 2>&1; then
        apt-get -qq update
    fi
    [[ -z $missing ]] || fail "install these, then run this again: $missing" \
        "(Debian's names; Java must be 17 or later, and Python 3.11 to 3.13)"
}

# The benchmark's peers link the system's OpenSSL.
install_benchmark_packages() {
    ! pkg-config --exists openssl 2>/dev/null || return 0
    may_install || fail "install these, then run this again: pkg-config libssl-dev (Debian's names)"
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends pkg-config libssl-dev
}

tool() { # PROGRAM PACKAGE: prints its path, after installing it from conda-forge if need be
    local home=$CACHE/anymq/$2
    command -v "$1" && return
    [[ -x $home/bin/$1 ]] || { have micromamba && micromamba create -y -q -p "$home" -c conda-forge "$2" >&2; } ||
        fail "$1 is missing: install it, or micromamba"
    echo "$home/bin/$1"
}

install_python_packages() { # FOLDER of requirements.txt
    [[ -z ${ANYMQ_TEST_PYTHON:-} ]] || return 0
    "$VENV/bin/python" -m pip --version >/dev/null 2>&1 || "$(find_python)" -m venv --clear "$VENV"
    local wanted
    wanted=$(cat "$1"/{requirements,constraints}.txt | cksum)
    [[ ! -e $VENV/installed || $(<"$VENV/installed") != "$wanted" ]] || return 0
    echo "installing Python packages in $VENV" >&2
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$1/requirements.txt"
    echo "$wanted" >"$VENV/installed"
}
