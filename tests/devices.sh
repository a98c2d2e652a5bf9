# shellcheck shell=bash
# What the tests of devices source in place of lib.sh: named device_shell processes to talk to,
# and a tgtd on the loopback address of a network namespace that the test has to itself.

[[ -n ${SHOAL_OWN_NETWORK-} ]] || SHOAL_OWN_NETWORK=1 exec unshare --net "$0" "$@"

# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
ip link set lo up
unset "${!SHOAL_CHAP_@}" SHOAL_CREDENTIALS

declare -A pid_of input_of output_of

# start NAME DEVICE [OPTION...]: it logs to NAME.log.
start() {
    local input output
    rm -f "$1.in" "$1.out"
    mkfifo "$1.in" "$1.out"
    exec {input}<>"$1.in" {output}<>"$1.out"
    device_shell "${@:2}" <"$1.in" >"$1.out" 2>"$1.log" &
    pid_of[$1]=$! input_of[$1]=$input output_of[$1]=$output
    tell "$1" geometry
    answer_of "$1" >/dev/null
}

# tell NAME COMMAND
tell() {
    echo "$2" >&"${input_of[$1]}"
}

# answer_of NAME
answer_of() {
    local line
    read -r -t 40 -u "${output_of[$1]}" line || fail "$1 does not answer"
    echo "$line"
}

# hear NAME ANSWER
hear() {
    assert_equal "$(answer_of "$1")" "$2" "the answer of $1"
}

# ask NAME COMMAND ANSWER
ask() {
    tell "$1" "$2"
    hear "$1" "$3"
}

# is_silent NAME
is_silent() {
    ! read -r -t 0 -u "${output_of[$1]}"
}

# stop NAME...
stop() {
    local name
    for name; do
        tell "$name" quit
        wait_all "${pid_of[$name]}"
    done
}

# crash NAME...
crash() {
    local name
    for name; do
        kill -KILL "${pid_of[$name]}"
        wait "${pid_of[$name]}" 2>/dev/null || true
    done
}

# once COMMAND DEVICE [OPTION...]
once() {
    within 60 device_shell "${@:2}" <<<"$1"
}

readonly IQN=iqn.2025-01.test.shoal:devices
# shellcheck disable=SC2034 # for the tests
readonly URL=iscsi://127.0.0.1/$IQN
export TGT_IPC_SOCKET=$scratch/tgt.sock

# admin MODE OPERATION ARGUMENT...
admin() {
    within 20 tgtadm --lld iscsi --mode "$1" --op "$2" "${@:3}"
}

# start_target ADDRESS: it offers no LUN and admits nobody yet.
start_target() {
    tgtd --foreground --iscsi "portal=$1:3260" &>>target.out &
    pid_of[target]=$!
    eventually 20 admin target new --tid 1 --targetname "$IQN" 2>/dev/null
}

# add_lun NUMBER [SECTOR_SIZE]: of 32 MiB, in the file lunNUMBER.
add_lun() {
    truncate --size 32M "lun$1"
    admin logicalunit new --tid 1 --lun "$1" --backing-store "$scratch/lun$1" \
        --blocksize "${2:-512}"
}

# access bind|unbind: whether new logins are accepted.
access() {
    admin target "$1" --tid 1 --initiator-address 127.0.0.1
}

# drop INITIATOR: ends its sessions.
drop() {
    local session sessions
    sessions=$(admin conn show --tid 1 |
        awk -v name="$1" '$1 == "Session:" { id = $2 } $1 == "Initiator:" && $2 == name { print id }')
    assert test -n "$sessions"
    for session in $sessions; do
        admin conn delete --tid 1 --sid "$session" --cid 0
    done
}

# byte_in FILE BLOCK
byte_in() {
    od --address-radix n --format u1 --skip-bytes $(($2 * 4096)) --read-bytes 1 "$1" | tr -d ' '
}
