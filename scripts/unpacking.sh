# shellcheck shell=sh
# For the scripts that unpack Debian's packages into the cache instead of installing them.

# Usage: begin_image NAME WHAT [FILE...]
# Prints the image's folder and exits if it is there. Otherwise it moves to a scratch folder, where
# the caller fills `image` and then calls finish_image. A change to a FILE makes a new edition.
begin_image() {
    name=$1 what=$2
    shift 2
    # An image runs programs that were built here, so it has to be of this release.
    edition=$(cat "$0" "$(dirname "$0")/unpacking.sh" /etc/os-release "$@" | sha256sum | cut -c1-12)
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/warren
    image=$cache/$name-$edition
    if [ -d "$image" ]; then
        echo "$image"
        exit 0
    fi
    if ! command -v apt-get >/dev/null || [ "$(uname -m)" != x86_64 ]; then
        echo "$what can be made only on Debian for x86-64" >&2
        exit 1
    fi

    echo "Unpacking $what into $image, once" >&2
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/unpacking-XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    cd "$work" || exit
    mkdir -p lists/partial debs/partial unpacked image

    # With an empty list of what is installed, apt fetches every dependency.
    : >status
    cat >apt.conf <<END
Dir::State::Lists "$work/lists";
Dir::State::status "$work/status";
Dir::Cache "$work";
Dir::Cache::Archives "$work/debs";
APT::Sandbox::User "$(id -un)";
Debug::NoLocking "true";
END
    apt-get -c apt.conf -qq update >&2
}

# Usage: use_release DEBIAN-RELEASE
# Has later downloads come from that release, at the mirror that this machine uses.
use_release() {
    # shellcheck disable=SC2016 # apt's own variable
    mirror=$(apt-get -c apt.conf indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    : "${mirror:?none of the sources of apt is the Debian archive}"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >sources.list
    cat >>apt.conf <<END
Dir::Etc::SourceList "$PWD/sources.list";
Dir::Etc::SourceParts "/dev/null";
APT::Default-Release "";
END
    apt-get -c apt.conf -qq update >&2
}

# Usage: download PACKAGE...
download() {
    apt-get -c apt.conf -qq install --download-only --no-install-recommends "$@" >&2
}

# Usage: unpack ROOT [TAR-OPTION...]
# Takes what has been downloaded and not yet unpacked.
unpack() {
    into=$1
    shift
    for folder in bin sbin lib lib64; do
        mkdir -p "$into/usr/$folder"
        ln -sfT "usr/$folder" "$into/$folder"
    done
    for package in debs/*.deb; do
        [ ! -e "unpacked/${package#debs/}" ] || continue
        dpkg-deb --fsys-tarfile "$package" |
            tar -x -C "$into" --keep-directory-symlink --no-same-owner --exclude=./usr/share/doc \
                --exclude=./usr/share/locale --exclude=./usr/share/man "$@"
        : >"unpacked/${package#debs/}"
    done
}

finish_image() {
    # Another run may have finished first.
    mv -T image "$image" 2>/dev/null || [ -d "$image" ]
    echo "$image"
}
