# shellcheck shell=bash
# For the tests of a mount that outlives trouble: deaths, and descriptors in every state.

has_successor() {
    [[ $(daemon_pid) != "$1" ]]
}

kill_daemon() {
    local pid
    pid=$(daemon_pid)
    kill -KILL "$pid"
    eventually 60 has_successor "$pid"
}

# sync_descriptor FD
sync_descriptor() {
    dd if=/dev/null conv=fsync status=none >&"$1"
}

# write_to FD TEXT
write_to() {
    dd status=none <<<"$2" >&"$1"
}

# line_from FD
line_from() {
    dd bs=5 count=1 status=none <&"$1"
}

# open_descriptors DIRECTORY: the mount must not commit by itself meanwhile.
open_descriptors() {
    mkdir "$1" "$1/quiet" "$1/busy"
    printf '%s\n' read1 read2 | tr -d d >"$1/quiet/read"
    touch "$1"/quiet/{synced,unsynced,closed,locked,unlocked}
    exec {reader}<"$1/quiet/read" {synced}>>"$1/quiet/synced" {unsynced}>>"$1/quiet/unsynced"
    exec {watcher}<"$1/quiet/unsynced" {locked}<>"$1/quiet/locked" {unlocked}<>"$1/quiet/unlocked"
    exec {folder}<"$1/quiet" {updater}<>"$1/quiet/unsynced"
    assert_equal "$(line_from "$reader")" rea1
    flock "$locked"
    flock "$unlocked"
    flock --unlock "$unlocked"
    shoalctl sync "$1"
    write_to "$synced" one
    sync_descriptor "$synced"
    write_to "$unsynced" one
    echo one >>"$1/quiet/closed"
    touch "$1/busy/new"
}

# A descriptor that has lost something says so at its close too.
close_descriptors() {
    local fd
    for fd in "$reader" "$synced" "$unsynced" "$watcher" "$locked" "$unlocked" "$folder" "$updater"; do
        { exec {fd}>&-; } 2>/dev/null || true
    done
}

# unharmed_descriptors_work DIRECTORY
unharmed_descriptors_work() {
    assert_equal "$(line_from "$reader")" rea2
    write_to "$synced" two
    sync_descriptor "$synced"
    assert_equal "$(within 60 cat "$1/quiet/synced")" $'one\ntwo'
    within 60 cat <&"$watcher" >/dev/null
    flock --nonblock "$unlocked"
    assert_match "$(ls "/dev/fd/$folder/")" unlocked
    sync "$1/quiet"
}

# has_lost DIRECTORY PATH WHAT
has_lost() {
    shoalctl status --json "$1" | jq --exit-status --arg path "$2" --arg what "$3" \
        'any(.losses.latest[]; (.path | endswith($path)) and .lost == $what)' >/dev/null
}

# nothing_was_lost DIRECTORY [OTHER_VIEW_OF_IT]
nothing_was_lost() {
    unharmed_descriptors_work "$1"
    assert_equal "$(line_from "$updater")" one
    write_to "$unsynced" two
    sync_descriptor "$unsynced"
    sync "$1/quiet/closed" "$1/busy"
    assert_equal "$(cat "${2:-$1}"/quiet/{unsynced,closed} "${2:-$1}/busy/new")" $'one\ntwo\none'
    refute flock --nonblock "${2:-$1}/quiet/locked" true
    write_to "$locked" mine
    flock --unlock "$locked"
    within 60 flock "${2:-$1}/quiet/locked" true
    close_descriptors
}

# losses_are_reported DIRECTORY LOG
losses_are_reported() {
    local eio="input/output error" name=${1##*/}
    unharmed_descriptors_work "$1"
    assert_refused "$eio" line_from "$updater" # until the loss has been reported
    for _ in 1 2; do
        assert_refused "$eio" write_to "$unsynced" two
        assert_refused "$eio" sync_descriptor "$unsynced"
        assert_refused "$eio" write_to "$locked" two
        assert_refused "$eio" line_from "$locked"
        assert_refused "$eio" flock --nonblock "$locked"
    done
    line_from "$updater" >/dev/null
    assert_refused "$eio" sync "$1/quiet/closed"
    assert_refused "$eio" sync "$1/busy"
    assert_refused "$eio" shoalctl sync "$1"
    sync "$1/quiet/closed" "$1/busy" "$1/quiet/unsynced"
    shoalctl sync "$1"
    flock --nonblock "$1/quiet/locked" true

    assert has_lost "$1" "$name/quiet/unsynced" writes
    assert has_lost "$1" "$name/quiet/closed" writes
    assert has_lost "$1" "$name/quiet/locked" locks
    assert has_lost "$1" "$name/busy" names
    refute has_lost "$1" "$name/quiet/synced" writes
    assert_match "$(shoalctl status "$1")" "locks .*$name/quiet/locked"
    assert grep -q "$name/quiet/unsynced: recent changes to it may be lost" "$2"
    close_descriptors
}
