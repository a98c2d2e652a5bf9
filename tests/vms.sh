# shellcheck shell=bash
# What the tests of virtual machines source in place of lib.sh. It runs one machine at a time on a
# lab's nodes, with tests/guest/disk_load.c as its guest.

# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly PATIENCE=60
POLL_SECONDS=0.05

gcc -m32 -O2 -ffreestanding -nostdlib -static -fno-pie -fno-stack-protector -mgeneral-regs-only \
    -Wall -Wextra -Werror -I "$root" -idirafter /usr/include/x86_64-linux-gnu \
    -Wl,-Ttext-segment=0x100000 -o guest "$root/tests/guest/disk_load.c"

# The machine's disks, each as NAME.FORMAT,OPTION,... with a name from the volume's root.
declare -a disks
declare -a qemu # its process on each node
host=           # the node on which it runs

# create_disks NODE
create_disks() {
    local disk
    for disk in "${disks[@]%%,*}"; do
        qemu-img create -q -f "${disk##*.}" "${mnt[$1]}/$disk" 64M
    done
}

# start_qemu NODE OPTION...
# The memory is not a multiple of 256 KiB. With one that is, the emulator of some QEMU versions
# misses stores of the guest during a migration.
start_qemu() {
    local disk file drives=()
    for disk in "${disks[@]}"; do
        file=${disk%%,*}
        drives+=(-device "virtio-blk-pci,drive=disk${#drives[@]}"
            -drive "if=none,id=disk${#drives[@]},format=${file##*.},file=${mnt[$1]}/$disk")
        drives[-1]+=,discard=unmap,werror=report
    done
    rm -f "monitor$1"
    mkfifo "monitor$1"
    : >"qemu$1.log"
    lab run "$1" qemu-system-x86_64 -accel tcg -m 4104k -nodefaults -display none -no-reboot \
        -kernel guest -qmp stdio -device isa-debug-exit,iobase=0xf4 "${drives[@]}" \
        -chardev file,id=console,path=guest.log,append=on -device isa-debugcon,chardev=console \
        "${@:2}" <>"monitor$1" &>>"qemu$1.log" &
    qemu[$1]=$!
    eventually "$PATIENCE" has_said "$1" QMP
    tell "$1" qmp_capabilities
    tell "$1" migrate-set-capabilities '{"capabilities": [{"capability": "events", "state": true}]}'
}

# tell NODE COMMAND [ARGUMENTS]
tell() {
    echo "{\"execute\": \"$2\"${3:+, \"arguments\": $3}}" 1<>"monitor$1"
}

# has_said NODE TEXT
has_said() {
    ! grep -Eq '"error"|"failed"|^qemu-system' "qemu$1.log" || fail "QEMU failed on node $1"
    grep -qF "$2" "qemu$1.log"
}

# Prints how many rounds the guest has made durable. It may be in the middle of a line.
rounds() {
    head --lines "$(wc -l <guest.log)" guest.log | grep -x '[0-9]*' | tail --lines 1
}

has_passed() {
    ! has_exited "${qemu[host]}" || fail "the machine has stopped on node $host"
    (($(rounds) > $1))
}

keeps_working() {
    eventually "$PATIENCE" has_passed $(($(rounds) + 20))
}

# boot NODE [ROUNDS]: from disks that have had so many rounds.
boot() {
    host=$1
    echo "${2:-0}" >guest.log
    start_qemu "$host" -append "${2:-0}"
    keeps_working
}

# migrate NODE: the guest works on while both nodes have its disks open, so whatever the destination
# has read of them by then goes out of date.
migrate() {
    local source=$host address="{\"uri\": \"tcp:10.77.1.$1:4444\"}"
    start_qemu "$1" -incoming defer
    tell "$1" migrate-incoming "$address"
    eventually "$PATIENCE" has_said "$1" '"setup"'
    keeps_working
    tell "$source" migrate-set-parameters '{"max-bandwidth": 4000000, "downtime-limit": 2000}'
    tell "$source" migrate "$address"
    eventually "$PATIENCE" has_said "$source" '"completed"'
    eventually "$PATIENCE" has_said "$1" RESUME
    host=$1
    tell "$source" quit
    await_exit "$source"
    keeps_working
}

# await_exit NODE
await_exit() {
    eventually "$PATIENCE" has_exited "${qemu[$1]}"
    assert_status 0 wait "${qemu[$1]}"
}

shut_down() {
    tell "$host" send-key '{"keys": [{"type": "qcode", "data": "ret"}]}'
    await_exit "$host"
}

# check_disk IMAGE FIRST [LAST]: as check_vm_disk, for either format.
check_disk() {
    within "$PATIENCE" qemu-img convert -f "${1##*.}" "$1" flat.raw
    assert check_vm_disk flat.raw "${@:2}"
}

# check_disks NODE: after a shutdown, they hold exactly what the guest wrote.
check_disks() {
    local disk
    for disk in "${disks[@]%%,*}"; do
        [[ $disk != *.qcow2 ]] || assert within "$PATIENCE" qemu-img check -q "${mnt[$1]}/$disk"
        check_disk "${mnt[$1]}/$disk" "$(rounds)"
    done
}
