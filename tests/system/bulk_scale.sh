#!/bin/bash
# The bulk commands on many files and on two nodes: memory, requests, Ctrl-C and coherence.
# They also work with a daemon of 0.1.0. DOUBLINGS=10 makes it a million files.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/trees.sh
source "$root/tests/trees.sh"

declare -A small_peak

requests() {
    shoalctl stats --json m | jq .operations.total
}

# measure FILES COMMAND OPERAND...: as an ordinary user. The first run of a command is its baseline.
measure() {
    local before peak
    before=$(requests)
    /usr/bin/time --output peak --format %M setpriv --reuid 1001 --regid 1001 --clear-groups \
        shoalctl "${@:2}"
    peak=$(<peak)
    echo "$2 of $1 files: $peak KiB, $(($(requests) - before)) requests" >&2
    assert_at_most $(($(requests) - before)) $((100 + $1 / 100)) "the FUSE requests of $2"
    assert_at_most "$peak" $((${small_peak[$2]:=$peak} + 1024)) "the KiB of $2"
}

# measure_all FILES
measure_all() {
    measure "$1" pack m/own/tree >tree.tar
    install -d -o 1001 -g 1001 m/own/unpacked
    measure "$1" unpack tree.tar m/own/unpacked
    measure "$1" list m/own/unpacked >listing
    assert_equal "$(grep -c '^-.*/many/' listing)" "$1" "the number of files"
    measure "$1" du m/own/unpacked >/dev/null
    measure "$1" du --shared m/own/unpacked >/dev/null
    measure "$1" copy m/own/unpacked m/own/copied
    measure "$1" remove m/own/{unpacked,copied}
    assert_equal "$(ls m/own)" tree
}

double() {
    as_user shoalctl copy m/own/tree/many m/own/half
    mv m/own/half "m/own/tree/many/half$files"
    files=$((2 * files))
}

step "memory does not grow with the tree, and an ordinary user gets batches"
make_image volume.img 8G
mount_image volume.img m
install -d -o 1001 -g 1001 m/own m/own/tree m/own/tree/many
head --bytes 16M /dev/zero | as_user split --bytes 512K - m/own/tree/ballast
head --bytes 100000 /dev/zero | as_user split --bytes 100 --suffix-length 40 - m/own/tree/many/
files=1000
for ((doubling = 1; doubling <= ${DOUBLINGS:-6}; doubling++)); do
    double
    # By now the tree, with its ballast, fills the commands' buffers.
    ((doubling != 3)) || measure_all "$files"
done
measure_all "$files"

step "after Ctrl-C the command can be run again"
mkdir m/stopped
mkfifo pipe
env --default-signal=INT shoalctl unpack pipe m/stopped &
{
    head --bytes $(($(stat -c %s tree.tar) / 4)) tree.tar
    kill -INT $!
} >pipe
assert_status 130 wait $!
inodes=$(shoalctl du --json m/stopped | jq .inodes)
assert test "$inodes" -gt 1 -a "$inodes" -lt "$(wc -l <listing)"
shoalctl unpack tree.tar m/stopped
# attributes DIR: a directory's size depends on its history.
attributes() {
    env -C "$1" shoalctl list . | awk '/^d/ { $5 = 0 } 1' | sort
}
assert diff <(attributes m/own/tree) <(attributes m/stopped)

step "both nodes see each result at once"
lab_up 2
random_tree 1 60 first
random_tree 2 60 second
mkdir "${mnt[1]}/tree" expected_tree
for source in first second; do
    shoalctl pack "$source" >tree.tar 2>/dev/null
    shoalctl unpack tree.tar expected_tree 2>/dev/null || true
    ls -lRA "${mnt[@]}" >/dev/null
    shoalctl unpack tree.tar "${mnt[1]}/tree" 2>/dev/null || true
    assert_same_trees expected_tree "${mnt[2]}/tree"
    assert_same_trees expected_tree "${mnt[1]}/tree"
done
shoalctl copy "${mnt[2]}"/{tree,copy}
assert_same_trees expected_tree "${mnt[1]}/copy"
shoalctl remove "${mnt[2]}"/{tree,copy}
assert_absent "${mnt[1]}/copy"
assert_absent "${mnt[2]}/copy"

step "a daemon of 0.1.0 gets ordinary calls"
"$root/tests/build-release" 438cba1 "$SHOAL_BUILD/release-0.1.0"
make_image old.img 256M -O ^reflink
PATH=$SHOAL_BUILD/release-0.1.0/bin:$PATH mount_image old.img old
shoalctl copy expected_tree old/copied
mkdir old/unpacked
shoalctl pack old/copied | shoalctl unpack - old/unpacked
assert_same_trees expected_tree old/unpacked
assert cmp <(find old -print0 | sort -z) <(shoalctl list --null old | sort -z)
assert_equal "$(shoalctl du old)" "$(du -s old)"
shoalctl remove old/{copied,unpacked}
assert_silent find old -mindepth 1 ! -name lost+found
