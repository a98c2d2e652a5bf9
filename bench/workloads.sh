# shellcheck shell=sh
# What the phases in workloads.c run. This text is built into shoal-bench, which gives it to each
# node's shell. workloads.h lists the variables. The nodes need only GNU's usual tools and awk,
# unless a workload's summary names more. The rig uses the functions for virtual machines too.

# ---- Figures

report() {
    echo "figure $1 $2"
}

microseconds() {
    echo $(($(date +%s%N) / 1000))
}

volume_bytes() {
    echo $(($(stat -f -c '%S * %b' "$DIR")))
}

free_bytes() {
    echo $(($(stat -f -c '%S * %a' "$DIR")))
}

report_fullness() {
    report percent_full $((10000 - 10000 * $(free_bytes) / $(volume_bytes)))e-2
}

# report_files PATH...
report_files() {
    report files "$(find "$@" -type f -printf . | wc -c)"
}

# report_groups PATH...: on shoal, an inode's number is its group's and ten bits more.
report_groups() {
    [ -n "$SHOAL" ] || return 0
    find "$@" -printf '%i %h\n' | awk '
        { group = sprintf("%.0f", int($1 / 1024)); $1 = "" }
        !(group in groups) { groups[group]; total++ }
        !($0 in parents) { parents[$0]; directories++ }
        !((group, $0) in pairs) { pairs[group, $0]; spread++ }
        END { print "figure groups", total; print "figure directory_groups", spread / directories }'
}

# ---- Trees

extract() {
    mkdir -p "$1"
    tar -xf "$TARBALL" -C "$1"
}

# extract_listed FOLDER: the members named on standard input, in the tarball's order.
extract_listed() {
    mkdir -p "$1"
    tar -xf "$TARBALL" -C "$1" --same-order --no-recursion --files-from -
}

extract_directories_first() {
    tar -tf "$TARBALL" | grep '/$' | extract_listed "$1"
    extract "$1"
}

verify() {
    tar -df "$TARBALL" -C "$1"
}

list() {
    ls -lR "$@" >/dev/null
}

# report_rate COMMAND...: it writes a tree as an archive. GNU tar would read no file for /dev/null.
report_rate() {
    start=$(microseconds)
    "$@" >/dev/zero
    report bytes_per_second $((TREE_BYTES * 1000000 / ($(microseconds) - start)))
}

read_back() {
    report_rate tar -cf - -C "$1" .
}

# read_raw FOLDER: as many bytes of the device, from where the folder's inode lies.
read_raw() {
    report files 0
    [ -n "$SHOAL" ] || return 0
    rate=$(shoal-bench --device "$DEVICE" \
        --read-raw $((($(stat -c %i "$1") >> 10) * 4096)),"$TREE_BYTES")
    report bytes_per_second "$rate"
}

remove() {
    rm -rf "$@"
    test ! -e "$1"
}

# ---- Files by the thousand

# make_empty PREFIX COUNT: one create and one close for each.
make_empty() {
    split --number "$2" --numeric-suffixes --suffix-length 8 /dev/null "$1"
}

# remove_each N FOLDER: every Nth file, in the order of their making.
remove_each() {
    find "$2" -type f -printf '%f\n' | sort | awk -v n="$1" 'NR % n == 0' >"$SCRATCH/list"
    (cd "$2" && xargs rm <"$SCRATCH/list")
    report files "$(wc -l <"$SCRATCH/list")"
}

# until_full COMMAND...: it must fail, and for lack of space.
until_full() {
    ! "$@" 2>"$SCRATCH/errors" || return
    grep -Eq 'No space left on device|^tar: .*: Wrote only' "$SCRATCH/errors" || {
        head "$SCRATCH/errors"
        return 1
    }
    report_fullness
}

# ---- Inode groups and aging

# list_one FOLDER: the directory of the tarball's middle file.
list_one() {
    tar -tf "$TARBALL" | grep -v '/$' >"$SCRATCH/list"
    middle=$(sed -n "$((($(wc -l <"$SCRATCH/list") + 1) / 2))p" "$SCRATCH/list")
    middle=$(env printf "$(printf %s "$middle" | sed 's/%/%%/g; s|^|/|')") # undoes tar's escapes
    ls -l "$(dirname "$1$middle")" >"$SCRATCH/list"
    report files "$(grep -c '^-' "$SCRATCH/list")"
}

# tar would go on to fail at every further file; its second complaint ends it.
extract_for_ever() {
    copy=1
    until extract "$1/$copy" 2>&1 | grep -m 1 . >&2; do
        copy=$((copy + 1))
    done
    return 1
}

fill_with_trees() {
    until_full extract_for_ever "$OWN"
    report_files "$OWN"
}

list_and_count() {
    ls -lR "$@" >"$SCRATCH/list"
    report files "$(grep -c '^-' "$SCRATCH/list")"
}

remove_and_count() {
    rm -rfv "$@" >"$SCRATCH/list"
    report files "$(grep -vc '^removed directory' "$SCRATCH/list")"
}

# Adds this node's share of what makes the volume 90% full: copies of the tree, and part of one.
# A member is taken to cost its length in the tarball, and half a block more.
top_up() {
    budget=$((($(free_bytes) - $(volume_bytes) / 10) / NODES))
    tar -tRf "$TARBALL" | grep -v '^block [0-9]*: \*\* ' >"$SCRATCH/members"
    whole=$(($(stat -c %s "$TARBALL") + 2048 * $(wc -l <"$SCRATCH/members")))
    while [ "$budget" -gt 0 ]; do
        awk -v budget="$budget" '$2 * 512 + NR * 2048 < budget { sub(/^[^:]*: /, ""); print }' \
            "$SCRATCH/members" | extract_listed "$OWN/$ROUND.$budget"
        budget=$((budget - whole))
    done
}

# A third of a neighbour's files go, at random.
thin_out() {
    report_fullness
    find "$NEIGHBOUR" -type f -print0 >"$SCRATCH/list"
    count=$(($(grep -zc '' "$SCRATCH/list") / 3))
    shuf -z -n "$count" --random-source "$TARBALL" "$SCRATCH/list" | sort -z | xargs -0r rm
    report files "$count"
}

defragment() {
    report files 0
    [ -z "$SHOAL" ] || shoalctl defrag "$1" >/dev/null
}

# choose_changes SEED PERCENT: about that many of the tree's files, in runs of neighbours.
choose_changes() {
    tar -tf "$TARBALL" | awk -v seed="$1" -v percent="$2" '
        BEGIN { srand(seed) }
        /\/$/ { next }
        rand() < percent / 500 { run = 1 + int(rand() * 9) }
        run > 0 { run--; print }'
}

# pull FOLDER: the nodes take turns to do what a checkout does. 2% of the files are replaced, a
# few are added, and those added twenty pulls ago go again.
pull() {
    [ $((ROUND % NODES + 1)) -eq "$NODE" ] || return 0
    choose_changes "$ROUND" 2 | extract_listed "$1"
    choose_changes $((ROUND + 1000)) 0.2 | TAR_OPTIONS=--transform=s/\$/.pull$ROUND/SH \
        extract_listed "$1"
    find "$1" -name "*.pull$((ROUND - 20))" -delete
}

# ---- Directory placement

make_top_directories() {
    for top in $(seq "$SCALE"); do
        mkdir "$OWN-$top"
        head -c 10000 /dev/zero | split --bytes 1000 - "$OWN-$top/"
    done
    report files $((SCALE * 10))
    report_groups "$OWN"-*
}

# ---- A growing directory

# create_batch NAME COUNT
create_batch() {
    mkdir -p "$WORK-1"
    make_empty "$WORK-1/$1-" "$2"
    sync "$WORK-1"
    report files "$2"
}

empty_directory() {
    find "$WORK-1" -type f -delete
    report files "$SCALE"
    report file_bytes $(($(stat -c '%b * %B' "$WORK-1")))
}

# ---- A Squid cache

make_spool() {
    for upper in $(seq 64); do
        for lower in $(seq 64); do
            echo "$upper/$lower"
        done
    done | head -n $(((SCALE + 383) / 384)) | while read -r folder; do
        mkdir -p "$OWN/$folder"
        make_empty "$OWN/$folder/" 384
    done
}

# walk LS_OPTION...
walk() {
    report files "$(find "$OWN" -maxdepth 0 -exec ls "$@" {} + | grep -c '[0-9]\{8\}$')"
}

# Writes and reads a file a quarter larger than the cache.
stream_past_cache() {
    cache=$(echo ",$OPTIONS" | sed -n 's/.*,cache=\([0-9.]*[KMGkmg]\?\).*/\1/p' | tr kmg KMG)
    mebibytes=$(($(numfmt --from iec "${cache:-1G}") * 5 / 4 / 1048576))
    dd if=/dev/zero of="$OWN-stream" bs=1M count="$mebibytes" conv=fsync status=none
    dd if="$OWN-stream" of=/dev/null bs=1M iflag=direct status=none
    rm "$OWN-stream"
    report file_bytes $((mebibytes * 1048576))
}

# ---- Large files

write_stream() {
    dd if=/dev/zero of="$1" bs=64K count=$((SCALE * 16)) status=none
}

# Two at once on a single node, or else one on each.
write_streams() {
    mkdir -p "$WORK-1"
    if [ "$NODES" -eq 1 ]; then
        write_stream "$WORK-1/2" &
        write_stream "$WORK-1/1"
        wait $!
    else
        write_stream "$WORK-1/$NODE"
    fi
}

read_streams() {
    for file in "$WORK-1"/*; do
        cmp --bytes $((SCALE * 1048576)) "$file" /dev/zero
        [ -n "$SHOAL" ] || continue
        extents=$(shoalctl layout "$WORK-1" "${file##*/}" | awk '/^extents +[0-9]/ { print $2 }')
        report extent_bytes $((SCALE * 1048576 / extents))
    done
}

# ---- Space

# fill_with_small FOLDER: the last file may be left empty.
fill_with_small() {
    mkdir "$1"
    until_full split --bytes 4096 --numeric-suffixes --suffix-length 8 /dev/zero "$1/"
    report_files "$1"
}

fill_with_empty() {
    mkdir "$1"
    until_full make_empty "$1/" 100000000
    report_files "$1"
}

fill_with_one() {
    until_full dd if=/dev/zero of="$1" bs=1M
    report file_bytes "$(stat -c %s "$1")"
    rm "$1"
}

# Takes four fifths of what is free, a durable quarter of a mebibyte at a time.
time_writes() {
    report_fullness
    for _ in $(seq $(($(free_bytes) / 327680))); do
        start=$(microseconds)
        dd if=/dev/zero of="$1" bs=256K count=1 oflag=append conv=notrunc,fsync status=none
        report slowest_write_seconds $(($(microseconds) - start))e-6
    done
}

# ---- Against the limits

report_copies() {
    report files $((SCALE * TREE_FILES))
}

extract_copies() {
    for copy in $(seq "$SCALE"); do
        extract "$WORK-1/$copy"
    done
    report_copies
}

create_side_by_side() {
    mkdir -p "$WORK-1"
    make_empty "$WORK-1/$NODE-" $((SCALE / NODES))
    report files $((SCALE / NODES))
}

# run_fio FOLDER OPTION...: of the terse line, fields 7 and 48 are KiB/s read and written.
run_fio() {
    mkdir -p "$1"
    (cd "$1" && shift && fio --name file --fallocate none --group_reporting --minimal "$@") \
        >"$SCRATCH/fio"
    report bytes_per_second "$(awk -F ';' '{ printf "%.0f", ($7 + $48) * 1024 }' "$SCRATCH/fio")"
}

# transfer PATTERN LENGTH DEPTH BYTES
transfer() {
    run_fio "$WORK-1" --rw "$1" --bs "$2" --iodepth "$3" --io_size "$4" --size "${SCALE}M" \
        --ioengine libaio --direct 1 --end_fsync 1
}

# append_durably WRITERS
append_durably() {
    run_fio "$WORK-$1" --rw write --bs 4K --size $((SCALE * 4 / $1))K --fsync 1 --numjobs "$1" \
        --create_on_open 1 --thread
}

# ---- Virtual machines: each node has a disk, which it uses through QEMU's block layer

# qemu_value TEXT: as the value of one of QEMU's options.
qemu_value() {
    printf %s "$1" | sed 's/,/,,/g'
}

# vm_image FORMAT: prints QEMU's options for this node's image.
vm_image() {
    echo "driver=$1,file.filename=$(qemu_value "$OWN.$1")"
}

# Prints QEMU's options for this node's part of the bare device, or fails.
vm_lun() {
    if [ "$SIZE" -ne 0 ] && [ $((NODES * SCALE * 1048576)) -gt "$SIZE" ]; then
        echo "the disks need $((NODES * SCALE)) MiB, which is more than --size" >&2
        return 1
    fi
    printf driver=raw,offset=%s,size=%sM, $(((NODE - 1) * SCALE * 1048576)) "$SCALE"
    case $DEVICE in
    iscsi://*)
        qemu_value "${DEVICE#iscsi://}" | awk -F / '{
            print "file.driver=iscsi,file.transport=tcp,file.portal=" $1 ",file.target=" $2 \
                ",file.lun=" $3 }'
        ;;
    *) echo "file.filename=$(qemu_value "$DEVICE")" ;;
    esac
}

# vm_create FORMAT: a thin image.
vm_create() {
    qemu-img create -q -f "$1" "$OWN.$1" "${SCALE}M"
}

# vm_transfer DISK REQUESTS LENGTH DEPTH OPTION...
vm_transfer() {
    disk=$1 requests=$2 length=$3 depth=$4
    shift 4
    qemu-img bench --image-opts -t none -i native -c "$requests" -s "$length" -d "$depth" \
        --pattern 165 "$@" "$disk" >"$SCRATCH/qemu"
    awk -v requests="$requests" -v bytes="$length" '/^Run completed in/ {
        rate = requests / ($4 > 0.001 ? $4 : 0.001)
        printf "figure requests_per_second %.0f\n", rate
        printf "figure bytes_per_second %.0f\n", rate * bytes }' "$SCRATCH/qemu" | grep .
}

# vm_job JOB DISK: qemu-img has no random order. A stride of a large prime number of blocks scatters
# the requests as well. The first writes have a stride of their own, or else a filesystem that
# places blocks in the order of their writing would see the later jobs as sequential.
vm_job() {
    [ -n "$2" ]
    first=$((162007 * 4096)) later=$((70001 * 4096))
    case $1 in
    "first writes") vm_transfer "$2" $((SCALE * 32)) 4096 32 -S $first -w ;;
    write) vm_transfer "$2" "$SCALE" 1048576 8 -w ;;
    read) vm_transfer "$2" "$SCALE" 1048576 8 ;;
    "random read") vm_transfer "$2" $((SCALE * 32)) 4096 32 -S $later ;;
    "random write") vm_transfer "$2" $((SCALE * 32)) 4096 32 -S $later -w ;;
    flush) vm_transfer "$2" "$SCALE" 4096 1 -S $later -w --flush-interval 1 ;;
    esac
}

# vm_verify FORMAT: the neighbour's image is sound, and full of the pattern.
vm_verify() {
    [ "$1" = raw ] || qemu-img check -q -f "$1" "$NEIGHBOUR.$1"
    seq -f 'read -q -P 165 %.0fM 1M' 0 $((SCALE - 1)) |
        qemu-io --read-only --format "$1" --cache none "$NEIGHBOUR.$1" >"$SCRATCH/qemu" ||
        { head -n 3 "$SCRATCH/qemu" && return 1; }
}
