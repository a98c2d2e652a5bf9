#!/bin/bash
# The command lines of mount.shoal, umount.shoal, shoald and shoalctl, and their bad input.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# The build folder may be closed to other users.
as_user() {
    cp "$(command -v "$1")" "$scratch/"
    ASAN_OPTIONS=detect_leaks=0 setpriv --reuid 5001 --regid 5001 --clear-groups "$scratch/$1" "${@:2}"
}

step "help and version"
for program in mount.shoal umount.shoal shoald shoalctl; do
    assert_match "$($program --help)" "^Usage: $program "
    assert_match "$($program --version)" "^$program [0-9]"
    assert_refused "unrecognized option" "$program" --frobnicate
done

step "bad command lines touch nothing"
make_image volume 256M
mkdir m
before=$(cksum <volume)
for option in frobnicate commit=-1 commit=soon cache=1M cache= alloc=best fence=none \
    fence=agent:relative log= ro=yes mand; do
    assert_status 1 mount.shoal volume m -o "log=untouched,$option"
done
assert_refused "unknown option 'frobnicate'" mount.shoal volume m -o frobnicate=secret
assert_refused "a device and a directory" mount.shoal volume
assert_refused "type 'ext4'" mount.shoal volume m -t ext4
assert_refused "only root" as_user shoald volume m
assert mount.shoal volume m -f -n -s -v -t shoal -o log=untouched,frobnicate
assert_absent untouched
refute is_mounted "$scratch/m"

step "bad devices and directories"
truncate --size 256M blank
head --bytes 64M volume >short
assert_status 32 mount.shoal blank m
assert_refused "not a shoal volume" mount.shoal blank m
assert_refused "truncated|too small|shorter" mount.shoal short m
assert_refused "missing.*No such file" mount.shoal missing m
assert_refused "missing: No such file" mount.shoal volume missing
assert_refused "not a directory" mount.shoal volume blank
assert_refused "cannot open the log" mount.shoal volume m -o log=missing/log
assert_refused "cannot open the trace" mount.shoal volume m -o trace=missing/trace
assert_refused "no shoal volume is mounted" umount.shoal m
assert_refused "not on a shoal mount" shoalctl stats m
assert_status 2 shoalctl frobnicate m
assert_status 2 shoalctl fence m
assert_equal "$(cksum <volume)" "$before" "the volume's checksum"

step "a cluster volume without corosync"
make_image shared 256M -M cluster
assert_refused corosync unshare --net mount.shoal shared m

step "the mount table and fstab's options"
mount_image volume m "defaults,_netdev,nofail,x-systemd.automount,nosuid,nodev,noatime,trace=trace"
assert_match "$(findmnt --noheadings --raw --output FSTYPE,SOURCE,VFS-OPTIONS m)" \
    "^fuse.shoal $scratch/volume rw,nosuid,nodev,noatime$"
assert_refused "already mounted" mount.shoal volume m
mkdir other
assert_refused "in use|mounted" mount.shoal volume other

step "statistics"
mkdir m/folder
echo content >m/folder/file
sync m/folder/file
assert_match "$(shoalctl stats m)" "commands +[1-9].*mkdir +1"
assert_equal "$(shoalctl stats --json m/folder | jq .operations.mkdir)" 1
assert_equal "$(unshare --net shoalctl stats --json m | jq .operations.mkdir)" 1
assert_equal "$(as_user shoalctl stats --json m | jq .operations.mkdir)" 1
assert_refused "only root" as_user shoalctl fence --confirm m
assert_refused "fence=manual" shoalctl fence --confirm m

step "another user cannot crowd root out of the control socket"
name=$(grep -lF "\"$scratch/m\"" /run/shoal/*)
# shellcheck disable=SC2016 # for perl
setpriv --reuid 5001 perl -MSocket -e '
    for (1..200) {
        socket($held[$_], AF_UNIX, SOCK_STREAM, 0);
        connect($held[$_], pack_sockaddr_un(pack("a108", "\0$ARGV[0]"))) or
            connect($held[$_], pack_sockaddr_un("\0$ARGV[0]")) or die "connect: $!";
    }
    $| = 1; print "connected\n"; sleep' "${name##*/}" >crowd &
eventually 30 test -s crowd
assert_equal "$(shoalctl stats --json m | jq .operations.mkdir)" 1
kill $!
assert_status 143 wait $!

step "a busy mount stays, and so does one that is bound elsewhere"
assert_refused "busy" unmount m <m/folder/file
assert_refused "no shoal volume is mounted" unmount m/folder
mount --bind m other
unmount other
assert_equal "$(<m/folder/file)" content

step "the final statistics agree with the trace"
within 60 unshare --net umount.fuse.shoal -n -t fuse.shoal --stats m/ >stats
assert jq --exit-status '
    ([.disk, .disk.heartbeat, .disk.atime] | all(.commands == .reads + .writes + .flushes)) and
    .operations.total == ([.operations[]] | add) / 2 and .disk.bytes_written > 0 and
    .locks.requests > 0' stats
refute grep -Ev '^[0-9]+ [RWF] [0-9]+ [0-9]+ (metadata|journal|data|atime|heartbeat)$' trace
assert_equal "$(grep -Ec ' (metadata|journal|data)$' trace)" "$(jq .disk.commands stats)"
assert_equal "$(grep -c ' heartbeat$' trace)" "$(jq .disk.heartbeat.commands stats)"
assert grep -q "mounted $scratch/volume on $scratch/m" daemon.log

step "read-only"
mount_image volume m ro,fence=manual
assert_equal "$(<m/folder/file)" content
assert_refused "read-only" touch m/new
assert_refused "not waiting" shoalctl fence --confirm m
unmount m

step "features of a later version"
cp --sparse=always volume later
add_feature later ro-compat
assert_refused "mount it with -o ro" mount.shoal later m
mount_image later m ro
assert_equal "$(<m/folder/file)" content
unmount m
add_feature later incompat
assert_refused "features" mount.shoal later m -o ro

step "in the foreground"
shoald -f volume m -o log=daemon.log &
eventually 20 test -e m/folder/file
unmount m
wait_all $!
