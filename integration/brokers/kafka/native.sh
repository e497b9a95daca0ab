# shellcheck shell=bash disable=SC2034
# Apache Kafka, for ../instance.

VERSION=${ANYMQ_INSTANCE_VERSION:-4.1.2}
PORTS=(9092 9093) # clients, controller; a secured one takes a third, for clients with a certificate
PROCESSES=(kafka)

fetch() { fetch_jars; }

configure() {
    cat <<CONF
controller.quorum.voters=1@127.0.0.1:${PORTS[1]}
log.dirs=$DIR/data
CONF
    if [[ -z $SECURITY ]]; then
        cat <<CONF
listeners=PLAINTEXT://127.0.0.1:${PORTS[0]},CONTROLLER://127.0.0.1:${PORTS[1]}
advertised.listeners=PLAINTEXT://$ADVERTISE:${PORTS[0]}
CONF
        return
    fi
    cat "$SECRETS"/server.{key,pem} >"$SECRETS/keystore.pem"
    local sasl=listener.name.sasl_ssl modules=org.apache.kafka.common.security
    cat <<CONF
listeners=SASL_SSL://127.0.0.1:${PORTS[0]},CONTROLLER://127.0.0.1:${PORTS[1]},SSL://127.0.0.1:${PORTS[2]}
advertised.listeners=SASL_SSL://$ADVERTISE:${PORTS[0]},SSL://127.0.0.1:${PORTS[2]}
listener.security.protocol.map=SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT,SSL:SSL
inter.broker.listener.name=SSL
ssl.keystore.type=PEM
ssl.keystore.location=$SECRETS/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$SECRETS/ca.pem
listener.name.ssl.ssl.client.auth=required
$sasl.ssl.client.auth=$(if_mutual required none)
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
$sasl.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required user_$(<"$SECRETS/username")="$(<"$SECRETS/password")";
$sasl.scram-sha-256.sasl.jaas.config=$modules.scram.ScramLoginModule required;
$sasl.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
CONF
}

format_storage() { # SETTINGS
    local options=() bits
    for bits in ${SECURITY:+256 512}; do
        options+=(--add-scram "SCRAM-SHA-$bits=[name=$(<"$SECRETS/username"),password=$(<"$SECRETS/password")]")
    done
    "${JAVA[@]}" kafka.tools.StorageTool format -t bG9jYWwtdGVzdC1rYWZrYQ -c "$1" "${options[@]}" \
        >format.log 2>&1 || fail "kafka refused its settings: $(<format.log)"
}

start() {
    prepare_jvm "$DOWNLOAD/lib/*"
    [[ -e data/meta.properties ]] || format_storage broker.conf
    spawn kafka "${JAVA[@]}" -Xmx768m "-Djava.io.tmpdir=$DIR" -Dlog4j2.level=INFO kafka.Kafka broker.conf
    await kafka grep -q 'Kafka Server started' kafka.log
    share_classes
}
