#!/bin/bash
# shoal-bench on other filesystems: its trees, figures, verifying, quoting and cleaning up.
# Also runs under sanitizers.
# Runs alone: a starting lab briefly holds a copy of every mount, which keeps ext4's device busy.
# shellcheck disable=SC2016 # the benchmark's shells expand these variables
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# holds FILTER: of result.json.
holds() {
    jq -e "$1" result.json >/dev/null || fail "not $1 in $(cat result.json)"
}

step "bad input is refused"
assert_refused "unrecognized option" shoal-bench --fast
assert_refused "unknown workload 'nap'" shoal-bench --workload cycle,nap
assert_refused "from 1 to 64" shoal-bench --nodes 1,0
assert_refused "go together" shoal-bench --dir "$scratch" --mount true
assert_refused "confirm that with --format" shoal-bench --dir "$scratch" --device x --mkfs true
assert_refused "is not up" shoal-bench --lab "$SHOAL_LAB"
assert_refused "cannot write" shoal-bench --report missing/report.html
assert_refused "missing.tar" shoal-bench --tree missing.tar --save-tree copy.tar
assert_refused "not a whole tarball" shoal-bench --tree "$root/CMakeLists.txt" --save-tree copy.tar
assert_absent copy.tar

step "a seed decides the generated tree"
shoal-bench --generate 300 --save-tree a.tar
shoal-bench --generate 300 --seed 1 --save-tree b.tar
shoal-bench --generate 300 --seed 2 --save-tree c.tar
assert cmp a.tar b.tar
refute cmp -s a.tar c.tar
assert_equal "$(tar -tvf a.tar | grep -c '^-')" 300
assert_refused "exists" shoal-bench --generate 1 --save-tree a.tar
head -c 1000000 a.tar >short.tar
assert_refused "not a whole tarball" shoal-bench --tree short.tar --save-tree copy.tar

step "ext4 on a loop device, under awkward names"
awkward=$'a b\'"$(exit 1)`x`<i>&;*'
mkdir "$awkward"
gzip -1 <a.tar >"$awkward"$'\xff'.tgz
truncate --size 128M ext4.img
ext4=(--dir "$scratch/$awkward" --device "$(make_loop ext4.img)" --tree "$awkward"$'\xff'.tgz
    --mount 'mount -o "$OPTIONS" "$DEVICE" "$DIR"' --umount 'umount "$DIR"' -o noatime
    --format --mkfs 'mkfs.ext4 -qF -b 4096 "$DEVICE"' --fsck 'e2fsck -nf "$DEVICE" 2>&1')
shoal-bench "${ext4[@]}" --quiet --repeat 2 --variant 'commit=9,x-tag=<b>&' --json \
    --report report.html >result.json
holds '.tree.files == 300 and (.tree.name | endswith("<i>&;*\\xff.tgz"))'
holds '[.series[].variant] == ["default", "commit=9,x-tag=<b>&"]'
holds '[.series[1].phases[] | "\(.name)\(.round)"] == ["tar1", "ls1", "rm1", "tar2", "ls2", "rm2"]'
holds 'all(.series[].phases[].seconds; (.runs | length) == 2 and 0 < .min and .min <= .median)'
holds '.series[0].phases[0].bytes_written.min > .tree.bytes' # so the unmount was counted
holds '.series[0].phases[1].reads.min >= .tree.directories' # so the listing was cold
holds '.series[0].phases[1] | .mount.reads.min > 0 and .lock_requests == null'
assert xmllint --noout report.html
assert_equal "$(xmllint --xpath 'string(//table[2]/caption)' report.html)" 'commit=9,x-tag=<b>&'
assert_equal "$(xmllint --xpath 'count(//b | //i | //script | //@src | //@href)' report.html)" 0
assert_match "$(shoal-bench "${ext4[@]}" --repeat 1 --workload readback)" \
    "files/s +commands.*"$'\n'"read 1 +[0-9]+\.[0-9]{2} +[0-9]+ +[0-9]+ "

step "several nodes, each behind a prefix, share a folder"
mkdir shared bin node{1,2,3}
export SHARED=$scratch/shared
# Like ssh, this hands its arguments to a further shell.
cat >bin/ssh <<'END'
#!/bin/sh
while [ "$1" != -- ]; do shift; done
export HOST="$2"
shift 2
exec sh -c "$*"
END
chmod +x bin/ssh
PATH=$scratch/bin:$PATH
bound=(--dir "$scratch/node%n" --ssh "one,$awkward" --node 'env HOST=three' --tree a.tar --repeat 1
    --mount 'mount --bind "$SHARED" "$DIR"' --umount 'umount "$DIR"' --quiet)
shoal-bench "${bound[@]}" --workload cycle,relay --nodes 1,3 --rounds 1 --json \
    --umount 'umount "$DIR"; echo "$NODE $HOST" >>"$SHARED.hosts"' \
    --drop-cache 'echo >>"$SHARED.drops"' >result.json
holds '[.series[] | [.nodes, .phases[0].files]] == [[1, 300], [3, 900], [1, 300], [3, 300]]'
assert_equal "$(sort -u shared.hosts)" "1 one"$'\n'"2 $awkward"$'\n'"3 three"
assert_equal "$(wc -l <shared.drops)" $((2 * 4 + 2 * 2)) "the number of cold starts"
assert_silent ls shared

step "a user's tarball may have any names, and one name twice"
mkdir -p odd/{é%s,-dash}
echo old | tee odd/-dash/a odd/é%s/f odd/é%s/g >odd/twice
tar --create --format pax --file odd.tar --directory odd -- -dash é%s twice
echo longer >odd/twice
tar --append --absolute-names --file odd.tar --directory odd ./twice ../odd/twice
shoal-bench "${bound[@]}" --tree odd.tar --nodes 1 --rounds 1 --workload cycle,scatter,history \
    --json >result.json
holds '.tree.files == 4'

step "an interrupted run cleans up"
shoal-bench "${bound[@]}" --rounds 1000 &
id=$(eventually 30 compgen -G "shared/bench-*-3" | grep -o "bench-[0-9a-f]*")
kill -INT $!
assert_status 130 wait $!
assert_silent ls shared
refute is_mounted "$scratch"
refute compgen -G "/var/tmp/shoal-$id*"

step "a broken filesystem fails the run"
assert_refused "not a mountpoint" shoal-bench "${bound[@]}" --mount true
assert_refused "checking the volume failed" shoal-bench "${bound[@]}" --nodes 1 --fsck false
assert_refused "node 3: .*did not finish" shoal-bench "${bound[@]/env HOST=three/false}"
# One byte of node 2's tree changes, but no size or time.
assert_refused "node 1: verify failed" shoal-bench "${bound[@]}" --umount '
    if [ "$NODE" = 2 ] && [ -d "$OWN" ]; then
        file=$(find "$OWN" -type f -size +4k -print -quit)
        touch -r "$file" "$SCRATCH/time"
        printf X | dd of="$file" bs=1 seek=4000 conv=notrunc status=none
        touch -r "$SCRATCH/time" "$file"
    fi
    umount "$DIR"'
refute is_mounted "$scratch"
mount --bind shared node1
assert_refused "mounted already" shoal-bench "${bound[@]}"
assert is_mounted "$scratch/node1"
