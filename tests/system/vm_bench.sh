#!/bin/bash
# shoal-bench's workload for virtual machines. It compares images with the bare LUN, and writes to
# no part of a device that it was not given to format.
# shellcheck disable=SC2016 # the benchmark's shells expand these variables
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

vm=(shoal-bench --workload vm --scale 4 --repeat 1 --json --quiet)

# targets_are JSON: of result.json, with six jobs each.
targets_are() {
    assert_equal "$(jq -c '[.series[0].phases[] | select(.requests_per_second.min > 0) |
        .name | split(" ")[0]] | group_by(.) | map(select(length == 6)[0])' result.json)" "$1"
}

step "two nodes and an iSCSI target"
"${vm[@]}" --nodes 2 >result.json
targets_are '["LUN","qcow2","raw"]'
assert jq -e '.series[0].phases | INDEX(.name) as $phase | .[6:] | all(
    (.name | sub("^[a-z2]+"; "LUN")) as $bare | .share_of_lun.median -
        .bytes_per_second.median / $phase[$bare].bytes_per_second.median | fabs < 1e-6)' result.json
assert jq -e '.series[0].phases | INDEX(.name) | .["raw read"].bytes_read.min >= 8388608' result.json

step "without --format, the volume keeps its files"
mkdir m,nt
make_image lun,1 300M
mount_image lun,1 m,nt
cp "$root/README.md" m,nt/kept
unmount m,nt
local_volume=(--dir "$scratch/m,nt" --device "$scratch/lun,1")
"${vm[@]}" "${local_volume[@]}" >result.json 2>errors
targets_are '["qcow2","raw"]'
assert grep -q "leaves out the bare LUN" errors

step "a volume that is in use is not overwritten"
mount_image lun,1 elsewhere
assert_refused "formatting failed" "${vm[@]}" "${local_volume[@]}" --format
assert_equal "$(ls elsewhere)" kept
assert cmp "$root/README.md" elsewhere/kept
unmount elsewhere
check_image lun,1

step "nothing past --size is overwritten"
truncate --size 300M blank
assert_refused "need 300 MiB, which is more than --size" \
    "${vm[@]}" --dir "$scratch/m,nt" --device "$(make_loop blank)" --format --size 256M --scale 300
assert cmp --ignore-initial 256M --bytes 44M blank /dev/zero

step "the user's own --mkfs may format something else than --device"
mkdir other
truncate --size 16M bystander
"${vm[@]}" --dir "$scratch/m,nt" --device "$scratch/bystander" --format --mkfs true \
    --mount 'mount --bind "$DIR/../other" "$DIR"' --umount 'umount "$DIR"' >result.json
targets_are '["qcow2","raw"]'
assert cmp --bytes 16M bystander /dev/zero
