#!/bin/bash
# The kernel caches that a name is missing.
# Also runs under sanitizers
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

figure() {
    shoalctl stats --json m | jq "$1"
}

# assert_few_lookups MOST COMMAND...: so many for each time that the kernel's names can expire.
assert_few_lookups() {
    local before start periods lookups
    before=$(figure .operations.lookup) start=${EPOCHREALTIME/./}
    "${@:2}"
    periods=$((1 + (${EPOCHREALTIME/./} - start) / 850000))
    lookups=$(($(figure .operations.lookup) - before))
    echo "$lookups lookups in $periods periods"
    assert_at_most "$lookups" $(($1 * periods)) "the number of lookups"
}

# compile TIMES
compile() {
    for _ in $(seq "$1"); do
        within 60 gcc -Im/include/{1..30} -E main.c -o /dev/null
    done
}

ask_often() {
    for _ in {1..1000}; do
        [[ ! -e m/missing ]]
    done
}

make_image volume 256M
mount_image volume m

step "a missing name is looked up once"
assert_few_lookups 1 ask_often

step "compiles with 30 include paths share their lookups"
mkdir -p m/include/{1..30}
printf '#include <%s.h>\n' stdio stdlib string unistd fcntl signal pthread math time netdb \
    sys/{socket,stat,mman,wait} >main.c
headers=$(gcc -M main.c | grep -o '\.h\b' | wc -l)
echo "each of $headers headers is sought in 30 places, and most are in bits/ or sys/"
assert_few_lookups $((30 * headers / 3)) compile 1
assert_few_lookups $((30 * headers / 3)) compile 5

step "a name that a batch makes behind the kernel's back is seen at once"
tar --create --file main.tar main.c
for round in {1..5}; do
    mkdir "m/$round"
    assert_absent "m/$round/main.c"
    shoalctl unpack main.tar "m/$round"
    assert test -e "m/$round/main.c"
done
