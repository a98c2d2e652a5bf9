# shellcheck shell=bash
# What every system test sources first:
#
#     # shellcheck source=tests/lib.sh
#     source "$(dirname "$0")/../lib.sh"
#
# The test then runs in an empty folder, $scratch, with the built programs and test tools on PATH,
# and fails at the first command that does. However it ends, its jobs, mounts, loop devices, labs
# and files are removed. If it ends well, each volume that it made with make_image or lab_up is
# first unmounted and must pass the checker. Tests run side by side, so they share nothing.

set -Eeuo pipefail
shopt -s inherit_errexit

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")
SHOAL_BUILD=$(readlink -f "${SHOAL_BUILD:-$root/build}")
export SHOAL_BUILD SHOAL_LAB=test-$$ LC_ALL=C.UTF-8
PATH=$SHOAL_BUILD/bin:$SHOAL_BUILD/tests/tools:$PATH:/usr/sbin:/sbin

# shellcheck source=deploy/lab.d/mounts.sh
source "$root/deploy/lab.d/mounts.sh"
# shellcheck source=tests/assertions.sh
source "$root/tests/assertions.sh"

# For every mount_image and lab_up. A test of how a mount ends sets this to rejoin=no.
usual_options=

# Volumes on images

# make_image FILE SIZE [MKFS_ARGUMENT...]: a local volume, unless the arguments say otherwise.
make_image() {
    within 60 mkfs.shoal -q -M local "${@:3}" "$1" "$2"
    realpath "$1" >>"$harness/images"
}

# forget_image FILE: spares a volume that was damaged on purpose the closing check.
forget_image() {
    realpath "$1" >>"$harness/forgotten"
}

# mount_image DEVICE DIRECTORY [OPTIONS]: the daemon logs to $scratch/daemon.log.
mount_image() {
    is_mounted "$(realpath --canonicalize-missing --no-symlinks "$2")" || mkdir -p "$2"
    within 60 mount.shoal "$1" "$2" -o "log=$scratch/daemon.log,$usual_options${3:+,$3}"
}

# Of the latest mount_image.
daemon_pid() {
    sed -n 's/.*shoald\[\([0-9]*\)\].* mounted .*/\1/p' "$scratch/daemon.log" | tail --lines 1
}

# has_exited PID: it may be a zombie.
has_exited() {
    [[ ! -e /proc/$1/ns/net ]]
}

# unmount [--stats] DIRECTORY
unmount() {
    unmount_everywhere within 120 umount.shoal "$@"
}

check_image() {
    within 120 fsck.shoal -n -f "$1" || fail "the checker ended with status $? on $1"
}

# make_loop FILE [LOSETUP_ARGUMENT...]: prints the new device's name.
make_loop() {
    losetup --find --show "${@:2}" "$1" | tee -a "$harness/loops"
}

# Labs: $SHOAL_LAB names the one meant, and is unique to the test.

lab() {
    "$root/deploy/lab" "$@"
}

# lab_up [N] [OPTION...]: sets $device, and ${mnt[K]} to each node's mount directory.
# shellcheck disable=SC2034 # for the tests
lab_up() {
    local node
    echo "$SHOAL_LAB" >>"$harness/labs"
    lab up -o "$usual_options" "$@"
    [[ " $* " == *" --bare "* ]] || echo "$SHOAL_LAB" >>"$harness/formatted"
    device=$(lab device)
    mnt=()
    for node in $(seq "$(lab nodes)"); do
        mnt[node]=$(lab dir "$node")
    done
}

# Unmounts every node and checks the volume.
lab_check() {
    lab umount all
    lab check || fail "the checker ended with status $? on lab $SHOAL_LAB"
}

# on_each_node COMMAND...: runs `COMMAND... K` for all nodes at once.
on_each_node() {
    local node pids=()
    for node in "${!mnt[@]}"; do
        "$@" "$node" &
        pids+=($!)
    done
    wait_all "${pids[@]}"
}

# The end of a test

closing_checks() {
    local type directory image name
    while read -r _ type directory; do
        [[ $type != fuse*.shoal ]] || unmount "$directory"
    done < <(mounts_under "$scratch")
    while read -r image; do
        [[ ! -e $image ]] || grep -qxF "$image" "$harness/forgotten" || check_image "$image"
    done < <(sort -u "$harness/images")
    while read -r name; do
        ! lab -n "$name" nodes &>/dev/null || SHOAL_LAB=$name lab_check
    done < <(sort -u "$harness/formatted")
    [[ -z $(compgen -G "$harness/sanitizer.*") ]] || fail "a sanitizer reported an error"
}

show_logs() {
    local name node logs=("$scratch"/*.log)
    while read -r name; do
        for node in $(seq "$(lab -n "$name" nodes 2>/dev/null || echo 0)"); do
            logs+=("$(lab -n "$name" log "$node")")
        done
    done < <(sort -u "$harness/labs")
    tail --verbose --lines 30 "${logs[@]}" 2>/dev/null
    cat "$harness"/sanitizer.* 2>/dev/null
}

# Whatever the test starts inherits a mark in its environment, daemons too. A daemon's watchdog
# goes by itself, once it has tidied up.
kill_marked() {
    local file pid
    while read -r file; do
        pid=${file//[^0-9]/}
        ! grep -qsx shoald-watchdog "/proc/$pid/comm" || continue
        ! kill -KILL "$pid" 2>/dev/null || rm -rf "/dev/shm/qb-$pid-"*
    done < <(unset SHOAL_TEST && grep -lszxF "SHOAL_TEST=$harness" /proc/[0-9]*/environ)
}

clean_up() {
    local name loop
    while read -r name; do
        lab -n "$name" down
    done < <(sort -u "$harness/labs")
    abandon_mounts "$scratch"
    kill_marked
    while read -r loop; do
        # The test may have detached it, and someone else may have it now.
        [[ $(losetup --noheadings --output BACK-FILE "$loop" 2>/dev/null) != "$scratch"/* ]] ||
            losetup --detach "$loop"
    done <"$harness/loops"
}

# kill_tree PID
kill_tree() {
    local child
    kill -STOP "$1" 2>/dev/null || return 0
    for child in $(pgrep --parent "$1" || true); do
        kill_tree "$child"
    done
    kill -KILL "$1" 2>/dev/null || true
}

finish() {
    local status=$? job
    trap '' HUP INT TERM
    trap - ERR
    set +e
    cd /
    for job in $(jobs -pr); do
        disown "$job"
        kill_tree "$job"
    done
    if ((status == 0)); then
        (
            set -e
            closing_checks
        )
        status=$?
    fi
    ((status == 0)) || show_logs >&2
    clean_up
    rm -rf --one-file-system "$harness"
    ((status != 0)) || step passed
    exit "$status"
}

# A process that waits for a stuck mount ignores even SIGKILL, and the shell waits with it. So
# the time limit is kept by another process, which frees them by removing the mounts. It goes
# when the test does, and cleans up after a test that was killed outright.
watchdog() {
    trap - ERR
    trap '' HUP INT
    set +e
    cd /
    if ! timeout "${TEST_SECONDS:-500}" tail --pid $$ --sleep-interval 0.2 -f /dev/null; then
        echo "FAILED: still running after ${TEST_SECONDS:-500} s"
        show_logs
        kill -TERM $$
        clean_up
    elif [[ -d $harness ]]; then
        clean_up
        rm -rf --one-file-system "$harness"
    fi
}

((EUID == 0)) || fail "system tests need root"
harness=$(readlink -f "$(mktemp -d /var/tmp/shoal-test.XXXXXX)")
scratch=$harness/scratch
mkdir "$scratch"
chmod 755 "$harness" "$scratch"
touch "$harness"/{images,forgotten,loops,formatted}
echo "$SHOAL_LAB" >"$harness/labs"
(watchdog </dev/null >&2 &)
export SHOAL_TEST=$harness
# A daemon has no standard error, so sanitizers report to files.
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}log_path=$harness/sanitizer
export UBSAN_OPTIONS=print_stacktrace=1:log_path=$harness/sanitizer
trap finish EXIT
trap 'exit 1' HUP INT TERM
trap 'echo "FAILED: status $? at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
cd "$scratch"
