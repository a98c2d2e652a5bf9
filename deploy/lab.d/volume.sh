# shellcheck shell=bash disable=SC2154 # state.sh sets state, setting and chosen
# The shoal volume on the LUN: formatting, mounting and checking it.

cmd_dir() {
    check_node "${1-}"
    echo "$state/node$1/mnt"
}

cmd_format() {
    local arguments size=()
    if [[ ${1-} == --size ]]; then
        (($# >= 2)) || misuse "--size needs a value"
        [[ $2 == 0 ]] || size=("$2")
        shift 2
    fi
    read -ra arguments <<<"${setting[mkfs]}"
    export_secret
    on target mkfs.shoal -q -N "$((setting[nodes] > 4 ? setting[nodes] : 4))" \
        "${arguments[@]}" "$@" "$(cmd_device)" "${size[@]}"
}

cmd_check() {
    export_secret
    on target fsck.shoal -n -f "$(cmd_device)"
}

# mount_state NODE: prints none, live, waiting or dead. A daemon that is frozen counts as live.
mount_state() {
    local directory message
    directory=$(cmd_dir "$1")
    if ! is_mounted "$directory"; then
        echo none
    elif [[ $(describe_process "$(daemon_pids "$1" | head -1)") == frozen ]] ||
        message=$(shoalctl status "$directory" 2>&1 >/dev/null); then
        echo live
    elif [[ $message == *"waiting to rejoin"* ]]; then
        echo waiting
    else
        echo dead
    fi
}

# mount_node NODE [OPTIONS]
mount_node() {
    local options pids
    options=initiator=$(cmd_initiator "$1"),log=$(cmd_log "$1")
    options+=${setting[options]:+,${setting[options]}}${2:+,$2}
    on "$1" mount.shoal "$(cmd_device)" "$(cmd_dir "$1")" -o "$options" </dev/null || return
    mapfile -t pids < <(daemon_pids "$1")
    remember_pids "${pids[@]}"
}

cmd_mount() {
    local nodes=all options='' node
    while (($#)); do
        case $1 in
        -o)
            (($# >= 2)) || misuse "-o needs a value"
            options+=${options:+,}$2
            shift
            ;;
        -*) misuse "unknown option '$1'" ;;
        *) nodes=$1 ;;
        esac
        shift
    done
    choose "$nodes"
    export_secret
    for node in "${chosen[@]}"; do
        if [[ $nodes != all || $(mount_state "$node") != live ]]; then
            mount_node "$node" "$options"
        fi
    done
}

# Here "all" means the nodes that are mounted. If one fails, the others are still unmounted.
cmd_umount() {
    local nodes=all force=false options=() status=0 argument node directory
    for argument; do
        case $argument in
        --force) force=true ;;
        --stats) options+=(--stats) ;;
        -*) misuse "unknown option '$argument'" ;;
        *) nodes=$argument ;;
        esac
    done
    choose "$nodes"
    for node in "${chosen[@]}"; do
        directory=$(cmd_dir "$node")
        if $force; then
            abandon_mounts "$directory"
        elif [[ $nodes != all ]] || is_mounted "$directory"; then
            unmount_everywhere on "$node" umount.shoal "${options[@]}" "$directory" || status=$?
        fi
    done
    return "$status"
}
