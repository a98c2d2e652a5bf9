#!/bin/bash
# A volume that an earlier build left in mid-work opens whole, by a mount or by the checker.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

is_whole_and_writable() {
    mount_image volume m noatime
    within 60 "$root/tests/volumes/describe" m | diff expected -
    within 60 cp -a m/journalled m/copy
    [[ ! -e m/copy/project ]] || within 60 chattr -R -ia m/{checkpointed,journalled}/project
    within 60 rm -r m/checkpointed m/journalled
    unmount m
    check_image volume
}

for stored in "$root"/tests/volumes/*.tar.xz; do
    step "${stored##*/}: a mount replays the journal"
    tar -xf "$stored"
    is_whole_and_writable

    step "${stored##*/}: the checker does"
    tar -xf "$stored"
    assert_status 0 within 60 fsck.shoal -y volume
    is_whole_and_writable
done
