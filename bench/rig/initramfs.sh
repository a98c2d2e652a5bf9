# shellcheck shell=bash disable=SC2154 # rig sets cache
# The cached parts of a small guest: a kernel with its modules, and a few programs. They are
# unpacked from Debian's packages, none of which is installed anywhere.

# nvmet has had reservations only since Linux 6.13.
declare -rA KERNEL_SUITE=([stable]=bookworm [new]=trixie-backports)

readonly SMALL_PACKAGES=(
    bash busybox-static coreutils diffutils findutils grep sed tar jq util-linux mount kmod udev
    iproute2 dropbear-bin strace fuse3 corosync dmsetup sg3-utils libiscsi-bin open-iscsi
    multipath-tools kpartx nvme-cli nfs-kernel-server nfs-common rpcbind netbase
)
readonly SMALL_MODULES=(
    virtio_pci virtio_net veth fuse loop brd sd_mod sg crc32c dm-multipath dm-round-robin
    dm-service-time scsi_dh_alua dm-delay dm-flakey dm-thin-pool dm-cache dm-zero target_core_mod
    target_core_iblock iscsi_target_mod tcm_loop iscsi_tcp tcp_diag nvmet-tcp nvme-tcp nfsd nfsv3 nfsv4
)

# unpack FOLDER SUITE REGEX PACKAGE...: into FOLDER/root, these packages and those of their
# dependencies whose names match. They come from the host's mirror, through package lists of our
# own, and apt checks their signatures.
unpack() {
    local work=$1 mirror names file apt
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    mkdir -p "$work"/{apt/lists/partial,root/usr/{bin,sbin,lib,lib64}}
    ln -s usr/{bin,sbin,lib,lib64} "$work/root"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "${mirror:?apt has no source for bookworm} $2 main" >"$work/apt/sources.list"
    apt=(-q -o "Dir::Etc::SourceList=$work/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::lists=$work/apt/lists" -o Dir::State::status=/dev/null
        -o "Dir::Cache=$work/apt" -o Dir::Cache::pkgcache=packages.bin -o APT::Sandbox::User=root
        -o APT::Cache::ShowOnlyFirstOr=true -o Acquire::Languages=none)
    apt-get "${apt[@]}" --error-on=any update
    mapfile -t names < <(apt-cache "${apt[@]}" depends --recurse --important "${@:4}" | grep -E "$3")
    (cd "$work/apt" && apt-get "${apt[@]}" download "${@:4}" "${names[@]}")
    for file in "$work"/apt/*.deb; do
        dpkg-deb --fsys-tarfile "$file" | tar -x --keep-directory-symlink -C "$work/root"
    done
    rm -r "$work/apt"
}

# archive FOLDER: prints it as an initramfs. The kernel unpacks several that follow each other.
archive() {
    (cd "$1" && find . -mindepth 1 | cpio --quiet --create --format newc --owner 0:0)
}

# build_programs FOLDER
build_programs() {
    local root=$1/root applet
    unpack "$1" bookworm '^(lib|zlib)' "${SMALL_PACKAGES[@]}"
    rm -rf "${root:?}"/usr/share "$root"/usr/lib/*/{gconv,perl*,libperl*,libdb-*,libicu*,libxml2*}
    for applet in $(chroot "$root" busybox --list); do
        [[ -e $root/bin/$applet || -L $root/bin/$applet || -e $root/sbin/$applet ||
            -L $root/sbin/$applet ]] || ln -s busybox "$root/bin/$applet"
    done
    archive "$root" >"$1/initramfs"
}

# The emulator would take seconds to decompress the kernel, so it gets the ELF file inside.
extract_kernel() {
    local sectors offset length
    sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$1")
    read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$1")
    dd if="$1" iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) \
        count=$((length - 4)) bs=1M status=none | zstd --decompress
}

# build_kernel FOLDER stable|new
build_kernel() {
    local root=$1/root kept=$1/kept version file
    unpack "$1" "${KERNEL_SUITE[$2]}" '^linux-(image|base|binary|modules)-[0-9]' linux-image-amd64
    version=$(ls "$root/lib/modules")
    extract_kernel "$(find "$root" -type f -name 'vmlinuz*' -print -quit)" >"$1/kernel"
    depmod --basedir "$root" "$version"
    mkdir -p "$kept/usr/lib/modules/$version"
    cp "$root/lib/modules/$version"/modules.{builtin*,order} "$kept/usr/lib/modules/$version"
    modprobe --config /dev/null --dirname "$root" --set-version "$version" --show-depends --all \
        "${SMALL_MODULES[@]}" | awk '$1 == "insmod" { print $2 }' | sort -u >"$1/modules"
    while read -r file; do
        install -D -m 644 "$file" "$kept/usr${file#"$root"}"
    done <"$1/modules"
    find "$kept" -name '*.xz' -exec unxz {} +
    ln -s usr/lib "$kept"
    depmod --basedir "$kept" "$version"
    archive "$kept" >"$1/initramfs"
    rm -r "$root" "$kept"
}

# cached programs|kernel [ARGUMENT]: prints that part's folder. It is built again when this file
# changes.
cached() {
    local folder
    folder=$cache/small-$1${2:+-$2}-$(sha256sum <"$here/initramfs.sh" | cut -c -12)
    mkdir -p "$cache"
    (
        flock 9
        [[ ! -d $folder ]] || exit 0
        echo "Fetching the small guests' $1; the log is $folder.log" >&2
        rm -rf --one-file-system "$folder.partial"
        "build_$1" "$folder.partial" "${@:2}" &>"$folder.log"
        mv "$folder.partial" "$folder"
    ) 9>"$folder.lock"
    echo "$folder"
}
