# shellcheck shell=bash disable=SC2034
# Apache RocketMQ, for ../instance.

VERSION=${ANYMQ_INSTANCE_VERSION:-5.3.3}
PORTS=(9876 10909 10911) # name server, the broker's second port (always two below its first), the broker
PROCESSES=(broker namesrv)

SHIM=$DOWNLOAD/shim-$(cat "$HERE"/rocketmq/*.java | cksum | cut -d' ' -f1).jar

is_version_4() { [[ $VERSION == 4.* ]]; }

fetch() {
    fetch_jars
    [[ ! -e $SHIM ]] || return 0
    need javac jar
    local classes=$SHIM.classes sources=("$HERE"/rocketmq/*.java)
    # The others build on classes of RocketMQ 5.
    ! is_version_4 || sources=("$HERE/rocketmq/OnLoopback.java")
    mkdir -p "$classes/META-INF/service"
    echo NoReplicationPort >"$classes/META-INF/service/org.apache.rocketmq.store.ha.HAService"
    javac --release 17 -proc:none -cp "$DOWNLOAD/lib/*" -d "$classes" "${sources[@]}"
    jar --create --file "$SHIM.part" -C "$classes" .
    mv "$SHIM.part" "$SHIM"
    rm -r "$classes"
}

configure() {
    cat <<CONF
namesrvAddr=127.0.0.1:${PORTS[0]}
bindAddress=127.0.0.1
brokerIP1=$ADVERTISE
brokerIP2=127.0.0.1
listenPort=$((PORTS[1] + 2))
storePathRootDir=$DIR/store
CONF
    [[ -n $SECURITY ]] || return 0
    local user password auth=org.apache.rocketmq.auth.authentication.provider
    user=$(<"$SECRETS/username") password=$(<"$SECRETS/password")
    cat <<CONF
authenticationEnabled=true
authenticationProvider=$auth.DefaultAuthenticationProvider
authenticationMetadataProvider=$auth.LocalAuthenticationMetadataProvider
initAuthenticationUser={"username":"$user","password":"$password"}
innerClientAuthenticationCredentials={"accessKey":"$user","secretKey":"$password"}
CONF
}

configure_tls() {
    cat <<CONF
tls.test.mode.enable=false
tls.server.certPath=$SECRETS/server.pem
tls.server.keyPath=$SECRETS/server.key
tls.server.trustCertPath=$SECRETS/ca.pem
tls.server.authClient=true
tls.server.need.client.auth=$(if_mutual require none)
tls.client.certPath=$SECRETS/server.pem
tls.client.keyPath=$SECRETS/server.key
tls.client.trustCertPath=$SECRETS/ca.pem
tls.client.authServer=true
CONF
}

prepare_rocketmq_jvm() {
    prepare_jvm "$SHIM:$DOWNLOAD/lib/*" java.base/{java.lang,java.net,java.nio,sun.nio.ch,jdk.internal.{misc,ref}}
}

# RocketMQ 4 does not start without these files, which its jars lack.
configure_logs() {
    mkdir -p conf
    tee conf/logback_namesrv.xml >conf/logback_broker.xml <<'XML'
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%d %p %m%n</pattern></encoder></appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
XML
}

start() {
    prepare_rocketmq_jvm
    JAVA+=("-Drocketmq.home.dir=$DIR" "-Duser.home=$DIR" "-Djava.io.tmpdir=$DIR")
    if [[ -n $SECURITY ]]; then
        configure_tls >tls.conf
        JAVA+=(-Dtls.enable=true -Dtls.server.mode=enforcing "-Dtls.config.file=$DIR/tls.conf")
    fi
    local broker=(RegisteredBroker) ready='^registered with'
    if is_version_4; then
        configure_logs
        broker=(OnLoopback org.apache.rocketmq.broker.BrokerStartup) ready='boot success'
    fi
    # With the scan, a name server keeps dialling itself at the machine's outside address.
    printf 'bindAddress=127.0.0.1\nlistenPort=%s\nscanAvailableNameSrv=false\n' "${PORTS[0]}" >namesrv.conf
    # Its own class list: the broker's is the one to share.
    spawn namesrv "${JAVA[@]/=classes.list/=namesrv.list}" -Xmx256m \
        -Drmq.logback.configurationFile=rmq.namesrv.logback.xml OnLoopback \
        org.apache.rocketmq.namesrv.NamesrvStartup -c namesrv.conf
    await namesrv grep -q 'boot success' namesrv.log
    spawn broker "${JAVA[@]}" -Xmx768m -XX:MaxDirectMemorySize=768m \
        -Drmq.logback.configurationFile=rmq.broker.logback.xml "${broker[@]}" -c broker.conf
    await broker grep -q "$ready" broker.log
    share_classes
}
