# shellcheck shell=bash disable=SC2154 # rig sets state and build
# The same work on each filesystem, in the same guests, counted from outside them.
# guest/step does the work; docs/measuring.md has the method.

# on_first COUNT STEP: on that many guests at once.
on_first() {
    local guest job jobs=()
    for guest in $(seq "$1"); do
        cmd_run "$guest" /share/guest/step "$filesystem" "$nodes" "$2" </dev/null >&2 &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || die "$2 failed on $filesystem"
    done
}

# Prints seconds, reads, bytes read, writes, bytes written, and packets sent by the guests.
counters() {
    echo "$EPOCHREALTIME"
    target logicalunit stat --tid 1 --lun 1 | awk '
        $2 == 1 { bytes_read += $4; reads += $5; bytes_written += $8; writes += $9 }
        END { printf "%.0f %.0f %.0f %.0f\n", reads, bytes_read, writes, bytes_written }'
    inside cat /proc/net/dev | awk '$1 ~ /^cluster[0-9]/ { sum += $3 } END { print sum }'
}

measure() {
    local before after
    on_first "$nodes" forget
    on_first "$nodes" mount
    before=$(counters | xargs)
    on_first "$nodes" "$1"
    on_first "$nodes" umount
    after=$(counters | xargs)
    awk -v title="$filesystem $nodes $1" '{
        for (i = 1; i <= 6; i++) grown[i] = $(i + 6) - $i
        printf "%s %.1f %d %d %.1f %d %.1f %d\n", title, grown[1], grown[2] + grown[4], grown[2],
            grown[3] / 2^20, grown[4], grown[5] / 2^20, grown[6]
    }' <<<"$before $after" | tee -a "$state/runs" >&2
}

print_medians() {
    echo "| filesystem | nodes | phase | emulated seconds | commands | reads | MiB | writes | MiB | packets |"
    echo "|---|--:|---|--:|--:|--:|--:|--:|--:|--:|"
    jq -Rrn '
        def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) * 5 | round / 10;
        reduce (inputs | split(" ")) as $run ({};
            .[$run[:3] | join(" | ")] += [$run[3:] | map(tonumber)])
        | to_entries[] | "| \(.key) | \(.value | transpose | map(median) | join(" | ")) |"
    ' "$state/runs"
}

measure_filesystem() {
    local phase
    on_first "$nodes" start
    on_first 1 mkfs
    for phase in tar ls rm; do
        measure "$phase"
        [[ $phase != "$last_phase" ]] || break
    done
    on_first 1 fsck
    on_first "$nodes" stop
}

cmd_compare() {
    local counts=(1 2) tree=() filesystems=() repeats=3 last_phase=rm filesystem nodes most
    while (($#)); do
        case $1:${2+given} in
        --nodes:given) IFS=, read -ra counts <<<"$2" && shift ;;
        --repeat:given) repeats=$2 && shift ;;
        --until:given) last_phase=$2 && shift ;;
        --tree:given | --generate:given) tree=("$1" "$2") && shift ;;
        shoal:* | ocfs2:* | gfs2:*) filesystems+=("$1") ;;
        *) die "compare does not take '$1' so: see --help" ;;
        esac
        shift
    done
    ((${#filesystems[@]})) || filesystems=(shoal ocfs2 gfs2)
    [[ "${counts[*]} " =~ ^([1-9] )+$ ]] || die "--nodes takes numbers, as in 1,2"
    [[ $repeats =~ ^[1-9][0-9]?$ ]] || die "--repeat takes a number from 1 to 99"
    [[ $last_phase =~ ^(tar|ls|rm)$ ]] || die "--until takes tar, ls or rm"
    most=$(printf '%s\n' "${counts[@]}" | sort -n | tail -n 1)

    cmd_up "$most"
    trap cmd_down EXIT
    "$build/bin/shoal-bench" -q "${tree[@]}" --save-tree "$state/share/tree.tar"
    filesystem=shoal nodes=$most
    on_first "$most" prepare

    for nodes in "${counts[@]}"; do
        for _ in $(seq "$repeats"); do
            for filesystem in "${filesystems[@]}"; do
                measure_filesystem
            done
        done
    done
    print_medians
}
