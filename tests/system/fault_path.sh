#!/bin/bash
# One node loses the disk for good, or gets write errors: only it leaves.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

lab_up 3 --size 512M -o disk_timeout=5

assert_refused "bad disk timeout" lab mount 1 -o disk_timeout=4

step "a node loses its path"
start_work 1 2 3
fault cut 1
takes_over 2 1
stopwatch "a node loses its path, with disk_timeout=5"
has_stopped 1 "Input/output"
assert has_logged 1 "giving up on the target after 5 seconds"
assert has_members 2 2,3
lab heal
nothing_is_lost 2

step "a node gets write errors"
afresh
start_work 1 2 3
fault spoil 2
takes_over 1 2
stopwatch "a node gets write errors"
has_stopped 2 "write"
assert has_members 1 1,3
lab heal
nothing_is_lost 1
