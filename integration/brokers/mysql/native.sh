# shellcheck shell=bash disable=SC2034
# MySQL, for ../instance. The user root has the password anymq. The version `mariadb` is this system's MariaDB.

VERSION=${ANYMQ_INSTANCE_VERSION:-8.4.2}
PORTS=(23306)
PROCESSES=(mysql)

fetch() {
    if has_conda_build mysql-server || [[ -d $DEBIAN ]]; then
        return
    elif [[ $VERSION != mariadb ]] && have micromamba; then
        fetch_conda_build mysql-server
    else
        [[ $VERSION == mariadb ]] || echo "mysql: without micromamba, it is MariaDB" >&2
        unpack_debian_with_libraries mariadb-server-core mariadb-client-core
    fi
}

configure() {
    cat <<CONF
user = $(id -un)
bind_address = 127.0.0.1
port = ${PORTS[0]}
datadir = $DIR/data
tmpdir = $DIR
socket = mysql.sock
loose_mysqlx = OFF
CONF
}

start() {
    local server=("$CONDA/bin/mysqld" --defaults-file="$DIR/broker.conf") initialize
    initialize=("${server[@]}" --initialize-insecure)
    if ! has_conda_build mysql-server; then
        use_debian_libraries
        server=("$DEBIAN/usr/sbin/mariadbd" "${server[1]}" --basedir="$DEBIAN/usr")
        # The test database comes with an anonymous user, who would hide the users that the tests make.
        initialize=("$DEBIAN/usr/bin/mariadb-install-db" "${server[@]:1}" --auth-root-authentication-method=normal --force --skip-test-db)
    fi
    if [[ ! -e initialized ]]; then
        rm -rf data
        "${initialize[@]}" >initialize.log 2>&1 || fail "mysql cannot make its data: $(tail -n 5 initialize.log)"
        touch initialized
    fi
    cat >start.sql <<SQL
ALTER USER root@localhost IDENTIFIED BY 'anymq';
CREATE DATABASE IF NOT EXISTS anymq;
SQL
    alive mysql || rm -f data/mysql.sock.lock
    spawn mysql "${server[@]}" --init-file="$DIR/start.sql"
    await mysql grep -q 'ready for connections' mysql.log
}
