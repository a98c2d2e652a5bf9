# shellcheck shell=bash disable=SC2154 # state.sh sets lab, state and setting
# Bringing a lab up, describing it, and taking it down.

readonly MAX_NODES=32

# Sets `bare` and the settings.
parse_up() {
    bare=false
    while (($#)); do
        case $1 in
        --bare) bare=true ;;
        --chap) setting[secret]=$(od -An -N8 -tx8 /dev/urandom | tr -d ' ') ;;
        --two-node) setting[two_node]=1 ;;
        --size | --sector | --token | --mkfs | -o)
            (($# >= 2)) || misuse "$1 needs a value"
            if [[ $1 == -o ]]; then setting[options]+=${setting[options]:+,}$2; else setting[${1#--}]=$2; fi
            shift
            ;;
        -*) misuse "unknown option '$1'" ;;
        *) setting[nodes]=$1 ;;
        esac
        shift
    done
}

check_settings() {
    in_range "${setting[nodes]}" 1 "$MAX_NODES" ||
        misuse "a lab has 1 to $MAX_NODES nodes, not '${setting[nodes]}'"
    [[ ${setting[size]} =~ ^[1-9][0-9]*([MGTmgt])(iB)?$ ]] ||
        misuse "a size is a whole number with M, G or T, not '${setting[size]}'"
    [[ ${setting[sector]} =~ ^(512|4096)$ ]] ||
        misuse "a sector is 512 or 4096 bytes, not '${setting[sector]}'"
    [[ -z ${setting[token]} ]] || in_range "${setting[token]}" 200 600000 ||
        misuse "a token timeout is 200 to 600000 ms, not '${setting[token]}'"
    ((!setting[two_node] || setting[nodes] == 2)) || misuse "--two-node needs exactly 2 nodes"
}

# Prints one line for each thing that the machine lacks.
find_lacks() {
    local need program
    for need in ip:iproute2 {nsenter,unshare,setsid,findmnt}:util-linux jq:jq \
        corosync{,-quorumtool}:corosync {tgtd,tgtadm}:tgt; do
        command -v "${need%:*}" >/dev/null || echo "${need%:*} (Debian package ${need#*:})"
    done
    if command -v unshare >/dev/null; then
        unshare --mount true 2>/dev/null || echo "mount namespaces (they need CAP_SYS_ADMIN)"
        if ! unshare --net true 2>/dev/null; then
            echo "network namespaces (they need CONFIG_NET_NS and CAP_SYS_ADMIN)"
        elif command -v ip >/dev/null; then
            for need in veth bridge; do
                unshare --net ip link add probe type "$need" 2>/dev/null ||
                    echo "$need devices (they need the $need module and CAP_NET_ADMIN)"
            done
        fi
    fi
    [[ -w /dev/shm ]] || echo "a writable /dev/shm"
    if ! $bare; then
        [[ -c /dev/fuse ]] && (: <>/dev/fuse) 2>/dev/null ||
            echo "a usable /dev/fuse (modprobe fuse, or pass the device to the container)"
        for program in {mkfs,mount,umount}.shoal shoald; do
            command -v "$program" >/dev/null ||
                echo "$program (build shoal, or set SHOAL_BUILD to its build folder)"
        done
    fi
}

start_everything() {
    local node
    trap - HUP INT TERM
    save_settings
    network_create
    corosync_configure
    for node in $(all_nodes); do
        mkdir -p "$(cmd_dir "$node")"
        corosync_start "$node"
    done
    target_start
    for node in $(all_nodes); do
        await_corosync "$node" sees_everyone
    done
    if ! $bare; then
        cmd_format
        cmd_mount all
    fi
}

abandon_start() {
    trap '' HUP INT TERM
    { kill -KILL -- "-$starter" && wait "$starter"; } 2>/dev/null || true
    remove_everything
}

# The lab is started by a job in its own process group. A signal therefore reaches only this shell,
# which is just waiting, so the clean-up does not depend on how each step handles an interruption.
cmd_up() {
    local lacks
    parse_up "$@"
    check_settings
    lacks=$(find_lacks)
    [[ -z $lacks ]] || die "this machine lacks:"$'\n'"  ${lacks//$'\n'/$'\n'  }"

    umask 022
    [[ ! -e $state ]] || die "lab '$lab' is already up: take it down, or choose a name with -n"
    trap '' HUP INT TERM
    mkdir "$state"
    set -m
    start_everything </dev/null &
    starter=$!
    set +m
    trap abandon_start EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    wait "$starter"
    trap - EXIT
    cmd_status
}

# This works from any state, and must not be interrupted. The LUN is removed too, so a clean
# unmount would gain nothing.
remove_everything() {
    trap '' HUP INT TERM
    abandon_mounts "$state"
    kill_daemons
    signal_all KILL || true
    await 30 signal_all KILL || die "some processes of lab '$lab' cannot be killed"
    abandon_mounts "$state" # in case a mount was still being made
    remove_shared_memory
    network_destroy
    rm -rf --one-file-system "$state"
}

cmd_down() {
    (($# == 0)) || misuse "down takes no argument; name a lab with -n"
    remove_everything
}

node_status() {
    local corosync mount members='' quorate='' path=ok directory=-
    corosync=$(describe_process "$(pids_named "$1" corosync | head -1)")
    [[ $corosync != running ]] || read -r members quorate < <(membership "$1") || true
    [[ $(bridge_of "san$1") == san ]] || path="cut"
    mount=$(mount_state "$1")
    [[ $mount == none ]] || directory=$(cmd_dir "$1")
    [[ $mount == none || $mount == live ]] || directory+=" ($mount)"
    status_row "$1" "$corosync" "${members:--}" "${quorate:--}" "$path" \
        "$(describe_process "$(daemon_pids "$1" | head -1)")" "$directory"
}

status_row() {
    printf '%-5s %-9s %-8s %-8s %-5s %-8s %s\n' "$@"
}

cmd_status() {
    local node
    echo "lab $lab: target $(describe_process "$(pids_named target tgtd)"), $(cmd_device)"
    status_row node corosync members quorate path daemon mount
    for node in $(all_nodes); do
        node_status "$node"
    done
}
