#!/bin/bash
# The shell blocks of docs/backup.md, as they stand: a backup, a restore, and a copy put to use.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

export volume=$scratch/volume copy=$scratch/copy view=$scratch/view store=$scratch/store
export target=$volume/restored scratch

# What the blocks need. mount(8) and umount(8) look for their helpers only in /sbin.
cat >prelude <<'END'
take_snapshot() { cp --sparse=always "$scratch/image" "$copy"; }
mount() { [[ $1$2 == -tshoal ]] && mount.shoal "${@:3}" -o "log=$scratch/daemon.log"; }
umount() { umount.shoal "$@"; }
END

# run_block TEXT: the one block that has the text.
run_block() {
    local block
    block=$(awk -v text="$1" '/^```sh$/ { inside = 1; block = ""; next }
                              /^```$/ { if (index(block, text)) printf "%s", block; inside = 0 }
                              inside { block = block $0 "\n" }' "$root/docs/backup.md")
    assert test -n "$block"
    BASH_ENV=prelude within 120 bash -euo pipefail -c "$block"
    blocks_run=$((blocks_run + 1))
}

describe() {
    (cd "$1" && find . -path ./restored -prune -o ! -type d -printf '%p %y %m %U %s %l\n' -o -print | sort)
}

blocks_run=0
mkdir "$view" "$store"
make_image image 256M
mount_image image "$volume" commit=3600
mkdir -p "$volume"/{kept,moved/deep,doomed}
for name in kept/{same,changed,'odd name'} moved/deep/file doomed/file; do
    echo "$name" >"$volume/$name"
done
ln -s same "$volume/kept/link"

step "a snapshot, and a full copy of it"
run_block take_snapshot
run_block '-o snapshot'
diff -r "$volume" "$view"
run_block "shoalctl pack \"\$view\""

step "an incremental copy"
echo more >>"$volume/kept/changed"
echo new >"$volume/new"
mv "$volume/moved" "$volume/kept/arrived"
rm -r "$volume/doomed"
run_block changed-since
assert_match "$(tar -tf "$store/changes.tar")" kept/arrived/deep/file

step "tar's own incremental copy has no old file, although the device number is another"
run_block no-check-device
cp "$store/tar.state" state
device_number=$(stat --format %d "$volume")
unmount "$volume"
until [[ $(stat --format %d "$volume") != "$device_number" ]] && is_mounted "$volume"; do
    ! is_mounted "$volume" || unmount "$volume"
    mount -t tmpfs none "$(mktemp -d "$scratch/taken.XXXX")"
    mount_image image "$volume"
done
run_block no-check-device
assert_equal "$(tar -tf "$store/level.tar" | grep -vc '/$' || true)" 0 "the number of files"
tar -C "$volume" -cf checked.tar -g state .
assert_match "$(tar -tf checked.tar)" kept/same

step "a restore"
mkdir "$target"
run_block 'shoalctl unpack'
assert_equal "$(describe "$target")" "$(describe "$volume")"
diff -r --exclude restored "$volume" "$target"

step "a copy by way of a clone"
cp -a "$volume/kept" "$volume/data"
run_block 'shoalctl clone'
assert_absent "$volume/data.backup"
tar -C "$volume/data" --compare -f "$store/data.tar"
assert_match "$(tar -tf "$store/data.tar")" arrived/deep/file

step "the copy becomes a volume of its own"
run_block new-uuid
mount_image "$copy" "$view"
assert_equal "$(<"$view/doomed/file")" doomed/file

assert_equal $((blocks_run - 1)) "$(grep -c '^```sh$' "$root/docs/backup.md")" "the blocks that were run"
