#!/bin/bash
# The bulk commands on bad archives, deep trees, nested and read-only mounts, and odd operands.
# Also runs under sanitizers
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/trees.sh
source "$root/tests/trees.sh"

make_image volume.img 512M
mount_image volume.img m
mkdir -p source/sub outside
echo kept >outside/file
echo small >source/small
head --bytes 300000 /dev/urandom >source/sub/noise
tar -cf good.tar -C source --sort name .

# Empties m/x, into which the archives go.
afresh() {
    rm -rf m/x
    install -d -o 1001 -g 1001 m/x
}

step "archives may be compressed, and may come through a pipe"
for program in cat gzip xz zstd; do
    "$program" <good.tar >"good.$program"
    afresh
    assert_silent shoalctl unpack "good.$program" m/x
    assert diff -r source m/x
    afresh
    "$program" <good.tar | shoalctl unpack - m/x
    assert diff -r source m/x
done
assert_equal "$(cat good.tar <(head --bytes 1M /dev/zero) | shoalctl unpack --json - m/x | jq -c .)" \
    '{"entries":4,"bytes":300006,"failures":0}'

step "a damaged archive is a failure, and what came before the damage is there"
for program in cat gzip xz zstd; do
    afresh
    head --bytes 200000 "good.$program" >short
    assert_refused "sub/noise: cannot read" shoalctl unpack short m/x
    assert cmp source/small m/x/small
done
cp good.gzip flipped
printf 'no such bytes' | dd of=flipped bs=1 seek=100000 conv=notrunc status=none
assert_refused "crc error" shoalctl unpack flipped m/x
cp good.tar flipped
printf X | dd of=flipped bs=1 seek=520 conv=notrunc status=none
afresh
assert_refused "damaged" shoalctl unpack flipped m/x
assert cmp source/sub/noise m/x/sub/noise
assert_match "$(head --bytes 1536 good.tar | shoalctl unpack - m/x 2>&1)" "no end marker"
assert_refused "as a tar archive" shoalctl unpack source/sub/noise m/x
assert_refused "as a tar archive" shoalctl unpack /dev/null m/x
assert_refused "missing.tar: cannot open" shoalctl unpack missing.tar m/x
assert_refused "m/missing: No such file" shoalctl unpack good.tar m/missing

step "nothing lands outside the directory"
# member NAME SOURCE [FLAGS]: adds source/SOURCE to odd.tar under that name.
member() {
    tar -rPf odd.tar -C source --no-recursion --transform "s|.*|$1|S" "$2"
}
# hard_link NAME TARGET
hard_link() {
    tar -cPf pair.tar -C source small small --transform "s|.*|$2|RS" --transform "s|.*|$1|HS"
    dd if=pair.tar bs=512 skip=2 of=link.tar status=none
    tar -APf odd.tar link.tar
}
ln source/small source/second
ln -s "$scratch/outside" source/absolute
ln -s ../../outside source/relative
ln -s ../../outside/file source/to_file
ln -s sub source/inside
member ../../outside/new small
member sub/../../../outside/file small
member "$scratch/outside/file" small
for way in absolute relative; do
    member "$way" "$way"
    member "$way/file" small
    member "$way/new/deeper" sub
    hard_link "through_$way" "$way/file"
done
hard_link by_dots ../../outside/file
hard_link by_root "/../$scratch/outside/file"
member planted/file small
member to_file to_file
member to_file small
member becomes_directory relative
member becomes_directory sub
member becomes_directory/file small
member . relative
member sub sub
member inside inside
member inside/file small
member last small
hard_link last last
before=$(describe outside; stat -c %z outside outside/file)
afresh
ln -s ../../outside m/x/planted
assert_status 1 shoalctl unpack odd.tar m/x 2>messages
assert_equal "$(describe outside; stat -c %z outside outside/file)" "$before"
assert_equal "$(grep -c refused messages)" 12 "the number of refusals in $(cat messages)"
for file in "$scratch/outside/file" to_file becomes_directory/file sub/file last; do
    assert cmp source/small "m/x/$file"
done
rm source/{second,absolute,relative,to_file,inside}

step "an ordinary user gets the xattrs of a read-only file"
install -m 444 source/small marked
setfattr --name user.mark --value 1 marked
afresh
tar -c --xattrs marked | as_user shoalctl unpack - m/x
assert_equal "$(stat -c %a m/x/marked) $(getfattr --only-values -n user.mark m/x/marked)" "444 1"

step "a tree with everything in it comes through copy, pack and unpack"
random_tree 3 100 random
find random -type s -delete
shoalctl copy random m/random
afresh
shoalctl pack m/random | shoalctl unpack - m/x
assert_same_trees random m/x
assert_equal "$(shoalctl list --json m/x | jq -s length)" "$(shoalctl list m/random | wc -l)"
shoalctl remove m/random

step "a tree may be deeper than PATH_MAX, and than there are descriptors"
random_tree deep 150 m/deep
(
    ulimit -n 80
    afresh
    shoalctl pack m/deep | shoalctl unpack - m/x
    shoalctl copy m/deep deep
    shoalctl copy deep m/again
    for tree in m/x deep m/again; do
        NAMES_ONLY=1 assert_same_trees m/deep "$tree"
    done
    assert cmp <(find m/deep -print0 | sort -z) <(shoalctl list --null m/deep | sort -z)
    shoalctl sync m
    assert_equal "$(shoalctl du m/deep)" "$(du -s m/deep)"
    assert_refused 'm/deep/a dir.*\[\.\.\.\].*/last: cannot remove: Permission denied' \
        as_user shoalctl remove m/deep
    shoalctl remove m/deep deep m/again
)
assert_equal "$(ls m)" x

step "nested mounts are crossed, and what they hide is left alone"
mkdir -p m/tree/{memory,volume,frozen} m/elsewhere
touch m/tree/{memory,volume,frozen}/hidden m/elsewhere/file
make_image inner.img 256M
mount_image inner.img m/tree/volume
mount -t tmpfs tmpfs m/tree/memory
mount --bind -o ro m/elsewhere m/tree/frozen
tar -cf nested.tar -C source . --transform 's|^\.|memory|'
tar -rf nested.tar -C source . --transform 's|^\.|volume|'
shoalctl unpack nested.tar m/tree
assert diff -r source m/tree/memory
assert diff -r source m/tree/volume
assert cmp <(find m/tree -print0 | sort -z) <(shoalctl list --null m/tree | sort -z)
shoalctl copy m/tree m/flat
assert_same_trees m/tree m/flat
assert_refused "frozen/small: cannot create: Read-only" shoalctl unpack good.tar m/tree/frozen
assert_refused "frozen/source: cannot create: Read-only" shoalctl copy source m/tree/frozen
assert_status 1 shoalctl remove m/tree 2>messages
assert_equal "$(sort messages)" "shoalctl: m/tree/frozen/file: cannot remove: Read-only file system
shoalctl: m/tree/memory: cannot remove: Device or resource busy
shoalctl: m/tree/volume: cannot remove: Device or resource busy"
assert_silent find m/tree/{memory,volume} -mindepth 1
unmount m/tree/volume
umount m/tree/{memory,frozen}
assert_equal "$(find m/tree m/elsewhere -type f -printf '%f ')" "hidden hidden hidden file "

step "root of a user namespace is an ordinary user outside it"
install -d -m 700 m/tree/private
assert_refused "private: cannot open: Permission denied" as_user unshare -r shoalctl list m/tree
assert_refused "hidden: cannot remove: Permission denied" as_user unshare -r shoalctl remove m/tree
assert_equal "$(as_user unshare -r shoalctl list --json m/tree/memory | jq .uid | uniq)" 65534

step "remove refuses what rm refuses, and does not mind what is missing"
for path in . .. m/tree/. m/tree/memory/..//; do
    assert_refused "refusing to remove '.' or '..'" env -C m/tree shoalctl remove "${path#m/tree/}"
done
# Should this guard fail, only a root of the test's own is lost.
mkdir m/jail
ln -s / m/jail/top
for file in "$scratch/shoalctl" $(ldd shoalctl | grep -o '/[^ ]*'); do
    install -D "$file" "m/jail/$file"
done
for path in / // /top/; do
    assert_refused "refusing to remove the root" \
        env ASAN_OPTIONS=detect_leaks=0 chroot m/jail "$scratch/shoalctl" remove "$path"
done
ln -s tree m/link
assert_silent shoalctl remove m/missing m/elsewhere/file/below "" m/link m/jail
assert_absent m/jail
assert test -e m/tree/memory/hidden
assert_status 1 shoalctl remove m/tree/. m/flat 2>/dev/null
assert_absent m/flat
assert_status 2 shoalctl remove 2>/dev/null

step "copy chooses its destination as cp does, and never writes over its source"
afresh
shoalctl copy source m/x/new/
shoalctl copy source/ m/x/new
shoalctl copy source/sub/. m/x
shoalctl copy source/small m/x/renamed
ln -s renamed m/x/link
shoalctl copy source/sub/noise m/x/link
assert diff -r source m/x/new/source
assert cmp source/sub/noise m/x/noise
assert cmp source/sub/noise m/x/renamed
assert_refused "into itself" shoalctl copy m/x m/x/new/inside
assert_refused "same file" shoalctl copy m/x/new m/x
assert_refused "same file" shoalctl copy m/x/renamed m/x/link
assert cmp source/sub/noise m/x/renamed
assert_refused "Not a directory" shoalctl copy source/small m/x/missing/
assert_refused "missing: No such file" shoalctl copy missing m/x
mkdir m/x/new/sub/loop
mount --bind m/elsewhere m/x/new/sub/loop
assert_refused "the copy itself" within 20 shoalctl copy m/x/new m/elsewhere
umount m/x/new/sub/loop

step "a full disk is a failure that names the file"
assert_refused "standard output: cannot write: No space" sh -c 'shoalctl pack m/x >/dev/full'
assert_refused "cannot write the output" sh -c 'shoalctl list m/x >/dev/full'
mount_image inner.img full
fallocate --length $(($(stat -f -c '%S * %a' full) - 2000000)) full/filler
mkdir parts
head --bytes 20M /dev/zero | split --bytes 500K - parts/
assert_refused "full/parts/..: cannot (write|create): No space" shoalctl copy parts full

step "pack reports a file that changes under it, and its archive stays readable"
# pack_during COMMAND...: runs it while pack is held up in the middle of the file.
pack_during() {
    head --bytes 30M /dev/zero >"$changing/file"
    shoalctl pack "$changing" | { dd bs=512 count=8 status=none && "$@" && cat; } >changing.tar
}
for changing in m/changing changing; do
    mkdir "$changing"
    assert_refused "file: changed" pack_during fallocate --punch-hole --length 1 "$changing/file"
    assert_refused "file: shrank" pack_during truncate --size 25M "$changing/file"
    assert_equal "$(tar -xOf changing.tar | wc -c)" $((30 << 20))
done

step "pack leaves out its own output"
assert_match "$(shoalctl pack m/x 2>&1 >m/x/self.tar)" "self.tar: left out"

step "--changed-since finds changes of any kind, and all below a moved directory"
mkdir -p m/backup/tree/{still/deep,from/moved/deep,to,busy/quiet}
touch m/backup/tree/{still/deep,from/moved/deep,busy/quiet}/file m/backup/tree/busy/{mode,data,old}
since=$(date +%s.%N)
touch --date "@$since" stamp
(
    cd m/backup/tree
    mv from/moved to
    touch to/moved/new
    chmod 600 busy/mode
    echo more >>busy/data
    touch --date 2001-01-01 busy/backdated
)
changed() {
    env -C m/backup/tree shoalctl list --null --changed-since "$1" . | sort -z | xargs -0
}
for time in "$since" "@$since" "$scratch/stamp" "$(date --date "@$since" --iso-8601=ns)" \
    "$(TZ=UTC-9 date --date "@$since" --rfc-3339=ns)"; do
    assert_equal "$(changed "$time")" "./busy ./busy/backdated ./busy/data ./busy/mode ./from ./to \
./to/moved ./to/moved/deep ./to/moved/deep/file ./to/moved/new" "what changed since $time"
done
for time in yesterday 2h 1.5H "90 minutes" "3 days ago" -1w 1h30m 2001-02-03 20010203 0 \
    "2001-02-03 04:05" 2001-02-03T04:05:06Z "3 Feb 2001" "last monday" "$(date --date -1hour)"; do
    assert_equal "$(changed "$time" | wc -w)" "$(find m/backup/tree | wc -l)" "entries since $time"
done
for time in "" soon 30 2001-13-01 ./missing tomorrow; do
    assert_status 2 shoalctl list --changed-since "$time" m 2>/dev/null
done
since=$(date +%s.%N)
assert_equal "$(changed "$since")" ""
mv m/backup/tree{,.old}
mv m/backup/tree{.old/still,}
assert_equal "$(changed "$since")" ". ./deep ./deep/file"

step "names stay text, and a terminal shows progress"
touch m/backup/tree/$'\033[2J\n\xff'
assert_match "$(shoalctl list m/backup/tree)" '/\\x1b\[2J\\x0a\\xff'
for command in "unpack good.tar m/x" "pack source >/dev/null" "copy source m/shown" \
    "list m/shown >/dev/null" "du m/shown" "remove m/shown"; do
    assert_match "$(script --quiet --return --command "shoalctl $command" /dev/null)" "ing: [0-9]+ entries"
done
assert_refused terminal script --quiet --return --command "shoalctl pack source" /dev/null
