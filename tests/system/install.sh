#!/bin/bash
# The package and what is in it, unpacked into a folder. tests/vm installs it on real hosts.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

step "the package has what cmake --install gives, and names its libraries"
cpack --config "$SHOAL_BUILD/CPackConfig.cmake" -B package >/dev/null
dpkg-deb --extract package/shoal_*.deb unpacked
cmake --install "$SHOAL_BUILD" --prefix "$scratch/prefix" >/dev/null
assert diff <(cd prefix && find . | sort) <(cd unpacked/usr && find . | sort)
for package in corosync libarchive13 libiscsi7 libcpg4 libqb100; do
    assert_match "$(dpkg-deb --field package/shoal_*.deb Depends)" "(^| )$package "
done
usr=$scratch/unpacked/usr
assert_silent find "$usr" -xtype l
unset SHOAL_BUILD
PATH=$usr/bin:$usr/sbin:$usr/lib/udev:/usr/bin:/usr/sbin

step "every program has a page, and every command and option is on it"
# mentions PAGE WORD...
mentions() {
    local word text
    text=$(zcat "$usr/share/man/man8/$1.8.gz" | sed 's/\\f.//g; s/\\[&%]//g; s/\\-/-/g')
    for word in "${@:2}"; do
        grep -qwF -- "$word" <<<"$text" || fail "$1(8) does not mention $word"
    done
}
# shellcheck source=deploy/system/completion.bash
source "$usr/share/bash-completion/completions/shoalctl"
# completions WORD...: of the last word.
completions() {
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
    "$(complete -p "$1" | awk '{ print $(NF - 1) }')" "$1" "${*: -1}"
    printf '%s\n' "${COMPREPLY[@]}" | grep -vxE -- '--(help|version)' | xargs
}
for program in "$usr"/{bin,sbin}/* "$usr/lib/udev/shoal_id"; do
    mentions "${program##*/}" SYNOPSIS
done
# shellcheck disable=SC2046 # lists of words
{
    for program in {mkfs,fsck,mount,umount}.shoal; do
        mentions "$program" $(completions "$program" -)
    done
    for command in $(completions shoalctl ''); do
        mentions shoalctl ".SS $command" $(completions shoalctl "$command" -)
    done
}
assert_equal "$(completions shoalctl lo)" locks
assert_equal "$(completions shoalctl doc) $(completions shoalctl doctor --f)" "doctor --fence"
assert_equal "$(completions shoalctl --json top --i)" --interval
assert_equal "$(completions shoalctl unp) $(completions shoalctl list --c)" "unpack --changed-since"
assert_equal "$(completions umount.shoal --st)" --stats

step "the example configuration is valid"
head --bytes 256 /dev/urandom >authkey
sed "s|^totem {|&\nkeyfile: $scratch/authkey|; s/198.51.100/127.0.0/" \
    "$usr/share/shoal/corosync.conf" >corosync.conf
unshare --net sh -c 'ip link set lo up && corosync -t -c corosync.conf'

step "udev is told the label and the UUID, as text"
uuid=0c7f9f5e-6a0b-4c58-9f0e-1b2a3c4d5e6f
make_image volume 256M -L $'a/b c\nD=1' -U "$uuid"
assert_equal "$(shoal_id volume | grep -E 'TYPE|_ENC|^D' | paste -s -d ' ')" \
    "ID_FS_TYPE=shoal ID_FS_UUID_ENC=$uuid "'ID_FS_LABEL_ENC=a\x2fb\x20c\x0aD=1'
truncate --size 1M blank
assert_status 1 shoal_id blank

step "mkfs, fsck, mount and umount find their helpers"
# Only the helpers' folder is replaced, and only here. Copies of others' mounts are let go first.
cat >as_installed <<'END'
umount --all --lazy --internal-only --no-canonicalize --no-mtab \
    --types fuse.shoal,fuseblk.shoal 2>/dev/null || true
mount --no-mtab --bind "$1/sbin" /usr/sbin
mount --no-mtab -t tmpfs tmpfs /run
mkfs -t shoal -q second 256M
echo "$PWD/second $PWD/m shoal defaults,_netdev,nofail,x-systemd.requires=x,log=$PWD/daemon.log 0 0" >fstab
mount --fstab fstab --all
mount --fstab fstab --all
echo kept >m/file
umount "$PWD/m"
test -z "$(ls /run/shoal)"
fsck -t shoal -n second
mount -t shoal -o ro second m
grep -q kept m/file
umount m
test -z "$(ls /run/shoal)"
END
mkdir m
cp /usr/sbin/{mkfs,fsck} "$usr/sbin"
within 60 unshare --mount bash -eux as_installed "$usr" &>helpers.log

step "the Pacemaker agent"
export OCF_ROOT=/usr/lib/ocf HA_RSCTMP=$scratch HA_LOGFACILITY=none
agent=$usr/lib/ocf/resource.d/shoal/Volume
parameters=("device=$scratch/volume" "directory=$scratch/ocf" "options=log=$scratch/daemon.log")
act() {
    within 60 env "${parameters[@]/#/OCF_RESKEY_}" "${@:2}" "$agent" "$1"
}
arguments=()
for parameter in "${parameters[@]}"; do
    arguments+=(-o "$parameter")
done
within 120 ocf-tester -n shoal "${arguments[@]}" "$agent" || fail "ocf-tester: status $?"
assert_status 6 act validate-all OCF_RESKEY_options=bogus
assert_status 6 act start OCF_RESKEY_directory=relative

step "it stops a busy mount, and notices and replaces a dead one"
act start
exec 3>ocf/busy
act stop 3>&-
exec 3>&-
assert_status 7 act monitor
kill_daemon() {
    kill -KILL "$(grep --no-messages --no-filename --fixed-strings "\"$scratch/volume\"" /run/shoal/* | jq .pid)"
}
act start "OCF_RESKEY_options=log=$scratch/daemon.log,rejoin=no"
kill_daemon
assert_status 1 act monitor
act start
act monitor

step "it leaves alone a mount that is rejoining"
kill_daemon
act monitor

step "it stops a mount that a container holds"
mkdir held
# shellcheck disable=SC2016 # for the inner shell
unshare --mount sh -c 'mount --no-mtab --bind ocf held && while echo $$ >>held/writes; do sleep 0.1; done' &
container=$!
eventually 30 test -s ocf/writes
act stop
eventually 30 has_exited "$container"
act start
assert test -s ocf/writes
act stop

step "the installed lab runs the installed benchmark"
within 200 shoal-bench --quiet --nodes 2 --generate 200 --repeat 1 --rounds 1
