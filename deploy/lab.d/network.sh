# shellcheck shell=bash disable=SC2154 # state.sh sets lab, setting and chosen
# The lab's network, and its faults.
#
# Each node is a network namespace with two links: `ring` for corosync and `san` for iSCSI. Their
# far ends, ringK and sanK, are ports of two bridges in the target's namespace. Nothing is joined
# to the host's network, so every lab can use the same addresses. A fault moves a port to another
# bridge or to none: the link stays up and packets vanish, as behind a broken switch.

readonly RING_NET=10.77.0 SAN_NET=10.77.1
readonly TARGET_ADDRESS=$SAN_NET.254

# A bridge would otherwise borrow a port's address. Cutting that port would then cut other nodes off
# too, until their ARP entries had expired.
readonly TARGET_MAC=02:00:00:00:00:fe

# HOST is a node's number, or "target".
namespace() {
    echo "shoal.$lab.$1"
}

existing_hosts() {
    local file
    for file in "/run/netns/shoal.$lab."*; do
        [[ ! -e $file ]] || echo "${file##*.}"
    done
}

# on HOST COMMAND...: unlike `ip netns exec`, this leaves mounts visible to the caller.
on() {
    nsenter --net="/run/netns/shoal.$lab.$1" -- "${@:2}"
}

# Runs the `ip` commands of standard input.
configure() {
    on "$1" ip -batch -
}

add_bridge() {
    echo "link add $1 type bridge"
    echo "link set $1 up"
}

# add_link NODE NETWORK PREFIX
add_link() {
    configure target <<END
link add $2$1 type veth peer name $2 netns $(namespace "$1")
link set $2$1 master $2 up
END
    [[ ! -e /proc/net/if_inet6 ]] || configure "$1" <<<"link set $2 addrgenmode none"
    configure "$1" <<END
address add $3.$1/24 dev $2
link set $2 up
END
}

network_create() {
    local host node
    for host in target $(all_nodes); do
        ip netns add "$(namespace "$host")"
        configure "$host" <<<"link set lo up"
    done
    {
        add_bridge ring
        add_bridge san
        echo "link set san address $TARGET_MAC"
        echo "address add $TARGET_ADDRESS/24 dev san"
    } | configure target
    for node in $(all_nodes); do
        add_link "$node" ring "$RING_NET"
        add_link "$node" san "$SAN_NET"
    done
}

network_destroy() {
    local host
    for host in $(existing_hosts); do
        ip netns delete "$(namespace "$host")"
    done
}

# The bridge that a port is on, or "none".
bridge_of() {
    on target ip -json link show "$1" | jq -r '.[0].master // "none"'
}

ring_packets_sent() {
    on "$1" ip -json -statistics link show ring | jq '.[0].stats64.tx.packets'
}

cmd_partition() {
    local side=0 nodes node
    local -A bridge=()
    (($#)) || misuse "say which nodes to split off"
    for nodes; do
        choose "$nodes"
        side=$((side + 1))
        for node in "${chosen[@]}"; do
            bridge[$node]=side$side
        done
        on target ip link show "side$side" &>/dev/null || add_bridge "side$side" | configure target
    done
    for node in $(all_nodes); do
        echo "link set ring$node master ${bridge[$node]:-ring}"
    done | configure target
}

cmd_cut() {
    choose "${1-}"
    printf 'link set san%s nomaster\n' "${chosen[@]}" | configure target
}

# tgt cannot fail one initiator's commands, so each WRITE(16) that begins a packet is sent on with
# an address beyond the LUN's end. Offsets are in bits; the iSCSI header starts at 256.
cmd_spoil() {
    local node
    choose "${1-}"
    command -v nft >/dev/null || die "this machine lacks nft (Debian package nftables)"
    for node in "${chosen[@]}"; do
        on "$node" nft --file - <<END
table ip spoil {
    chain output {
        type filter hook output priority 0
        tcp dport 3260 tcp doff 8 @th,320,64 0x0001000000000000 @th,512,8 0x8a @th,528,16 set 0x7f00
    }
}
END
    done
}

cmd_heal() {
    local node
    for node in $(all_nodes); do
        on "$node" nft delete table ip spoil 2>/dev/null || true
    done
    for node in $(all_nodes); do
        echo "link set ring$node master ring"
        echo "link set san$node master san"
    done | configure target
}
