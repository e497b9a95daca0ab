# shellcheck shell=bash
# Certificates and a password for a secured instance, made afresh in $DIR/secrets.

SECRETS=$DIR/secrets

certificate() { # NAME [OPTION for openssl req]...: NAME.pem and NAME.key
    local name=$1
    shift
    openssl req -x509 -config /dev/null -days 30 -subj "/CN=anymq-$name" -nodes \
        -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout "$SECRETS/$name.key" -out "$SECRETS/$name.pem" \
        "$@" 2>"$SECRETS/openssl.log" || fail "openssl could not make $name.pem: $(<"$SECRETS/openssl.log")"
}

make_secrets() {
    [[ ! -e $SECRETS/password ]] || return 0
    need openssl
    mkdir -p "$SECRETS"
    chmod 700 "$SECRETS"
    local authority=(-addext 'basicConstraints=critical,CA:TRUE' -addext 'keyUsage=critical,keyCertSign')
    local leaf=(-CA "$SECRETS/ca.pem" -CAkey "$SECRETS/ca.key" -addext 'basicConstraints=CA:FALSE')
    certificate ca "${authority[@]}"
    certificate wrong-ca "${authority[@]}"
    certificate client "${leaf[@]}" -addext extendedKeyUsage=clientAuth
    # Not for `localhost`, which is thus a wrong host name that still reaches the broker.
    certificate server "${leaf[@]}" -addext 'extendedKeyUsage=serverAuth,clientAuth' \
        -addext "subjectAltName=IP:127.0.0.1,IP:$ADVERTISE"
    echo -n anymq >"$SECRETS/username"
    openssl rand -hex 16 | tr -d '\n' >"$SECRETS/password"
}

if_mutual() { # THEN ELSE: prints one
    if [[ $SECURITY == mutual ]]; then echo "$1"; else echo "$2"; fi
}
