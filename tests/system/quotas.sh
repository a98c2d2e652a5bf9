#!/bin/bash
# Quotas and root's reserve, as an administrator and users meet them on three nodes.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# as USER COMMAND...: the user's group has the same number, and 6000 is a further one.
as() {
    within 60 setpriv --reuid "$1" --regid "$1" --groups 6000 "${@:2}"
}

# figure KEY PATH_OR_ID: of that quota, as the third node reports it.
figure() {
    within 60 shoalctl quota report --json "$three" |
        jq --arg name "$2" ".quotas[] | select(.volume_path == \$name or \"\(.id)\" == \$name).$1"
}

has_figure() {
    [[ $(figure "$1" "$2") == "$3" ]]
}

# is_exact TREE: its quota shows what the files have. Inline data has a sector, but no block.
is_exact() {
    local found
    found=$(find "$one/$1" -printf '%i %b\n' | sort -u |
        awk '{ blocks += int($2 / 8) } END { print blocks * 4096, NR }')
    [[ $(figure bytes_used "/$1") == "${found% *}" && $(figure inodes_used "/$1") == "${found#* }" ]]
}

assert_exceeds() {
    assert_refused "quota exceeded" "$@"
}

# assert_reached PATH_OR_ID: the usage is from 95% to 101% of the limit.
assert_reached() {
    local used limit
    used=$(figure bytes_used "$1") limit=$(figure bytes_limit "$1")
    ((100 * used >= 95 * limit && 100 * used <= 101 * limit)) || fail "$1 has $used of $limit"
}

fill() {
    assert_exceeds within 120 dd if=/dev/zero of="${mnt[$2]}/$1/fill$2" bs=1M
}

# Moves files and directories about, and adds some, until the file `stop` appears.
churn() {
    local dir=${mnt[$1]}/old/$1 round=0
    until [[ -e stop ]]; do
        mv "$dir/a/dir" "$dir/a/1" "$dir/b"
        seq 3000 >"$dir/b/dir/new$round"
        round=$((round + 1))
        mv "$dir/b/dir" "$dir/b/1" "$dir/a"
        touch "churning$1"
    done
}

lab_up 3 --size 512M
one=${mnt[1]} two=${mnt[2]} three=${mnt[3]}
cp "$SHOAL_BUILD"/bin/shoalctl "$SHOAL_BUILD"/tests/tools/mapped_store .

step "the feature is needed, and is enabled online"
mkdir "$one"/{tree,other} "$one"/old{,/{1,2,3}{,/a,/a/dir,/b}}
for dir in "$one"/old/?/a{,/dir}; do
    tee "$dir"/{1..100} <<<"$(seq 2000)" >/dev/null
done
assert_refused "tune --enable quota" shoalctl quota set --bytes 1M "$one/tree"
assert_refused "enable quota" shoalctl tune --reserved 5 "$one"
assert_equal "$(shoalctl quota report "$one")" "no quotas"
assert_match "$(shoalctl tune --enable quota "$one")" "quota: enabled"

step "existing data is counted while all nodes move it"
on_each_node churn &
churners=$!
eventually 60 test -e churning1 -a -e churning2 -a -e churning3
assert_match "$(within 120 shoalctl quota set --bytes 200M "$two/old")" "tree .* 200 MiB .* $two/old"
touch stop
wait_all "$churners"
sync "${mnt[@]}"
assert is_exact old

step "what users type"
for size in 1.5G 1536M 1536MiB "'1536 mb'" '"1.5Gi"' 1610612736; do
    assert_equal "$(shoalctl quota set --json --bytes "$size" "$one/tree/" |
        jq '.quotas[0].bytes_limit')" 1610612736 "--bytes $size"
done
shoalctl quota set --inodes 1.5k "$one/tree" >/dev/null
assert_equal "$(figure inodes_limit /tree) $(figure bytes_limit /tree)" "1500 1610612736"
shoalctl quota set --inodes none "$one/tree" >/dev/null
assert has_figure inodes_limit /tree null
for user in daemon "'daemon'" 1; do
    assert_match "$(shoalctl quota set --user "$user" --inodes 5 "$one")" "user .* 5 .* daemon"
done
shoalctl quota remove --user daemon "$two"
assert_refused "has no quota" shoalctl quota remove --user daemon "$one"
assert_refused "has no quota" shoalctl quota remove "$one/old/1"
assert_refused "takes a size" shoalctl quota set --bytes -1M "$one/tree"
assert_refused "takes a size" shoalctl quota set --bytes 99E "$one/tree"
assert_refused "takes a number" shoalctl quota set --inodes 1,000 "$one/tree"
assert_refused "neither the name nor" shoalctl quota set --group no-such --bytes 1M "$one"
assert_refused "not both" shoalctl quota set --user 1 --group 1 --bytes 1M "$one"
assert_refused "needs --bytes" shoalctl quota set "$one/tree"
assert_refused "needs a PATH" shoalctl quota set --bytes 1M
assert_refused "not a directory" shoalctl quota set --bytes 1M "$one/old/1/a/1"
assert_refused "not on a shoal mount" shoalctl quota set --bytes 1M "$scratch"

step "a tree's name stays text in the metrics"
mkdir "$one/"$'a "b"\n\\'
shoalctl quota set --inodes 9 "$one/"$'a "b"\n\\' >/dev/null
shoalctl stats --prometheus "$two" >exported
assert promtool check metrics <exported
assert grep -qF 'path="/a \"b\"\\x0a\\x5c"} 9' exported
rmdir "$one/"$'a "b"\n\\'
assert_equal "$(shoalctl quota report --json "$one" | jq -r '.quotas[].volume_path' | sort | xargs)" \
    "/old /tree"

step "writers on all nodes stop at the limit, and df shows it"
shoalctl quota set --bytes 30M --inodes 50 "$one/tree" >/dev/null
assert_equal "$(df --output=size,used,itotal,iused "$two/tree" | tail -n 1 | xargs)" "30720 0 50 1"
on_each_node fill tree
assert_reached /tree
assert is_exact tree
assert_equal "$(df --output=pcent "$three/tree/fill1" "$one/tree" | xargs)" "Use% 100% 100%"
assert test "$(df --output=size "$one" | tail -n 1)" -gt 300000
assert_exceeds fallocate --length 1M "$two/tree/more"
rm "$two"/tree/*
assert within 60 dd if=/dev/zero of="$one/tree/file" bs=1M count=20 status=none

step "clones and bulk commands count"
assert_exceeds within 60 cp --reflink=auto "$two/tree/file" "$two/tree/copy"
rm "$two/tree/copy"
assert_exceeds within 60 shoalctl copy "$two/tree/file" "$two/tree/copy"
rm -f "$two/tree/copy"
tar -C "$one/old" -cf archive.tar 1/a/dir
assert_exceeds within 60 shoalctl unpack archive.tar "$two/tree"
assert has_figure inodes_used /tree 50
within 60 shoalctl remove "$two/tree/1"
eventually 30 is_exact tree

step "stores through a mapping fail loudly"
truncate --size 1M "$one/tree/sparse"
fill tree 1
./mapped_store "$one/tree/sparse" text >stored 2>complaint &
mapper=$!
eventually 30 grep -q stored stored
kill -USR1 "$mapper"
assert_status 1 wait "$mapper"
assert grep -q "stored to a mapping.*quota exceeded" "$(lab log 1)"
assert_exceeds xfs_io -c "pwrite 0 4k" "$one/tree/sparse"
rm "$one"/tree/{fill1,sparse}

step "a store that only partly fits fails too"
shoalctl quota set --bytes 64K "$one/other" >/dev/null
truncate --size 512K "$one/other/sparse"
assert_match "$(xfs_io -c "mmap 0 512k" -c "mwrite 0 512k" -c "msync -s 0 512k" \
    "$one/other/sparse" 2>&1 || true)" msync:
rm "$one/other/sparse"
shoalctl quota remove "$one/other"

step "mv carries the usage along, and an owner cannot leave the tree's project"
chown -R 5001 "$one"/{tree,other}
as 5001 mkdir "$two/tree/dir"
as 5001 mv "$two/tree/file" "$two/tree/dir"
assert_refused "not permitted" as 5001 chattr -p 7 "$two/tree/dir"
assert_refused "not permitted" as 5001 chattr -P "$two/tree/dir"
as 5001 chattr +d "$two/tree/dir"
assert_refused "cross-device" as 5001 ln "$two/tree/dir/file" "$two/other"
as 5001 mv "$two/tree/dir" "$two/other"
eventually 30 has_figure bytes_used /tree 0

step "users and groups; each user sees only their own quotas"
shoalctl quota set --user 5001 --bytes 24M "$one" >/dev/null
shoalctl quota set --group 6000 --inodes 1 "$one" >/dev/null
assert_exceeds as 5001 dd if=/dev/zero of="$three/other/mine" bs=64K
assert_reached 5001
as 5001 chgrp 6000 "$one/other/mine"
assert_exceeds as 5001 chgrp 6000 "$one/other/dir"
assert_exceeds chown 5001 "$one/old/1/a/1"
assert_equal "$(as 5001 ./shoalctl quota report --json "$one" |
    jq -r '.quotas[] | .path // .id' | xargs)" "5001 6000 $one/tree"
assert_equal "$(as 5002 ./shoalctl quota report --json "$one" | jq '.quotas[].id')" 6000
assert_refused "only root" as 5001 ./shoalctl quota remove --user 5001 "$one"
assert_refused "only root" within 60 setpriv --bounding-set -sys_admin \
    ./shoalctl quota remove --user 5001 "$one"
assert_equal "$(shoalctl quota report --json --group 6000 "$one" | jq '.quotas | length')" 1
shoalctl quota remove --user 5001 "$one"

step "the allowance of a dead node is used, and the counts stay exact"
head -c 3M /dev/zero >"$two/tree/unsynced"
lab kill 2
fill tree 1
assert_reached /tree
assert is_exact tree
rm "$one"/tree/*

step "root's reserve"
assert_refused "percentage from 0 to 50" shoalctl tune --reserved 51 "$one"
assert_match "$(shoalctl tune --reserved 49.5% "$one")" "reserved for root: 49.5% \(was 0%\)"
read -r size free available < <(stat --file-system --format '%b %f %a' "$three")
assert_at_most $((size * 495 / 1000)) $((free - available + 1)) "the reserve that df shows"
for node in 1 3; do
    assert_refused "no space left" as 5001 dd if=/dev/zero of="${mnt[node]}/other/$node" bs=1M &
    writers[node]=$!
done
wait_all "${writers[@]}"
free=$(stat --file-system --format %f "$one")
((100 * free > 45 * size && 100 * free < 52 * size)) || fail "$free of $size blocks are free"
assert within 60 dd if=/dev/zero of="$three/root's" bs=1M count=20 status=none
as 5001 rm "$one"/other/[13]
