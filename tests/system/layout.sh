#!/bin/bash
# shoalctl layout, of a mount and of a device.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# holds FILE FILTER [JQ_ARGUMENT...]
holds() {
    jq -e "${@:2}" "$1" >/dev/null || fail "not $2 in $(head -c 3000 "$1")"
}

as_nobody() {
    setpriv --reuid 65534 --regid 65534 --clear-groups ./shoalctl "$@"
}

make_image volume.img 256M
mount_image volume.img mnt
awkward=$'<script>&"\'\e[2J\n\xff'
shown='<script>&"'\''\x1b[2J\x0a\xff'
mkdir mnt/{many,"$awkward"} mnt/{closed,passable}{,/secret-folder}
split --number 1500 --suffix-length 4 /dev/null mnt/many/
mkfifo mnt/fifo
ln -s /etc mnt/link
head -c 100000 /dev/zero | tee mnt/{closed,passable}/secret-file mnt/private >"mnt/$awkward/$awkward"
for block in $(seq 0 2 599); do
    dd if=/dev/zero of=mnt/sparse bs=4K count=1 seek="$block" conv=notrunc status=none
done
chmod 700 mnt/closed mnt/private
chmod 711 mnt/passable

step "a mount"
shoalctl layout --json mnt >mount.json
holds mount.json '.tree | [.files, .directories, .others, .skipped, .groups] == [1505, 7, 2, 0, 2]'
holds mount.json '.tree.extents == 304 and .tree.extents_per_file.max == 300'
holds mount.json '.tree.extents_per_file.worst | length == 10 and .[0].path == "./sparse"'
holds mount.json '.tree.groups_per_directory.worst | any(.[];
    . == {path: "./many", groups: 2, inode_runs: 2, entries: 1500})'
holds mount.json '.volume | .slots[0].groups == 2 and .slots[0].window_bytes > 0'
holds mount.json '.volume.free | .bytes == ([.sizes[].bytes] | add)'
holds mount.json ".volume | .free.bytes + .slots[0].window_bytes == $(($(stat -fc '%S * %f' mnt)))"
shoalctl layout --all --json mnt /many >part.json
holds part.json '.tree.extents_per_file.worst | length == 1500'
assert_match "$(shoalctl layout mnt sparse)" $'\nextents +300\n'

step "names stay text"
shoalctl layout --json mnt "$awkward" >part.json
# shellcheck disable=SC2016 # jq's variable
holds part.json '.tree.extents_per_file.worst[0].path == $name + "/" + $name' --arg name "$shown"
shoalctl layout mnt "$awkward" >part.txt
assert_equal "$(grep -cF -- "$shown" part.txt)" 3
shoalctl layout --svg mnt "$awkward" >map.svg
assert_equal "$(xmllint --xpath 'string(//*[local-name() = "text"][1])' map.svg)" "$shown"
assert_equal "$(xmllint --xpath 'count(//*[local-name() = "script"])' map.svg)" 0

step "others learn only what they could list"
cp "$SHOAL_BUILD/bin/shoalctl" .
chmod 600 volume.img
as_nobody layout --all --json mnt >nobody.json
refute grep secret nobody.json
holds nobody.json '.volume == null and .tree.skipped == 3 and .tree.extents == 301'
as_nobody layout --svg mnt | xmllint --noout -
assert_match "$(as_nobody layout mnt/passable secret-file)" $'\nextents +1\n'
assert_refused "permission denied" as_nobody layout mnt closed
assert_refused "permission denied" as_nobody layout mnt closed/missing
assert_refused "permission denied" as_nobody layout volume.img

step "bad input is refused"
assert_status 2 shoalctl layout --svg --json mnt
assert_refused "not on a shoal mount" shoalctl layout .
assert_refused "another filesystem" shoalctl layout mnt ..
assert_refused "no such file" shoalctl layout mnt missing
assert_refused "no such file" shoalctl layout volume.img sparse/missing
head -c 1M /dev/zero >blank.img
assert_refused "not a shoal|no shoal" shoalctl layout blank.img

step "the device tells the same"
group=$(($(stat -c %i mnt/sparse) >> 10))
unmount mnt
shoalctl layout --json volume.img . >device.json
assert_equal "$(jq .tree device.json)" "$(jq .tree mount.json)"
holds device.json '.volume.slots[0].window_bytes == 0'

step "damage is reported, with all that can still be read"
cp --sparse=always volume.img damaged.img
dd if=/dev/zero of=damaged.img bs=4K seek=$((group + 1)) count=1 conv=notrunc status=none
assert_refused "inode at byte [0-9]+ is damaged" shoalctl layout damaged.img
assert_status 1 shoalctl layout --json damaged.img >damaged.json 2>/dev/null
holds damaged.json '.tree.skipped == 8 and .volume.free.runs > 0'
