# shellcheck shell=bash
# What the tests of failures source in place of lib.sh: a workload on each node, a stopwatch, and
# the checks that must hold after every fault.
#
# Their mounts do not rejoin, unless a test clears usual_options.
#
# They print each time beside its target, but assert only a generous limit, since a busy machine is
# slow. With SHOAL_TIMED=1 they assert the target.

# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

usual_options=rejoin=no
readonly PATIENCE=60
declare -a worker

# ---- The workload

# has_lines FILE NUMBER
has_lines() {
    (($(wc -l <"$1") >= $2))
}

# grow FILE...: each does, by some lines.
grow() {
    local file
    local -A goal
    for file; do
        goal[$file]=$(($(wc -l <"$file") + 10))
    done
    for file; do
        eventually "$PATIENCE" has_lines "$file" "${goal[$file]}"
    done
}

# makes_progress NODE...
makes_progress() {
    grow "${@/#/ledger}"
}

# start_work NODE...: each works in a directory of its own, nodeK, and in one that they share.
start_work() {
    local node
    for node; do
        touch "ledger$node"
        within "$PATIENCE" mkdir -p "${mnt[node]}"/{"node$node",shared}
        env -C "${mnt[node]}" witness work "$scratch/ledger$node" "node$node" shared \
            &>"worker$node.log" &
        worker[node]=$!
    done
    makes_progress "$@"
}

# start_ticking NODE: work under a lock that the node has already.
start_ticking() {
    : >ticks
    witness tick "${mnt[$1]}/tick" >>ticks &
    ticker=$!
    grow ticks
}

stop_ticking() {
    grow ticks
    kill "$ticker"
    assert_status 143 wait "$ticker"
    report "    the longest pause under a lock that was held" "$(sort -n ticks | tail -1)"
}

# end_of_worker NODE STATUS
end_of_worker() {
    eventually "$PATIENCE" has_exited "${worker[$1]}"
    assert_status "$2" wait "${worker[$1]}"
    unset 'worker[$1]'
}

# stop_work NODE...: they have met no error.
stop_work() {
    local node
    (($#)) || return 0
    makes_progress "$@"
    for node; do
        kill -TERM "${worker[node]}"
        end_of_worker "$node" 0
    done
}

# ---- What a node says

# status_is NODE JQ_CONDITION
status_is() {
    shoalctl status --json "${mnt[$1]}" | jq --exit-status "$2" >/dev/null
}

# sees NODE OTHER STATE
sees() {
    status_is "$1" "any(.members[]; .node == $2 and .state == \"$3\")"
}

# has_members NODE LIST: as in 1,2,4; and all is well.
has_members() {
    status_is "$1" "[.members[].node] == [$2] and all(.members[]; .state == \"mounted\") and
                    .quorum and .recovery == null"
}

# is_waiting NODE: to rejoin.
is_waiting() {
    [[ $(shoalctl status "${mnt[$1]}" 2>&1) == *"waiting to rejoin"* ]]
}

# has_logged NODE REGEX
has_logged() {
    grep -Eq -- "$2" "$(lab log "$1")"
}

# has_died NODE...: their daemons have, and their workers have been told so.
has_died() {
    local node
    for node; do
        end_of_worker "$node" 1
        assert_match "$(<"worker$node.log")" "not connected|connection abort"
    done
}

# has_stopped NODE REGEX: its mount gives errors only, and its status gives that cause.
has_stopped() {
    end_of_worker "$1" 1
    assert_match "$(<"worker$1.log")" "Input/output error"
    assert_refused "input/output error" within "$PATIENCE" cat "${mnt[$1]}/node$1/lock"
    assert_refused "has stopped: .*($2)" shoalctl status "${mnt[$1]}"
}

# ---- Time

start_stopwatch() {
    fault_began=${EPOCHREALTIME/./}
}

# fault LAB_COMMAND...: one whose last act is the fault.
fault() {
    lab "$@"
    start_stopwatch
}

# crash NODE [PROCESS]: the lab's `kill` goes on to wait.
crash() {
    kill -KILL "$(lab pid "$@")"
    start_stopwatch
}

# report WHAT MILLISECONDS [TARGET_SECONDS]
report() {
    printf 'time: %s: %d.%d s%s\n' "$1" $(($2 / 1000)) $(($2 % 1000 / 100)) "${3:+ (target $3 s)}"
    [[ -z ${SHOAL_TIMED-} || -z ${3-} ]] || assert_at_most "$2" $(($3 * 1000)) "the time in ms"
}

# stopwatch WHAT [TARGET_SECONDS]
stopwatch() {
    report "$1" $(((${EPOCHREALTIME/./} - fault_began) / 1000)) "${2-}"
}

# takes_over SURVIVOR VICTIM: it can write in the victim's directory. That may not have been locked
# at the fault, so it first waits for a file lock that was.
takes_over() {
    within "$PATIENCE" flock "${mnt[$1]}/node$2/lock" \
        dd if=/dev/zero of="${mnt[$1]}/node$2/heir" count=1 conv=fsync status=none
}

# ---- After every fault

# locks_are NODE OTHER held|free
locks_are() {
    [[ $(within "$PATIENCE" witness locks "${mnt[$1]}/node$2/lock") == "flock $3, fcntl $3" ]]
}

is_gone() {
    ! lab pid "$1" &>/dev/null
}

# nothing_is_lost SURVIVOR: stops the remaining workers, and leaves the volume unmounted. No failed
# node has mounted again, so it is the others that have cleaned up after it. The checker would note
# a window, free log or orphan that is left.
nothing_is_lost() {
    local node findings
    stop_work "${!worker[@]}"
    within "$PATIENCE" env -C "${mnt[$1]}" witness verify "$scratch"/ledger*
    for node in "${!mnt[@]}"; do
        [[ ! -e ledger$node ]] || eventually "$PATIENCE" locks_are "$1" "$node" free
    done
    stat --file-system "${mnt[$1]}" >/dev/null # by which it has seen the slots to clean up
    for node in "${!mnt[@]}"; do
        if shoalctl status "${mnt[node]}" &>/dev/null; then
            lab umount "$node"
        elif is_mounted "${mnt[node]}"; then
            assert_match "$(lab umount "$node" 2>&1)" "had died|stopped after an error"
        fi
        eventually "$PATIENCE" is_gone "$node"
    done
    findings=$(lab check) || fail "the checker says: $findings"
    [[ $findings != *note:* ]] || fail "the checker says: $findings"
}

# Mounts everywhere, with $mount_options, and with nothing left of earlier work.
afresh() {
    local node
    for node in "${!mnt[@]}"; do
        : >"$(lab log "$node")"
    done
    lab mount all -o "${mount_options-}"
    rm -rf "${mnt[1]:?}"/* ledger*
}
