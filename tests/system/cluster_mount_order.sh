#!/bin/bash
# Nodes mount and unmount in any order, and at once, while others work.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# work NODE: until told to stop, and at least once.
work() {
    local tree=${mnt[$1]}/shared/work$1
    while :; do
        mkdir "$tree"
        tar -xf tree.tar -C "$tree"
        tar -df tree.tar -C "$tree"
        rm -rf "$tree"
        [[ ! -e stop ]] || return 0
    done
}

# visit NODE TIMES: each visit finds what the node's earlier ones left, and leaves more.
visit() {
    local turn name=shared/visits$1
    touch "visits$1"
    for turn in $(seq "$2"); do
        lab mount "$1"
        echo "$turn $RANDOM" | tee -a "visits$1" >>"${mnt[$1]}/$name"
        cmp "visits$1" "${mnt[$1]}/$name"
        sleep "0.$((RANDOM % 4))"
        lab umount "$1"
    done
}

# churn WORKER VISITOR...
churn() {
    local worker node visitors=()
    rm -f stop
    work "$1" &
    worker=$!
    for node in "${@:2}"; do
        visit "$node" 3 &
        visitors+=($!)
    done
    wait_all "${visitors[@]}"
    touch stop
    wait_all "$worker"
}

shoal-bench --generate 200 --save-tree tree.tar
lab_up 4 --size 2G
mkdir "${mnt[1]}/shared"

step "three nodes come and go while the first works"
lab umount 2,3,4
churn 1 2 3 4

step "the first leaves, and comes and goes itself"
lab mount 4
lab umount 1
churn 4 1 2 3

step "all leave at once, and all arrive at once"
lab mount all
for _ in 1 2; do
    on_each_node lab umount
    on_each_node lab mount
done

step "a copy of a mount in another mount namespace does not hold the lab up"
mkfifo copied
unshare --mount sh -c 'echo >copied && exec sleep 60' &
read -r <copied
lab umount 1
kill $!
lab mount 1

step "every node sees every visit"
for directory in "${mnt[@]}"; do
    assert_equal "$(cd "$directory/shared" && echo *)" "visits1 visits2 visits3 visits4"
    for file in visits*; do
        assert cmp "$file" "$directory/shared/$file"
    done
done
