#!/bin/bash
# What a cluster must refuse: with the cause named, and nothing written.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# refuses_mount REGEX NODE DEVICE [ARGUMENT...]
refuses_mount() {
    assert_refused "$1" lab run "$2" timeout 100 mount.shoal "$3" "$scratch/spare" "${@:4}"
    refute is_mounted "$scratch/spare"
}

# is_quorate NODE Yes|No
is_quorate() {
    [[ $(lab run "$1" corosync-quorumtool -s) =~ Quorate:\ *$2 ]]
}

fingerprint() {
    cksum <"$(lab image)"
}

mkdir spare
head -c 1M /dev/urandom >precious
lab_up 3 --bare --size 512M --chap --token 1000

step "a blank LUN"
refuses_mount "not a shoal" 1 "$device"
lab format -N 2
untouched=$(fingerprint)

step "a wrong option, address or secret"
refuses_mount "unknown.*nonsense" 1 "$device" -o nonsense
refuses_mount "no such LUN" 1 "${device%/1}/7"
refuses_mount "no target" 1 "${device%/1}-missing/1"
refuses_mount "cannot reach" 1 "${device/\/iqn/:3999/iqn}"
assert_refused "rejects the CHAP" lab run 1 env SHOAL_CHAP_PASSWORD=wrong-wrong-wrong \
    mount.shoal "$device" "$scratch/spare"

step "no path to the target"
lab cut 1
refuses_mount "cannot reach" 1 "$device"
lab heal

step "no quorum"
lab partition 3
eventually 30 is_quorate 3 No
refuses_mount "no quorum" 3 "$device"

step "no corosync"
lab kill 3 corosync
refuses_mount "corosync" 3 "$device"
lab heal
lab start 3
eventually 30 is_quorate 3 Yes
assert_equal "$(fingerprint)" "$untouched" "the LUN's checksum"

step "a quorum that is about to form is waited for"
lab partition 3
eventually 30 is_quorate 3 No
lab mount 3 &
sleep 2
lab heal
wait_all $!
lab umount 3

step "no free slot, until one is given up"
lab mount 1,2
cp precious "${mnt[1]}"
refuses_mount "no free slot" 3 "$device"
lab umount 2
lab mount 3
assert cmp precious "${mnt[3]}/precious"

step "the secret is not on show"
secret=$(lab run 1 printenv SHOAL_CHAP_PASSWORD)
refute grep -aF -e "$secret" /proc/self/mountinfo "/proc/$(lab pid 1)/cmdline" "$(lab log 1)"

step "a volume in use, which only the disk can tell"
lab kill 2 corosync
assert_refused "in use|mounted" lab run 2 mkfs.shoal -f "$device"
assert_refused "in use|mounted" lab run 2 fsck.shoal -y -f "$device"
assert_refused "in use|mounted" mkfs.shoal -f -M local "$(lab image)"
lab umount 3
image=$(lab image)
(
    export SHOAL_LAB=$SHOAL_LAB-other
    lab_up 1 --bare
    refuses_mount "in use|cluster" 1 "$image"
    lab down
)
assert cmp precious "${mnt[1]}/precious"

step "two nodes fill the volume"
lab mount 3
for node in 1 3; do
    assert_refused "No space left" dd if=/dev/zero of="${mnt[node]}/fill$node" bs=1M &
    fillers+=($!)
done
wait_all "${fillers[@]}"
lab_check
lab mount 1,3
rm "${mnt[3]}/fill1" "${mnt[1]}/fill3"
cp "${mnt[3]}/precious" "${mnt[3]}/copy"
assert cmp precious "${mnt[1]}/copy"
lab_check
