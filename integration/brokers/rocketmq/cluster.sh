# shellcheck shell=bash disable=SC2034
# Two RocketMQ replica groups of two brokers each, and two name servers, for ../cluster. Three controllers choose the
# masters: one in each name server, and one alone. A message is confirmed once all replicas that are in sync have it.

NODES=(a1 a2 b1 b2)
PROCESSES=("${NODES[@]}" namesrv1 namesrv2 controller3)
NAME_SERVERS='127.0.0.1:19871;127.0.0.1:19872'
CONTROLLERS='127.0.0.1:19881;127.0.0.1:19882;127.0.0.1:19883'
declare -A BROKER_PORTS=([a1]=19911 [a2]=19921 [b1]=19931 [b2]=19941)

ports() {
    case $1 in
        namesrv*) echo "1987${1#namesrv}" ;;
        # A broker's second port is always two below its first.
        [ab]*) echo "${BROKER_PORTS[$1]} $((BROKER_PORTS[$1] - 2))" ;;
    esac
}

config() { echo "url = \"$ADVERTISE:19871;$ADVERTISE:19872\""; }

configure_controller() { # NODE
    cat <<CONF
bindAddress=127.0.0.1
listenPort=1987${1: -1}
scanAvailableNameSrv=false
enableControllerInNamesrv=true
controllerDLegerGroup=controllers
controllerDLegerPeers=n1-127.0.0.1:19881;n2-127.0.0.1:19882;n3-127.0.0.1:19883
controllerDLegerSelfId=n${1: -1}
controllerStorePath=$DIR/$1/controller
mappedFileSize=10485760
CONF
}

configure_broker() { # NODE
    cat "$HERE/rocketmq/settings.conf" - extra.conf <<CONF
brokerName=broker-${1:0:1}
brokerId=-1
brokerRole=SLAVE
namesrvAddr=$NAME_SERVERS
enableControllerMode=true
controllerAddr=$CONTROLLERS
allAckInSyncStateSet=true
# Each flush reads the whole timer wheel, which keeps a core busy among four brokers.
timerFlushIntervalMs=10000
bindAddress=127.0.0.1
brokerIP1=$ADVERTISE
brokerIP2=127.0.0.1
listenPort=${BROKER_PORTS[$1]}
haListenPort=$((BROKER_PORTS[$1] + 1))
storePathRootDir=$DIR/$1/store
CONF
}

spawn_node() { # NODE
    local jvm=("${JAVA[@]}" "-Drocketmq.home.dir=$DIR/$1" "-Duser.home=$DIR/$1" "-Djava.io.tmpdir=$DIR")
    mkdir -p "$1"
    case $1 in
        namesrv*)
            configure_controller "$1" >"$1.conf"
            spawn "$1" "${jvm[@]}" -Xmx256m -Drmq.logback.configurationFile=rmq.namesrv.logback.xml \
                org.apache.rocketmq.namesrv.NamesrvStartup -c "$1.conf"
            ;;
        controller*)
            configure_controller "$1" >"$1.conf"
            spawn "$1" "${jvm[@]}" -Xmx256m -Drmq.logback.configurationFile=rmq.controller.logback.xml \
                org.apache.rocketmq.controller.ControllerStartup -c "$1.conf"
            ;;
        *)
            configure_broker "$1" >"$1.conf"
            spawn "$1" "${jvm[@]}" -Xmx768m -XX:MaxDirectMemorySize=768m \
                -Drmq.logback.configurationFile=rmq.broker.logback.xml RegisteredBroker -c "$1.conf"
            ;;
    esac
}

await_node() { await "$1" grep -qE '^registered with|Controller.*boot success' "$1.log"; }

# In a session of its own, a tool gets as large a share of a busy machine as each broker.
admin_tool() { # CLASS ARG...
    prepare_rocketmq_jvm
    NAMESRV_ADDR=$NAME_SERVERS setsid --wait timeout 120 "${JAVA[@]}" -XX:TieredStopAtLevel=1 "-Drocketmq.home.dir=$DIR" "-Duser.home=$DIR" \
        -Drmq.logback.configurationFile=rmq.tools.logback.xml "$@"
}

ctl() { admin_tool org.apache.rocketmq.tools.command.MQAdminStartup "$@"; }

await_in_sync() { # NODE...
    local controller node ports=()
    for controller in namesrv1 namesrv2; do
        ! alive "$controller" || is_frozen "$controller" || break
    done
    for node; do ports+=("${BROKER_PORTS[$node]}"); done
    await "$1" admin_tool AwaitInSync "127.0.0.1:1988${controller: -1}" "${ports[@]}"
}

start_all() {
    local node
    prepare_rocketmq_jvm
    for node in namesrv1 namesrv2 controller3; do spawn_node "$node"; done
    for node in namesrv1 namesrv2 controller3; do await_node "$node"; done
    for node in "${NODES[@]}"; do spawn_node "$node"; done
    for node in "${NODES[@]}"; do await_node "$node"; done
    await_in_sync "${NODES[@]}"
}

# The node may have become the master, and then it is its peer that must catch up.
start_node() { # NODE
    local node running=()
    prepare_rocketmq_jvm
    spawn_node "$1"
    await_node "$1"
    for node in "${NODES[@]}"; do
        ! alive "$node" || is_frozen "$node" || running+=("$node")
    done
    [[ $1 != [ab]? ]] || await_in_sync "${running[@]}"
}

# Has the controllers make this broker its group's master. They refuse if it is that already.
elect() { # NODE
    local cluster group id answer
    IFS='#' read -r cluster group id <<<"$(<"$1/store/brokerIdentity")"
    answer=$(ctl electMaster -a 127.0.0.1:19881 -c "$cluster" -bn "$group" -b "$id" 2>&1) || true
    grep -qE 'BrokerMasterAddr|still alive' <<<"$answer" || fail "rocketmq: $1 did not become master: $answer"
    await_in_sync "${group#broker-}"{1,2}
}

drain_node() { elect "${1:0:1}$((3 - ${1:1}))"; }

add_node() { elect "$1"; }
