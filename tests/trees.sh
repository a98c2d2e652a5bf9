# shellcheck shell=bash disable=SC2154 # lib.sh sets scratch
# Comparing trees, for the tests of the bulk commands. It relies on stock tools only.

touch "$scratch/began"
install "$(command -v shoalctl)" "$scratch" # where any user can run it
PATH=$scratch:$PATH

as_root() {
    within 120 "$@"
}

as_user() {
    within 120 setpriv --reuid 1001 --regid 1001 --groups 1003 "$@"
}

# describe DIR: all that an archiver must keep. Times of this test's own count as equal, and hard
# links are told by the first name of their inode.
describe() (
    export LC_ALL=C
    cd "$1" || exit
    find . -printf '%p\001%i\001%y %m %U:%G %n %l ' \( -type d -o -printf '%s ' \) \
        \( -newer "$scratch/began" ! -newermt 2100-01-01 -printf 'now\0' -o -printf '%T@\0' \) |
        sort -z | sed -zE 's/^(.*)\x01([0-9]+)\x01(.*)$/\2 \1 \3/' | tr '\n\0' '\001\n' |
        awk '!($1 in first) { first[$1] = $2 } { $1 = first[$1]; print }'
    [[ -z ${NAMES_ONLY-} ]] || exit 0
    find . -type f -print0 | sort -z | xargs -0r cksum
    find . -type f -size +2048k -printf '%S %p\0' | sed -zn 's/^0[^ ]* /sparse /p' | sort -z | tr '\0' '\n'
    find . -print0 | sort -z | xargs -0 getfattr --no-dereference --dump --match - --encoding hex |
        awk '/^# file/ { file = $0; next } NF { print file, $0 }' | sort
)

# assert_same_trees EXPECTED ACTUAL
assert_same_trees() {
    describe "$1" >"$scratch/expected"
    describe "$2" >"$scratch/actual"
    diff --text "$scratch"/{expected,actual} >"$scratch/difference" ||
        fail "$2 is not like $1: $(head -n 40 "$scratch/difference" | cat -v | rev | cut -c -200 | rev)"
}
