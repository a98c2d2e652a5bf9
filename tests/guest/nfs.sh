# shellcheck shell=bash
# In a small guest: two nodes take turns at exporting a volume, as docs/nfs.md describes, to a client
# that has it mounted with NFS 3 on /mnt/v3 and with NFS 4.2 on /mnt/v4.

readonly ADDRESS=198.51.100.100
declare -a holder services

# ---- The hosts

# on HOST PROGRAM...: each host has its own /run and NFS state. Host 3 is the client.
on() {
    nsenter --target "${holder[$1]}" --mount --net --uts "${@:2}"
}

# make_host HOST NSENTER_OPTION...
make_host() {
    nsenter "${@:2}" unshare --mount sh -ec "
        mount -t tmpfs tmpfs /run
        mount -t tmpfs tmpfs /var/lib/nfs
        mkdir /var/lib/nfs/sm /var/lib/nfs/sm.bak /run/rpc_pipefs
        touch /var/lib/nfs/etab /var/lib/nfs/rmtab
        mount -t nfsd nfsd /proc/fs/nfsd
        mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
        rpcbind
        rpc.statd --no-notify
        touch /tmp/ready$1
        exec sleep infinity" &
    holder[$1]=$!
    eventually "$PATIENCE" test -e "ready$1"
}

# connect NODE: to the client, over a link of its own.
connect() {
    ip link add "node$1" netns client type veth peer client netns "${holder[$1]}"
    on "$1" ip -batch - <<<$'link set client up\n'"address add 192.0.2.$1 peer 192.0.2.3 dev client"
    on 3 ip -batch - <<<"link set node$1 up"$'\n'"address add 192.0.2.3 peer 192.0.2.$1 dev node$1"
}

mount_node() {
    on "$1" mount.shoal /tmp/volume "/mnt/$1" -o "rejoin=no,noatime,commit=3600,log=/tmp/node$1.log"
}

# ---- The export

# start_service PROGRAM...
start_service() {
    nsenter --target "${holder[server]}" --mount --net --uts "$@" &>>services.log &
    services+=($!)
}

# nfsdcld watches for the kernel's pipe once it has opened its database.
is_watching() {
    [[ $(readlink "/proc/$1/fd"/*) == *inotify* ]]
}

start_export() {
    server=$1 services=()
    on "$1" mount --bind "/mnt/$1" /srv
    on "$1" exportfs -o rw,fsid=1,no_subtree_check,no_root_squash 192.0.2.3:/srv/export
    on "$1" exportfs -o rw,fsid=2,no_subtree_check 192.0.2.3:/srv/squashed
    start_service rpc.mountd --foreground
    start_service nfsdcld --foreground --pipefsdir /run/rpc_pipefs --storagedir /srv/nfs-state
    eventually "$PATIENCE" is_watching "${services[-1]}"
    on "$1" unshare --uts sh -c 'hostname nfs && rpc.nfsd --grace-time 20 --lease-time 20 4'
    on "$1" ip address add $ADDRESS dev lo
    on 3 ip route replace $ADDRESS via "192.0.2.$1"
}

withdraw_address() {
    on "$server" ip address del $ADDRESS/32 dev lo
}

stop_export() {
    on "$server" rpc.nfsd 0
    on "$server" exportfs -ua
    kill "${services[@]}"
    wait "${services[@]}" || true
    on "$server" umount --internal-only --lazy /srv
}

# at NODE PATH: where this shell finds an exported file on that node.
at() {
    echo "/proc/${holder[$1]}/root/mnt/$1/export/$2"
}

commits() {
    on "$server" shoalctl stats --json "/mnt/$server" | jq --exit-status .cache.commits
}

# leaves_nothing_to_commit COMMAND...
leaves_nothing_to_commit() {
    local before
    "$@"
    before=$(commits)
    on "$server" shoalctl sync "/mnt/$server"
    assert_equal "$(commits)" "$before" "after '$*', the count of commits"
}

# ---- The client's work

# as_user PROGRAM...: user 1000, who is also in group 2000.
as_user() {
    setpriv --reuid 1000 --regid 1000 --groups 2000 "$@"
}

# has_mode PATH "MODE USER GROUP"
has_mode() {
    assert_equal "$(stat --format '%a %u %g' "$1")" "$2" "$1"
}

# is_stale PATH
is_stale() {
    [[ $(stat --cached never --dereference "$1" 2>&1) == *Stale* ]]
}

# is_locked PATH
is_locked() {
    [[ $(range_lock "$1" </dev/null) == EAGAIN ]]
}

# hold_lock PATH: until release_lock.
hold_lock() {
    : >locked
    sleep infinity >unlock &
    keeper=$!
    range_lock "$1" <unlock >locked &
    locker=$!
    eventually "$PATIENCE" grep -q locked locked
}

release_lock() {
    kill "$keeper"
    wait_all "$locker"
}

# work DIRECTORY: keeps a working directory and a file open. Meanwhile it makes numbered files until
# `stop` exists, and notes each that was acknowledged.
work() {
    local number=0
    mkdir -p "$1/deep/down"
    cd "$1/deep/down" || exit
    exec 9>open
    echo before >&9
    mv "$1/deep" "$1/moved"
    until [[ -e /tmp/stop ]]; do
        echo $((++number)) >"$1/$number"
        echo $number >>"/tmp/acknowledged.${1##*/}"
        sleep 0.5
    done
    echo after >&9
    dd if=/dev/null conv=fsync status=none >&9
    touch new
}

# carries_on NAME COMMAND...: the client works, and holds a lock, while the command moves the export.
carries_on() {
    local version workers=() number directory
    rm -f stop
    hold_lock /mnt/v4/locked
    for version in v3 v4; do
        work "/mnt/$version/$1$version" &
        workers+=($!)
        eventually "$PATIENCE" test -s "acknowledged.$1$version"
    done
    "${@:2}"
    touch stop
    wait_all "${workers[@]}"
    for version in v3 v4; do
        directory=$(at "$server" "$1$version")
        assert_equal "$(cat "$directory"/moved/down/{open,new})" $'before\nafter'
        while read -r number; do
            assert_equal "$(<"$directory/$number")" "$number"
        done <"acknowledged.$1$version"
    done
    assert is_locked "$(at "$server" locked)"
    release_lock
}

move_in_order() {
    withdraw_address
    stop_export
    start_export $((3 - server))
}

# The nodes' commit interval is an hour, so only what was asked for is durable.
move_after_kill() {
    local dead=$server
    mkdir /mnt/v3/last
    withdraw_address
    kill -KILL "$(daemon_of "$dead")"
    stop_export
    start_export $((3 - dead))
    assert test -d "$(at "$server" last)"
}

# ---- The steps

step "two nodes and a client"
modprobe -a veth nfsd nfsv3 nfsv4
echo 0 >/proc/sys/fs/leases-enable
echo _rpc:x:100:65534::/run/rpcbind:/bin/false >>/etc/passwd
mkdir -p /srv /mnt/{1,2,v3,v4,squashed}
touch /etc/exports
mkfifo unlock
cluster_start_pair 3000
ip netns add client
ip -netns client link set lo up
make_host 1 --net=/proc/self/ns/net
make_host 2 --net=/run/netns/node2 --uts=/run/node2.uts
make_host 3 --net=/run/netns/client
connect 1
connect 2
mkfs.shoal -q -M cluster volume 256M
mount_node 1
mount_node 2
on 1 mkdir -m 777 /mnt/1/{export,squashed}
start_export 1
client_mount=(nsenter --net=/run/netns/client mount.nfs -o timeo=50)
"${client_mount[@]}" -o vers=3,proto=tcp $ADDRESS:/srv/export /mnt/v3
"${client_mount[@]}" -o vers=4.2 $ADDRESS:/srv/export /mnt/v4
"${client_mount[@]}" -o vers=4.2 $ADDRESS:/srv/squashed /mnt/squashed

step "what the server has acknowledged is durable"
for version in v3 v4; do
    directory=/mnt/$version/durable$version
    leaves_nothing_to_commit mkdir "$directory"
    leaves_nothing_to_commit touch "$directory/file"
    leaves_nothing_to_commit dd if=/dev/zero of="$directory/file" bs=5k count=1 oflag=direct status=none
    leaves_nothing_to_commit dd if=/dev/zero of="$directory/file" bs=1M count=2 status=none
    leaves_nothing_to_commit truncate --size 100 "$directory/file"
    leaves_nothing_to_commit truncate --size 9000 "$directory/file"
    leaves_nothing_to_commit chmod 600 "$directory/file"
    leaves_nothing_to_commit mv "$directory/file" "$directory/renamed"
    leaves_nothing_to_commit ln "$directory/renamed" "$directory/linked"
    leaves_nothing_to_commit rm "$directory/linked"
done
head --bytes 9000 /dev/urandom >/mnt/v4/holes
leaves_nothing_to_commit fallocate --punch-hole --offset 100 --length 100 /mnt/v4/holes

step "a client's user has its groups and no privileges"
for version in v3 v4; do
    file=/mnt/$version/owned$version
    as_user touch "$file"
    as_user chgrp 2000 "$file"
    as_user chmod 6777 "$file"
    has_mode "$file" "6777 1000 2000"
    assert_refused "not permitted" as_user chgrp 3000 "$file"
    assert_refused "not permitted" as_user chown 0 "$file"
    chown 1001:3000 "$(at 2 "owned$version")"
    chmod 6777 "$(at 2 "owned$version")"
    assert_refused "not permitted" as_user chmod 700 "$file"
    as_user dd of="$file" conv=notrunc status=none <<<text
    has_mode "$(at 2 "owned$version")" "777 1001 3000"
    chown 1000 "$(at 2 "owned$version")"
    as_user chmod 2755 "$file"
    has_mode "$(at 2 "owned$version")" "755 1000 3000"
done
touch /mnt/squashed/file
has_mode /mnt/squashed/file "644 65534 65534"
assert_refused "not permitted" chown 0 /mnt/squashed/file

step "another node's changes show when a file is opened"
for version in v3 v4; do
    for text in one two six; do
        echo $text >"$(at 2 "seen$version")"
        assert_equal "$(<"/mnt/$version/seen$version")" $text
    done
    mkdir "/mnt/$version/gone"
    exec {held}<"/mnt/$version/gone"
    rmdir "$(at 2 gone)"
    eventually "$PATIENCE" is_stale "/proc/self/fd/$held"
    exec {held}<&-
done

step "NFS 4 locks hold across the cluster, and NFS 3 has none"
touch /mnt/v4/locked
assert_equal "$(range_lock /mnt/v3/locked </dev/null)" ENOLCK
hold_lock "$(at 2 locked)"
assert is_locked /mnt/v4/locked
release_lock

step "the export moves in order"
carries_on orderly move_in_order

step "the export moves after its node has been killed"
carries_on killed move_after_kill

umount /mnt/{v3,v4,squashed}
withdraw_address
stop_export
on "$server" umount.shoal "/mnt/$server"
refute grep -i damaged node1.log node2.log
fsck.shoal -n -f volume
