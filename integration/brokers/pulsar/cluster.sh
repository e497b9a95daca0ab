# shellcheck shell=bash disable=SC2034
# Two Pulsar brokers over three bookies and three ZooKeeper nodes, for ../cluster. An entry is on two bookies.

NODES=(broker1 broker2 bookie1 bookie2 bookie3)
PROCESSES=("${NODES[@]}" zookeeper1 zookeeper2 zookeeper3)
ZOOKEEPER=127.0.0.1:19181,127.0.0.1:19182,127.0.0.1:19183

ports() { [[ $1 != broker* ]] || echo "1965${1#broker}"; }

config() {
    echo "url = \"pulsar://$ADVERTISE:19651,$ADVERTISE:19652\""
    echo 'admin_url = "http://127.0.0.1:18081,http://127.0.0.1:18082"'
}

configure_zookeeper() { # ID
    mkdir -p "zookeeper$1"
    echo "$1" >"zookeeper$1/myid"
    cat <<CONF
dataDir=$DIR/zookeeper$1
clientPortAddress=127.0.0.1
clientPort=1918$1
tickTime=1000
initLimit=20
syncLimit=4
forceSync=no
admin.enableServer=false
server.1=127.0.0.1:19281:19381
server.2=127.0.0.1:19282:19382
server.3=127.0.0.1:19283:19383
CONF
}

configure_bookie() { # ID
    cat "$HERE/pulsar/settings.conf" - extra.conf <<CONF
metadataServiceUri=zk+hierarchical://${ZOOKEEPER//,/;}/ledgers
bookiePort=1948$1
advertisedAddress=127.0.0.1
listeningInterface=lo
journalDirectories=$DIR/bookie$1/journal
ledgerDirectories=$DIR/bookie$1/ledgers
dbStorage_writeCacheMaxSizeMb=64
dbStorage_readAheadCacheMaxSizeMb=32
dbStorage_rocksDB_blockCacheSize=16777216
CONF
}

configure_broker() { # ID
    cat "$HERE/pulsar/settings.conf" - extra.conf <<CONF
clusterName=cluster
metadataStoreUrl=zk:$ZOOKEEPER
# A dead broker's topics move when its session has ended. The default is 30 s.
metadataStoreSessionTimeoutMillis=10000
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
brokerServicePort=1965$1
webServicePort=1808$1
managedLedgerDefaultEnsembleSize=2
managedLedgerDefaultWriteQuorum=2
managedLedgerDefaultAckQuorum=2
# A frozen bookie is replaced after this. The default is 30 s.
bookkeeperClientTimeoutInSeconds=10
brokerShutdownTimeoutMs=25000
loadManagerClassName=org.apache.pulsar.broker.loadbalance.impl.ModularLoadManagerImpl
loadBalancerEnabled=true
# Both brokers see the load of the same machine, so shedding would only move topics to and fro.
loadBalancerSheddingEnabled=false
loadBalancerLoadPlacementStrategy=org.apache.pulsar.broker.loadbalance.impl.RoundRobinBrokerSelector
CONF
    [[ $ADVERTISE == 127.0.0.1 ]] || echo "advertisedListeners=proxy:pulsar://$ADVERTISE:1965$1"
}

spawn_node() { # NODE
    local kind=${1%[0-9]} id=${1: -1}
    "configure_$kind" "$id" >"$1.conf"
    case $kind in
        zookeeper) spawn "$1" "${JAVA[@]}" -Xmx256m org.apache.zookeeper.server.quorum.QuorumPeerMain "$1.conf" ;;
        bookie) spawn "$1" "${JAVA[@]}" -Xmx512m -XX:MaxDirectMemorySize=512m org.apache.bookkeeper.server.Main -c "$1.conf" ;;
        broker) spawn "$1" "${JAVA[@]}" -Xmx1g -XX:MaxDirectMemorySize=1g org.apache.pulsar.PulsarBrokerStarter -c "$1.conf" ;;
    esac
}

has_quorum() { # PORT
    exec 7<>"/dev/tcp/127.0.0.1/$1" && echo srvr >&7 && timeout 2 grep -qE '^Mode: (leader|follower)' <&7
}

await_node() { # NODE
    local id=${1: -1}
    case $1 in
        zookeeper*) await "$1" eval "(has_quorum 1918$id)" ;;
        bookie*) await "$1" served "1948$id" ;;
        broker*) await "$1" curl -fs --noproxy '*' --max-time 20 "http://127.0.0.1:1808$id/admin/v2/brokers/health" ;;
    esac
}

start_nodes() { # NODE...
    local node
    for node; do spawn_node "$node"; done
    for node; do await_node "$node"; done
}

initialize() {
    "${JAVA[@]}" org.apache.pulsar.PulsarClusterMetadataSetup --cluster cluster --metadata-store "zk:$ZOOKEEPER" \
        --configuration-metadata-store "zk:$ZOOKEEPER" --web-service-url http://127.0.0.1:18081 \
        --broker-service-url pulsar://127.0.0.1:19651 >initialize.log 2>&1 || fail "pulsar: $(<initialize.log)"
    touch initialized
}

start_all() {
    prepare_pulsar_jvm
    start_nodes zookeeper{1,2,3}
    [[ -e initialized ]] || initialize
    start_nodes bookie{1,2,3}
    start_nodes broker{1,2}
}

# A bookie has nothing to catch up on: ledgers that it missed are on the other two.
start_node() { # NODE
    prepare_pulsar_jvm
    start_nodes "$1"
}

ctl() { # METHOD PATH [JSON]: on the first broker that runs
    local node
    for node in broker1 broker2; do
        ! alive "$node" || is_frozen "$node" || break
    done
    curl -fsSL --noproxy '*' --max-time 60 -X "$1" -H 'Content-Type: application/json' --data "${3:-}" \
        "http://127.0.0.1:1808${node#broker}/admin/v2/$2"
}

# A clean stop hands a broker's topics over, and closes a bookie's ledgers.
drain_node() { end TERM "$1"; }

# The topics are spread over the brokers anew.
add_node() { # NODE
    start_node "$1"
    [[ $1 != broker* ]] || ctl PUT namespaces/public/default/unload
}
