#!/bin/bash
# PostgreSQL under pgbench, and a QEMU whose guest writes to its disk, run through trouble with no
# error. After a fence, each of them stops with one.
# Too slow for CI.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options=

PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail --lines 1):$PATH
export PGHOST=$scratch/sockets PGUSER=postgres PGDATABASE=postgres

as_postgres() {
    setpriv --reuid postgres --regid postgres --clear-groups "$@"
}

# With few buffers it always has writes to its tables that only a later checkpoint will sync.
start_database() {
    install --directory --owner postgres --mode 700 "$1" sockets
    as_postgres initdb --no-sync --auth trust "$1" >/dev/null
    as_postgres postgres -D "$1" -k "$PGHOST" -c listen_addresses= -c shared_buffers=1MB \
        -c bgwriter_flush_after=0 &>postgres.log &
    eventually "$PATIENCE" pg_isready --quiet
    pgbench --initialize --quiet 2>/dev/null
    pgbench --client 2 --rate 30 --time 3600 --no-vacuum &>pgbench.log &
    pgbench=$!
}

# The guest is a boot sector. At each tick of the clock it writes the next sector through the BIOS
# and prints a line, and after an error it has QEMU exit with status 3.
start_guest() {
    local start='\x31\xc0\x8e\xc0\xfb' write='\xb8\x01\x03\xb9\x02\x00\xba\x80\x00\xbb\x00\x7c\xcd\x13'
    local loop='\x72\x07\xb0\x0a\xe6\xe9\xf4\xeb\xe9' failure='\xb0\x01\xe6\xf4'
    printf %b "$start$write$loop$failure" >"$1"
    printf '\x55\xaa' | dd of="$1" bs=1 seek=510 status=none
    truncate --size 16M "$1"
    : >guest-writes
    qemu-system-x86_64 -accel tcg -m 16 -nodefaults -display none -debugcon file:guest-writes \
        -device isa-debug-exit,iobase=0xf4 \
        -drive "file=$1,format=raw,cache=directsync,werror=report,rerror=report" &>qemu.log &
    qemu=$!
}

transactions() {
    psql --no-psqlrc --tuples-only --no-align --command 'select count(*) from pgbench_history'
}

has_more_transactions() {
    (($(transactions) > $1))
}

both_work() {
    grow guest-writes
    eventually "$PATIENCE" has_more_transactions $(($(transactions) + 10))
    refute has_exited "$pgbench"
    refute grep -Eq 'ERROR|FATAL: +could|PANIC' postgres.log
    assert status_is 1 '.losses.count == 0'
}

balances_agree() {
    [[ $(psql --no-psqlrc --tuples-only --no-align --command 'select
        (select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)' \
        2>/dev/null) == t ]]
}

all_are_back() {
    has_members 1 1,2,3 && has_members 2 1,2,3 && has_members 3 1,2,3
} 2>/dev/null

lab_up 3 --size 1G --token 1000
chmod 755 "${mnt[1]}"
start_database "${mnt[1]}/database"
start_guest "${mnt[1]}/disk"
both_work

for nodes in 1 all; do
    step "corosync is restarted on node $nodes"
    lab kill "$nodes" corosync
    lab start "$nodes"
    both_work
    eventually "$PATIENCE" all_are_back
done

step "a partition of 15 s"
lab partition 1
sleep 15
lab heal
both_work
eventually "$PATIENCE" all_are_back

for node in 1 2 3; do
    step "the daemon of node $node is restarted"
    shoalctl restart "${mnt[node]}"
    both_work
done
refute grep -q "recovered slot" "$(lab log 1)" "$(lab log 2)" "$(lab log 3)"
assert balances_agree
assert_refused "lock" qemu-io --format raw --cmd 'write 1M 512' "${mnt[2]}/disk"

step "a fence"
mount.shoal "$device" "${mnt[1]}" -o remount,commit=3600
sleep 6
both_work
lab freeze 1
eventually "$PATIENCE" grep -q "recovered slot" "$(lab log 2)" "$(lab log 3)"
lab thaw 1
eventually "$PATIENCE" has_exited "$qemu"
assert_status 3 wait "$qemu"
psql --no-psqlrc --command checkpoint &>/dev/null || true
eventually "$PATIENCE" has_exited "$pgbench"
assert_status 2 wait "$pgbench"
assert grep -q 'PANIC: .*Input/output error' postgres.log

step "the database recovers from its log"
eventually "$PATIENCE" grep -Eq 'reinitializing|database system is shut down' postgres.log
as_postgres pg_ctl stop --silent --mode immediate -D "${mnt[1]}/database" || true
shoalctl sync "${mnt[1]}" 2>/dev/null || true
as_postgres pg_ctl start --silent -D "${mnt[1]}/database" -o "-k $PGHOST -c listen_addresses=" >>postgres.log
assert balances_agree
as_postgres pg_ctl stop --silent -D "${mnt[1]}/database"
