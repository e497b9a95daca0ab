# shellcheck shell=bash disable=SC2034
# Three RabbitMQ nodes, for ../cluster. They share one port mapper.

NODES=(rabbit1 rabbit2 rabbit3)
PROCESSES=("${NODES[@]}" epmd)
EPMD_PORT=25680

ports() { [[ $1 == epmd ]] || echo "568${1#rabbit}"; }

config() {
    echo "url = \"amqp://guest:guest@$ADVERTISE:5681,$ADVERTISE:5682,$ADVERTISE:5683/%2f\""
    echo 'admin_url = "http://127.0.0.1:18681,http://127.0.0.1:18682,http://127.0.0.1:18683"'
    echo 'queue_type = "quorum"'
}

configure_node() { # NODE
    local id=${1#rabbit}
    cat "$HERE/amqp/settings.conf" - extra.conf <<CONF
distribution.listener.interface = 127.0.0.1
listeners.tcp.1 = 127.0.0.1:568$id
# The others give a silent node up after about this many seconds. The default is 60.
net_ticktime = 10
management.tcp.ip = 127.0.0.1
management.tcp.port = 1868$id
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = rabbit1@localhost
cluster_formation.classic_config.nodes.2 = rabbit2@localhost
cluster_formation.classic_config.nodes.3 = rabbit3@localhost
CONF
}

enter_node() { # NODE
    enter
    export ERL_EPMD_PORT=$EPMD_PORT RABBITMQ_NODENAME=$1@localhost RABBITMQ_DIST_PORT=2568${1#rabbit}
    export RABBITMQ_CONFIG_FILE=$DIR/$1.conf
}

# On the first node that runs.
ctl() {
    local node
    for node in "${NODES[@]}"; do
        ! alive "$node" || is_frozen "$node" || break
    done
    enter_node "$node"
    command rabbitmqctl "$@"
}

spawn_node() { # NODE
    enter_node "$1"
    spawn epmd epmd
    await epmd served "$EPMD_PORT"
    configure_node "$1" >"$1.conf"
    spawn "$1" env RUNNING_UNDER_SYSTEMD=true rabbitmq-server
}

await_node() { await "$1" grep -q 'Server startup complete' "$1.log"; }

start_all() {
    local node
    echo '[rabbitmq_management].' >plugins
    # Nodes that start together would each write one.
    [[ -e .erlang.cookie ]] || (umask 377 && od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >.erlang.cookie)
    for node in "${NODES[@]}"; do spawn_node "$node"; done
    for node in "${NODES[@]}"; do await_node "$node"; done
    ctl await_online_nodes "${#NODES[@]}" >/dev/null
}

# Whether each of the node's replicas of quorum queues has applied what its leader had committed a moment ago.
# A queue that was made while the node was frozen has no running replica there. RabbitMQ would start it only when the
# node restarts, so this does.
has_caught_up() {
    local lagging='Index = fun(Key, Replica) -> maps:get(Key, ra:key_metrics(Replica), -1) end,
        Process = fun(Queue) -> element(1, amqqueue:get_pid(Queue)) end,
        Queues = rabbit_amqqueue:list_local_quorum_queues(),
        rabbit_quorum_queue:recover(<<"/">>, [Queue || Queue <- Queues, whereis(Process(Queue)) == undefined]),
        Names = lists:map(Process, Queues),
        Wanted = [{Name, Index(commit_index, ra_leaderboard:lookup_leader(Name))} || Name <- Names],
        timer:sleep(500),
        length([Name || {Name, Committed} <- Wanted, Index(last_applied, {Name, node()}) < Committed]).'
    [[ $(command rabbitmqctl eval "$lagging") == 0 ]]
}

start_node() { # NODE
    [[ $1 != epmd ]] || fail "epmd starts with any node"
    spawn_node "$1"
    await_node "$1"
    await "$1" has_caught_up
}

drain_node() { # NODE
    enter_node "$1"
    rabbitmq-upgrade drain >/dev/null
    rabbitmq-queues shrink "$RABBITMQ_NODENAME" --errors-only
}

# A queue that is busy with another change refuses to grow.
has_grown() { [[ $(rabbitmq-queues grow "$RABBITMQ_NODENAME" all --errors-only --silent | grep -c error) == 0 ]]; }

add_node() { # NODE
    enter_node "$1"
    rabbitmq-upgrade revive >/dev/null
    await "$1" has_grown
    await "$1" has_caught_up
}
