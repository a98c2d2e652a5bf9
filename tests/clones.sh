# shellcheck shell=bash
# For the tests that cut a clone short. Their volume has only its root and the tree `large`.

readonly LARGE_TREE=$((1 + 24 * 1001))

# make_large_tree PATH
make_large_tree() {
    local copy
    mkdir -p "$1/0"
    (cd "$1/0" && touch {1..1000})
    for copy in {1..23}; do
        within 60 shoalctl clone "$1/0" "$1/$copy"
    done
}

inodes_used() {
    df --output=iused "$1" | tail --lines 1 | tr -d ' '
}

# uses_inodes MOUNT NUMBER
uses_inodes() {
    [[ $(inodes_used "$1") == "$2" ]]
}

has_begun_clone() {
    (($(inodes_used "$1") > 1 + LARGE_TREE))
}

# interrupt_clone MOUNT COMMAND...: runs that once a clone of `large` is under way. Sets $cloner.
# shellcheck disable=SC2034 # for the tests
interrupt_clone() {
    env --default-signal=INT shoalctl clone "$1/large" "$1/copy" &
    cloner=$!
    POLL_SECONDS=0.005 eventually 60 has_begun_clone "$1"
    "${@:2}"
}

# assert_whole_or_absent MOUNT: on a busy machine the clone may have won the race. It is removed.
assert_whole_or_absent() {
    if [[ -e $1/copy ]]; then
        echo "the clone is there"
        assert_equal "$(shoalctl du --json "$1/copy" | jq .inodes)" "$LARGE_TREE" "its inodes"
        shoalctl remove "$1/copy"
    fi
    assert_equal "$(ls -A "$1")" large
    eventually 120 uses_inodes "$1" $((1 + LARGE_TREE))
}
