#!/bin/bash
# What each way of syncing has acknowledged survives the daemon's death. Any commit takes every
# change with it, so each way has a death of its own. The test never calls the host's sync(2).
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# With no commit due for an hour, a change reaches the disk only if it is asked to.
mount_lazily() {
    mount_image volume m "commit=3600${options:+,$options}"
}

kill_daemon() {
    local pid
    pid=$(daemon_pid)
    kill -KILL "$pid"
    eventually 30 has_exited "$pid"
}

crash() {
    kill_daemon
    mount_lazily
}

letters() {
    head --bytes "$2" /dev/zero | tr '\0' "$1"
}

# make_change HOW: the program that made it lives on, as $changer.
make_change() {
    coproc env -C m change "$1" file
    changer=$COPROC_PID
    read -r -t 60 -u "${COPROC[0]}"
}

end_change() {
    kill "$changer"
    assert_status 143 wait "$changer"
}

# prepare SET_UP: makes the file, durably.
prepare() {
    rm -f m/file
    letters n 90 >m/source
    "$1" m/file
    sync m/source m/file
    cat m/file >before
}

inline() { letters o 90 >"$1"; }
blocks() { letters o 8192 >"$1"; }
empty() { touch "$1"; }
hole() { truncate --size 8192 "$1"; }
preallocated() { fallocate --length 8192 "$1"; }

# survives SET_UP HOW [COMMAND...]
survives() {
    echo "    $*"
    prepare "$1"
    make_change "$2"
    (($# == 2)) || within 60 "${@:3}"
    cat m/file >after
    refute cmp --silent before after
    crash
    end_change
    assert cmp after m/file
}

write_tree() {
    rm -rf m/tree model/tree
    mkdir -p model/tree/folder
    head --bytes 3M /dev/urandom >model/tree/large
    echo "$RANDOM" >model/tree/folder/small
    ln -s "$RANDOM" model/tree/link
    cp -a model/tree m/
}

# syncs_everything COMMAND...
syncs_everything() {
    write_tree
    within 60 "$@"
    crash
    assert diff --recursive --no-dereference model/tree m/tree
    survives inline mapping "$@"
}

syncfs_is_durable() {
    shoalctl status --json m | jq --exit-status .syncfs >/dev/null
}

options=
mkdir model
make_image volume 256M
mount_lazily

step "a change that nobody has synced is lost, so the rest can fail"
prepare inline
make_change plain
crash
end_change
assert cmp before m/file

step "every change through an O_SYNC descriptor"
for how in o_sync o_dsync_cached o_sync_append rwf_dsync o_sync_{copy,sendfile} \
    o_sync_{truncate,open_truncate,allocate,punch}; do
    survives inline "$how"
done
survives empty o_sync_copy

step "O_DIRECT over every kind of content"
for content in inline blocks hole preallocated; do
    survives "$content" o_direct
done
survives inline o_direct_block

step "sync of the mount point, and shoalctl sync of any folder by any user"
syncs_everything sync m
mkdir m/folder
cp "$(type -P shoalctl)" .
ASAN_OPTIONS=detect_leaks=0 syncs_everything \
    setpriv --reuid 5001 --regid 5001 --clear-groups ./shoalctl sync m/folder
assert_refused "not on a shoal mount" shoalctl sync model

step "status tells the truth about syncfs"
assert_equal "$(findmnt --noheadings --output FSTYPE m)" fuse.shoal
if syncfs_is_durable; then
    syncs_everything sync --file-system m/folder
else
    echo unsynced >m/lost
    sync --file-system m/folder
    crash
    assert_absent m/lost
    assert_match "$(shoalctl status m)" "syncfs +not durable"
fi
unmount m

step "the option syncfs"
assert_refused "takes no value" mount_image volume m syncfs=1
options=syncfs
if ! printf '%s\n' 6.18 "$(uname --kernel-release)" | sort --check=quiet --version-sort; then
    assert_match "$(mount_lazily 2>&1)" "keeps syncfs from the daemon"
    refute syncfs_is_durable
    exit
fi
mount_lazily
assert_equal "$(findmnt --noheadings --output FSTYPE m)" fuseblk.shoal
assert syncfs_is_durable
syncs_everything sync --file-system m/folder
assert_equal "$(mounts_under "$scratch/m" | wc -l)" 1 "the number of mounts"
assert_equal "$(<"/sys/class/bdi/$(mountpoint --fs-devno m)-fuseblk/read_ahead_kb")" 2048
assert_refused "already mounted" mount_lazily

step "such a mount ends in each of the usual ways, and its loop device with it"
mkdir other
mount --bind m other
unmount other
echo unmounted >m/last
node=/sys/dev/block/$(mountpoint --fs-devno m)
sequence=$(<"$node/diskseq")
unmount_everywhere within 60 umount.fuseblk.shoal --stats m >final
assert_equal "$(jq .operations.create final)" 1
is_detached() {
    [[ $(<"$node/diskseq") != "$sequence" ]]
}
eventually 30 is_detached
check_image volume

mount_lazily
echo terminated >>m/last
pid=$(daemon_pid)
kill -TERM "$pid"
eventually 30 has_exited "$pid"
refute is_mounted "$scratch/m"

mount_lazily
assert_equal "$(<m/last)" $'unmounted\nterminated'
kill_daemon
assert_match "$(unmount m 2>&1)" "had died"
