# shellcheck shell=bash disable=SC2034
# PostgreSQL, for ../instance. The user postgres has the password anymq.

VERSION=${ANYMQ_INSTANCE_VERSION:-18.6}
PORTS=(25432)
PROCESSES=(postgres)
# On SIGTERM it would wait for its clients to leave.
STOP_SIGNAL=INT

fetch() {
    local package
    if has_conda_build postgresql || [[ -d $DEBIAN ]]; then
        return
    elif have micromamba; then
        fetch_conda_build postgresql
    else
        echo "postgres: without micromamba, the version is not $VERSION" >&2
        package=$(apt-cache depends postgresql | grep -om1 'postgresql-[0-9]\+') ||
            fail "apt does not know postgresql: run apt-get update, or install micromamba"
        unpack_debian_with_libraries "$package"
    fi
}

configure() {
    cat <<CONF
listen_addresses = '127.0.0.1'
port = ${PORTS[0]}
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
CONF
}

# After a SIGKILL its other processes end by themselves, and it does not start until they have.
is_data_in_use() { [[ $(find /proc/[0-9]*/cwd -maxdepth 0 -lname "$DIR/data" 2>/dev/null) ]]; }

start() {
    local programs=$CONDA/bin as_user=()
    if ! has_conda_build postgresql; then
        programs=$(echo "$DEBIAN"/usr/lib/postgresql/*/bin)
        use_debian_libraries
    fi
    # It refuses to run as root. As nobody, it must still reach its folders below root's home.
    ((EUID != 0)) || as_user=(setpriv --reuid nobody --regid 65534 --clear-groups --securebits +no_setuid_fixup
        --inh-caps +dac_override --ambient-caps +dac_override)
    if [[ ! -d data ]]; then
        rm -rf data.part
        echo anymq >password
        "${as_user[@]}" "$programs/initdb" --pgdata data.part --username postgres --pwfile password --auth password \
            --encoding UTF8 --no-locale --no-sync >initdb.log 2>&1 || fail "initdb has failed: $(tail -n 5 initdb.log)"
        echo "include '../broker.conf'" >>data.part/postgresql.conf
        mv data.part data
    fi
    if ! alive postgres; then
        while is_data_in_use; do sleep 0.05; done
        rm -f data/postmaster.pid
    fi
    spawn postgres "${as_user[@]}" "$programs/postgres" -D "$DIR/data"
    await postgres grep -q 'ready to accept connections' postgres.log
}
