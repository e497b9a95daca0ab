# shellcheck shell=bash disable=SC2034
# RabbitMQ, for ../instance.

VERSION=${ANYMQ_INSTANCE_VERSION:-4.2.5}
PORTS=(5672 15672 25672 25673) # clients, the management API, Erlang distribution, its own port mapper
PROCESSES=(rabbitmq epmd)

fetch_debian() {
    local packages
    packages=$(apt-cache depends --recurse --important rabbitmq-server | grep -E '^(erlang-|rabbitmq-server$)') ||
        fail "apt does not know rabbitmq-server: run apt-get update, or install micromamba"
    # shellcheck disable=SC2086
    unpack_debian $packages
    sed -i "s|/usr/lib/erlang|$DEBIAN&|" "$DEBIAN/usr/lib/erlang/bin/erl"
}

is_debian_version() { [[ $(apt-cache show rabbitmq-server 2>/dev/null) == *"Version: $VERSION-"* ]]; }

fetch() {
    if has_conda_build rabbitmq-server; then
        return
    elif is_debian_version; then
        [[ -d $DEBIAN ]] || fetch_debian
    elif have micromamba; then
        fetch_conda_build rabbitmq-server
    elif [[ -n ${ANYMQ_INSTANCE_VERSION:-} ]]; then
        fail "RabbitMQ $VERSION comes through micromamba: install that"
    elif [[ ! -d $DEBIAN ]]; then
        have apt-get || fail "RabbitMQ comes through micromamba or apt, and both are missing: install micromamba"
        echo "amqp: without micromamba, the version is not $VERSION" >&2
        fetch_debian
    fi
}

# The plugin adds seconds to a start.
has_management() { [[ -z ${ANYMQ_INSTANCE_QUICK:-} ]]; }

configure() {
    echo "distribution.listener.interface = 127.0.0.1"
    ! has_management || printf 'management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = %s\n' "${PORTS[1]}"
    if [[ -z $SECURITY ]]; then
        echo "listeners.tcp.1 = 127.0.0.1:${PORTS[0]}"
        return
    fi
    cat <<CONF
listeners.tcp = none
listeners.ssl.1 = 127.0.0.1:${PORTS[0]}
ssl_options.cacertfile = $SECRETS/ca.pem
ssl_options.certfile = $SECRETS/server.pem
ssl_options.keyfile = $SECRETS/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = $(if_mutual true false)
default_user = $(<"$SECRETS/username")
default_pass = $(<"$SECRETS/password")
CONF
}

# Points Erlang and RabbitMQ's scripts at this instance alone, whatever else is installed.
enter() {
    if has_conda_build rabbitmq-server; then
        PATH=$CONDA/lib/rabbitmq/sbin:$CONDA/bin:$PATH
    else
        PATH=$(printf %s: "$DEBIAN"/usr/lib/{rabbitmq/lib/*/sbin,erlang/bin,erlang/erts-*/bin})$PATH
    fi
    export HOME=$DIR LC_ALL=C.UTF-8 ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=${PORTS[3]}
    export RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_DIST_PORT=${PORTS[2]} RABBITMQ_CONFIG_FILE=$DIR/broker.conf
    export RABBITMQ_MNESIA_BASE=$DIR/data RABBITMQ_LOG_BASE=$DIR/log RABBITMQ_ENABLED_PLUGINS_FILE=$DIR/plugins
    export RABBITMQ_CONF_ENV_FILE=$DIR/none RABBITMQ_ADVANCED_CONFIG_FILE=$DIR/none.config
    # No busy waiting: the cores are shared with the tests.
    export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+sbwt none +sbwtdcpu none +sbwtdio none'
    export RABBITMQ_CTL_ERL_ARGS="$RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS -kernel inet_dist_use_interface {127,0,0,1}"
}

rabbitmqctl() {
    enter
    command rabbitmqctl "$@"
}

start() {
    enter
    if has_management; then echo '[rabbitmq_management].'; else echo '[].'; fi >plugins
    spawn epmd epmd
    await epmd served "${PORTS[3]}"
    # With this variable the script becomes the Erlang VM instead of its parent.
    spawn rabbitmq env RUNNING_UNDER_SYSTEMD=true rabbitmq-server
    await rabbitmq grep -q 'Server startup complete' rabbitmq.log
}
