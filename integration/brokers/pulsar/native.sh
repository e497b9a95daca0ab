# shellcheck shell=bash disable=SC2034
# Apache Pulsar, for ../instance.

VERSION=${ANYMQ_INSTANCE_VERSION:-4.2.4}
PORTS=(6650 8080 3181) # clients, admin, bookie
PROCESSES=(pulsar)

# Pulsar 5 needs Java 21, so it gets a Java of its own.
OWN_JAVA=$DOWNLOAD/java

fetch() {
    fetch_jars
    [[ $VERSION == 5.* && ! -x $OWN_JAVA/bin/java ]] || return 0
    have micromamba || fail "Pulsar $VERSION needs Java 21, which comes through micromamba: install that"
    micromamba create -y -q -p "$OWN_JAVA" -c conda-forge openjdk=21 >&2
}

base64url() { openssl base64 -A | tr '+/' '-_' | tr -d =; }

make_token() { # a JWT for the user, signed with the password
    local claims
    claims=$(printf '{"alg":"HS256"}' | base64url).$(printf '{"sub":"%s"}' "$(<"$SECRETS/username")" | base64url)
    printf '%s.%s' "$claims" \
        "$(printf %s "$claims" | openssl dgst -sha256 -hmac "$(<"$SECRETS/password")" -binary | base64url)"
}

configure() {
    cat <<CONF
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
listeningInterface=lo
# Without this, the bookie ignores the port it is given.
allowEphemeralPorts=true
CONF
    [[ $ADVERTISE == 127.0.0.1 ]] || echo "advertisedListeners=proxy:pulsar${SECURITY:++ssl}://$ADVERTISE:${PORTS[0]}"
    if [[ -z $SECURITY ]]; then
        printf 'brokerServicePort=%s\nwebServicePort=%s\n' "${PORTS[0]}" "${PORTS[1]}"
        return
    fi
    make_token >"$SECRETS/token"
    cat <<CONF
brokerServicePort=
webServicePort=
brokerServicePortTls=${PORTS[0]}
webServicePortTls=${PORTS[1]}
tlsCertificateFilePath=$SECRETS/server.pem
tlsKeyFilePath=$SECRETS/server.key
tlsTrustCertsFilePath=$SECRETS/ca.pem
tlsRequireTrustedClientCertOnConnect=$(if_mutual true false)
authenticationEnabled=true
authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken
tokenSecretKey=file://$SECRETS/password
brokerClientTlsEnabled=true
brokerClientTrustCertsFilePath=$SECRETS/ca.pem
brokerClientCertificateFilePath=$SECRETS/server.pem
brokerClientKeyFilePath=$SECRETS/server.key
brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
brokerClientAuthenticationParameters=file://$SECRETS/token
CONF
}

# The ports open before the default namespace exists.
has_namespace() {
    local options=(-fs --noproxy '*' --max-time 5)
    [[ -z $SECURITY ]] || options+=(--cacert "$SECRETS/ca.pem" --oauth2-bearer "$(<"$SECRETS/token")"
        --cert "$SECRETS/client.pem" --key "$SECRETS/client.key")
    served "${PORTS[1]}" &&
        curl "${options[@]}" "http${SECURITY:+s}://127.0.0.1:${PORTS[1]}/admin/v2/namespaces/public/default"
}

prepare_pulsar_jvm() {
    need curl
    [[ ! -d $OWN_JAVA ]] || PATH=$OWN_JAVA/bin:$PATH
    prepare_jvm "$DOWNLOAD/lib/*" java.base/{java.io,java.util.zip,java.nio,sun.net} \
        java.base/jdk.internal.{misc,platform} java.management/sun.management \
        jdk.management/com.sun.management.internal
    JAVA+=(-Dio.netty.tryReflectionSetAccessible=true "-Djava.io.tmpdir=$DIR" -Dlog4j2.level=WARN)
}

start() {
    prepare_pulsar_jvm
    spawn pulsar "${JAVA[@]}" -Xmx1g -XX:MaxDirectMemorySize=1g org.apache.pulsar.PulsarStandaloneStarter -c broker.conf \
        -nfw -nss -a 127.0.0.1 --metadata-dir "$DIR/metadata" --bookkeeper-dir "$DIR/bookie" \
        --bookkeeper-port "${PORTS[2]}"
    await pulsar has_namespace
    share_classes
}
