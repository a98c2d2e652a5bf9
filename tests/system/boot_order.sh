#!/bin/bash
# The fstab line of docs/deploy.md and shoal.service, as systemd orders them. One unit comes after
# another exactly if systemd finds a cycle once it is told to put them the other way round too.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

mkdir units
cp "$root/deploy/system/shoal.service" units/
cp /lib/systemd/system/{remote-fs-pre,remote-fs,network-online}.target units/
echo "[Unit]" | tee units/{sysinit,basic}.target >/dev/null
eval "$(grep -A1 '^options=' "$root/docs/deploy.md" | sed 's|/etc/fstab|fstab|')"
SYSTEMD_FSTAB=$scratch/fstab SYSTEMD_PROC_CMDLINE='' \
    /lib/systemd/system-generators/systemd-fstab-generator "$scratch"/units{,,}

# Debian's names. The stand-ins have no order of their own.
services=(corosync corosync-qdevice iscsid open-iscsi multipathd blk-availability nvmf-autoconnect
    nvmefc-boot-connections)
for service in "${services[@]}" unrelated; do
    printf '[Service]\nExecStart=/bin/true\n' >"units/$service.service"
done

# follows UNIT SERVICE [OTHER_UNIT...]: in a transaction that starts all of these.
follows() {
    printf '[Unit]\nWants=%s\n' "$1 $2.service ${*:3}" >units/test.target
    mkdir "units/$2.service.d"
    printf '[Unit]\nAfter=%s\n' "$1" >"units/$2.service.d/reverse.conf"
    SYSTEMD_UNIT_PATH=$scratch/units systemd-analyze verify --man=no test.target &>verdict.log || true
    rm -r "units/$2.service.d"
    grep -q "ordering cycle" verdict.log
}

step "at boot and shutdown, the mount and shoal.service are ordered against every service"
for service in "${services[@]}"; do
    assert follows srv-shared.mount "$service" shoal.service
    assert follows shoal.service "$service"
done
refute follows srv-shared.mount unrelated shoal.service

step "the mount outlasts a restart of corosync, and waits for any node or disk that is late"
refute grep -q corosync units/srv-shared.mount
assert grep -qx TimeoutSec=infinity units/srv-shared.mount
assert grep -Eq '^Options=.*wait=86400' units/srv-shared.mount
assert grep -qx JobRunningTimeoutSec=infinity units/*.device.d/*
