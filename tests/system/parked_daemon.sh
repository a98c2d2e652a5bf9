#!/bin/bash
# What users do while a daemon parks or is parked neither leaves a lock behind nor gets in its way.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# lock_range FILE read|write [UNTIL]: takes an fcntl lock without waiting. With UNTIL, it keeps the
# lock until there is a file of that name. A read lock spares the two bytes that a daemon has locked.
lock_range() {
    # shellcheck disable=SC2016 # for perl
    perl -MFcntl -e 'my ($path, $mode, $until) = @ARGV;
        my $reads = $mode eq "read";
        open(my $file, $reads ? "<" : "+<", $path) or die "$!\n";
        my $lock = pack("s x30", $reads ? F_RDLCK : F_WRLCK);
        substr($lock, 8, 8) = pack("q", $reads ? 2 : 0);
        fcntl($file, F_SETLK, $lock) or die "$!\n";
        exit unless $until;
        open(my $mark, ">", "$until.held");
        select(undef, undef, undef, 0.05) until -e $until or !-e "$until.held"' "$@"
}

is_waiting() {
    [[ $(shoalctl status m 2>&1) == *"waiting to rejoin"* ]]
}

has_died() {
    grep -q "has died, and this one takes its place" daemon.log
}

# ask_often COMMAND: as shoalctl does for an ordinary user, but with no pause.
ask_often() {
    while [[ -e asking ]]; do
        getfattr --encoding text --name "system.shoal.$1" m{,,,,}{,,,,} || true
    done 2>/dev/null | grep --count "being restarted" >"refused-$1" || true
}

mkdir bin
cp "$SHOAL_BUILD"/bin/{shoald,mount.shoal} bin
PATH=$scratch/bin:$PATH
make_image volume 1G
mount_image volume m
touch m/closed m/flocked m/kept

step "questions that overlap do not hold up a restart"
touch asking
askers=()
for command in status locks; do
    ask_often "$command" &
    askers+=($!)
done
shoalctl restart m
rm asking
wait_all "${askers[@]}"
assert_equal "$(<refused-status)" 0
assert test "$(<refused-locks)" -gt 0

step "a reader's lock on the registry entry does not hide that the mount is waiting"
holders=()
lock_range m/closed write close &
closer=$!
lock_range m/kept write end &
holders+=($!)
lock_range "$(grep --files-with-matches "\"pid\":$(daemon_pid)," /run/shoal/* 2>/dev/null)" read leave &
holders+=($!)
for name in close end leave; do
    eventually 30 test -e "$name.held"
done
exec {closed}<m/closed {flocked}<m/flocked {other}<m/flocked
flock "$flocked"

# The daemon parks, has no successor, and then cannot find its image.
mv bin/shoald bin/good
printf '#!/bin/sh\nprintf "\\0" >&3; head -c 1 <&3\n' >bin/shoald
chmod +x bin/shoald
mv volume away
assert_refused "has not taken over" shoalctl restart m
mv bin/good bin/shoald
eventually 30 is_waiting
(exec {flocked}<&- && assert_status 124 timeout 3 mount.shoal away m)

step "a close while the mount is parked unlocks, even if the daemon then dies"
touch close
wait_all "$closer"
exec {flocked}<&-
eventually 30 is_waiting
kill -KILL "$(daemon_pid)"
eventually 30 has_died
mv away volume
within 60 ls m >/dev/null
lock_range m/closed write
flock --nonblock "$other"
assert_refused "temporarily unavailable" lock_range m/kept write
exec {closed}<&- {other}<&-
touch end leave
wait_all "${holders[@]}"
unmount m
