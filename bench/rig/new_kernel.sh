# shellcheck shell=bash disable=SC2154 # rig sets cache and here; image.sh sets image
# The same Debian 12 as in image.sh, with the small guests' new kernel and all of its modules.

# build_new_image FOLDER: like build_image, from the image that `image` names.
build_new_image() {
    local work=$1.partial version
    rm -rf --one-file-system "$work"
    mkdir -p "$work/mnt"
    cp -r --sparse=always "$image"/{disk,var} "$work"
    unpack "$work" "${KERNEL_SUITE[new]}" '^linux-(image|base|binary|modules)-[0-9]' linux-image-amd64
    version=$(ls "$work/root/lib/modules")
    cp "$(find "$work/root" -type f -name 'vmlinuz*' -print -quit)" "$work/kernel"

    # The mount ends with its namespace, however this ends.
    # shellcheck disable=SC2016 # the inner shell expands these
    env -C "$work" unshare --mount sh -ec '
        mount -o loop disk mnt
        cp -a "root/lib/modules/$1" mnt/lib/modules
        cp "$(find root -type f -name "config*" -print -quit)" "mnt/boot/config-$1"
        chroot mnt depmod "$1"
        chroot mnt mkinitramfs -o /initrd "$1"
        mv mnt/initrd .
        umount mnt' sh "$version"
    rm -r "${work:?}"/{root,mnt}
    mv "$work" "$1"
}

# Changes `image` to that one. It is built again when this file changes.
find_new_image() {
    local new
    new=$image-new-$(sha256sum <"$here/new_kernel.sh" | cut -c -12)
    (
        flock 9
        [[ ! -d $new ]] || exit 0
        echo "Adding the new kernel to the guests' image; the log is $new.log" >&2
        build_new_image "$new" &>"$new.log"
    ) 9>"$cache/image.lock"
    image=$new
}
