# shellcheck shell=bash disable=SC2154 # rig sets name, state, build and here; image.sh sets image
# The guests, their target and their two networks, which all lie in one network namespace.
# Guest K is 192.0.2.K for iSCSI and ssh, and 198.51.100.K for the cluster; see guest/boot.

readonly SAN=192.0.2 MOST_GUESTS=8
readonly PORTAL=$SAN.254
readonly QEMU=(qemu-system-x86_64 -accel tcg -cpu Westmere -nodefaults -display none -no-reboot)
# The emulator translates a program anew for each address at which it finds it, hence norandmaps.
readonly KERNEL_OPTIONS="console=ttyS0 panic=-1 mitigations=off norandmaps tsc=reliable \
ipv6.disable=1 net.ifnames=0 init_on_alloc=0 cryptomgr.notests"

# Unlike `ip netns exec`, this keeps no copy of the host's mounts.
inside() {
    nsenter --net="/run/netns/$name" -- "$@"
}

# await SECONDS COMMAND...
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 1
    done
}

# target MODE OPERATION ARGUMENT...
target() {
    TGT_IPC_SOCKET=$state/tgt tgtadm --lld iscsi --mode "$1" --op "$2" "${@:3}"
}

start_target() {
    truncate --size 8G "$state/lun"
    TGT_IPC_SOCKET=$state/tgt inside setsid --fork tgtd --foreground --iscsi "portal=$PORTAL:3260" \
        </dev/null &>"$state/target.log"
    await 20 target target show 2>/dev/null || die "tgtd did not start: $(<"$state/target.log")"
    target target new --tid 1 --targetname iqn.2025-01.test.shoal:rig
    target logicalunit new --tid 1 --lun 1 --backing-store "$state/lun"
    target target bind --tid 1 --initiator-address "$SAN.0/24"
}

make_network() {
    local network guest
    ip netns add "$name"
    inside sysctl -qew net.ipv6.conf.default.disable_ipv6=1
    for network in san cluster; do
        inside ip link add "$network" up type bridge mcast_snooping 0
        for guest in $(seq "$1"); do
            inside ip tuntap add "$network$guest" mode tap
            inside ip link set "$network$guest" master "$network" up
        done
    done
    inside ip address add "$PORTAL/24" dev san
}

# offer PACKAGE...: adds to the guests' repository what they lack in order to install these.
offer() {
    download_for "$image" "$state/share/debs" "$@"
    (cd "$state/share/debs" && dpkg-scanpackages . >Packages 2>/dev/null)
}

# The package, and a repository of just what it says that it needs, and of the lab's target.
stock_share() {
    local share=$state/share
    mkdir -p "$share/debs"
    cp -r "$here/guest" "$share"
    cp "$state/key.pub" "$share"
    cpack --config "$build/CPackConfig.cmake" -B "$state/package" >"$state/package.log" ||
        die "cannot make the package: build shoal first"
    mv "$state"/package/*.deb "$share"
    offer "$share"/shoal_*.deb tgt
}

check_guest() {
    [[ ${1-} =~ ^[1-9]$ && (-e $state/disk$1 || -e $state/small$1) ]] || die "there is no guest '${1-}'"
}

# Only a process in the rig's namespace is ever signalled.
guest_pid() {
    [[ -s $state/pid$1 ]] && ip netns pids "$name" | grep -Fxf "$state/pid$1"
}

is_off() {
    ! guest_pid "$1" >/dev/null
}

# debian_machine K: sets `machine` to qemu's options.
debian_machine() {
    local system
    system=$(readlink "$state/image")
    machine=(-m 2048 -kernel "$state/kernel" -initrd "$system/initrd"
        -append "$KERNEL_OPTIONS root=/dev/vda rw loglevel=4 \
            systemd.default_timeout_start_sec=600 systemd.hostname=node$1"
        -drive "file=$state/disk$1,if=virtio,cache=unsafe"
        -virtfs "local,path=$state/share,mount_tag=share,security_model=none,readonly=on")
}

power_on() {
    local network index=0 cards=() machine
    if [[ -e $state/small$1 ]]; then
        small_machine "$state/small$1" "node$1"
        touch --reference "$state/small$1/booted" "$state/small$1/refreshed"
    else
        debian_machine "$1"
    fi
    for network in san cluster; do
        cards+=(-netdev "tap,id=$network,ifname=$network$1,script=no,downscript=no"
            -device "virtio-net-pci,netdev=$network,romfile=,mac=52:54:00:00:0$((index++)):0$1")
    done
    : >"$state/console$1.log"
    inside "${QEMU[@]}" "${machine[@]}" "${cards[@]}" -device virtio-rng-pci -daemonize \
        -pidfile "$state/pid$1" -serial "file:$state/console$1.log"
}

await_boot() {
    await 900 grep -qaE 'rig: (ready|failed)|Kernel panic|mergency' "$state/console$1.log" || true
    cmd_run "$1" sh -c 'systemctl is-system-running --wait >/dev/null 2>&1; true' </dev/null ||
        die "guest $1 did not boot: $(tail -n 30 "$state/console$1.log")"
}

# Until the trap is removed, a failure takes the rig down again.
make_state() {
    mkdir -m 700 "$state" || die "is the rig up already?"
    trap cmd_down EXIT
    ssh-keygen -q -t ed25519 -N '' -f "$state/key"
}

cmd_up() {
    local guest
    if [[ ! ${1-} =~ ^[1-9]$ ]] || (($1 > MOST_GUESTS)); then
        die "give 1 to $MOST_GUESTS guests"
    fi
    [[ ${KERNEL_SUITE[${2:-stable}]-} ]] || die "a kernel is stable or new, not '$2'"
    find_image
    [[ ${2-} != new ]] || find_new_image
    make_state
    ln -s "$image" "$state/image"
    extract_kernel "$image/kernel" >"$state/kernel"
    stock_share
    make_network "$1"
    start_target
    for guest in $(seq "$1"); do
        qemu-img create -q -f qcow2 -F raw -b "$image/disk" "$state/disk$guest"
        power_on "$guest"
    done
    for guest in $(seq "$1"); do
        await_boot "$guest"
    done
    trap - EXIT
}

cmd_run() {
    local command=("${@:2}")
    check_guest "${1-}"
    inside ssh -F none -i "$state/key" -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error \
        -o ConnectTimeout=120 -o ServerAliveInterval=60 -o ControlMaster=auto \
        -o ControlPersist=yes -o "ControlPath=$state/ssh$1" \
        "root@$SAN.$1" "PATH=/usr/sbin:/usr/bin; ${command[*]@Q}"
}

cmd_await_off() {
    check_guest "${1-}"
    await 600 is_off "$1" || die "guest $1 is still running: $(tail "$state/console$1.log")"
    ssh -F none -o "ControlPath=$state/ssh$1" -O exit "$SAN.$1" 2>/dev/null || true
}

cmd_off() {
    local pid
    check_guest "${1-}"
    pid=$(guest_pid "$1") || die "guest $1 is off"
    kill -KILL "$pid"
    cmd_await_off "$1"
}

cmd_on() {
    check_guest "${1-}"
    is_off "$1" || die "guest $1 is running"
    power_on "$1"
    await_boot "$1"
}

cmd_console() {
    check_guest "${1-}"
    cat "$state/console$1.log"
}

cmd_share() {
    echo "$state/share"
}

kill_all() {
    local pids
    mapfile -t pids < <(ip netns pids "$name")
    ((${#pids[@]})) || return 0
    kill -KILL "${pids[@]}" 2>/dev/null
    return 1
}

cmd_down() {
    if [[ -e /run/netns/$name ]]; then
        await 30 kill_all || die "processes remain in the namespace $name"
        ip netns delete "$name"
    fi
    rm -rf --one-file-system "$state"
}
