# shellcheck shell=bash disable=SC2154 # state.sh sets lab, state, setting and chosen
# One corosync per node. Its clients reach it through abstract sockets, which belong to the
# network namespace, so neither they nor it can meet a corosync of the host's.

corosync_configure() {
    (umask 077 && head -c 256 /dev/urandom >"$state/authkey")
    choose all
    describe_cluster "$lab" "${chosen[@]}" >"$state/corosync.conf"
}

# describe_cluster NAME NODE...: the nodes have no names, because each corosync would take itself
# for the one that is named like this host.
describe_cluster() {
    local node
    cat <<END
totem {
    version: 2
    cluster_name: $1
    transport: knet
    crypto_cipher: aes256
    crypto_hash: sha256
    keyfile: $state/authkey
    ${setting[token]:+token: ${setting[token]}}
    ${setting[token]:+token_coefficient: 0}
}
system {
    sched_rr: no
    move_to_root_cgroup: no
}
logging {
    to_stderr: yes
    to_syslog: no
    timestamp: hires
}
quorum {
    provider: corosync_votequorum
    two_node: ${setting[two_node]}
}
nodelist {
$(for node in "${@:2}"; do
        printf '    node {\n        nodeid: %s\n' "$node"
        printf '        ring0_addr: %s\n    }\n' "$RING_NET.$node"
    done)
}
END
}

# corosync_exec NODE_FOLDER CONFIGURATION: runs in a new, private mount namespace, because the
# path of corosync's pid file is compiled in. That namespace starts with a copy of every mount,
# and a copy would keep a filesystem alive after its owner unmounts it: so drop all we can.
corosync_exec() {
    local mount needed
    findmnt --raw --noheadings --output TARGET | tac | while read -r mount; do
        printf -v mount %b "$mount"
        [[ ! $mount =~ ^/(dev|proc|sys|usr|etc|$) ]] || continue
        for needed in /run /var/lib/corosync "$1" "$(command -v corosync)"; do
            [[ $needed/ != "$mount"/* ]] || continue 2
        done
        umount --lazy --internal-only --no-canonicalize --no-mtab "$mount" 2>/dev/null
    done
    mount --no-mtab -t tmpfs tmpfs /run &&
        mount --no-mtab --bind "$1/corosync" /var/lib/corosync &&
        exec corosync -f -c "$2"
}

# corosync_start NODE [CONFIGURATION]
corosync_start() {
    mkdir -p "$state/node$1/corosync"
    spawn "$1" "$state/node$1/corosync.log" unshare --mount --propagation private \
        bash -c "$(declare -f corosync_exec); corosync_exec \"\$@\"" corosync \
        "$state/node$1" "${2:-$state/corosync.conf}"
}

# membership NODE: prints "MEMBERS Yes|No", the second word for quorum; nothing without an answer.
membership() {
    { on "$1" timeout 2 corosync-quorumtool -s 2>/dev/null || true; } |
        awk '/^Nodes:/ { members = $2 } /^Quorate:/ { print members, $2 }'
}

corosync_answers() {
    [[ -n $(membership "$1") ]]
}

sees_everyone() {
    [[ $(membership "$1") == "${setting[nodes]} Yes" ]]
}

# await_corosync NODE CONDITION
await_corosync() {
    await 60 "$2" "$1" && return
    tail "$state/node$1/corosync.log" >&2
    die "corosync on node $1 did not join the cluster"
}

cmd_start() {
    local node
    choose "${1-}"
    for node in "${chosen[@]}"; do
        [[ -z $(pids_named "$node" corosync) ]] || die "node $node's corosync is running"
        corosync_start "$node"
        await_corosync "$node" corosync_answers
    done
}

cmd_secede() {
    check_node "${1-}"
    cmd_kill "$1" corosync
    describe_cluster "$lab-$1" "$1" >"$state/node$1/corosync.conf"
    corosync_start "$1" "$state/node$1/corosync.conf"
    await_corosync "$1" corosync_answers
}
