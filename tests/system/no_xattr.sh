#!/bin/bash
# A volume without extended attributes stores none, and the kernel asks for none.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# The build folder may be closed to other users.
cp "$(type -P shoalctl)" .
as_user() {
    within 30 setpriv --reuid 5001 --regid 5001 --clear-groups "$@"
}

features() {
    shoalctl info --json volume | jq -c '[.feature_names, .features.incompat]'
}

step "the feature is on by default, and its lack is a bit on the disk"
make_image volume 256M
assert_equal "$(features)" '[["xattr","reflink"],[4]]'
assert_refused "xattr cannot be disabled" shoalctl tune --disable xattr volume
make_image volume 256M -f -O ^XATTR,^reflink
assert_equal "$(features)" '[[],[2]]'
assert_match "$(shoalctl info volume)" "features +none"

step "attributes and ACLs are refused, and modes still count"
mount_image volume m
(umask 027 && mkdir m/dir && touch m/dir/{1..100})
assert_equal "$(stat --format %a m/dir m/dir/1)" $'750\n640'
assert_refused "not supported" setfattr --name user.a --value 1 m/dir/1
assert_refused "not supported" setfattr --remove user.a m/dir/1
assert_refused "not supported" getfattr --name user.a m/dir/1
assert_refused "not supported" setfacl --modify user:5001:rx m/dir
assert_refused "permission denied" as_user ls m/dir
chmod 4755 m/dir/1
chown 5001 m/dir/1
assert_equal "$(stat --format %a m/dir/1)" 755

step "the kernel asks once"
cp -a m/dir m/copy
chown -R 5001 m/copy
ls -lR m >/dev/null
assert_at_most "$(shoalctl stats --json m | jq '.operations | .getxattr + .listxattr')" 2 "requests"

step "any user can still ask the daemon, but only for public commands"
mkfifo m/fifo
for path in m m/fifo; do
    assert_equal "$(as_user ./shoalctl status --json $path | jq .quorum)" true
done
assert_match "$(as_user ./shoalctl stats m)" "operations"
assert_refused "only root" as_user ./shoalctl trim m
assert_refused "permission denied" as_user ./shoalctl status m/dir

step "a user does not wait for good for a mount that is stalled"
sleep 1 # for the kernel's attributes to expire
kill -STOP "$(daemon_pid)"
assert_refused "timed out" as_user ./shoalctl status m
kill -CONT "$(daemon_pid)"

step "the feature can be turned on, but not under a kernel that has been told otherwise"
assert_refused "mounted nowhere" shoalctl tune --enable xattr m
unmount m
assert_equal "$(shoalctl tune --enable xattr volume)" "xattr: enabled"
mount_image volume m
setfacl --modify user:5001:rx m/dir
assert as_user test -r m/dir
