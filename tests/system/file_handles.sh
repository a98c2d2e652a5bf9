#!/bin/bash
# A file handle opens its file on any node for as long as the file exists, and never another file.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options=

# gives NODE HANDLE TEXT
gives() {
    [[ $(within "$PATIENCE" by_handle read "${mnt[$1]}" "$2") == "$3" ]]
}

# reads NODE HANDLE TEXT
reads() {
    assert_equal "$(within "$PATIENCE" by_handle read "${mnt[$1]}" "$2")" "$3" "$2 on node $1"
}

# all_open NODE...
all_open() {
    local node
    for node; do
        reads "$node" "$file" "$text"
        reads "$node" "$directory" "${mnt[node]}/$path"
        reads "$node" "$top" "${mnt[node]}"
    done
}

# forget NODE: its kernel and its daemon start afresh.
forget() {
    lab umount "$1"
    lab mount "$1"
}

# moved HANDLE N: the handle that a node would give if the N ids before it were taken.
moved() {
    printf '%016x:%s\n' $((16#${1%:*} + ($2 << 48))) "${1#*:}"
}

# is_freed BLOCK: the disk has no group there.
is_freed() {
    (($(od -An -tu2 -j $(($1 * 4096 + 40)) -N2 "$(lab image)") == 0))
}

lab_up 2 --size 512M --two-node --token 1000 -o commit=1
path=a/b/c text=first
mkdir -p "${mnt[1]}/$path" "${mnt[1]}/other"
echo $text >"${mnt[1]}/$path/file"
file=$(by_handle get "${mnt[1]}/$path/file")
directory=$(by_handle get "${mnt[1]}/$path")
top=$(by_handle get "${mnt[1]}")

step "on a node that has never seen the file"
all_open 2 1
assert_equal "$(by_handle get "${mnt[2]}/$path/file")" "$file"

step "a listing goes on from its position, on any node"
touch "${mnt[1]}/$path"/{removed,second,third}
rm "${mnt[2]}/$path/removed"
position=0 node=1
for expected in . .. file second third; do
    node=$((3 - node))
    read -r position name < <(by_handle next "${mnt[node]}" "$directory" "$position")
    assert_equal "$name" $expected
done

step "after renames and remounts"
mv "${mnt[2]}/$path/file" "${mnt[2]}/other/renamed"
mv "${mnt[2]}/a/b" "${mnt[2]}/other"
path=other/b/c
reads 1 "$file" $text
forget 1
all_open 1 2

step "under an alias's id, beside the usual one"
exec {held}<"${mnt[1]}/other/renamed" {held_directory}<"${mnt[1]}/$path"
exec {held_parent}<"${mnt[1]}/other/b"
for round in 1 2 3; do
    ls "${mnt[1]}/other/b" >/dev/null
    reads 1 "$(moved "$directory" $round)" "${mnt[1]}/$path"
    assert_equal "$(by_handle get "${mnt[1]}/$path")" "$directory" "the handle for the name"
    reads 1 "$directory" "${mnt[1]}/$path"

    text=text$round
    by_handle write "${mnt[1]}" "$(moved "$file" $round)" $text
    reads 1 "$file" $text
done
exec {held}<&- {held_directory}<&- {held_parent}<&-
reads 2 "$(moved "$file" 1)" $text

step "after a restart, a successor and a rejoin"
forget 1
shoalctl restart "${mnt[1]}"
all_open 1
forget 1
lab kill 1
all_open 1
forget 1
lab kill 1 corosync
eventually "$PATIENCE" is_waiting 1
all_open 1 &
waiter=$!
lab start 1
wait_all "$waiter"

step "a file without a name, for as long as it is open"
echo unnamed >"${mnt[1]}/unnamed"
handle=$(by_handle get "${mnt[1]}/unnamed")
exec {held}<"${mnt[1]}/unnamed"
rm "${mnt[1]}/unnamed"
reads 2 "$handle" unnamed
exec {held}<&-
eventually "$PATIENCE" gives 2 "$handle" ESTALE
eventually "$PATIENCE" gives 1 "$handle" ESTALE

step "a number that is in use again"
inode=$((16#${handle:4:12}))
has_reused() {
    touch "${mnt[1]}/new$((++made))"
    (($(stat --format %i "${mnt[1]}/new$made") == inode))
}
made=0
forget 2
forget 1
eventually "$PATIENCE" has_reused
reads 1 "$handle" ESTALE
reads 2 "$handle" ESTALE

step "a freed group whose bytes are back in its place, while the kernel still knows its inodes"
mkdir "${mnt[1]}/doomed"
touch "${mnt[1]}"/doomed/{1..2200} # so that the middle one's group holds nothing else
mapfile -t handles < <(by_handle get "${mnt[2]}"/doomed{,/1100})
group=$(($(stat --format %i "${mnt[1]}/doomed/1100") >> 10))
lab umount 1
dd if="$(lab image)" of=ghost bs=4096 skip=$group count=128 status=none
lab mount 1
rm -r "${mnt[1]}/doomed"
eventually "$PATIENCE" is_freed $group
lab umount 1
dd if=ghost of="$(lab image)" bs=4096 seek=$group conv=notrunc status=none
lab mount 1
for handle in "${handles[@]}"; do
    reads 2 "$handle" ESTALE
    reads 1 "$handle" ESTALE
done

step "handles that are made up"
root_inode=$(stat --format %i "${mnt[1]}")
for handle in "${file%:*}:00000001" "$(moved "$file" 256)" "$(moved "$file" -1)" 1:1 0:0 \
    ffffffffffffffff:ffffffff "$(printf %x:0 "$root_inode")"; do
    reads 2 "$handle" ESTALE
done
assert_equal "$(by_handle sweep "${mnt[2]}" 0 12000)" 0 "the handles that were not stale"
all_open 1 2
refute grep -i damaged "$(lab log 1)" "$(lab log 2)"
