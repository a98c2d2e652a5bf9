#!/bin/bash
# A clone is of one instant while a program writes its source, on this node or another, by write, by
# direct I/O or through a mapping. A clone that a fence cuts short leaves nothing.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/clones.sh
source "$root/tests/clones.sh"

lab_up 2 --size 2G

# while_written NODE HOW CELLS FILES COMMAND...: the files lie in source. Sets $last.
while_written() {
    local writer pause
    rm -rf "${mnt[$1]}"/{source,copy*}
    mkdir "${mnt[$1]}/source"
    mapfile -t names < <(seq "$4")
    stamper make "$3" "${names[@]/#/${mnt[$1]}/source/}"
    : >writer.out
    stamper "$2" "$3" "${names[@]/#/${mnt[$1]}/source/}" >writer.out &
    writer=$!
    eventually 60 grep -q ready writer.out
    "${@:5}"
    kill "$writer"
    wait "$writer"
    read -r last pause < <(tail --lines 1 writer.out)
    echo "$last stamps; the longest wait was $pause ms"
    assert_equal "$(stamper check "$3" "${names[@]/#/${mnt[1]}/source/}")" "$last" "the source's instant"
}

clone_file() {
    local copy
    for copy in 1 2 3; do
        within 120 shoalctl clone "${mnt[1]}/source/1" "${mnt[1]}/copy$copy"
    done
}

clone_tree() {
    local copy
    for copy in 1 2 3; do
        within 120 shoalctl clone --consistent "${mnt[1]}/source" "${mnt[1]}/copy$copy"
    done
}

# check_copies CELLS [NAME]...: each shows a later instant than the one before.
check_copies() {
    local copy instant earlier=1 suffixes=("${@:2}")
    for copy in 1 2 3; do
        instant=$(stamper check "$1" "${suffixes[@]/#/${mnt[2]}/copy$copy}")
        assert_at_most "$earlier" "$instant" "the instant before that of copy $copy"
        assert_at_most "$instant" "$last" "the instant of copy $copy"
        earlier=$instant
    done
}

for case in "1 write" "1 direct" "1 map" "2 write" "2 direct"; do
    read -r node how <<<"$case"
    step "a file and a tree, while node $node writes by $how"
    while_written "$node" "$how" "${CELLS:-2048}" 1 clone_file
    check_copies "${CELLS:-2048}" ""
    while_written "$node" "$how" 256 16 clone_tree
    check_copies 256 "${names[@]/#//}"
done

step "a clone whose node is fenced leaves nothing"
rm -rf "${mnt[1]}"/{source,copy*}
make_large_tree "${mnt[1]}/large"
shoalctl sync "${mnt[1]}"
eventually 60 uses_inodes "${mnt[2]}" $((1 + LARGE_TREE))

freeze_node() {
    shoalctl sync "${mnt[1]}"
    lab freeze 1
}

interrupt_clone "${mnt[1]}" freeze_node
shoalctl evict 1 "${mnt[2]}"
lab thaw 1
assert_status "0|1" wait "$cloner"
assert_whole_or_absent "${mnt[2]}"
lab umount 1 --force
