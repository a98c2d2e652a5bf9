#!/bin/bash
# The bulk commands do what tar, cp, find, du and rm do, for root and for an ordinary user, on
# random trees. For a longer run: SEEDS="$(seq 100)" TEST_SECONDS=3000 bulk_differential.sh
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/trees.sh
source "$root/tests/trees.sh"

readonly ALL=(--xattrs --xattrs-include 'user.*' --xattrs-include 'trusted.*')

# outcome COMMAND...: runs it as $who, and prints whether it failed. A crash fails the test.
outcome() {
    local status=0
    "as_$who" "$@" >output 2>>messages || status=$?
    ((status <= 2)) || fail "'$*' ended with status $status"
    echo $((status > 0))
}

# A place for each tool's result, with the same owner, default ACL and tree in it.
make_places() {
    local place
    rm -rf "$volume"/{stock,ours} messages
    for place in "$volume"/{stock,ours}; do
        mkdir "$place"
        [[ $1 != occupied ]] || cp -a "$volume/other" "$place/tree"
        [[ $1 != *acl* ]] || setfacl --default --modify u:1002:rwx,g::rwx,o::rwx "$place"
        [[ $1 != *setgid* ]] || chmod g+s "$place"
        chown 1001:1003 "$place"
    done
}

# With --acls, tar removes inherited ACLs from members that have none, and ignores the umask. Plain
# tar does not, and is what unpack follows there.
check_unpack() {
    local archive=$1 options=("${@:3}")
    make_places "$2"
    assert_equal "$(outcome shoalctl unpack "$archive" "$volume/ours")" \
        "$(outcome tar -xf "$archive" -C "$volume/stock" "${options[@]}")" "unpack's failure"
    assert_same_trees "$volume"/{stock,ours}
}

check_copy() {
    make_places "$2"
    assert_equal "$(outcome shoalctl copy "$1" "$volume/ours")" \
        "$(outcome cp -a "$1" "$volume/stock")" "copy's failure"
    assert_same_trees "$volume"/{stock,ours}
}

# What tar and unpack make of pack's archive is what tar makes of its own.
check_pack() {
    local failed
    failed=$(outcome tar -c --format posix --sparse --acls "${ALL[@]}" -C "$volume/tree" .)
    make_places empty
    tar -xf output --acls "${ALL[@]}" -C "$volume/stock" 2>>messages
    assert_equal "$(outcome shoalctl pack "$volume/tree")" "$failed" "pack's failure"
    tar -xf output --acls "${ALL[@]}" -C "$volume/ours" 2>>messages
    assert_same_trees "$volume"/{stock,ours}
    rm -rf "$volume/ours"
    mkdir "$volume/ours"
    as_root shoalctl unpack - "$volume/ours" <output
    assert_same_trees "$volume"/{stock,ours}
}

# find also prints the names that it cannot examine, unless it needs their attributes.
check_list() {
    local failed
    failed=$(outcome find "$volume/tree" -links +0 -print0)
    sort -z output >expected
    assert_equal "$(outcome shoalctl list --null "$volume/tree")" "$failed" "list's failure"
    assert cmp expected <(sort -z output)

    outcome find "$volume/tree" -links +0 -printf '%M %n %u %g %TY-%Tm-%Td %TH:%TM\n' >/dev/null
    sort output >expected
    outcome shoalctl list "$volume/tree" >/dev/null
    assert diff expected <(sed -E 's/^(.{10})\+/\1/; s/[0-9]+, +//' output |
        awk '{ print $1, $2, $3, $4, $6, $7 }' | sort)

    outcome find "$volume/tree" -links +0 -printf '%i %n %U %G %s %b %Ts %Cs\n' >/dev/null
    sort output >expected
    outcome shoalctl list --json "$volume/tree" >/dev/null
    assert diff expected <(jq -r '[.inode, .links, .uid, .gid, .size, .bytes / 512, .mtime.seconds,
        .ctime.seconds] | map(tostring) | join(" ")' output | sort)
    [[ $who == user ]] || assert_equal "$(jq -s 'map(select(.acl)) | length' output)" \
        "$(find "$volume/tree" -exec ls -ldb {} + | grep -ac '^.\{10\}+')" "entries with ACLs"
}

check_du() {
    local failed
    failed=$(outcome du -s "$volume/tree")
    mv output expected
    assert_equal "$(outcome shoalctl du "$volume/tree")" "$failed" "du's failure"
    assert diff expected output
}

check_remove() {
    make_places occupied
    assert_equal "$(outcome shoalctl remove "$volume/ours/tree")" \
        "$(outcome rm -rf "$volume/stock/tree")" "remove's failure"
    assert_same_trees "$volume"/{stock,ours}
}

make_image volume.img 1G
mount_image volume.img m
volume=$scratch/m

for seed in ${SEEDS:-1}; do
    step "seed $seed"
    rm -rf m/* tree
    random_tree "$seed" 250 m/tree
    random_tree $((seed + 1000)) 150 m/other
    # cp lets a directory keep special bits that its source lacks, and copy does not.
    find m/other -type d -exec chmod a-st {} +
    cp -a m/tree tree
    tar -cf plain.tar --sparse -C m tree 2>/dev/null
    # For an ordinary user, tar leaves a read-only file empty if it has xattrs.
    tar -cf full.tar --mode u+w --format posix --sparse --acls "${ALL[@]}" -C m tree 2>/dev/null
    tar -cf twice.tar -C m tree other --transform 's/^other/tree/S' 2>/dev/null
    (cd m && find tree -type f -print0) | tar -cf no_directories.tar -C m --null -T -
    shoalctl sync m

    for who in root user; do
        step "as $who"
        check_list
        check_du
        check_pack
        check_unpack plain.tar occupied
        check_unpack plain.tar setgid
        check_unpack twice.tar empty
        check_unpack no_directories.tar empty
        (
            # Between an ACL and the umask, tar decides one way for empty directories and
            # another way for the rest.
            umask 0
            check_unpack plain.tar acl
            check_unpack full.tar empty --acls "${ALL[@]}"
        )
        check_copy "$volume/tree" acl
        check_copy "$volume/tree" occupied
        check_copy tree empty
        check_remove
    done
done
