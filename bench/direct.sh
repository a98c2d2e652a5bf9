# shellcheck shell=bash
# The topic "direct" of bench/limits: 4 KiB random direct I/O, as virtual machines do it.
# shellcheck disable=SC2154 # bench/limits sets $scratch

readonly DIRECT_MIXES=(read:randread write:randwrite mixed:randrw) DIRECT_ENGINES=(libaio io_uring)

# direct_fio FILTER ARGUMENT...: prints what the jq filter makes of fio's jobs.
direct_fio() {
    fio --output-format=json --thread --direct=1 --bs=4k --rw=randwrite --norandommap --randrepeat=0 \
        --allow_file_create=0 --invalidate=0 --fallocate=none "${@:2}" | jq ".jobs | $1"
}

# direct_rate ARGUMENT...: calls a second, in all.
direct_rate() {
    direct_fio 'map(.read.iops + .write.iops) | add' "$@"
}

# direct_count K FILTER
direct_count() {
    shoalctl stats --json "$(shoal-lab dir "$1")" | jq "$2"
}

direct_handovers() {
    echo $(($(direct_count 1 .locks.revocations) + $(direct_count 2 .locks.revocations)))
}

direct_raw() {
    local mix rate
    shoal-lab up 1 --bare >/dev/null
    shoal-lab run 1 shoal-raw "$(shoal-lab device)" write 1G 1G >/dev/null
    for mix in "${DIRECT_MIXES[@]}"; do
        shoal-lab drop-cache
        rate=$(shoal-lab run 1 shoal-raw "$(shoal-lab device)" "random-${mix%:*}" 1G 48M)
        record direct.raw "${mix%:*}" $((rate / 4096))
    done
    shoal-lab down >/dev/null
}

# direct_depth FILE
direct_depth() {
    local engine mix
    for engine in "${DIRECT_ENGINES[@]}"; do
        for mix in "${DIRECT_MIXES[@]}"; do
            shoal-lab drop-cache
            record "direct.$engine" "${mix%:*}" "$(direct_rate --name=depth --filename="$1" \
                --ioengine="$engine" --iodepth=32 --rw="${mix#*:}" --io_size=48M --end_fsync=1)"
        done
    done
}

# direct_threads FILE
direct_threads() {
    local options=(--name=threads --filename="$1" --size=64M --time_based --runtime=500ms)
    record direct threads "$(direct_rate "${options[@]}" --numjobs=12)"
    record direct queue "$(direct_rate "${options[@]}" --ioengine=libaio --iodepth=12)"
}

# direct_pair NAME FILE FILE: handovers are counted once the writers have settled.
direct_pair() {
    local before
    direct_rate --ioengine=libaio --iodepth=16 --size=32M --time_based --ramp_time=500ms \
        --runtime=1500ms --name=one --filename="$2" --name=two --filename="$3" --offset=32M \
        >"$scratch/rate" &
    sleep 1
    before=$(direct_handovers)
    sleep 0.5
    record "direct.$1" handovers $(($(direct_handovers) - before))
    wait $!
    record "direct.$1" rate "$(<"$scratch/rate")"
}

# direct_backup NAME WRITTEN READ: like a backup, the reader finds nothing in a cache. It goes round
# a file that is larger than the daemon's, and leaves nothing in the kernel's.
direct_backup() {
    local mib=0
    direct_fio '.[0].write.clat_ns.percentile."99.000000" / 1e6' --name=vm --filename="$2" \
        --size=64M --ioengine=libaio --iodepth=4 --time_based --ramp_time=500ms --runtime=1500ms \
        >"$scratch/p99" &
    sleep 0.4
    while kill -0 $! 2>/dev/null; do
        stat "$3" >/dev/null
        dd if="$3" iflag=nocache of=/dev/null bs=1M skip=$mib count=16 status=none
        mib=$(((mib + 16) % 1024))
    done
    wait $!
    record "direct.$1" p99 "$(<"$scratch/p99")"
}

# direct_crowd NAME IMAGES FILE: the shares of so many images, and an uncached call beside them.
direct_crowd() {
    local start
    direct_fio 'map(.read.iops + .write.iops) | min / (add / length)' --name=image --numjobs="$2" \
        --directory="${3%/*}" --filename_format="image\$jobnum" --size=4M --rw=randrw \
        --ioengine=libaio --iodepth=32 --time_based --ramp_time=500ms --runtime=1500ms \
        >"$scratch/share" &
    sleep 1
    for _ in {1..9}; do
        start=${EPOCHREALTIME/./}
        dd if=/dev/null of="$3" conv=fsync status=none
        record "direct.$1" call $((${EPOCHREALTIME/./} - start))
        rm "$3"
    done
    wait $!
    record "direct.$1" share "$(<"$scratch/share")"
}

# direct_flushes FILE
direct_flushes() {
    local call before
    for call in fsync fdatasync; do
        before=$(direct_count 1 .cache.commits)
        record "direct.$call" rate \
            "$(direct_rate --name=flush --filename="$1" --size=64M --number_ios=200 "--$call=1")"
        record "direct.$call" commits $(($(direct_count 1 .cache.commits) - before))
    done
}

run_direct() {
    local one two image
    direct_raw
    shoal-lab up 2 >/dev/null
    one=$(shoal-lab dir 1) two=$(shoal-lab dir 2)
    dd if=/dev/zero of="$one/a" bs=1M count=1024 status=none
    dd if=/dev/zero of="$one/b" bs=1M count=1024 status=none
    for image in {0..31}; do
        dd if=/dev/zero of="$one/image$image" bs=1M count=4 status=none
    done
    sync "$one"
    direct_depth "$one/a"
    direct_threads "$one/a"
    direct_flushes "$one/a"
    direct_crowd one 1 "$one/new"
    direct_crowd many 32 "$one/new"
    direct_pair apart "$one/a" "$two/b"
    direct_pair together "$one/a" "$two/a"
    direct_backup apart "$one/a" "$two/b"
    direct_backup together "$one/a" "$two/a"
    shoal-lab down >/dev/null
}

show_direct() {
    local engine
    for engine in "${DIRECT_ENGINES[@]}"; do
        compare "IOPS with $engine, against the raw LUN" "direct.$engine" direct.raw .value \
            "at least 0.85" read write mixed
    done
    row "writes a second of 12 threads, against depth 12" "$(median direct threads .value)" \
        "$(median direct queue .value)" "about 1"
    compare "2 nodes in one file, against two files" direct.together direct.apart .value \
        "at least 0.9" rate
    row "handovers meanwhile, against 1" "$(median direct.together handovers .value)" 1 0
    compare "ms beside a backup, against one of another file" direct.together direct.apart .value \
        "at most 2" p99
    row "the slowest of 32 images, against their mean" "$(median direct.many share .value)" 1 \
        "about 1"
    compare "microseconds beside 32 images, against 1" direct.many direct.one .value "" call
    compare "write and fdatasync, against fsync" direct.fdatasync direct.fsync .value "" rate
    compare "of 200 fdatasync, against fsync" direct.fdatasync direct.fsync .value "about 0" commits
}
