#!/bin/bash
# A clone is what cp -a makes, for root and for other users, or else it is refused and leaves nothing.
# du, layout and copy know of shared data.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/trees.sh
source "$root/tests/trees.sh"
# shellcheck source=tests/outliving.sh
source "$root/tests/outliving.sh"
# shellcheck source=tests/clones.sh
source "$root/tests/clones.sh"

make_image volume 1G
mount_image volume m commit=1

# ---- Whole or not at all

make_large_tree m/large

step "a full volume leaves nothing"
free=$(df --output=avail --block-size 1M m | tail --lines 1)
fallocate --length $((free - 4))M m/ballast
assert_refused "no space left" shoalctl clone m/large m/copy
rm m/ballast
assert_whole_or_absent m

step "Ctrl-C leaves nothing"
interrupt() {
    shoalctl freeze m >/dev/null
    kill -INT "$cloner" || true
}
interrupt_clone m interrupt
assert_status "0|130" wait "$cloner"
shoalctl thaw m >/dev/null
assert_whole_or_absent m

step "a clone begins again after its daemon's death or restart, and leaves nothing else"
die() {
    shoalctl sync m
    kill_daemon
}
interrupt_clone m die
assert_status "0|1" wait "$cloner"
assert_whole_or_absent m
interrupt_clone m shoalctl restart m
wait "$cloner"
assert test -d m/copy
assert_whole_or_absent m
shoalctl remove m/large

# ---- Like cp -a

as_namespace() {
    as_user unshare --user --map-root-user "$@"
}

# check_like_cp WHO SOURCE
check_like_cp() {
    local place
    rm -rf m/{stock,ours}
    for place in m/{stock,ours}; do
        install --directory --owner 1001 --group "${GROUP:-1003}" --mode "${MODE:-755}" "$place"
        setfacl --default --modify u:1002:rwx,o::rwx "$place"
    done
    "as_$1" cp -a "$2" m/stock
    "as_$1" shoalctl clone "$2" m/ours
    assert_same_trees m/{stock,ours}
}

for seed in ${SEEDS:-1}; do
    step "a random tree of seed $seed"
    rm -rf m/tree
    random_tree "$seed" 250 m/tree
    check_like_cp root m/tree
    rm -rf m/ours/tree
    assert_refused "cannot clone.*(denied|not permitted)" as_user shoalctl clone m/tree m/ours
    assert_silent ls -A m/ours

    find m/tree \( -type b -o -type c \) -delete
    find m/tree -type d -exec setfacl --modify u:1001:rx {} + -exec chmod u+rx {} +
    find m/tree -type f -exec setfacl --modify u:1001:r {} + -exec chmod u+r {} +
    check_like_cp user m/tree
done

step "single files"
mkdir m/files
for owner in 0:0 1001:1001 1001:1003 1001:1004 1002:1003; do
    file=m/files/$owner
    echo "$owner" >"$file"
    chown "$owner" "$file"
    setfattr --name user.kept --value 1 "$file"
    setfattr --name trusted.roots --value 2 "$file"
    setfattr --name security.capability --value 0x0100000200200000000000000000000000000000 "$file"
    [[ $owner != 0:0 ]] || setfacl --modify u:1002:rw "$file"
    chmod 7555 "$file"
    touch --date 2001-02-03 "$file"
    check_like_cp root "$file"
    GROUP=1004 MODE=2755 check_like_cp user "$file"
done
chmod g+s m/files
check_like_cp user m/files
chmod g-s m/files
chgrp 1004 m/ours
chmod g+s m/ours
as_user shoalctl clone m/files m/ours/inherits
assert_equal "$(stat --format %g m/ours/inherits{,/0:0,/1002:1003} | xargs)" "1004 1004 1003"

step "an immutable template"
shoalctl tune --enable inode_flags m >/dev/null
head --bytes 1M /dev/urandom >m/files/template
chattr +i m/files/template
check_like_cp root m/files/template
check_like_cp root m/files
echo more >>m/ours/files/template
chattr -i m/files/template

# ---- Refusals

install --directory --owner 1001 m/own m/own/tree m/own/tree/below
as_user touch m/own/tree/below/file

step "what a user may not read or write"
install --mode 600 /dev/null m/own/tree/below/secret
assert_refused "tree/below/secret: cannot clone: permission denied" as_user shoalctl clone m/own/tree m/own/copy
assert_refused "permission denied" as_user shoalctl clone m/own/tree/below/secret m/own/copy
assert_refused "secret.*permission denied" as_namespace shoalctl clone m/own/tree m/own/copy
rm m/own/tree/below/secret
mknod m/own/tree/device c 1 3
chown 1001:1001 m/own/tree/device
assert_refused "device.*not permitted" as_user shoalctl clone m/own/tree m/own/copy
assert_refused "device.*not permitted" as_namespace shoalctl clone m/own/tree m/own/copy
rm m/own/tree/device
assert_refused "permission denied" as_user shoalctl clone m/own/tree m/copy
assert_refused "permission denied" as_user shoalctl clone m/own/tree/below/file m/copy
assert_refused "too large" as_user prlimit --fsize=1000 shoalctl clone m/files/template m/own/copy
assert_refused "too large" as_user prlimit --fsize=1000 shoalctl clone m/files m/own/copy
assert_refused "only root" as_user shoalctl clone --consistent --max-pause 11 m/own/tree m/own/copy
assert_equal "$(ls -A m/own)" tree

step "in a user namespace, capabilities count for its own files only"
as_user install --mode 0 /dev/null m/own/tree/locked
as_namespace shoalctl clone m/own/tree m/own/copy
as_namespace shoalctl clone m/files m/own/files
assert_refused "user namespace lacks" as_namespace shoalctl clone m/files/0:0 m/own/file
as_namespace shoalctl clone m/files/1002:1003 m/own/file
assert_equal "$(stat --format '%u %a' m/own/copy/locked m/own/files/0:0 m/own/file | xargs)" \
    "1001 0 1001 555 1001 555"
assert_silent getfattr --match '^(trusted|security)' m/own/files/0:0
rm -r m/own/{copy,files,file,tree/locked}

step "a sandbox can clone a file, and is told what to do for a tree"
as_user setpriv --no-new-privs shoalctl clone m/files/template m/own/file
assert cmp m/files/template m/own/file
assert_refused "shoalctl copy" as_user setpriv --no-new-privs shoalctl clone m/own/tree m/own/copy

step "destinations"
assert_refused "exists already" shoalctl clone m/files/template m/own/file
assert_refused "exists already" shoalctl clone m/own/tree m/own
assert_refused "no such file" shoalctl clone m/own/tree m/missing/copy
assert_refused "too long" shoalctl clone m/own/tree "m/$(printf '%0300d' 0)"
assert_refused "not on the same volume" shoalctl clone m/own/tree elsewhere
assert_refused "not on the same volume" shoalctl clone m/own/file elsewhere
assert_refused "not on a shoal volume" shoalctl clone shoalctl m/copy
assert_absent elsewhere
assert_absent m/own/tree/below/inside
shoalctl clone --consistent m/own/tree/ m/own/tree/below/inside/
assert_equal "$(cd m/own/tree && find . -name file | sort | xargs)" "./below/file ./below/inside/below/file"

step "mounts"
mkdir bound
mount --bind -o ro m/own bound
assert_refused "read-only" shoalctl clone m/own/tree bound/copy
assert_refused "read-only" shoalctl clone m/own/file bound/copy
shoalctl clone bound/tree m/from_bound
umount bound
mount -t tmpfs tmpfs m/own/tree/below/inside
assert_refused "below/inside: cannot clone: this is a mount point" shoalctl clone m/own m/copy
shoalctl clone m/from_bound m/same_names

step "a mount point is found while a directory above the source is renamed"
exec {tree}<m/own/tree
perl -e 'until (-e "stop") { rename "m/own", "m/moved"; rename "m/moved", "m/own" }' &
renamer=$!
for _ in {1..100}; do
    (cd "/proc/self/fd/$tree" && shoalctl clone . "$OLDPWD/m/raced" 2>>"$OLDPWD/refusals") && break
done
touch stop
wait "$renamer"
exec {tree}<&-
# The kernel detaches the mount if any program's lookup of the directory races with a rename.
if mountpoint --quiet m/own/tree/below/inside; then
    assert_absent m/raced
    grep --quiet "mount point" refusals
    umount m/own/tree/below/inside
fi

step "a quota leaves nothing"
shoalctl tune --enable quota m >/dev/null
mkdir m/limited
shoalctl quota set --bytes 512K m/limited >/dev/null
assert_refused "quota exceeded" shoalctl clone m/files m/limited
assert_refused "quota exceeded" shoalctl clone m/files/template m/limited
assert_silent ls -A m/limited
shoalctl clone m/from_bound m/limited
eventually 60 fallocate --length 400K m/limited/fits

# ---- What is shared

# shares PATH BYTES
shares() {
    [[ $(shoalctl du --json "$1" | jq .shared_bytes) == "$2" &&
    $(shoalctl layout --json m "${1#m/}" | jq .tree.shared_bytes) == "$2" ]]
}

step "du, layout and copy"
mkdir m/vm
head --bytes 8M /dev/urandom >m/vm/disk
assert shares m/vm 0
shoalctl copy m/vm m/copied
stamper make 256 m/vm/scattered
shoalctl clone m/vm/scattered m/copied
assert_same_trees m/{vm,copied}
assert shares m/vm $((9 << 20))
assert shares m/copied/disk $((8 << 20))
assert_equal "$(shoalctl du m/vm)" "$(du -s m/vm)"
assert_equal "$(shoalctl du --shared m/vm/disk)" $'8192\t0\t8192\tm/vm/disk'
assert_match "$(shoalctl layout m vm)" "shared +9(\.0)? MiB"
dd if=/dev/zero of=m/copied/disk bs=1M count=2 conv=notrunc,fsync status=none
eventually 60 shares m/vm $((7 << 20))
unmount m
assert_equal "$(shoalctl layout --json volume vm | jq .tree.shared_bytes)" $((7 << 20))

step "a volume without reflink"
make_image plain 256M -O ^reflink
mount_image plain p
mkdir p/tree
echo text >p/tree/file
assert_refused "tune --enable reflink" shoalctl clone p/tree p/copy
assert_refused "tune --enable reflink" shoalctl clone p/tree/file p/copy
shoalctl tune --enable reflink p >/dev/null
shoalctl clone p/tree p/copy
assert_same_trees p/{tree,copy}
