#!/bin/bash
# chattr's flags and projects, set on one node and met on another, as on ext4. Also birth times and
# SELinux labels.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

flags_of() {
    lsattr -d "$1" | cut -d' ' -f1 | tr -d e-
}

project_of() {
    lsattr -dp "$1" | awk '{ print $1 }'
}

# Each is tried on a fresh `file` and `dir`, which have the flag, and `plain`, which has not.
calls=(
    'echo x >>file' 'echo x >file' 'exec 3<>file' 'cat file' 'truncate -s 1 file' 'rm file'
    'mv file other' 'mv plain file' 'ln file other' 'chmod 600 file' 'chown 7 file' 'touch -c file'
    'touch -cd 2001-01-01 file' 'setfattr -n user.b file' 'setfattr -x user.a file'
    'setfacl -m u:7:r file' 'xfs_io -a -c "falloc -k 0 1m" file' 'xfs_io -a -c "fpunch 0 1m" file'
    'touch dir/new' 'mkdir dir/new' 'ln plain dir/new' 'mv plain dir/new' 'mv plain dir/old'
    'rm dir/old' 'mv dir/old other' 'mv dir other' 'echo x >dir/old' 'xfs_io -T -c stat dir'
    'setpriv --bounding-set -linux_immutable chattr -ia file'
)

# outcomes FLAG WHERE_IT_IS_SET WHERE_IT_IS_MET
outcomes() {
    local i folder
    for i in "${!calls[@]}"; do
        folder=$2/$1$i
        mkdir -p "$folder/dir"
        echo content | tee "$folder"/{file,plain} >"$folder/dir/old"
    done
    setfattr --name user.a "$2/$1"*/file
    ls -lR "$3" >/dev/null # so that its kernel has the inodes from before
    chattr "+$1" "$2/$1"*/{file,dir}
    for i in "${!calls[@]}"; do
        echo "${calls[i]}: $(env -C "$3/$1$i" sh -c "${calls[i]}" 2>&1 | sed -n 's/.*: Op/Op/p' || true)"
    done
}

lab_up 2
one=${mnt[1]} two=${mnt[2]}

step "without the feature"
touch "$one/file"
assert_equal "$(flags_of "$two/file")" ""
chattr -i "$one/file"
assert_refused "not supported" chattr +i "$one/file"
assert grep -q "tune --enable inode_flags" "$(lab log 1)"
shoalctl tune --enable inode_flags "$two"
assert_refused "cannot be disabled" shoalctl tune --disable inode_flags "$two"

step "immutable and append-only forbid what they do on ext4"
mkfs.ext4 -q ext4.img 16M
mkdir ext4
mount "$(make_loop ext4.img)" ext4
for flag in i a; do
    outcomes $flag ext4 ext4 >expected
    assert grep -q "^rm file: Operation not permitted" expected
    outcomes $flag "$one" "$two" | diff expected -
done

step "the bulk commands meet them too"
mkdir -p "$one"/bulk/kept source/kept
echo old | tee "$one/bulk/kept/file" >"$one/bulk/plain"
echo new >source/kept/file
tar --create --file new.tar --directory source kept/file
chattr +i "$one/bulk/kept/file"
assert_refused "not permitted" shoalctl unpack new.tar "$two/bulk"
assert_refused "not permitted" shoalctl remove "$two/bulk"
assert_equal "$(<"$one/bulk/kept/file")" old

step "they bind descriptors that were already open, and lose nothing that was written"
exec 3<>"$two/file"
exec 4>>"$two/file"
echo before >&3
chattr +a "$one/file"
assert_refused "not permitted" sh -c 'env echo over >&3'
echo appended >&4
chattr +i "$one/file"
assert_refused "not permitted" sh -c 'env echo more >&4'
exec 3>&- 4>&-
assert_equal "$(<"$one/file")" $'before\nappended'
assert_refused "not permitted" chattr +d "$two/file"
chattr -ia "$two/file"

step "a mapping's stores are kept from before the flag, and refused after it"
assert_refused "msync: Operation not permitted" xfs_io -c "mmap -rw 0 16" -c "mwrite -S 0x41 0 2" \
    -c "chattr +i" -c "mwrite -S 0x42 2 2" -c "msync -s" -c "chattr -i" "$one/file"
assert_equal "$(head -1 "$one/file") $(head -1 "$two/file")" "AAfore AAfore"

step "projects, and what is inherited"
mkdir "$one/tree"
xfs_io -c "chproj 42" "$one/tree"
assert_match "$(xfs_io -r -c lsproj "$two/tree")" "= 42$"
touch "$two/tree/early"
chattr +PdA "$one/tree"
mkdir "$two/tree/sub"
touch --date 2001-01-01 "$two/tree/sub/file"
assert_equal "$(project_of "$one/tree/early") $(project_of "$one/tree/sub/file")" "0 42"
assert_equal "$(flags_of "$one/tree/sub") $(flags_of "$one/tree/sub/file")" "dAP dA"
cat "$two/tree/sub/file"
assert_match "$(stat --format %x "$one/tree/sub/file")" ^2001
assert_refused "cross-device" ln "$two/file" "$two/tree/link"
mv "$two/file" "$two/tree/moved"
assert_equal "$(project_of "$one/tree/moved")" 42
assert_refused "not supported" chattr +c "$one/tree/moved"

step "rsync -X copies SELinux labels"
mkdir labelled
touch labelled/file
setfattr --name security.selinux --value system_u:object_r:etc_t:s0 labelled/file
rsync -aX labelled "$one/"
assert_match "$(ls -Z "$two/labelled")" "^system_u:object_r:etc_t:s0 file$"

step "birth time, from Linux 6.6 on"
if printf '6.6\n%s\n' "$(uname -r)" | sort --version-sort --check=quiet; then
    mknod "$one/born" c 300 70000
    made=$(stat --format %z "$one/born")
    touch --date 2001-01-01 "$one/born"
    assert_equal "$(stat --format '%w %Hr %Lr' "$two/born")" "$made 300 70000"
fi

step "FUSE carries neither collapse nor insert range"
head --bytes 16K /dev/zero >"$one/ranges"
assert_refused "not supported" fallocate --collapse-range --length 4K "$one/ranges"
assert_refused "not supported" fallocate --insert-range --length 4K "$one/ranges"
