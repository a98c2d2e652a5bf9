# shellcheck shell=bash
# `shoalctl doctor` against LIO, for a small guest. tests/system/doctor_lio.sh runs it.

doctor() {
    examine "$1" shoalctl doctor --local "${@:2}"
}

lio_start 300
first=$(path_add 1) second=$(path_add 2) other=$(path_add 3 other)
multipath_set m "$first" "$second"

step "a multipath device, and one of its paths"
doctor 0 /dev/mapper/m
found kernel.fuse ok 'Linux 6\.1\.'
found kernel.direct_mmap note
found device.path ok "${first##*/} answers"
found device.path ok "${second##*/} answers"
found device.reservations ok
assert_match "$(sg_persist --no-inquiry --read-keys "$other")" 'generation=0x0,'
doctor 1 "$first"
found device.holder error dm-

step "another program's key and reservation"
keys "$other"
sg_persist --no-inquiry --out --register --param-sark 0xabc "$other"
doctor 1 /dev/mapper/m
found device.keys error 0xabc
shoalctl fence --clear /dev/mapper/m
doctor 0 /dev/mapper/m

step "a URL, beside a mount of the same initiator name and after that has crashed"
mkfs.shoal -q -M local --initiator iqn.2025-01.test.shoal:url "$(url)"
mkdir m
mount.shoal "$(url)" m -o rejoin=no,initiator=iqn.2025-01.test.shoal:url
keys "$other"
before=$(sg_persist --no-inquiry --read-keys "$other")
doctor 0 "$(url)" --initiator iqn.2025-01.test.shoal:url
found device.keys ok 'shoal has 1'
dd if=/dev/zero of=m/file count=1 conv=fsync status=none
assert_equal "$(sg_persist --no-inquiry --read-keys "$other")" "$before" "the keys and their generation"
examine 1 unshare --uts sh -c 'hostname clone && exec "$@"' sh \
    shoalctl doctor "$(url)" --initiator iqn.2025-01.test.shoal:url
found device.path error 'its own initiator name'
kill -KILL "$(jq .pid /run/shoal/*)"
doctor 0 "$(url)" --initiator iqn.2025-01.test.shoal:url

step "one path is down, and then both"
path_pull 1
doctor 0 /dev/mapper/m
found device.path warning "${first##*/} is down"
path_pull 2
doctor 1 /dev/mapper/m
found device.fencing error 'paths are down'
