#!/bin/bash
# What other targets do and tgtd does not, and answers that are lost at the worst moment.
# shellcheck source=tests/devices.sh
source "$(dirname "$0")/../devices.sh"

# meddle OPTION...: starts mount 1, which reaches the LUN through the meddler.
meddle() {
    rm -f commands
    iscsi_meddler "$@" >commands &
    pid_of[meddler]=$!
    eventually 10 test -s commands
    start 1 "iscsi://127.0.0.1:3261/$IQN/1" initiator=iqn.1
    ask 1 "fence auto" reservations
}

end_meddling() {
    stop 1
    crash meddler
    ask 2 keys 0
}

start_target 127.0.0.1
add_lun 1
access bind
start 2 "$URL/1"

step "a target with a transfer limit, without FUA, and often busy"
meddle limit no-fua busy
ask 1 exercise ok
ask 1 "durable 0 1" ok
assert_equal "$(tail -n 2 commands | xargs)" "8a 00 35 00" "the end of a durable write"
end_meddling

step "a target that can abort needs no drain"
meddle abort
assert_equal "$(once $'fence auto\nenroll 9' "$URL/1" | xargs)" "reservations ok"
ask 1 "enroll 1" ok
ask 1 "expel 9" ok
assert grep -q "^5f 05" commands
refute grep -q "^35" commands
step "but a key that someone else removed does"
ask 1 "expel 9" ok
assert grep -q "^35" commands
ask 1 withdraw ok
end_meddling

# The changes are: register and reserve; after the drop, register a candidate and preempt.
for change in 1 2 3; do
    step "the answer to reservation change $change is lost"
    meddle abort "cut=$change"
    ask 1 "enroll 1" ok
    drop iqn.1
    ask 1 "write 0 $change" ok
    ask 2 keys 1
    ask 2 "write 0 9" EBUSY
    ask 1 withdraw ok
    end_meddling
done

step "a mount that cannot tell who removed its key stops, and can be expelled"
meddle abort cut=4
ask 1 "enroll 1" ok
drop iqn.1
ask 1 "write 0 4" ENOLINK
assert_equal "$(byte_in lun1 0)" 3
assert_equal "$(once $'fence auto\nenroll 9\nexpel 1\nwithdraw' "$URL/1" | xargs)" \
    "reservations ok ok ok"
end_meddling
stop 2
