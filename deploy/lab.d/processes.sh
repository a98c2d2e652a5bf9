# shellcheck shell=bash disable=SC2154 # state.sh sets lab, state, setting and chosen
# The lab's processes, and the faults that signals cause.
#
# A process belongs to the lab if it is in one of the lab's network namespaces. No other process
# is ever signalled, whatever its name.

pids_on() {
    ip netns pids "$(namespace "$1")" 2>/dev/null || true
}

# pids_named HOST PROGRAM
pids_named() {
    local pid program
    for pid in $(pids_on "$1"); do
        if { read -r program <"/proc/$pid/comm"; } 2>/dev/null && [[ $program == "$2" ]]; then
            echo "$pid"
        fi
    done
}

daemon_pids() {
    pids_named "$1" shoald
}

# process_pids NODE PROCESS
process_pids() {
    case $2 in
    daemon) daemon_pids "$1" ;;
    corosync) pids_named "$1" corosync ;;
    node) daemon_pids "$1" && pids_named "$1" corosync ;;
    *) misuse "a process is daemon, corosync or node, not '$2'" ;;
    esac
}

# describe_process [PID]
describe_process() {
    if [[ -z ${1-} ]]; then
        echo down
    elif grep -qs '^State:.T' "/proc/$1/status"; then
        echo frozen
    else
        echo running
    fi
}

# spawn HOST LOG COMMAND...: in a session of its own, out of reach of the terminal's Ctrl-C.
spawn() {
    # shellcheck disable=SC2016 # for the inner shell
    on "$1" setsid --fork sh -c 'echo $$ >>"$0" && cd / && exec "$@"' "$state/pids" "${@:3}" \
        </dev/null &>>"$2"
}

# libqb names its files in /dev/shm after the server's process, and a killed one leaves them.
remember_pids() {
    [[ ! -d $state ]] || printf '%s\n' "$@" >>"$state/pids"
}

remove_shared_memory() {
    local pid
    [[ -f $state/pids ]] || return 0
    while read -r pid; do
        # If the process id is in use again, the files may belong to another program.
        [[ -z $pid || -e /proc/$pid/ns/net ]] || rm -rf /dev/shm/qb-{,corosync-}"$pid"-*
    done <"$state/pids"
}

have_exited() {
    local pid
    for pid; do
        [[ ! -e /proc/$pid/ns/net ]] || return 1
    done
}

has_no_daemon() {
    local host
    for host in $(existing_hosts); do
        [[ -z $(daemon_pids "$host") ]] || return 1
    done
}

# Daemons are killed first, because a watchdog must outlive its daemon to remove its file in /run.
# A successor ends by itself if the mount has gone.
kill_daemons() {
    local host daemons=() watchdogs=()
    for host in $(existing_hosts); do
        mapfile -t -O "${#daemons[@]}" daemons < <(daemon_pids "$host")
        mapfile -t -O "${#watchdogs[@]}" watchdogs < <(pids_named "$host" shoald-watchdog)
    done
    remember_pids "${daemons[@]}"
    kill -KILL "${daemons[@]}" 2>/dev/null || true
    await 5 have_exited "${watchdogs[@]}" || true
    await 5 has_no_daemon || true
}

# signal_all SIGNAL: succeeds if no process was left to signal.
signal_all() {
    local host pid pids=()
    for host in $(existing_hosts); do
        for pid in $(pids_on "$host"); do
            [[ $pid == "$$" ]] || pids+=("$pid")
        done
    done
    ((${#pids[@]})) || return 0
    remember_pids "${pids[@]}"
    kill "-$1" "${pids[@]}" 2>/dev/null
    return 1
}

# signal_nodes SIGNAL NODES [PROCESS]: sets the array `signalled`.
signal_nodes() {
    local process=${3:-daemon} node pids
    choose "${2-}"
    signalled=()
    for node in "${chosen[@]}"; do
        pids=$(process_pids "$node" "$process")
        [[ -n $pids ]] || die "node $node has no $process running"
        mapfile -t -O "${#signalled[@]}" signalled <<<"$pids"
    done
    remember_pids "${signalled[@]}"
    kill "-$1" "${signalled[@]}"
}

cmd_kill() {
    signal_nodes KILL "$@"
    await 20 have_exited "${signalled[@]}" || die "a killed process is still there"
}

cmd_freeze() {
    signal_nodes STOP "$@"
}

cmd_thaw() {
    signal_nodes CONT "$@"
}

cmd_pid() {
    check_node "${1-}"
    process_pids "$1" "${2:-daemon}" | grep . || die "node $1 has no ${2:-daemon} running"
}

cmd_run() {
    check_node "${1-}"
    (($# >= 2)) || misuse "say which command to run"
    export_secret
    exec nsenter --net="/run/netns/$(namespace "$1")" -- "${@:2}"
}
