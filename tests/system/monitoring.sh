#!/bin/bash
# Each fault shows in `status --check` and in the metrics, and on those metrics promtool fires the
# fault's alerts.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

usual_options=
rules=$root/deploy/system/alerts.yml

# shows DIRECTORY REGEX: a metric does, without its label for the mount. All are left in `metrics`.
shows() {
    within 30 shoalctl stats --prometheus "$1" >metrics 2>/dev/null || true
    grep -Eqx "shoal_$2" <(sed 's/mount="[^"]*",\?//; s/{}//' metrics)
}

# checks DIRECTORY STATUS REGEX
checks() {
    local line status=0
    line=$(within 30 shoalctl status --check "$1") || status=$?
    assert_match "$status $line" "^($2) "
    assert_match "$line" "$3"
}

# series BEFORE: the metrics are as in that file for 5 minutes, and then as in `metrics`.
series() {
    awk '/^#|_duration_/ { next }
         { names[$1]; value[NR == FNR, $1] = $2 }
         END { for (name in names) printf "%s\t%s %s\n", name,
                   (1, name) in value ? value[1, name] "+0x4" : "_x5",
                   (0, name) in value ? value[0, name] "+0x15" : "stale" }' "$1" metrics |
        jq --raw-input 'split("\t") | { series: .[0], values: .[1] }' | jq --slurp .
}

# alerts PATTERN NAME...: a quarter of an hour later, of the alerts that match, exactly these fire.
alerts() {
    jq --null-input --argjson series "$(series "${before:-metrics}")" --arg pattern "Shoal($1)" '{
        name: $pattern, interval: "1m", input_series: $series,
        promql_expr_test: [{
            eval_time: "20m",
            expr: "group by (alertname) (ALERTS{alertstate=\"firing\", alertname=~\"\($pattern)\"})",
            exp_samples: [$ARGS.positional[] | { labels: "{alertname=\"Shoal\(.)\"}", value: 1 }]
        }]
    }' --args "${@:2}" >>cases
    printf 'Shoal%s\n' "${@:2}" >>fired
}

# on_lun COMMAND...: device_shell runs them, from the target's side.
on_lun() {
    printf '%s\n' "$@" | lab run 2 device_shell "$device" initiator=iqn.other drain=100 >/dev/null
}

step "damage"
make_image volume 256M
forget_image volume
mount_image volume m
touch m/file
inode=$(stat --format %i m/file)
unmount m
printf damage | dd of=volume bs=1 seek=$(((inode >> 10) * 4096 + (inode & 1023) * 512 + 100)) \
    conv=notrunc status=none
mount_image volume m errors=remount-ro,rejoin=no
first_daemon=$(daemon_pid)
checks volume 0 ^OK$
assert_refused "input/output error" cat m/file
assert shows m "read_only 1"
alerts '.*' Damage
checks m 2 "^CRITICAL: the volume is damaged"

step "damage that a scrub finds"
make_image other 256M
forget_image other
printf damage | dd of=other bs=1 seek=$((32256 * 4096 + 100)) conv=notrunc status=none # a superblock
mount_image other scrubbed
assert_status 4 shoalctl scrub scrubbed
assert shows scrubbed "damage_total 1"

step "a dead daemon, and no mount at all"
kill -KILL "$first_daemon"
eventually 20 shows m "up 0"
alerts '.*' Down
refute grep shoal_members metrics
assert_status 1 shoalctl stats --prometheus m >/dev/null
checks m 2 "^CRITICAL: the daemon of m is not running"
abandon_mounts "$scratch"
assert shows m "up 0"
checks m 2 "not on a shoal mount"
checks volume 2 "not mounted on this host"

step "a sound cluster"
lab_up 3 --size 256M --bare --token 1000
lab format
lab mount all
one=${mnt[1]} two=${mnt[2]}
eventually "$PATIENCE" has_members 1 1,2,3
eventually "$PATIENCE" shows "$one" "waiting 0"
alerts '.*'
cp metrics sound
assert promtool check metrics <sound
checks "$one" 0 ^OK$

step "metrics that are no longer written"
echo 'node_textfile_mtime_seconds{file="shoal.prom"} 60' >>metrics
alerts '.*' MetricsStale

step "a volume that is nearly full, and then full: df says so at once on every node"
fallocate --length $(($(stat --file-system --format "%a * %S" "$two") - (15 << 20))) "$two/large"
eventually "$PATIENCE" shows "$one" "available_bytes 1[0-9]{7}"
alerts '.*' SpaceLow
checks "$one" 1 "^WARNING: only .* MiB of .* are available$"
assert_refused "no space left" fallocate --length 100M "$one/rest"
assert_equal "$(df --output=pcent "${mnt[@]}" | xargs)" "Use% 100% 100% 100%"
assert has_logged 1 "is full"
assert shows "$one" "space_shortages_total [1-9]"
alerts '.*' SpaceLow Full
checks "$one" 2 "^CRITICAL: only"
rm "$one"/{large,rest}

step "a quota that is nearly reached, in bytes or in inodes"
shoalctl tune --enable quota "$one"
mkdir "$one/tree"
shoalctl quota set --bytes 1M "$one/tree"
shoalctl quota set --user 5001 --inodes 1 "$one"
assert shows "$two" 'quota_limit_bytes\{kind="tree",id="[0-9]+",path="/tree"\} 1048576'
alerts 'Quota.*'
assert_refused "quota exceeded" fallocate --length 2M "$one/tree/large"
assert shows "$one" "quota_refusals_total 1"
alerts 'Quota.*' QuotaNearlyReached
rm "$one/tree/large"
chown 5001 "$one/tree"
eventually "$PATIENCE" shows "$two" 'quota_used_bytes\{kind="tree".*\} 0'
alerts 'Quota.*' QuotaNearlyReached
rmdir "$one/tree"

step "another program's key"
on_lun "fence auto" "register 0x3b7a0001"
eventually "$PATIENCE" shows "$one" "fencing_error 1"
alerts 'Fenc.*|Down' FencingUnsafe
checks "$one" 2 "fencing is not safe"
on_lun "fence auto" "register 8" "fence_mount 0x3b7a0001" unregister

step "a node without its disk is waiting, not dead"
lab cut 3
eventually "$PATIENCE" shows "${mnt[3]}" "waiting 1"
eventually "$PATIENCE" shows "${mnt[3]}" 'paths\{state="down"\} 1'
alerts 'Down|Waiting|PathDown|NoQuorum' Waiting PathDown
checks "${mnt[3]}" 2 "calls are waiting for the disk.*path .* is down"
eventually "$PATIENCE" shows "$one" 'nodes\{state="stalled"\} 1'
alerts 'Down|Waiting|NodeUnhealthy' NodeUnhealthy
lab heal

step "a node without corosync is waiting too, and then works again"
eventually "$PATIENCE" has_members 1 1,2,3
lab kill 3 corosync
eventually "$PATIENCE" shows "${mnt[3]}" "quorate 0"
alerts 'Down|Waiting|NoQuorum' Waiting NoQuorum
checks "${mnt[3]}" 2 waiting
lab start 3
eventually "$PATIENCE" shows "${mnt[3]}" "waiting 0"
assert shows "${mnt[3]}" "up 1"
cp metrics rejoined

step "a daemon's successor reports what was lost"
exec 3>"${mnt[3]}/locked"
flock 3
crash 3
eventually "$PATIENCE" shows "${mnt[3]}" "lost_files_total [1-9]"
{ exec 3>&-; } 2>/dev/null # closing reports the loss too
before=rejoined alerts 'Down|FilesLost' FilesLost
checks "${mnt[3]}" '1|2' "has lost changes"

step "a node that has unmounted"
eventually "$PATIENCE" has_members 1 1,2,3
lab umount 3
eventually "$PATIENCE" shows "$one" "members 2"
before=sound alerts 'Node.*|Down' NodeLeft

step "no quorum is a wait too, and it ends"
lab umount 1,2
lab mount all -o fence=agent:/bin/false
lab partition 1 2
eventually "$PATIENCE" shows "$one" "quorate 0"
alerts 'Down|Waiting|NoQuorum' Waiting NoQuorum
checks "$one" 2 "quorum|waiting"
lab heal
eventually "$PATIENCE" has_members 1 1,2,3
eventually "$PATIENCE" shows "$one" "waiting 0"

step "a fence that fails, and a call that waits for it"
echo held >"${mnt[3]}/file"
lab freeze 3
assert_refused "tried again|recovering" shoalctl evict 3 "$one"
cat "$one/file" &
eventually "$PATIENCE" shows "$one" "oldest_operation_seconds [1-9].*"
sed -i '/^shoal_oldest/s/ .*/ 61/' metrics # as it would be a minute later
alerts 'Down|CallStalled|RecoveryStuck' CallStalled RecoveryStuck
coordinator=${mnt[$(shoalctl status --json "$one" | jq .recovery.by)]}
eventually "$PATIENCE" shows "$coordinator" "recovery_error 1"
alerts RecoveryFailing RecoveryFailing
checks "$coordinator" 2 "node 3 is recovering; the recovery fails"

step "promtool agrees, and every alert has been tried"
jq --slurp --arg rules "$rules" '{ rule_files: [$rules], tests: . }' cases >tests.yml
promtool test rules tests.yml
assert_equal "$(grep -vx Shoal fired | sort -u)" "$(sed -n 's/.*- alert: //p' "$rules" | sort)"
