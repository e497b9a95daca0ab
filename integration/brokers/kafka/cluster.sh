# shellcheck shell=bash disable=SC2034
# Three Kafka nodes, each a broker and a controller, for ../cluster. A partition has three replicas, and needs two in sync.

NODES=(kafka1 kafka2 kafka3)
PROCESSES=("${NODES[@]}")

ports() { echo "1909${1#kafka}"; }

config() { echo "url = \"$ADVERTISE:19091,$ADVERTISE:19092,$ADVERTISE:19093\""; }

configure_node() { # NODE
    local id=${1#kafka}
    cat "$HERE/kafka/settings.conf" - extra.conf <<CONF
node.id=$id
log.dirs=$DIR/$1
controller.quorum.voters=1@127.0.0.1:19191,2@127.0.0.1:19192,3@127.0.0.1:19193
listeners=CLIENT://127.0.0.1:1909$id,CONTROLLER://127.0.0.1:1919$id,REPLICA://127.0.0.1:1929$id
advertised.listeners=CLIENT://$ADVERTISE:1909$id,REPLICA://127.0.0.1:1929$id
listener.security.protocol.map=CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,REPLICA:PLAINTEXT
inter.broker.listener.name=REPLICA
default.replication.factor=3
min.insync.replicas=2
offsets.topic.replication.factor=3
offsets.topic.num.partitions=6
CONF
}

spawn_node() { # NODE
    configure_node "$1" >"$1.conf"
    [[ -e $1/meta.properties ]] || format_storage "$1.conf"
    spawn "$1" "${JAVA[@]}" -Xmx768m "-Djava.io.tmpdir=$DIR" -Dlog4j2.level=INFO kafka.Kafka "$1.conf"
}

await_node() { await "$1" grep -q 'Kafka Server started' "$1.log"; }

start_all() {
    local node
    prepare_jvm "$DOWNLOAD/lib/*"
    for node in "${NODES[@]}"; do spawn_node "$node"; done
    for node in "${NODES[@]}"; do await_node "$node"; done
}

replicas() { # VERB NODE
    local source=$HERE/kafka/Replicas.java
    [[ Replicas.class -nt $source ]] || javac -proc:none -cp "$DOWNLOAD/lib/*" -d . "$source"
    await "$2" java -XX:TieredStopAtLevel=1 -cp "$DOWNLOAD/lib/*:." Replicas "$1" "127.0.0.1:1929${2#kafka}" "${2#kafka}"
}

start_node() { # NODE
    prepare_jvm "$DOWNLOAD/lib/*"
    spawn_node "$1"
    await_node "$1"
    replicas catch-up "$1"
}

drain_node() { replicas drain "$1"; }

add_node() { replicas add "$1"; }
