# shellcheck shell=bash
# Downloading and running the brokers that are written in Java.

fetch_jars() {
    [[ -e $DOWNLOAD/lib/.done ]] && compgen -G "$DOWNLOAD/lib/org.apache.$BROKER.*-$VERSION.jar" >/dev/null && return
    need mvn
    echo "$BROKER: downloading $VERSION" >&2
    rm -rf "${DOWNLOAD:?}"/{lib,*.jsa,*.jar}
    cp "$HERE/$BROKER/pom.xml" "$DOWNLOAD/pom.xml"
    # Maven reads two settings files. Leave the user's own in force, if there is one.
    local slot=--settings
    [[ ! -e $HOME/.m2/settings.xml ]] || slot=--global-settings
    mvn -B -q "$slot" "$HERE/lib/maven-settings.xml" -f "$DOWNLOAD/pom.xml" "-Dbroker.version=$VERSION" \
        dependency:copy-dependencies -DincludeScope=runtime -Dmdep.prependGroupId=true -DoutputDirectory=lib >&2
    touch "$DOWNLOAD/lib/.done"
}

prepare_jvm() { # CLASSPATH [MODULE/PACKAGE to open]...: sets JAVA, the start of a command
    need java
    JARS=$1
    shift
    ARCHIVE=$DOWNLOAD/classes-$({ java -Xinternalversion && echo "$JARS"; } | cksum | cut -d' ' -f1).jsa
    JAVA=(java -cp "$JARS" -Djava.net.preferIPv4Stack=true -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData)
    local package
    for package; do JAVA+=("--add-opens=$package=ALL-UNNAMED"); done
    [[ -z ${ANYMQ_INSTANCE_QUICK:-} ]] || JAVA+=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms256m)
    if [[ -e $ARCHIVE ]]; then
        JAVA+=("-XX:SharedArchiveFile=$ARCHIVE")
    else
        JAVA+=("-XX:DumpLoadedClassList=classes.list")
    fi
}

# Keeps the classes that the first start loaded, parsed and verified, for later starts. It only saves time, so a
# failure is no reason to stop.
share_classes() {
    [[ ! -e $ARCHIVE && -e classes.list ]] || return 0
    (
        flock -n 9 && [[ ! -e $ARCHIVE ]] || exit 0
        # The broker is still writing the list, so its last line may be cut short.
        sed '$d' classes.list >shared.list
        java -cp "$JARS" -Xshare:dump -XX:+UseSerialGC -XX:SharedClassListFile=shared.list \
            "-XX:SharedArchiveFile=$ARCHIVE.part" >share.log 2>&1 && mv -f "$ARCHIVE.part" "$ARCHIVE"
    ) 9>"$DOWNLOAD/classes.lock" || true
}
