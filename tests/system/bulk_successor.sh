#!/bin/bash
# Batches do not hold up a restart, and what a death loses of them is reported.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/outliving.sh
source "$root/tests/outliving.sh"

# The members of an archive that fills more than a batch, without the end marker.
mkdir source
(cd source && touch empty{1..1100})
tar -c --blocking-factor 1 -C source empty{1..1100} | head --bytes -1024 >members

make_image volume 1G
mount_image volume m commit=3600

step "unpack fails if a death has lost its earlier batches"
mkdir m/cut
shoalctl sync m
mkfifo pipe
shoalctl unpack pipe m/cut 2>unpack.log &
unpacker=$!
(
    cat members
    eventually 60 test -e m/cut/empty1024
    kill_daemon
    head --bytes 1024 /dev/zero
) >pipe
assert_absent m/cut/empty1
assert_status 1 wait "$unpacker"
assert_match "$(<unpack.log)" "may be lost"

step "fsync reports the loss of a batch's file that has the number of a removed one"
mkdir m/reused
touch m/reused/other
echo unwritten | tee m/reused/kept m/reused/old >source/new
tar -cf new.tar -C source new
number=$(stat --format %i m/reused/old)
rm m/reused/old
has_reused_number() {
    rm -f m/reused/new
    sleep 0.5
    touch m/reused/other
    sync m/reused/other
    shoalctl unpack new.tar m/reused
    [[ $(stat --format %i m/reused/new) == "$number" ]]
}
eventually 30 has_reused_number
touch m/reused/other
sync m/reused/other
kill_daemon
assert_refused "input/output error" sync m/reused/new

step "a restart succeeds while a user has more batches than may run at once"
unpackers=()
for worker in {1..24}; do
    mkdir "m/busy$worker"
    {
        while [[ ! -e stop ]]; do cat members; done
        head --bytes 1024 /dev/zero
    } | shoalctl unpack - "m/busy$worker" &
    unpackers+=($!)
done
eventually 60 test -e m/busy24/empty1
shoalctl restart m
touch stop
wait_all "${unpackers[@]}"
assert_equal "$(find m/busy* -type f | wc --lines)" 26400
