# shellcheck shell=bash
# A server's programs, from conda-forge or from Debian, in its own $DOWNLOAD.

CONDA=$DOWNLOAD/env
DEBIAN=$DOWNLOAD/debian

has_conda_build() { # PACKAGE
    compgen -G "$CONDA/conda-meta/$1-${VERSION}[-.]*.json" >/dev/null
}

fetch_conda_build() { # PACKAGE
    echo "$BROKER: downloading $VERSION" >&2
    rm -rf "$CONDA"
    micromamba create -y -q -p "$CONDA" -c conda-forge "$1=$VERSION" >&2
}

# The packages are unpacked, not installed: installing them starts a service.
unpack_debian() { # PACKAGE...
    local package
    echo "$BROKER: downloading this system's own package" >&2
    rm -rf "$DEBIAN.part"
    mkdir "$DEBIAN.part"
    (cd "$DEBIAN.part" && apt-get -qq -o APT::Sandbox::User=root download "$@")
    for package in "$DEBIAN.part"/*.deb; do
        dpkg-deb --extract "$package" "$DEBIAN.part"
        rm "$package"
    done
    mv "$DEBIAN.part" "$DEBIAN"
}

unpack_debian_with_libraries() { # PACKAGE...: with those that the system lacks
    local libraries
    have apt-get || fail "$BROKER comes through micromamba or apt, and both are missing: install micromamba"
    libraries=$(apt-get --simulate install --no-install-recommends "$@" | sed -n 's/^Inst \(lib[^ ]*\) .*/\1/p')
    # shellcheck disable=SC2086
    unpack_debian "$@" $libraries
}

use_debian_libraries() {
    LD_LIBRARY_PATH=$(printf %s: "$DEBIAN"/{,usr/}lib/*-linux-gnu)$DEBIAN/usr/lib
    export LD_LIBRARY_PATH
}
