# shellcheck shell=bash disable=SC2154 # rig sets state and build
# The same work on each filesystem, in the same guests, counted from outside them.
# guest/step does the work; docs/measuring.md has the method.

# What does each phase's work, with stock tools and with bulk commands.
declare -rA STOCK_TOOL=([tar]='tar x' [ls]='ls -lR' [du]='du -s' [pack]='tar c' [cp]='cp -a' [rm]='rm -rf')
declare -rA BULK_COMMAND=([tar]=unpack [ls]=list [du]=du [pack]=pack [cp]=copy [rm]=remove)

# on_first COUNT STEP [ARGUMENT...]: on that many guests at once.
on_first() {
    local guest job jobs=()
    for guest in $(seq "$1"); do
        cmd_run "$guest" /share/guest/step "$filesystem" "$nodes" "${@:2}" </dev/null >&2 &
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

# A line of the runs has the filesystem, the nodes, the phase, what did its work, and the figures.
measure() {
    local before after program="stock ${STOCK_TOOL[$1]}"
    [[ $tools == stock ]] || program="shoalctl ${BULK_COMMAND[$1]}"
    on_first "$nodes" forget
    on_first "$nodes" mount
    before=$(counters | xargs)
    on_first "$nodes" "${tools}_$1"
    on_first "$nodes" umount
    after=$(counters | xargs)
    [[ $1 != ls ]] || on_first "$nodes" "${tools}_check"
    awk -v title="$filesystem,$nodes,$1,$program" '{
        for (i = 1; i <= 6; i++) grown[i] = $(i + 6) - $i
        printf "%s,%.2f,%d,%d,%.1f,%d,%.1f,%d\n", title, grown[1], grown[2] + grown[4], grown[2],
            grown[3] / 2^20, grown[4], grown[5] / 2^20, grown[6]
    }' <<<"$before $after" | tee -a "$state/runs" >&2
}

print_kernel() {
    printf 'Linux %s\n\n' "$(cmd_run 1 uname -r </dev/null)"
}

# Prints a JSON array of rows. The runs whose first four fields agree make one, with the medians of
# their other fields.
medians() {
    jq -Rn '
        def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) / 2;
        reduce (inputs | split(",")) as $run ({};
            .[$run[:4] | join(",")] += [$run[4:] | map(tonumber)])
        | to_entries
        | map((.key | split(",")) + (.value | transpose | map(median * 100 | round / 100)))
    ' "$state/runs"
}

print_medians() {
    print_kernel
    echo "| filesystem | nodes | program | emulated seconds | commands | reads | MiB | writes | MiB | packets | times as fast as GFS2 |"
    echo "|---|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    medians | jq -r '
        . as $rows | .[] | . as $row
        | [$rows[] | select(.[:3] == ["gfs2"] + $row[1:3]) | .[4] / $row[4] * 100 | round / 100] as $ratio
        | "| \(.[:2] + .[3:] + [$ratio[0] // "-"] | join(" | ")) |"
    '
}

# Checks the options that all comparisons have, starts the guests, and sets `nodes` to their number.
start_contest() {
    [[ "${counts[*]} " =~ ^([1-9] )+$ ]] || die "--nodes takes numbers, as in 1,2"
    [[ $repeats =~ ^[1-9][0-9]?$ ]] || die "--repeat takes a number from 1 to 99"
    filesystem=shoal nodes=$(printf '%s\n' "${counts[@]}" | sort -n | tail -n 1)
    cmd_up "$nodes" "$kernel"
    trap cmd_down EXIT
}

measure_contestant() {
    local phase filesystem=${1%-bulk} tools=stock
    [[ $1 != *-bulk ]] || tools=bulk
    on_first "$nodes" start
    on_first 1 mkfs
    for phase in "${phases[@]}"; do
        measure "$phase"
        [[ $phase != "$last_phase" ]] || break
    done
    on_first 1 fsck
    on_first "$nodes" stop
}

cmd_compare() {
    local counts=(1 2) tree=() contestants=() phases=(tar ls rm) repeats=3 last_phase=rm
    local kernel=stable contestant filesystem nodes
    while (($#)); do
        case $1:${2+given} in
        --nodes:given) IFS=, read -ra counts <<<"$2" && shift ;;
        --kernel:given) kernel=$2 && shift ;;
        --all:*) phases=(tar ls du pack cp rm) ;;
        --repeat:given) repeats=$2 && shift ;;
        --until:given) last_phase=$2 && shift ;;
        --tree:given | --generate:given) tree=("$1" "$2") && shift ;;
        shoal:* | shoal-bulk:* | ocfs2:* | gfs2:*) contestants+=("$1") ;;
        *) die "compare does not take '$1' so: see --help" ;;
        esac
        shift
    done
    ((${#contestants[@]})) || contestants=(shoal shoal-bulk ocfs2 gfs2)
    [[ $last_phase =~ ^(tar|ls|rm)$ ]] || die "--until takes tar, ls or rm"

    start_contest
    "$build/bin/shoal-bench" -q "${tree[@]}" --save-tree "$state/share/tree.tar"
    on_first "$nodes" prepare
    on_first "$nodes" take_tree

    for nodes in "${counts[@]}"; do
        for _ in $(seq "$repeats"); do
            for contestant in "${contestants[@]}"; do
                measure_contestant "$contestant"
            done
        done
    done
    print_medians
}
