#!/bin/bash
# What programs expect of a filesystem, on one node.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

free_blocks() {
    stat --file-system --format %f m
}

has_free_blocks() {
    (($(free_blocks) >= $1))
}

make_image volume 256M
mount_image volume m

step "names, modes, attributes, data and locks"
mkdir m/posix
(cd m/posix && within 120 posix_names && within 120 posix_data)

step "beyond ext4: a large attribute, and a file past 16 TiB"
value=$(head --bytes 49152 /dev/urandom | base64 --wrap 0)
touch m/large
setfattr --name user.large --value "\"$value\"" m/large
echo far | dd of=m/large bs=1 seek=20T status=none
assert_refused "too large" truncate --size 2E m/large

step "an access list may fill a page"
users() {
    seq --format user:%g:r 10001 $((10000 + $1))
}
most=$(($(getconf PAGESIZE) / 8 - 5))
users $most | setfacl --modify-file - m/large
assert_equal "$(getfacl --omit-header m/large | grep -c :)" $((most + 4))
users $((most + 1)) >too-many
assert_refused "too long" setfacl --modify-file too-many m/large

step "a program runs from the volume"
cp "$(type -P echo)" m/echo
assert_equal "$(m/echo runs)" runs

step "all of it survives a remount"
summarise() {
    find m -printf '%p %y %m %U %G %n %s %T@ %C@ %i %l\n' | sort | cksum
    getfattr --recursive --physical --no-dereference --dump --match - m | cksum
}
before=$(summarise)
unmount m
mount_image volume m
assert_equal "$(summarise)" "$before"
assert_equal "$(getfattr --only-values --name user.large m/large)" "$value"
assert_equal "$(tail --bytes 4 m/large)" far

step "a full volume gives ENOSPC, and its space comes back"
rm -r m/*
assert_refused "no space left" dd if=/dev/zero of=m/fill bs=1M status=none
capacity=$(($(stat --format %s m/fill) / 4096))
assert_at_most "$(free_blocks)" $((capacity / 50)) "the free space"
assert_refused "no space left" fallocate --length 16M m/fill --offset 1G
rm m/fill
eventually 20 has_free_blocks "$capacity"
dd if=/dev/zero of=m/again bs=4096 count=$((capacity * 9 / 10)) status=none
