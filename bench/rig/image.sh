# shellcheck shell=bash disable=SC2154 # rig sets cache and here
# The guests' disk: an ordinary Debian 12 with systemd, from the host's own package sources. It
# has none of shoal, and only those of shoal's libraries that something else needs.

readonly GUEST_PACKAGES=(
    linux-image-amd64 initramfs-tools zstd systemd-sysv udev dbus dropbear-bin iproute2 procps jq
    corosync open-iscsi sg3-utils dlm-controld gfs2-utils ocfs2-tools
)

# download_for ROOT FOLDER PACKAGE...: what that system lacks in order to install these.
download_for() {
    mkdir -p "$2/partial"
    apt-get -qq --yes --no-install-recommends --download-only -o APT::Sandbox::User=root \
        -o "Dir::State::status=$1/var/lib/dpkg/status" -o "Dir::Cache::archives=$2" \
        -o Dir::Cache::pkgcache= -o Debug::NoLocking=1 install "${@:3}"
}

install_system() {
    local root=$1 mirror
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
    debootstrap --variant=minbase bookworm "$root" ${mirror:+"$mirror"}
    rm "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_*
    : >"$root/etc/apt/sources.list"

    mkdir -p "$root/etc/initramfs-tools/conf.d"
    echo MODULES=list >"$root/etc/initramfs-tools/conf.d/rig"
    printf '%s\n' virtio_pci virtio_blk crc32c_generic ext4 >"$root/etc/initramfs-tools/modules"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/rig"
    download_for "$root" "$root/debs" "${GUEST_PACKAGES[@]}"
    DEBIAN_FRONTEND=noninteractive chroot "$root" sh -c \
        'apt-get --yes -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold install /debs/*.deb'
    rm -r "$root/debs" "$root/usr/sbin/policy-rc.d"
}

# Whatever differs between guests or runs is left to guest/boot, which comes from the share.
configure_system() {
    local root=$1
    rm -f "$root"/etc/{hostname,resolv.conf,iscsi/initiatorname.iscsi}
    : >"$root/etc/machine-id"
    mkdir "$root/share"
    cat >"$root/etc/fstab" <<END
/dev/vda / ext4 noatime 0 0
share /share 9p ro,trans=virtio,msize=262144 0 0
END
    cat >"$root/etc/systemd/system/rig.service" <<END
[Unit]
Description=The network of the rig
RequiresMountsFor=/share
Wants=network.target
Before=network.target network-online.target iscsid.service
DefaultDependencies=no
After=sysinit.target
Conflicts=shutdown.target
Before=shutdown.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/share/guest/boot start
ExecStop=/share/guest/boot stop

[Install]
WantedBy=multi-user.target
END
    chroot "$root" systemctl enable rig.service
    chroot "$root" systemctl disable corosync dlm o2cb ocfs2
    chroot "$root" systemctl mask serial-getty@ttyS0 getty@tty1 getty-static \
        {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer
}

# build_image FOLDER: leaves a kernel, its initrd, a disk, and the disk's list of packages.
build_image() {
    local work=$1.partial
    rm -rf --one-file-system "$work"
    mkdir -p "$work/var/lib/dpkg"
    install_system "$work/root"
    configure_system "$work/root"
    cp "$work"/root/boot/vmlinuz-* "$work/kernel"
    cp "$work"/root/boot/initrd.img-* "$work/initrd"
    cp "$work/root/var/lib/dpkg/status" "$work/var/lib/dpkg"
    mkfs.ext4 -q -d "$work/root" "$work/disk" 4G
    rm -rf --one-file-system "$work/root"
    mv "$work" "$1"
}

# Sets `image`. It is built again when this file changes.
find_image() {
    image=$cache/image-$(sha256sum <"$here/image.sh" | cut -c -12)
    mkdir -p "$cache"
    (
        flock 9
        "$here/../../deploy/install-packages" "$here/packages" >&2
        [[ ! -d $image ]] || exit 0
        echo "Building the guests' image; the log is $image.log" >&2
        build_image "$image" &>"$image.log"
    ) 9>"$cache/image.lock"
}
