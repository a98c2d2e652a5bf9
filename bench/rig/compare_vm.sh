# shellcheck shell=bash disable=SC2154 # rig sets state and here; image.sh sets image
# shoal-bench's workload for virtual machines, on the bare LUN and on each filesystem.
# guest/step does the work; docs/measuring.md has the method.

readonly VM_JOBS=("first writes" write read "random read" "random write" flush)

# vm_step STEP ARGUMENT...
vm_step() {
    on_first "$nodes" "$1" "$scale" "${@:2}"
}

# measure_vm_job FORMAT JOB: a line of the runs has the nodes, the job, the filesystem, the format,
# and the figures.
measure_vm_job() {
    local before after guest rate=0
    [[ $filesystem == lun ]] || on_first "$nodes" mount
    before=$(counters | xargs)
    vm_step vm_job "$@"
    [[ $filesystem == lun ]] || on_first "$nodes" umount
    after=$(counters | xargs)
    for guest in $(seq "$nodes"); do
        rate=$((rate + $(cmd_run "$guest" cat /dev/shm/rate </dev/null)))
    done
    awk -v title="$nodes,$2,$filesystem,$1,$rate" \
        '{ printf "%s,%d,%d\n", title, $8 - $2 + $10 - $4, $12 - $6 }' <<<"$before $after" |
        tee -a "$state/runs" >&2
}

measure_vm_format() {
    local job
    for job in "${VM_JOBS[@]}"; do
        measure_vm_job "$1" "$job"
    done
}

measure_vm_filesystem() {
    local format
    on_first "$nodes" start
    on_first 1 mkfs
    for format in raw qcow2; do
        vm_step_mounted vm_create "$format"
        measure_vm_format "$format"
        vm_step_mounted vm_verify "$format"
    done
    on_first 1 fsck
    on_first "$nodes" stop
}

vm_step_mounted() {
    on_first "$nodes" mount
    vm_step "$@"
    on_first "$nodes" umount
}

print_vm_medians() {
    print_kernel
    echo "| nodes | job | filesystem | format | emulated requests/s | commands | packets | of the LUN |"
    echo "|--:|---|---|---|--:|--:|--:|--:|"
    medians | jq -r '
        . as $rows | unique_by(.[0])[][0] as $nodes | $ARGS.positional[] as $job
        | $rows | map(select(.[:2] == [$nodes, $job])) | .[0][4] as $bare
        | .[] | "| \(. + [.[4] / $bare * 100 | round / 100] | join(" | ")) |"
    ' --args "${VM_JOBS[@]}"
}

# shellcheck disable=SC2034 # the functions that start the guests read $kernel
cmd_compare_vm() {
    local counts=(1 2) contestants=() repeats=3 scale=128 kernel=stable filesystem nodes
    while (($#)); do
        case $1:${2+given} in
        --nodes:given) IFS=, read -ra counts <<<"$2" && shift ;;
        --kernel:given) kernel=$2 && shift ;;
        --repeat:given) repeats=$2 && shift ;;
        --scale:given) scale=$2 && shift ;;
        shoal:* | ocfs2:* | gfs2:*) contestants+=("$1") ;;
        *) die "compare-vm does not take '$1' so: see --help" ;;
        esac
        shift
    done
    ((${#contestants[@]})) || contestants=(shoal ocfs2 gfs2)
    if [[ ! $scale =~ ^[1-9][0-9]{0,2}$ ]] || ((scale > 384)); then
        die "--scale takes a number from 1 to 384"
    fi

    start_contest
    cp "$here/../workloads.sh" "$state/share"
    offer qemu-utils
    on_first "$nodes" prepare qemu-utils

    for nodes in "${counts[@]}"; do
        for _ in $(seq "$repeats"); do
            filesystem=lun
            measure_vm_format -
            for filesystem in "${contestants[@]}"; do
                measure_vm_filesystem
            done
        done
    done
    print_vm_medians
}
